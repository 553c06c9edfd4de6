"""What scikit-learn's `scoring` argument stands for, where that can be known."""

from __future__ import annotations

from functools import cache
from typing import Any

from sklearn import metrics

from whatmatters.data.sample import Sample
from whatmatters.models.predictor import Predictor
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.losses import Loss

# The classes whose `score` is known. CatBoost's differ from these for several targets.
_OWN_SCORES = {
    "sklearn.ClassifierMixin": "accuracy",
    "sklearn.KNeighborsClassifier": "accuracy",
    "sklearn.RegressorMixin": "r2",
}
_ONE_TARGET = {"catboost.CatBoostClassifier": "accuracy", "catboost.CatBoostRegressor": "r2"}


def scoring_loss(scoring: Any, predictor: Predictor, sample: Sample) -> Loss:
    """The loss that rises as one scorer falls; a ValueError if only calling it would tell."""
    if scoring is None:
        known = _OWN_SCORES | (_ONE_TARGET if len(predictor.targets) == 1 else {})
        scoring = _own_score(predictor.model, known)
    if type(scoring) is type(metrics.make_scorer(metrics.r2_score)):
        if getattr(scoring._score_func, "__module__", "").startswith("sklearn.metrics."):
            return as_loss(_names().get(repr(scoring), scoring), predictor, sample)
    elif isinstance(scoring, str) and scoring in metrics.get_scorer_names():
        return as_loss(scoring, predictor, sample)
    raise ValueError(f"The scorer {scoring!r} is not one of scikit-learn's own.")


@cache
def _names() -> dict[str, str]:
    return {repr(metrics.get_scorer(name)): name for name in metrics.get_scorer_names()}


def _own_score(model: Any, known: dict[str, str]) -> Any:
    """The scorer, or its name, that equals `model.score`; None if there is none."""
    owner = _owner(model, "score")
    if owner in known or _owner(model, "predict") != owner:
        return known.get(owner)
    if owner == "sklearn.Pipeline":
        return _own_score(model[-1], known)
    if owner == "sklearn.BaseSearchCV":
        if model.scoring is None:
            return _own_score(model.best_estimator_, known)
        return model.scorer_[model.refit] if isinstance(model.scorer_, dict) else model.scorer_
    return _own_score(model.estimator, known) if owner == "sklearn.FrozenEstimator" else None


def _owner(model: Any, method: str) -> str:
    """The library and class that define a method, or the model's own if it only passes it on."""
    if method in getattr(model, "__dict__", ()):
        return ""
    kind = next((kind for kind in type(model).__mro__ if method in vars(kind)), type(model))
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
