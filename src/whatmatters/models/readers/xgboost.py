"""XGBoost: its Booster and its scikit-learn wrappers."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.models import links
from whatmatters.models.kinds import booster_of
from whatmatters.models.links import Link
from whatmatters.models.predictor import (
    DOUBLING_GAINS,
    LIFETIME,
    MEDIAN,
    RISK,
    Objective,
    Predictor,
    TrialRows,
    class_targets,
    classifier,
    numeric,
    of_power,
    of_quantiles,
    probabilities,
    regressor,
    then,
)
from whatmatters.models.readers import formats
from whatmatters.models.readers.inputs import codes_among, level_table, numbers, starts, tree_model
from whatmatters.models.trees import Growth, TreeModel, Trees, Unreadable

KINDS = tuple(
    f"xgboost.{name}"
    for name in (
        *("Booster", "XGBModel", "XGBRegressor", "XGBClassifier", "XGBRanker"),
        *("XGBRFRegressor", "XGBRFClassifier"),
    )
)
_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_PLAIN = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "rank:ndcg", "rank:map", "rank:pairwise"),
)
_PURPOSES = {"count:poisson": of_power(1), "reg:gamma": of_power(2), "reg:absoluteerror": MEDIAN}
_PURPOSES |= {"survival:cox": RISK, "survival:aft": LIFETIME}


def _expectiles(sums: Floats) -> Floats:
    return np.cumsum(np.concatenate([sums[:1], links.softplus(sums[1:]) + 1e-6]), axis=0)


_LINKS: dict[str, Link] = {
    **dict.fromkeys(_PLAIN),
    **dict.fromkeys((*_LOGISTIC, "binary:logitraw"), links.sigmoid),
    **dict.fromkeys(_LOGARITHMIC, np.exp),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), links.softmax),
    "binary:hinge": links.above(0),
    "reg:expectileerror": _expectiles,
}


def _predict(model: Any, X: Any, output_margin: bool = False) -> Array:
    if hasattr(model, "get_booster"):
        return model.predict(X, output_margin=output_margin)
    from xgboost import DMatrix

    matrix = DMatrix(X, enable_categorical=True)
    # The names are checked already, and an array has none.
    return model.predict(matrix, output_margin=output_margin, validate_features=False)


def _label(model: Any, objective: str) -> Link:
    if objective.startswith("multi:"):
        return links.largest
    # The wrapper cuts whatever the objective gives at one half, even a margin.
    gives_margins = objective == "binary:logitraw" or objective in _PLAIN
    return links.above(0.5 if gives_margins and hasattr(model, "classes_") else 0)


def _gives_classes(model: Any, objective: str) -> bool:
    is_booster = not hasattr(model, "get_booster")
    return (
        hasattr(model, "classes_")
        or objective.startswith("multi:")
        or (is_booster and objective.startswith("binary:"))
    )


def _levels(settings: dict[str, Any], word: str) -> list[str]:
    """A model's quantiles or expectiles."""
    return settings.get(f"{word}_loss_param", {}).get(f"{word}_alpha", "").strip("[]()").split(",")


def _purpose(settings: dict[str, Any]) -> Objective:
    name = settings["name"]
    if name.startswith("rank:"):
        doubles = settings.get("lambdarank_param", {}).get("ndcg_exp_gain", "1") in ("1", "true")
        return Objective("ndcg", gains=DOUBLING_GAINS * doubles)
    if name == "reg:quantileerror":
        return of_quantiles(*_levels(settings, "quantile"))
    if name == "reg:tweedie":
        return of_power(float(settings["tweedie_regression_param"]["tweedie_variance_power"]))
    return _PURPOSES.get(name, Objective())


def describe(model: Any, rows: TrialRows) -> Predictor:
    learner = json.loads(booster_of(model).save_config())["learner"]
    settings = learner["objective"]
    # A base_margin is used in place of the base score, and not on top of it.
    intercept = float(_base(learner["learner_model_param"], settings["name"])[0])
    objective = replace(_purpose(settings), intercept=intercept)
    return replace(_describe(model, learner), objective=objective)


def _describe(model: Any, learner: dict[str, Any]) -> Predictor:
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    n_classes, n_targets = int(shape["num_class"]), int(shape["num_target"])
    predict = partial(_predict, model)
    raw, response = numeric(predict, output_margin=True), numeric(predict)
    if not _gives_classes(model, objective):
        names = [""] * n_targets
        for word in ("quantile", "expectile"):
            if n_targets > 1 and len(levels := _levels(learner["objective"], word)) == n_targets:
                names = [f"{word} {float(level):.6g}" for level in levels]
        has_link = objective not in _PLAIN or names[0]  # several quantiles may be sorted
        return regressor(model, response, names, raw if has_link else response)
    targets = class_targets(*[range(n_classes or 2)] * n_targets)
    if objective in ("binary:logitraw", "multi:softmax"):
        response = then(raw, _LINKS[objective])
    else:
        response = probabilities(numeric(getattr(model, "predict_proba", predict)), targets)
    label = then(raw, _label(model, objective))
    described = classifier(model, targets, label, None if objective == "binary:hinge" else response)
    return replace(described.with_scales(raw=raw), raw_for_each_class=n_classes == 2)


def read(model: Any) -> TreeModel:
    document = formats.read_ubjson(bytes(booster_of(model).save_raw("ubj")))
    learner = document["learner"]
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise Unreadable(f"XGBoost's {booster['name']} booster has no trees.")
    if objective not in _LINKS:
        raise Unreadable(f"XGBoost's objective {objective} is not one that we know.")
    forest = booster.get("gbtree", booster)["model"]
    n_trees = len(forest["tree_info"])
    if hasattr(model, "get_booster") and hasattr(model, "best_iteration"):
        n_rounds = model.best_iteration + 1
        if "iteration_indptr" in forest:
            n_trees = forest["iteration_indptr"][n_rounds]
        else:  # before 2.0, every round has as many trees
            n_trees = min(n_trees, n_trees // booster_of(model).num_boosted_rounds() * n_rounds)
    base = _base(learner["learner_model_param"], objective)
    trees, vocabulary = _trees(forest, n_trees, base)
    if len(weights := booster.get("weight_drop", forest.get("weight_drop", ()))):
        by_node = np.repeat(weights[:n_trees], np.diff(trees.start))
        trees = replace(trees, value=trees.value * by_node[:, None])
    response = _LINKS[objective]
    if objective == "reg:quantileerror" and len(base) > 1 and document["version"] >= [3, 4]:
        response = partial(np.sort, axis=0)
    if objective == "binary:logitraw" and not _gives_classes(model, objective):
        response = None
    labels = [_labels(each, document["version"]) for each in forest.get("cats", {}).get("enc", ())]
    categorical = [j for j, name in enumerate(learner["feature_types"]) if name == "c"]
    missing = getattr(model, "missing", None)
    encode = partial(_encode, missing=missing, labels=labels, categorical=categorical)
    scales = {"response": response, "raw": None}
    if _gives_classes(model, objective):
        scales["label"] = _label(model, objective)
    return tree_model(trees, encode, scales, vocabulary, encode)


def _base(shape: dict[str, str], objective: str) -> Floats:
    score = np.array(shape["base_score"].strip("[]").split(","), np.float32).astype(float)
    if objective in _LOGISTIC:
        score = np.log(score / (1 - score))
    elif objective in _LOGARITHMIC:
        score = np.log(score)
    elif objective == "reg:expectileerror":
        score[1:] = np.log(np.expm1(np.maximum(np.diff(score) - 1e-6, 1e-6)))
    return np.resize(score, max(int(shape["num_class"]), int(shape["num_target"])))


def _trees(forest: dict[str, Any], n_trees: int, base: Floats) -> tuple[Trees, Array | None]:
    fields = forest["trees"]

    def field(name: str) -> Array:
        return fields[name].join(n_trees)

    def offsets(name: str, among: str) -> Ints:
        """For each entry of the field `name`, where its tree begins in the field `among`."""
        return np.repeat(starts(fields[among].count)[:n_trees], fields[name].count[:n_trees])

    left, right, condition = map(field, ("left_children", "right_children", "split_conditions"))
    leaf, value = left < 0, condition[:, None]
    if (width := int(fields["tree_param"]["size_leaf_vector"])) > 1:
        if "leaf_weights" not in fields:
            raise Unreadable("This version of XGBoost does not save vector leaves in full.")
        row = offsets("left_children", "leaf_weights") // width + right
        value = field("leaf_weights").reshape(-1, width)[np.where(leaf, row, 0)]
    trees = Trees(
        start=starts(fields["left_children"].count[:n_trees]),
        output=np.array(forest["tree_info"][:n_trees], np.int32),
        left=left,
        right=right,
        feature=field("split_indices").astype(np.int32, copy=False),
        threshold=np.nextafter(condition, np.float32(-np.inf)).astype(float),  # it tests x < t
        missing_left=field("default_left").astype(bool),
        value=value.astype(float),
        base=base,
        growth=partial(_growth, fields["sum_hessian"], fields["loss_changes"], leaf, n_trees),
    )
    if not fields["categories_nodes"].count[:n_trees].any():
        return trees, None
    nodes = field("categories_nodes") + offsets("categories_nodes", "left_children")
    sets = np.arange(len(nodes))
    level_set = np.full(len(left), -1, np.int32)
    level_set[nodes] = sets
    level_set[leaf] = -1
    pairs = np.repeat(sets, field("categories_sizes")), field("categories")
    goes_right, vocabulary = level_table(len(nodes), *pairs)
    return replace(trees, level_set=level_set, levels=~goes_right), vocabulary


def _growth(hessians: Any, changes: Any, leaf: Array, n_trees: int) -> Growth:
    cover, gain = (field.join(n_trees).astype(float) for field in (hessians, changes))
    return Growth(cover, lambda: np.where(leaf, 0, gain) / n_trees)


def _labels(column: dict[str, Any], version: list[int]) -> list[Any]:
    """The levels that a categorical column had in training."""
    if "offsets" not in column:
        return np.asarray(column["values"]).tolist()
    text = np.asarray(column["values"]).astype(np.uint8).tobytes()
    if version < [3, 4] and not text.isascii():
        raise Unreadable("XGBoost before 3.4 garbles levels that are not ASCII.")
    return [text[a:b].decode() for a, b in pairwise(column["offsets"])]


def _encode(
    X: Any, columns: Ints, missing: float | None, labels: list[list[Any]], categorical: list[int]
) -> Floats:
    def recode(j: int, column: pd.Series) -> Ints:
        if not (labels and labels[j]):  # older versions keep none
            return column.array.codes
        if unknown := column.array.categories.difference(labels[j]).tolist():
            raise ValueError(f"XGBoost never saw the level {unknown[0]!r} of {column.name!r}.")
        return codes_among(labels[j], column)

    inputs = numbers(X, columns, np.float32, absent=np.nan, recode=recode)
    if missing is not None and not np.isnan(missing):
        inputs[inputs == np.float32(missing)] = np.nan
    for i in np.flatnonzero(np.isin(columns, categorical)) if categorical else ():
        np.floor(inputs[:, i], out=inputs[:, i])  # so that -0.5 stays a negative code
    return inputs
