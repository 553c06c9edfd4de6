"""Predictions with some columns taken from other rows."""
