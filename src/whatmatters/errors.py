"""Errors that a caller may want to tell from the rest."""


class Unavailable(ValueError):
    """A method needs something that this explanation lacks, such as y or trees."""


class TooFewRows(ValueError):
    """There is too little to learn from, so nothing is ranked."""
