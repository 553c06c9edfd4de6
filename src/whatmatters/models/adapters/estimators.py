"""What an estimator predicts, and how to ask it for each scale."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.models.adapters.objectives import objective_of, shared_objective
from whatmatters.models.adapters.statistical import DESCRIBERS
from whatmatters.models.kinds import THRESHOLDS, kind, stages, transform
from whatmatters.models.links import largest, side_by_side
from whatmatters.models.predictor import (
    Ask,
    Predictor,
    TrialRows,
    by_class,
    by_output,
    class_targets,
    classifier,
    labels,
    numeric,
    probabilities,
    regressor,
    then,
)
from whatmatters.models.readers import catboost, lightgbm, linear, xgboost
from whatmatters.models.readers.scikit import path_length

LIBRARIES = {name: library for library in (xgboost, lightgbm, catboost) for name in library.KINDS}
_ONE_TARGET = (
    *("GradientBoosting", "HistGradientBoosting", "AdaBoost", "Bagging", "Voting"),
    *("CalibratedClassifierCV", "LogisticRegression", "LinearSV", "SV", "NuSV", "SGD"),
)
_FORESTS = ("DecisionTree", "ExtraTree", "RandomForest")
_LOG_LINKED = tuple(
    f"sklearn.{name}Regressor" for name in ("HistGradientBoosting", "Poisson", "Gamma", "Tweedie")
)


def describe(model: Any, rows: TrialRows) -> Predictor:
    """A predictor whose targets are not yet named."""
    *steps, model = stages(model)
    if steps:
        prepare = partial(transform, steps)
        return describe(model, cache(lambda: prepare(rows()))).after(prepare)
    name = kind(model)
    if name in LIBRARIES:
        described = LIBRARIES[name].describe(model, rows)
        objective = objective_of(model) if LIBRARIES[name] is catboost else described.objective
        return replace(described, objective=replace(objective, link=objective.link or "identity"))
    if library := DESCRIBERS.get(name.partition(".")[0]):
        return library(model, rows)
    if name in THRESHOLDS:
        inner = describe(getattr(model, "estimator_", model.estimator), rows)
        return inner.with_scales(label=labels(model.predict, inner.targets))
    if name == "sklearn.IsolationForest":
        typical = path_length(model.max_samples_)
        score = numeric(model.score_samples)
        raw = then(score, partial(_mean_path, typical))
        return regressor(model, score, [""]).with_scales(raw=raw)
    classes = getattr(model, "classes_", None)  # which is empty in CatBoost's regressors
    described = (_regressor if classes is None or not len(classes) else _classifier)(model, rows)
    if members := [describe(member, rows) for member in _before_link(model)]:
        asks = [member.scales["raw"] for member in members]
        described = described.with_scales(raw=partial(_ask_each, asks))
        objective = shared_objective(model, [member.objective for member in members])
        twice = members[0].raw_for_each_class
        return replace(described, raw_for_each_class=twice, objective=objective)
    return replace(described, objective=objective_of(model))


def _mean_path(typical: Floats, score: Floats) -> Floats:
    return -typical * np.log2(-score)


def _ask_each(asks: list[Ask], X: Any) -> Floats:
    return np.concatenate([ask(X) for ask in asks])


def _before_link(model: Any) -> list[Any]:
    """The members whose raw scores, side by side, are a wrapper's."""
    match kind(model):
        case "sklearn.TransformedTargetRegressor":
            return [model.regressor_]
        case "sklearn.CalibratedClassifierCV" if len(model.calibrated_classifiers_) == 1:
            return [model.calibrated_classifiers_[0].estimator]
        case "sklearn.MultiOutputRegressor" | "sklearn.MultiOutputClassifier":
            return model.estimators_
        case "sklearn.OneVsRestClassifier":
            # A label that never varied in training has no real estimator.
            return model.estimators_ * all(hasattr(m, "classes_") for m in model.estimators_)
    return []


def _is_among(model: Any, families: tuple[str, ...]) -> bool:
    return kind(model).startswith(tuple(f"sklearn.{family}" for family in families))


def _count_targets(model: Any, rows: TrialRows) -> int:
    """A large forest is slow to answer even for one row, so ask only where nothing says."""
    if _is_among(model, _ONE_TARGET):
        return 1
    if _is_among(model, _FORESTS):
        return model.n_outputs_
    if _is_among(model, ("MLP",)):
        return 1 if model.out_activation_ == "softmax" else model.n_outputs_
    if _is_among(model, linear.KINDS) and not hasattr(model, "classes_"):
        return len(np.atleast_2d(model.coef_))
    return len(by_output(model.predict(rows()), rows()))


def _regressor(model: Any, rows: TrialRows) -> Predictor:
    names = [""] * _count_targets(model, rows)
    described = regressor(model, numeric(model.predict), names)
    if kind(model) in _LOG_LINKED:
        loss = model._loss if hasattr(model, "_loss") else model._base_loss
        if type(loss.link).__name__ == "LogLink":
            return described.with_scales(raw=then(described.scales["response"], np.log))
    return described


def _classifier(model: Any, rows: TrialRows) -> Predictor:
    if np.ndim(model.classes_[0]):
        targets = class_targets(*model.classes_)
    elif (n_labels := _count_targets(model, rows)) > 1:
        targets = class_targets(*[(0, 1)] * n_labels)
    else:
        targets = class_targets(model.classes_)
    label, response = labels(model.predict, targets), None
    if hasattr(model, "predict_proba"):
        each_class = by_class(model.predict_proba)
        response = probabilities(each_class, targets)
        if _is_among(model, (*_FORESTS, "Bagging")):  # their predict is this, at twice the cost
            counts = [len(target.classes or ()) for target in targets]
            label = then(each_class, side_by_side([largest] * len(counts), counts))
    described = classifier(model, targets, label, response)
    # One-against-one scores belong to pairs of classes.
    if "decision" in described.scales and getattr(model, "decision_function_shape", "") != "ovo":
        return described.with_scales(raw=described.scales["decision"])
    return described
