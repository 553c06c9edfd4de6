"""The engine that reads the trees, and answers for all features in one pass."""

from whatmatters.engines.trees.engine import TreesEngine

__all__ = ["TreesEngine"]
