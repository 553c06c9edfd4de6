"""Telling from a model alone that it was fitted on the rows given."""
