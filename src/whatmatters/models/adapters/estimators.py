"""What an estimator predicts and was trained to do, and how to ask it for each scale."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.models.adapters.statistical import DESCRIBERS
from whatmatters.models.kinds import THRESHOLDS, kind, stages, transform
from whatmatters.models.links import largest, side_by_side
from whatmatters.models.predictor import (
    LIFETIME,
    MEDIAN,
    RISK,
    Ask,
    Objective,
    Predictor,
    TrialRows,
    by_class,
    by_output,
    class_targets,
    classifier,
    labels,
    numeric,
    of_power,
    of_quantiles,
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
        objective = _objective(model) if LIBRARIES[name] is catboost else described.objective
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
        return regressor(model, score, [""], raw)
    classes = getattr(model, "classes_", None)  # which is empty in CatBoost's regressors
    described = (_regressor if classes is None or not len(classes) else _classifier)(model, rows)
    if members := [describe(member, rows) for member in _before_link(model)]:
        asks = [member.scales["raw"] for member in members]
        described = described.with_scales(raw=partial(_ask_each, asks))
        objective = _shared_objective(model, [member.objective for member in members])
        twice = members[0].raw_for_each_class
        return replace(described, raw_for_each_class=twice, objective=objective)
    return replace(described, objective=_objective(model))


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


def _objective(model: Any) -> Objective:
    library, _, name = kind(model).partition(".")
    if library == "catboost":
        return catboost.purpose(model)
    if library == "sksurv":
        return RISK if getattr(model, "_predict_risk_score", True) else LIFETIME
    if library == "interpret" and hasattr(model, "link_") and not hasattr(model, "classes_"):
        return _of_boosting_machine(model)
    for reader in xgboost, lightgbm:
        if kind(model) in reader.KINDS:
            return reader.describe(model, tuple).objective  # which needs no rows
    if members := _members(model):
        found = _shared_objective(model, [_objective(stages(member)[-1]) for member in members])
        return replace(found, intercept=0.0)  # no offset reaches a member
    return _of_scikit(model, name) if library == "sklearn" else Objective()


def _members(model: Any) -> list[Any]:
    """The estimators whose predictions a regressor averages or hands on; one for many alike."""
    match kind(model).removeprefix("sklearn."):
        case "BaggingRegressor" | "AdaBoostRegressor" | "RegressorChain":
            return model.estimators_[:1]
        case "VotingRegressor" | "MultiOutputRegressor":
            return model.estimators_
        case "StackingRegressor":
            return [model.final_estimator_]
        case "RFE" | "RFECV" | "RANSACRegressor":
            return [model.estimator_]
        case "TransformedTargetRegressor":
            return [model.regressor_]
    return []


def _shared_objective(wrapper: Any, members: list[Objective]) -> Objective:
    """A wrapper's, from those of its members."""
    first = members[0]
    if kind(wrapper) == "sklearn.TransformedTargetRegressor":  # only quantiles keep their meaning
        kept = first if first.loss in ("pinball", MEDIAN.loss) else Objective()
        return replace(kept, intercept=0.0, link="other")
    alike = {(member.loss, member.quantiles, member.power) for member in members}
    link = first.link if len({member.link or "identity" for member in members}) == 1 else "other"
    return replace(first if len(alike) == 1 else Objective(), link=link)


def _of_boosting_machine(model: Any) -> Objective:
    name, _, text = str(model.objective).partition(":")
    power = {"poisson_deviance": 1, "gamma_deviance": 2}.get(name, 0.0)
    if name == "tweedie_deviance":
        power = float(text.partition("=")[2] or 1.5)
    return replace(of_power(power), link="log" if model.link_ == "log" else "identity")


def _of_scikit(model: Any, name: str) -> Objective:
    if name in ("PoissonRegressor", "GammaRegressor"):
        return of_power(1 if name == "PoissonRegressor" else 2)
    if name == "TweedieRegressor":  # a deviance needs predictions above 0
        logged = Objective(link="log" if model.link == "log" else None)
        return logged if model.link == "identity" or model.power <= 0 else of_power(model.power)
    if name == "QuantileRegressor":
        return of_quantiles(model.quantile)
    match getattr(model, "loss", None) or getattr(model, "criterion", None):
        case "quantile":
            return of_quantiles(model.quantile if name.startswith("Hist") else model.alpha)
        case "poisson":
            return of_power(1)
        case "gamma":
            return of_power(2)
        case "absolute_error":
            return MEDIAN
    return Objective()
