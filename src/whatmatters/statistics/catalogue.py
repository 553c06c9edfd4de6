"""From what the user calls a loss to a `Loss`."""

from __future__ import annotations

from copy import copy
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from whatmatters.arguments import find
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.target import Target
from whatmatters.models.links import apply
from whatmatters.models.predictor import Predictor
from whatmatters.statistics import losses, metrics
from whatmatters.statistics.losses import Loss, RowLoss, per_target, words
from whatmatters.statistics.metrics import Metric, MetricFunction, Ndcg, Scorer, discordance
from whatmatters.text import option, quoted

_NUMBERS = {
    "squared_error": losses.squared_error,
    "absolute_error": losses.absolute_error,
    "squared_log_error": losses.squared_log_error,
    "absolute_percentage_error": losses.absolute_percentage_error,
    "poisson_deviance": losses.poisson_deviance,
    "gamma_deviance": losses.gamma_deviance,
}
_ROW_LOSSES = [*_NUMBERS, "brier", "log_loss", "error_rate", "top_k_accuracy"]
_BY_MEDIAN = ("absolute_error", "absolute_percentage_error")
_SQUARED = ("squared_error", "brier")
_SYNONYMS = {f"neg_mean_{name}": name for name in _NUMBERS} | {
    "neg_brier_score": "brier",
    "neg_log_loss": "log_loss",
    "accuracy": "error_rate",
}
_ROOTS = {f"neg_root_mean_{name}": name for name in ("squared_error", "squared_log_error")}
_SKILLS = {
    "r2": ("squared_error", "mean"),
    "explained_variance": ("squared_error", "centred"),
    "d2_absolute_error_score": ("absolute_error", "median"),
    "d2_brier_score": ("brier", "rates"),
    "d2_log_loss_score": ("log_loss", "rates"),
}
_RANKS = ["roc_auc", "average_precision"]
_RANKS += [f"roc_auc_{pairs}{tail}" for pairs in ("ovr", "ovo") for tail in ("", "_weighted")]
_BY_OBJECTIVE = ("pinball", "tweedie_deviance", "concordance", "ndcg")

# The skills of models whose R² is 0.8 and 0.5 or, for classes, whose Brier skill is 0.35 and 0.1.
_DEVIANCE_CUTS, _KENDALL_CUTS, _AUC_CUTS = (0.8, 0.5), (0.7, 0.5), (0.68, 0.36)
_CUTS = {"log_loss": (0.28, 0.075)} | dict.fromkeys(_RANKS, _AUC_CUTS)
_CUTS |= {"average_precision": (0.65, 0.3)}
_CUTS |= dict.fromkeys(("poisson_deviance", "gamma_deviance"), _DEVIANCE_CUTS)


def as_loss(loss: Any, predictor: Predictor, sample: Dataset) -> Loss:
    """The default for None; else a name, a scikit-learn scorer or ``f(y, prediction)``."""
    if isinstance(loss, Loss):
        return loss
    labels_only = predictor.is_classifier and not predictor.has_probabilities
    if loss is None:
        for_classes = "error_rate" if labels_only else "brier"
        loss = for_classes if predictor.is_classifier else "squared_error"
    if isinstance(loss, str) and loss in _BY_OBJECTIVE:
        return _by_objective(loss, predictor)
    if isinstance(loss, str):
        return _named(loss, predictor, sample)
    if hasattr(loss, "_score_func"):
        return as_scorer(getattr(loss._score_func, "__name__", "score"), loss, predictor)
    if not callable(loss):
        raise TypeError(f"loss must be a name or a function f(y, prediction); got {loss!r}.")
    name = getattr(loss, "__name__", "<lambda>").replace("<lambda>", "custom loss")
    scale = "label" if labels_only else "response"
    each = losses.custom_loss(loss, predictor.targets, scale)
    return RowLoss(name, f"rise in {name}", scale, predictor.targets, each)


def suitable_loss(predictor: Predictor, rows: Dataset, has_queries: bool) -> str | None:
    """The name of the loss that suits the model's objective, if y is of the kind that it takes."""
    objective, name = predictor.objective, predictor.objective.loss
    if name is None or predictor.is_classifier or not rows.has_truth:
        return None
    if name != "ndcg" and not name.endswith("deviance"):
        return name
    least, most, fractions = np.array(list(rows.map(_range_of_truth, None))).T
    if name == "ndcg":
        graded = not objective.gains or (most.max() < len(objective.gains) and not fractions.any())
        return name if has_queries and graded and least.min() >= 0 else "concordance"
    return name if least.min() > 0 or (least.min() == 0 and objective.power < 2) else None


def _range_of_truth(_: None, piece: Sample) -> tuple[float, float, bool]:
    assert piece.y is not None
    return float(piece.y.min()), float(piece.y.max()), bool((piece.y % 1).any())


def as_scorer(name: str, scorer: Any, predictor: Predictor) -> Scorer:
    """A scorer that scikit-learn works out itself."""
    target = predictor.targets[0]
    if target.positive_is_named and "pos_label" in signature(scorer._score_func).parameters:
        scorer = copy(scorer)
        scorer._kwargs = {"pos_label": target.outputs[0], **scorer._kwargs}
    methods = np.atleast_1d(scorer._response_method).tolist()
    unit = f"{'fall' if scorer._sign > 0 else 'rise'} in {words(name)}"
    scale, function = _scale(name, methods, predictor), getattr(scorer._score_func, "__name__", "")
    by_median = function in (*(f"mean_{loss}" for loss in _BY_MEDIAN), "median_absolute_error")
    return Scorer(name, unit, scale, predictor.targets, scorer, quantiles=(0.5,) * by_median)


def _by_objective(name: str, predictor: Predictor) -> Loss:
    """A loss whose settings are the model's own."""
    targets, objective = predictor.targets, predictor.objective
    if name in ("pinball", "tweedie_deviance"):
        if predictor.is_classifier:
            raise ValueError(
                f"{name!r} is a loss for numbers. For classes, try {option('loss', 'brier')}."
            )
        known = name, f"rise in {words(name)}", "response", targets
        if name == "pinball":
            levels = objective.quantiles or (0.5,)
            pinball = partial(losses.pinball, levels=np.array(levels))
            return RowLoss(*known, pinball, quantiles=levels)
        each = partial(losses.tweedie_deviance, power=objective.power)
        return RowLoss(*known, per_target(each, [1] * len(targets)), cuts=_DEVIANCE_CUTS)
    if len(predictor.outputs("response")) > 1:
        raise ValueError(f"{name!r} needs one score a row, and the model gives several.")
    known = name, f"fall in {words(name)}", "response", targets
    censored, sign = objective.censored, -1 if objective.is_risk else 1
    order = per_target(partial(discordance, censored=censored, sign=sign), [1])
    if name == "ndcg":  # its own measure comes with the clusters
        return Ndcg(*known, order, gains=objective.gains, cuts=_AUC_CUTS)
    is_coarse = predictor.is_classifier or objective.loss in ("concordance", "ndcg")
    return Metric(*known, order, cuts=_AUC_CUTS if is_coarse else _KENDALL_CUTS)


def _named(name: str, predictor: Predictor, sample: Dataset) -> Loss:
    targets, plain = predictor.targets, _SYNONYMS.get(name, name)
    is_score = not name.startswith("neg_") and (plain not in _ROW_LOSSES or "accuracy" in name)
    unit = f"{'fall' if is_score else 'rise'} in {words(name)}"
    widths = [len(target.outputs) for target in targets]
    if plain == "error_rate":
        return RowLoss(name, unit, _for_classes(name, predictor), targets, losses.error_rate)
    inner, guess = _SKILLS.get(name) or (_ROOTS.get(name, plain), "")
    if name in _NUMBERS and predictor.is_classifier:
        raise ValueError(
            f"{name!r} is a loss for numbers. For classes, try {option('loss', 'brier')}."
        )
    # scikit-learn has its own readings: of labels as numbers, and of several labels as one target.
    peculiar = predictor.is_classifier and (inner in _NUMBERS or len(targets) > 1)
    if inner in _ROW_LOSSES and (not peculiar or name in ("brier", "log_loss")):
        scale, each = _row_loss(name, inner, predictor, sample)
        traits: dict[str, Any] = {"quantiles": (0.5,) * (inner in _BY_MEDIAN)}
        traits |= {"is_squared": inner in _SQUARED, "cuts": _CUTS.get(inner)}
        by_row = RowLoss(name, unit, scale, targets, per_target(each, widths), **traits)
        if inner == plain:
            return by_row
        measure = per_target(
            metrics.unexplained(each, guess) if guess else metrics.root(each), widths
        )
        is_ratio = guess not in ("", "centred") and len(targets) == 1
        return Metric(name, unit, scale, targets, measure, by_row if is_ratio else None, **traits)
    if len(targets) == 1 and (found := _class_metric(name, predictor)):
        measure, classes = per_target(found[1], widths), targets[0].classes or ()
        is_of_one_class = name in (*metrics.CLASS_SCORES, "average_precision")
        if is_of_one_class and (targets[0].positive_is_named or set(classes) != {0, 1}):
            unit += f" of {quoted(classes[_positive(targets[0])])}"
        return Metric(name, unit, found[0], targets, measure, cuts=_CUTS.get(name))
    from sklearn.metrics import get_scorer, get_scorer_names

    find(name, [*get_scorer_names(), *_ROW_LOSSES, *_BY_OBJECTIVE], "loss")
    return as_scorer(name, get_scorer(name), predictor)


def _row_loss(name: str, plain: str, predictor: Predictor, sample: Dataset) -> tuple[str, Any]:
    """The scale, and the function of one target."""
    if plain == "top_k_accuracy":
        return _scale(
            name, ["decision_function", "predict_proba"], predictor
        ), losses.outside_top_two
    if plain == "brier":
        return _scale(name, ["predict_proba"], predictor), losses.brier
    if plain == "log_loss":
        scale = _scale(name, ["predict_proba"], predictor)
        return scale, partial(losses.log_loss, epsilon=_epsilon(predictor, sample))
    return "response", _NUMBERS[plain]


def _epsilon(predictor: Predictor, sample: Dataset) -> float:
    """scikit-learn clips probabilities at the precision that they come in."""
    if not hasattr(model := predictor.model, "predict_proba"):
        single = type(model).__module__.startswith("xgboost")
    else:
        rows = apply(predictor.own_rows, sample.draw(2, 0).table.native)
        single = np.asarray(model.predict_proba(rows)[0]).dtype == "f4"
    return float(np.finfo(np.float32 if single else float).eps)


def _class_metric(name: str, predictor: Predictor) -> tuple[str, MetricFunction] | None:
    """The scale and measure of a function of the confusion matrix or of the scores' order."""
    classes = predictor.targets[0].classes or ()
    positive = _positive(predictor.targets[0])
    family, _, average = name.partition("_")
    if (name == "roc_auc" or name in metrics.CLASS_SCORES) and len(classes) > 2:
        mend = name + ("_ovr" if name == "roc_auc" else "_macro")
        raise ValueError(
            f"{name!r} is for two classes, and there are {len(classes)}. Try {mend!r}."
        )
    if name in _RANKS:
        pairs, precision = name.removeprefix("roc_auc_"), name == "average_precision"
        methods = ["decision_function"] * (pairs == name) + ["predict_proba"]
        measure = metrics.ranked(len(classes), pairs, positive if precision else 1, precision)
        return _scale(name, methods, predictor), measure
    if name == "balanced_accuracy":
        score = metrics.averaged(metrics.CLASS_SCORES["recall"], "balanced", positive)
    elif name == "matthews_corrcoef":
        score = metrics.matthews
    elif family in metrics.CLASS_SCORES and average in ("", "micro", "macro", "weighted"):
        score = metrics.averaged(metrics.CLASS_SCORES[family], average, positive)
    else:
        return None
    return _for_classes(name, predictor), metrics.confusion(score, len(classes))


def _positive(target: Target) -> int:
    """The class that recall and its kin are about: as named, else scikit-learn's label 1."""
    classes = target.classes or ()
    return classes.index(1) if 1 in classes and not target.positive_is_named else 1


def _for_classes(name: str, predictor: Predictor) -> str:
    if not predictor.is_classifier:
        raise ValueError(
            f"{name!r} is a loss for classes. For numbers, try {option('loss', 'squared_error')}."
        )
    return "label"


def _scale(name: str, methods: list[str], predictor: Predictor) -> str:
    """The scale of the first of scikit-learn's response methods that the model has."""
    for method in methods:
        if method == "predict":
            return "label" if predictor.is_classifier else "response"
        if method == "decision_function" and "decision" in predictor.scales:
            return "decision"
        if method == "predict_proba" and predictor.has_probabilities:
            return "response"
    _for_classes(name, predictor)
    raise ValueError(
        f"{name!r} needs probabilities, and the model gives none. Try {option('loss', 'accuracy')}."
    )
