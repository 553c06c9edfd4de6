"""Tunny Dashboard's procedures, for those who must match its reports."""

from whatmatters.sources.tunny.source import tunny_source

__all__ = ["tunny_source"]
