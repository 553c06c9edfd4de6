"""The engine for a chain of stages: a swap redoes only what its columns reach."""

from whatmatters.engines.stages.engine import StagesEngine

__all__ = ["StagesEngine"]
