"""LightGBM: its Booster and its scikit-learn wrappers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.models import links
from whatmatters.models.kinds import booster_of
from whatmatters.models.links import Link
from whatmatters.models.predictor import (
    DOUBLING_GAINS,
    MEDIAN,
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
from whatmatters.models.readers.inputs import bitset_table, codes_among, numbers, starts, tree_model
from whatmatters.models.trees import Growth, TreeModel, Trees, Unreadable

KINDS = tuple(
    f"lightgbm.{name}"
    for name in ("Booster", "LGBMModel", "LGBMRegressor", "LGBMClassifier", "LGBMRanker")
)
_LINKS: dict[str, Link] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape")),
    **dict.fromkeys(("lambdarank", "rank_xendcg", "custom")),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), np.exp),
    "multiclass": links.softmax,
    "cross_entropy": links.sigmoid,
    "cross_entropy_lambda": links.softplus,
}
_PIECE = 700_000  # characters of trees, which with a header fit its first buffer of 1 MiB
_ZERO = float(np.float32(1e-35))  # anything this small counts as zero
_NAN_IS_ZERO, _ZERO_IS_MISSING = 0, 1  # a split's missing type; in the third, only NaN is missing
_GROWTH = ("internal_count", "leaf_count", "split_gain")

Lines = dict[str, list[str]]


def _n_rounds(booster: Any) -> int:
    """The rounds that `predict` uses."""
    return booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()


def _lines(booster: Any, n_rounds: int) -> Lines:
    """The values that each key has in the text of the first rounds."""
    lines: Lines = defaultdict(list)
    done, step = 0, 1
    while done < n_rounds:  # in pieces, since LightGBM writes a long text twice
        step = min(step, n_rounds - done)
        text = booster.model_to_string(start_iteration=done, num_iteration=step)
        trees = text.partition("\nend of trees\n")[0]
        for line in trees.split("\n"):
            key, _, value = line.partition("=")
            lines[key].append(value)
        done, step = done + step, max(1, step * _PIECE // (1 + len(trees.partition("\nTree=")[2])))
    return lines


def _objective(lines: Lines) -> list[str]:
    """Its name, then its options."""
    return (lines["objective"] or ["custom"])[0].split()


def _link(name: str, *options: str) -> Link:
    if name in ("binary", "multiclassova"):
        slope = float(dict(option.split(":") for option in options)["sigmoid"])
        sigmoid = partial(links.sigmoid, slope=slope)
        second = links.only(slice(1, None)) if "num_class:2" in options else None
        return links.chain(second, sigmoid)
    if name not in _LINKS:
        raise Unreadable(f"LightGBM's objective {name} is not one that we know.")
    if "sqrt" in options and _LINKS[name] is None:
        return _signed_square
    return _LINKS[name]


def _signed_square(sums: Floats) -> Floats:
    return sums * np.abs(sums)


def _gives_classes(model: Any, objective: str) -> bool:
    return (
        hasattr(model, "classes_")
        or objective.startswith("multiclass")
        or (objective == "binary" and model is booster_of(model))
    )


def _label(objective: list[str], n_sums: int) -> Link:
    if objective[0] in ("binary", "multiclass", "multiclassova", "custom"):
        return links.winner(n_sums, 0)
    return links.chain(_link(*objective), links.above(0.5))


def _purpose(name: str, booster: Any) -> Objective:
    def setting(key: str) -> str:
        """From the end of the model's text, which is there for a saved model too."""
        text = booster.model_to_string(num_iteration=1)
        return text.partition(f"\n[{key}: ")[2].partition("]")[0]

    if name in ("lambdarank", "rank_xendcg"):
        gains = tuple(float(gain) for gain in setting("label_gain").split(",") if gain)
        return Objective("ndcg", gains=gains or DOUBLING_GAINS)
    if name == "quantile":
        return of_quantiles(setting("alpha") or 0.9)
    if name == "tweedie":
        return of_power(float(setting("tweedie_variance_power") or 1.5))
    plain = {"poisson": of_power(1), "gamma": of_power(2), "regression_l1": MEDIAN}
    return plain.get(name, Objective())


def describe(model: Any, rows: TrialRows) -> Predictor:
    booster = booster_of(model)
    header = _lines(booster, 1)
    objective, n_sums = _objective(header), booster.num_model_per_iteration()
    # In forest mode, the raw score is the sum and not the mean that goes through the link.
    total, n_rounds = numeric(model.predict, raw_score=True), _n_rounds(booster)
    raw = then(total, links.over(n_rounds) if header["average_output"] else None)
    if not _gives_classes(model, objective[0]):
        response = numeric(model.predict)
        described = regressor(model, response, [""] * n_sums)
        described = replace(described, objective=_purpose(objective[0], booster))
        has_link = _LINKS.get(objective[0], True) or "sqrt" in objective
        return described.with_scales(raw=raw) if has_link else described
    targets = class_targets(getattr(model, "classes_", range(max(2, n_sums))))
    by_class = numeric(getattr(model, "predict_proba", model.predict))
    response = probabilities(by_class, targets)
    label = then(raw, _label(objective, n_sums))
    # With a custom objective, predict_proba gives margins.
    described = classifier(model, targets, label, None if objective == ["custom"] else response)
    if "decision" in described.scales:
        described = described.with_scales(decision=total)
    return replace(described.with_scales(raw=raw), raw_for_each_class=n_sums == 2)


def read(model: Any) -> TreeModel:
    booster = booster_of(model)
    if model is not booster and model.get_params().get("pred_early_stop"):
        raise Unreadable("With pred_early_stop, LightGBM sums different trees for each row.")
    lines = _lines(booster, _n_rounds(booster))
    if "1" in lines["is_linear"]:
        raise Unreadable("The leaves hold linear models, not constants.")
    if not lines["num_leaves"] or lines["version"][0] not in ("v3", "v4"):
        raise Unreadable("The model has no trees in a format that we know.")
    trees, vocabulary, zero_is_missing = _trees(lines)
    objective, n_sums, divisor = _objective(lines), len(trees.base), trees.divisor
    scales = {"response": _link(*objective), "raw": None}
    if _gives_classes(model, objective[0]):
        scales["decision"] = None if divisor == 1 else partial(np.multiply, divisor)
        scales["label"] = _label(objective, n_sums)
    encode = partial(_encode, labels=booster.pandas_categorical, zero_is_missing=zero_is_missing)
    return tree_model(trees, encode, scales, vocabulary, encode)


def _parse(text: str, dtype: Any) -> Array:
    """Numbers between spaces. Arrow reads them several times faster than NumPy."""
    words = pc.split_pattern(pa.array([text] if text else [], pa.large_string()), " ").flatten()
    return words.cast(pa.from_numpy_dtype(dtype)).to_numpy()


def _field(lines: Lines, key: str, dtype: Any = np.int32) -> Array:
    return _parse(" ".join(filter(None, lines[key])), dtype)


def _by_node(is_split: Array, splits: Any, leaves: Any, dtype: Any) -> Array:
    nodes = np.empty(len(is_split), dtype)
    nodes[is_split], nodes[~is_split] = splits, leaves
    return nodes


def _growth(lines: Lines, is_split: Array, n_trees: int) -> Growth:
    inner, leaves, gain = (partial(_field, lines, key, float) for key in _GROWTH)
    cover = _by_node(is_split, inner(), leaves(), float)
    return Growth(cover, lambda: _by_node(is_split, gain() / n_trees, 0, float))


def _trees(lines: Lines) -> tuple[Trees, Array, Ints]:
    """The trees, their vocabulary, and the columns in which a zero is missing."""
    field = partial(_field, lines)
    # Each tree's splits come first, and then its leaves.
    n_leaves, n_sums = field("num_leaves"), int(lines["num_tree_per_iteration"][0])
    n_trees, n_splits = len(n_leaves), n_leaves - 1
    is_split = np.repeat(np.tile([True, False], n_trees), np.c_[n_splits, n_leaves].ravel())
    by_node, first_leaf = partial(_by_node, is_split), np.repeat(n_splits, n_splits)
    left, right = (
        by_node(np.where(child < 0, first_leaf + ~child, child), -1, np.int32)
        for child in (field("left_child"), field("right_child"))
    )
    feature, threshold = field("split_feature"), field("threshold", float)
    decision = field("decision_type")
    categorical, missing = decision & 1 == 1, decision >> 2 & 3
    missing_left = np.where(missing == _NAN_IS_ZERO, threshold >= 0, decision & 2) * ~categorical
    zeros = (missing == _ZERO_IS_MISSING) & ~categorical
    if np.isin(feature[~zeros], zero_is_missing := np.unique(feature[zeros])).any():
        raise Unreadable("Only some of the splits on one column take a zero as missing.")
    first_set = np.repeat(starts(field("num_cat"))[:-1], n_splits)
    sizes = np.diff(field("cat_boundaries"))  # which start again from 0 in each tree
    levels, vocabulary = bitset_table(field("cat_threshold", np.int64), sizes[sizes > 0])
    trees = Trees(
        start=starts(n_splits + n_leaves),
        output=np.arange(n_trees, dtype=np.int32) % n_sums,
        left=left,
        right=right,
        feature=by_node(feature, 0, np.int32),
        threshold=by_node(threshold, 0, float),
        missing_left=by_node(missing_left, False, bool),
        value=by_node(0, field("leaf_value", float), float)[:, None],
        base=np.zeros(n_sums),
        growth=partial(_growth, {key: lines[key] for key in _GROWTH}, is_split, n_trees),
        divisor=float(n_trees // n_sums) if lines["average_output"] else 1.0,
        level_set=by_node(np.where(categorical, first_set + threshold, -1), -1, np.int32),
        levels=levels,
    )
    return trees, vocabulary, zero_is_missing


def _encode(X: Any, columns: Ints, labels: list[list[Any]] | None, zero_is_missing: Ints) -> Floats:
    def recode(j: int, column: pd.Series) -> Ints:
        if not labels:
            return column.array.codes
        place = sum(isinstance(dtype, pd.CategoricalDtype) for dtype in X.dtypes.iloc[:j])
        return codes_among(labels[place], column)

    is_integer_array = isinstance(X, np.ndarray) and X.dtype.kind in "iu"
    inputs = numbers(X, columns, np.float32 if is_integer_array else float, recode=recode)
    inputs = inputs.astype(float, copy=False)
    is_zero = np.abs(inputs) <= _ZERO
    if not sparse.issparse(X):
        inputs[is_zero] = 0
    if len(zero_is_missing):
        inputs[is_zero & np.isin(columns, zero_is_missing)] = np.nan
    return inputs
