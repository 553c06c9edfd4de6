"""The user's own estimator, fitted once for each split of the rows."""

from whatmatters.sources.cross.make import cross_source
from whatmatters.sources.cross.source import CrossSource

__all__ = ["CrossSource", "cross_source"]
