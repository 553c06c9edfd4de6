"""Least squares with exact tests, for designed experiments and other small tables."""
