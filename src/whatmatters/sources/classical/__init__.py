"""Least squares with exact tests, for designed experiments and other small tables."""

from whatmatters.sources.classical.choice import table_source

__all__ = ["table_source"]
