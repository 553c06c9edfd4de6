"""Several models of one target, side by side."""

from whatmatters.comparing.compare import compare_sources

__all__ = ["compare_sources"]
