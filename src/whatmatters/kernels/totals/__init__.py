"""Sums of predictions over rows, without visiting each row."""
