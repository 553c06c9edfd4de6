"""The kinds of source: a file or a folder each."""
