"""Deciding what the rows and columns of a table are, before any model is fitted."""
