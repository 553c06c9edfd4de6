"""Variance importance: Sobol indices of a model's prediction."""

from whatmatters.importance.variance.method import variance_importance

__all__ = ["variance_importance"]
