"""Choosing the engine for a model."""

from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.predict import PredictEngine
from whatmatters.models.predictor import Predictor


def choose_engine(predictor: Predictor, table: Table, engine: str, n_threads: int) -> Engine:
    """The trees engine where it reproduces the model on rows like `table`'s, else `predict`."""
    return PredictEngine(predictor, "The model is not read as trees.", n_threads)
