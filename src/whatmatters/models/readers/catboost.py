"""CatBoost, read from its binary format: exporting JSON takes longer than most explanations."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.data.table import as_table
from whatmatters.models import links
from whatmatters.models.kinds import kind
from whatmatters.models.links import Link
from whatmatters.models.predictor import (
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
from whatmatters.models.readers.formats import FlatTable
from whatmatters.models.readers.inputs import level_table, numbers, starts, tree_model
from whatmatters.models.trees import Growth, TreeModel, Trees, Unreadable

KINDS = tuple(f"catboost.CatBoost{name}" for name in ("", "Regressor", "Classifier", "Ranker"))
_MULTILABEL = ("MultiLogloss", "MultiCrossEntropy")
_CLASSES = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll", *_MULTILABEL)
_LOGARITHMIC = ("Poisson", "Tweedie")
_RANKS = ("Yeti", "Pair", "Query", "LambdaMart", "Stochastic", "GroupQuantile")
_PURPOSES = {"Poisson": of_power(1), "MAE": MEDIAN, "Cox": RISK, "SurvivalAft": LIFETIME}
_UNCERTAINTY = "RMSEWithUncertainty"  # whose second output, a variance, is not about y's value

# Fields of the schema's table of trees, and of its tables of features.
_WIDTH, _SPLITS, _SIZES, _OFFSETS, _CATEGORIES, _FLOATS, _ONE_HOT, _STATISTICS = range(8)
_VALUES, _WEIGHTS, _STEPS, _LEAF_IDS, _TEXTS, _ESTIMATED = range(8, 14)
_FLOAT_COLUMN, _BORDERS, _NAN_TREATMENT, _NAN_GOES_RIGHT = 2, 3, 5, 2
_CATEGORY_INDEX, _CATEGORY_COLUMN, _HASHES = 0, 1, 1


def _loss(model: Any) -> tuple[str, dict[str, str]]:
    """Its name and its options. A sum of models has none."""
    known = model.get_all_params() if "params" in model.get_metadata() else {}
    name, _, text = known.get("loss_function", "").partition(":")
    return name, dict(option.split("=") for option in text.split(";") if option)


def purpose(model: Any) -> Objective:
    name, options = _loss(model)
    if name in ("Quantile", "MultiQuantile"):
        return of_quantiles(*options.get("alpha", "0.5").split(","))
    if name == "Tweedie":
        return of_power(float(options["variance_power"]))
    if name.startswith(_RANKS) or kind(model) == "catboost.CatBoostRanker":
        return Objective("ndcg")
    return _PURPOSES.get(name, Objective())


def _gives_classes(model: Any, loss: str) -> bool:
    return hasattr(model, "predict_proba") or (loss in _CLASSES and not hasattr(model, "score"))


def _predict(model: Any, X: Any, prediction_type: str) -> Array:
    from catboost import CatBoost

    # The base class's method, since a ranker's own takes no prediction type.
    return CatBoost.predict(model, X, prediction_type=prediction_type)


def _label(model: Any, loss: str, n_sums: int) -> Link:
    if loss in _MULTILABEL:
        return links.above(0)
    cut = float(model.get_metadata().get("binclass_probability_threshold", 0.5))
    with np.errstate(divide="ignore"):
        return links.winner(n_sums, np.log(cut) - np.log1p(-cut))


def describe(model: Any, rows: TrialRows) -> Predictor:
    (loss, options), predict = _loss(model), partial(_predict, model)
    kept = links.only(slice(1)) if loss == _UNCERTAINTY else None
    raw = then(numeric(predict, prediction_type="RawFormulaVal"), kept)
    n_sums = len(raw(rows()))
    if not _gives_classes(model, loss):
        names = [""] * n_sums
        if loss == "MultiQuantile":
            names = [f"quantile {float(level):.6g}" for level in options["alpha"].split(",")]
        response = then(raw, np.exp if loss in _LOGARITHMIC else None)
        return regressor(model, response, names, raw)
    classes = model.classes_ if len(model.classes_) else range(max(2, n_sums))
    targets = class_targets(*([(0, 1)] * n_sums if loss in _MULTILABEL else [classes]))
    response = probabilities(numeric(predict, prediction_type="Probability"), targets)
    label = then(raw, _label(model, loss, n_sums))
    described = classifier(model, targets, label, response).with_scales(raw=raw)
    return replace(described, raw_for_each_class=n_sums == 2 and len(targets) == 1)


@dataclass(frozen=True, eq=False)
class Opened:
    """A model's bytes, and what every reading of them needs."""

    raw: bytes
    forest: FlatTable
    leaves: Floats
    base: Floats
    scales: dict[str, Link]

    @cached_property
    def floats(self) -> list[FlatTable]:
        return self.forest.records(_FLOATS)

    @cached_property
    def one_hot(self) -> list[FlatTable]:
        return self.forest.records(_ONE_HOT)

    @cached_property
    def statistics(self) -> list[FlatTable]:
        return self.forest.records(_STATISTICS)

    @property
    def category_columns(self) -> dict[int, int]:
        return {
            feature.number(_CATEGORY_INDEX, "i", -1): feature.number(_CATEGORY_COLUMN, "i", -1)
            for feature in self.forest.records(_CATEGORIES)
        }

    @property
    def nan_right(self) -> Ints:
        """The columns whose missing values count as above every border."""
        right = (f for f in self.floats if f.number(_NAN_TREATMENT, "b", 0) == _NAN_GOES_RIGHT)
        return np.array([f.number(_FLOAT_COLUMN, "i", -1) for f in right], int)

    @property
    def is_symmetric(self) -> bool:
        return not len(self.forest.array(_STEPS, "u4"))

    @property
    def depths_and_splits(self) -> tuple[Ints, Ints]:
        return self.forest.array(_SIZES, "i4"), self.forest.array(_SPLITS, "i4")


def opened(model: Any) -> Opened:
    raw, loss = bytes(model._serialize_model()), _loss(model)[0]
    if not raw.startswith(b"CBM1"):
        raise Unreadable("This version of CatBoost has a model format that we do not know.")
    forest = FlatTable.behind(raw, 8).record(1)
    if forest.records(_ESTIMATED):
        raise Unreadable("CatBoost splits on features that it estimates from texts or embeddings.")
    scale, bias = model.get_scale_and_bias()
    width = forest.number(_WIDTH, "i", 0)
    n_sums = 1 if loss == _UNCERTAINTY else width
    leaves = scale * forest.array(_VALUES, "f8").reshape(-1, width)[:, :n_sums]
    scales: dict[str, Link] = {"raw": None, "response": np.exp if loss in _LOGARITHMIC else None}
    if _gives_classes(model, loss):
        if loss not in _MULTILABEL and len(model.classes_) > max(2, n_sums):
            raise Unreadable("The model has classes that its trees never saw.")
        scales["label"] = _label(model, loss, n_sums)
        scales["response"] = links.sigmoid
        if loss == "MultiClassOneVsAll" and n_sums == 2:
            scales["response"] = links.chain(links.only(slice(1, None)), links.sigmoid)
        elif n_sums > 1 and loss not in (*_MULTILABEL, "MultiClassOneVsAll"):
            scales["response"] = links.softmax
    return Opened(raw, forest, leaves, np.resize(bias or 0.0, n_sums).astype(float), scales)


def read_plain(model: Opened) -> TreeModel:
    """A model without target statistics."""
    # A split is a position among every border of every number, and then every one-hot level.
    floats, one_hot, column = model.floats, model.one_hot, model.category_columns
    hashed = [column[feature.number(_CATEGORY_INDEX, "i", -1)] for feature in one_hot]
    tests = [f.array(_BORDERS, "f4") for f in floats] + [f.array(_HASHES, "i4") for f in one_hot]
    counts = [len(each) for each in tests]
    n_borders, operand = sum(counts[: len(floats)]), np.concatenate(tests, dtype=float)
    if not len(operand):
        raise Unreadable("The model has no splits.")
    feature = np.repeat([f.number(_FLOAT_COLUMN, "i", -1) for f in floats] + hashed, counts)
    n_levels = len(operand) - n_borders
    goes_right, vocabulary = level_table(n_levels, np.arange(n_levels), operand[n_borders:])
    level_set = np.maximum(np.arange(len(operand)) - n_borders, -1)
    found = trees(model, feature, operand, ~np.isin(feature, model.nan_right), level_set)
    coded = partial(encode, hashed=np.array(hashed, int), hashes=hasher())
    return tree_model(replace(found, levels=~goes_right), coded, model.scales, vocabulary)


def trees(
    model: Opened, feature: Ints, operand: Floats, nan_left: Bools, level_set: Ints | None = None
) -> Trees:
    """The trees, given what each of the model's distinct splits tests."""
    forest, symmetric = model.forest, model.is_symmetric
    start, left, right, split, leaf = (_symmetric if symmetric else _uneven)(forest)
    left, right, value = left.astype(np.int32), right.astype(np.int32), model.leaves[leaf]
    weights = forest.array(_WEIGHTS, "f8")
    sets = None if level_set is None else np.where(left < 0, -1, level_set[split]).astype("i4")
    return Trees(
        start=start,
        output=np.zeros(len(start) - 1, np.int32),
        left=left,
        right=right,
        feature=feature.astype(np.int32)[split],
        threshold=operand.astype(float)[split],
        missing_left=nan_left[split],
        value=value,
        base=model.base,
        growth=partial(_growth, start, left, right, value, weights, leaf, symmetric),
        level_set=sets,
    )


def _symmetric(forest: FlatTable) -> tuple[Ints, ...]:
    """Each tree's start, and each node's children, split and leaf. The last split is the root's."""
    depths = forest.array(_SIZES, "i4")
    sizes = 2 ** (depths + 1) - 1
    start = starts(sizes)
    node = np.arange(start[-1]) - np.repeat(start[:-1], sizes)
    level = np.frexp(np.arange(1.0, sizes.max() + 1))[1][node] - 1
    leaf = node - np.repeat(sizes // 2, sizes)
    root_split = np.repeat(forest.array(_OFFSETS, "i4") + depths - 1, sizes)
    split = forest.array(_SPLITS, "i4").take(root_split - level, mode="clip")
    first_leaf = np.repeat(starts(2**depths)[:-1], sizes)
    left = np.where(leaf < 0, 2 * node + 1, -1)
    return start, left, left + 1, split, first_leaf + np.maximum(leaf, 0)


def _uneven(forest: FlatTable) -> tuple[Ints, ...]:
    """As `_symmetric`. A stored node can be a split and a leaf at once, so each becomes two."""
    sizes = 2 * forest.array(_SIZES, "i4")
    start = starts(sizes)
    node = np.arange(start[-1]) - np.repeat(start[:-1], sizes)
    steps = np.repeat(forest.array(_STEPS, "u4").view("<u2").reshape(-1, 2), 2, axis=0).T
    left, right = np.where(steps > 0, node + 2 * steps.astype(int), node + 1)
    left[(node % 2 == 1) | ~steps.any(axis=0)] = -1
    leaf_ids = forest.array(_LEAF_IDS, "i4").clip(0)  # -1 where both steps lead on
    leaf = np.repeat(leaf_ids // forest.number(_WIDTH, "i", 0), 2)
    split = np.repeat(forest.array(_SPLITS, "i4"), 2)
    return start, left, right, split * (left >= 0), leaf


def _growth(
    start: Ints,
    left: Ints,
    right: Ints,
    value: Floats,
    weights: Floats,
    leaf: Ints,
    symmetric: bool,
) -> Growth:
    """CatBoost stores no gain. It credits a split with the spread between the leaves it parts."""
    if not len(weights):
        raise ValueError("This CatBoost model has no leaf weights. Use permutation importance.")
    root, is_split = np.repeat(start[:-1], np.diff(start)), left >= 0
    left, right = root + left, root + right
    cover, mean = weights[leaf], value.copy()
    levels, nodes = [], start[:-1]
    while len(nodes := nodes[is_split[nodes]]):
        levels.append(nodes)
        nodes = np.concatenate([left[nodes], right[nodes]])
    for nodes in reversed(levels):
        a, b = left[nodes], right[nodes]
        cover[nodes] = cover[a] + cover[b]
        share = np.divide(cover[b], cover[nodes], out=np.zeros(len(b)), where=cover[b] > 0)
        mean[nodes] = mean[a] + share[:, None] * (mean[b] - mean[a])

    def gains() -> Floats:
        gain = np.zeros(len(cover))
        for owner in levels:
            a, b = left[owner], right[owner]
            while len(owner):
                # In a symmetric tree, the pairs are the leaves that differ in this split alone.
                deeper = is_split[a] & symmetric
                i, j = a[~deeper], b[~deeper]
                weight = cover[i] * cover[j] / np.maximum(cover[i] + cover[j], np.finfo(float).tiny)
                np.add.at(gain, owner[~deeper], weight * ((mean[i] - mean[j]) ** 2).sum(axis=1))
                a, b = (
                    np.concatenate([left[side[deeper]], right[side[deeper]]]) for side in (a, b)
                )
                owner = np.tile(owner[deeper], 2)
        return gain / (len(start) - 1)

    return Growth(cover, gains)


def encode(X: Any, columns: Ints, hashed: Ints, hashes: Callable[..., list[int]]) -> Floats:
    is_label = np.isin(columns, hashed)
    if not is_label.any():
        return numbers(X, columns, np.float32)
    inputs = np.empty((X.shape[0], len(columns)))  # a hash does not fit in a float32
    inputs[:, ~is_label] = numbers(X, columns[~is_label], np.float32)
    table = as_table(X)
    found = [pd.factorize(table.column(j), use_na_sentinel=False) for j in columns[is_label]]
    hashes([label for _, labels in found for label in labels.tolist()])  # one export for them all
    for i, (codes, labels) in zip(np.flatnonzero(is_label), found, strict=True):
        inputs[:, i] = np.array(hashes(labels.tolist()))[codes]
    return inputs


def hasher() -> Callable[[list[Any]], list[int]]:
    """A function from labels to their hashes, which remembers those that it has met."""
    return partial(_hashes, {})


def _hashes(known: dict[str, int], labels: list[Any]) -> list[int]:
    """CatBoost tells the hashes of labels only when it exports some model with a pool of them."""
    if bad := [label for label in labels if not isinstance(label, str | int)]:
        raise ValueError(f"CatBoost takes only texts and integers as levels; got {bad[0]!r}.")
    texts = [label if isinstance(label, str) else str(int(label)) for label in labels]
    if new := [[0, text] for text in texts if text not in known]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            _stump().save_model(str(path), format="json", pool=_pool(new))
            table = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
        known.update({row["value"]: (row["hash"] + 2**31) % 2**32 - 2**31 for row in table})
    return [known[text] for text in texts]


def _pool(*given: Any) -> Any:
    from catboost import Pool

    return Pool(*given, cat_features=[1], thread_count=1)


@cache
def _stump() -> Any:
    from catboost import CatBoost

    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return CatBoost({"iterations": 1, "depth": 1, **quiet}).fit(_pool([[0, ""], [1, ""]], [0, 1]))
