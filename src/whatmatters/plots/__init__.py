"""Charts of tidy tables."""
