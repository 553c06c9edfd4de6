"""The two ways in, and the object that they give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from whatmatters.data.table import as_table
from whatmatters.data.truth import as_sample, target_names
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.threads import count_threads
from whatmatters.models.predictor import as_predictor
from whatmatters.subject import Part, Subject

_METHODS = {
    "permutation_importance": "importance.permutation",
    "drop_column_importance": "importance.drop_column",
    "noise_probe": "importance.noise_probe",
    "impurity_importance": "importance.impurity",
    "variance_importance": "importance.variance",
    "cross_checks": "importance.cross_checks",
    "shap": "importance.shap",
    "feature_groups": "importance.groups",
    "compare": "importance.compare",
    "partial_dependence": "effects.partial_dependence",
    "joint_dependence": "effects.joint_dependence",
    "ice": "effects.ice",
    "accumulated_local_effects": "effects.accumulated_local_effects",
    "conditional_expectation": "effects.conditional_expectation",
    "interactions": "effects.interactions",
    "findings": "reporting.findings",
    "report": "reporting.page",
}


class Explanation(Subject):
    """A model and its rows, ready for questions. Made by `explain` or `analyze`."""

    def __getattr__(self, name: str) -> Any:
        from importlib import import_module

        if name not in _METHODS:
            raise AttributeError(name)
        return getattr(import_module(f"whatmatters.{_METHODS[name]}"), name).__get__(self)

    @property
    def engine(self) -> str:
        """``"trees"`` or ``"predict"``. It changes the speed, never the answer."""
        return self.whole.engine.name

    @property
    def engine_reason(self) -> str:
        """Why that engine, in a sentence."""
        return self.whole.engine.reason


def _seed(random_state: Any) -> int:
    return int(np.random.default_rng(random_state).integers(1 << 31))


def explain(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    train: tuple[Any, Any] | None = None,
    task: str | None = None,
    classes: Sequence[Any] | None = None,
    sample_weight: Any = None,
    cluster: Any = None,
    engine: str = "auto",
    n_jobs: int | None = -1,
    random_state: Any = 0,
) -> Explanation:
    table, n_threads = as_table(X), count_threads(n_jobs)
    predictor = as_predictor(model, table, names=target_names(y), task=task, classes=classes)
    sample = as_sample(table, y, predictor.targets, sample_weight, cluster)
    seen = None if train is None else as_sample(as_table(train[0]), train[1], predictor.targets)
    part = Part(choose_engine(predictor, table, engine, n_threads), sample, seen)
    return Explanation(whole=part, held_out=(part,), n_threads=n_threads, seed=_seed(random_state))


def analyze(
    data: Any,
    target: str | None = None,
    *,
    n_jobs: int | None = -1,
    random_state: Any = 0,
    **options: Any,
) -> Explanation:
    from whatmatters.surrogate.analysis import stand_in

    subject = stand_in(
        data, target, n_threads=count_threads(n_jobs), seed=_seed(random_state), **options
    )
    return Explanation(**vars(subject))
