"""Choosing the engine for a model."""

from typing import Literal

from whatmatters.arguments import choose
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.check import checked_stages, verify
from whatmatters.engines.predict import ModelFingerprint, PredictEngine
from whatmatters.engines.trees import TreesEngine
from whatmatters.engines.trees.swapping import is_tiny
from whatmatters.kernels.deferred import compile_from_now
from whatmatters.models.predictor import Predictor
from whatmatters.models.read_trees import read_trees
from whatmatters.models.trees import Unreadable

_TOO_WIDE = (
    "The model's values span too many digits for fast sums, so its trees serve only SHAP and "
    "impurity importance."
)

EngineName = Literal["auto", "trees", "predict"]


def choose_engine(predictor: Predictor, table: Table, engine: EngineName, n_threads: int) -> Engine:
    """The quickest engine that reproduces the model on rows like `table`'s."""
    choose(engine, EngineName, "engine")
    reason, model, checked = 'engine="predict" was asked for.', None, None
    if engine != "predict":
        try:
            model = read_trees(predictor, table)
            if not is_tiny(model.trees.start, len(table)):
                compile_from_now()
            reason = f"The model's {len(model.trees.output):,} trees reproduce its own predictions."
            if verify(trees := TreesEngine(predictor, model, reason, n_threads), table):
                return trees
            reason, checked = _TOO_WIDE, model
        except Unreadable as why:
            reason = str(why)
    if engine == "trees":
        raise ValueError(f'engine="trees" cannot be used. {reason} Use engine="auto".')
    if engine == "auto" and model is None:
        try:
            stages = checked_stages(predictor, table, n_threads)
            stages.why_no_trees = reason
            return stages
        except Unreadable as why:
            reason = str(why)
    fingerprint = ModelFingerprint(predictor, table) if predictor.may_change else None
    return PredictEngine(predictor, reason, n_threads, fingerprint, checked)


def with_unchecked_trees(engine: Engine, table: Table) -> Engine:
    """An engine whose leaves can be inspected, where the trees are not used to predict."""
    try:
        return TreesEngine(engine.predictor, read_trees(engine.predictor, table), "", 1)
    except Unreadable:
        return engine
