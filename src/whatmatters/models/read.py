"""Choosing the reader for a model."""

from whatmatters.data.table import Table
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel, Unreadable


def read_trees(predictor: Predictor, table: Table) -> TreeModel:
    """The model's trees, for rows with `table`'s columns and dtypes. Raises `Unreadable`."""
    raise Unreadable(f"{type(predictor.model).__name__} is not a tree model that we read.")
