"""The kinds of source: a file or a folder each."""

from whatmatters.sources import best  # noqa: F401 (it registers itself)
