"""Permutation importance (Breiman 2001; Fisher, Rudin and Dominici 2019)."""

from whatmatters.importance.permutation.method import (
    Repeats,
    count_repeats,
    permutation_importance,
    usual_importance,
)

__all__ = ["Repeats", "count_repeats", "permutation_importance", "usual_importance"]
