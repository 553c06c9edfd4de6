"""Choosing the engine for a model."""

from whatmatters.data.names import choose
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.check import verify
from whatmatters.engines.predict import PredictEngine
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.predictor import Predictor
from whatmatters.models.read import read_trees
from whatmatters.models.trees import Unreadable


def choose_engine(predictor: Predictor, table: Table, engine: str, n_threads: int) -> Engine:
    """The trees engine where it reproduces the model on rows like `table`'s, else `predict`."""
    choose(engine, ("auto", "trees", "predict"), "engine")
    if engine == "predict":
        return PredictEngine(predictor, 'engine="predict" was asked for.', n_threads)
    try:
        model = read_trees(predictor, table)
        reason = f"The model's {len(model.trees.output):,} trees reproduce its own predictions."
        trees = TreesEngine(predictor, model, reason, n_threads)
        verify(trees, table)
    except Unreadable as why:
        if engine == "trees":
            raise ValueError(f'engine="trees" cannot be used. {why} Use engine="auto".') from None
        return PredictEngine(predictor, str(why), n_threads)
    return trees
