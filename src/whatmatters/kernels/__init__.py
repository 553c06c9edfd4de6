"""Numba loops on bare arrays. Callers have checked the input."""
