"""scikit-learn's trees, and the ensembles that are built of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.models import links
from whatmatters.models.kinds import kind
from whatmatters.models.links import Link
from whatmatters.models.readers.inputs import (
    bitset_table,
    number_sets,
    picked,
    starts,
    tree_model,
    validated,
)
from whatmatters.models.trees import Growth, TreeModel, Trees, Unreadable

TREES = tuple(
    f"sklearn.{name}Tree{task}"
    for name in ("Decision", "Extra")
    for task in ("Regressor", "Classifier")
)
_LOSS_LINKS: dict[str, Link] = {
    "IdentityLink": None,
    "LogLink": np.exp,
    "LogitLink": links.sigmoid,
    "HalfLogitLink": partial(links.sigmoid, slope=2.0),
    "MultinomialLogit": links.softmax,
}
_FIELDS = {
    "left": ("left_child", np.int32),
    "right": ("right_child", np.int32),
    "feature": ("feature", np.int32),
    "threshold": ("threshold", np.float64),
    "missing_left": ("missing_go_to_left", np.bool_),
}
_BITSET, _HASH = 1, 2  # kinds of categorical split


def read_forest(model: Any) -> TreeModel:
    """A single tree, a random forest or extra trees."""
    members = getattr(model, "estimators_", [model])
    check = {"check_input": True} if kind(model) in TREES else {}
    scales: dict[str, Link] = {"response": None, "raw": None}
    if hasattr(model, "classes_"):
        counts = np.atleast_1d(model.n_classes_).tolist()
        scales["label"] = links.likeliest(counts)
        # Each target's classes are padded to the same number.
        kept = [t * max(counts) + k for t, n in enumerate(counts) for k in range(n == 2, n)]
        values = [m.tree_.value.reshape(m.tree_.node_count, -1)[:, kept] for m in members]
    else:
        values = [member.tree_.value[:, :, 0] for member in members]
    trees = _trees(members, values, divisor=len(members))
    return _model(model, members, trees, scales, partial(model._validate_X_predict, **check))


def read_bagged_trees(model: Any) -> TreeModel:
    members, values = model.estimators_, []
    scales: dict[str, Link] = {"response": None, "raw": None}
    if hasattr(model, "classes_"):
        scales["label"] = links.likeliest([model.n_classes_])
        for member in members:  # whose resample may have lacked a class
            value = np.zeros((member.tree_.node_count, model.n_classes_))
            value[:, member.classes_.astype(int)] = member.tree_.value[:, 0]
            values.append(value[:, int(model.n_classes_ == 2) :])
    else:
        values = [member.tree_.value[:, :, 0] for member in members]
    trees = _trees(members, values, divisor=len(members), features=model.estimators_features_)
    return _model(model, members, trees, scales, _validator(model, "allow-nan"))


def read_boosting(model: Any) -> TreeModel:
    init = model.init_
    constant = kind(init) in ("sklearn.DummyRegressor", "sklearn.DummyClassifier")
    if init != "zero" and not (constant and init.strategy != "stratified"):
        raise Unreadable(f"The boosting starts from a {type(init).__name__}, not from a constant.")
    n_rounds, n_outputs = model.estimators_.shape
    members = list(model.estimators_.ravel())
    trees = replace(
        _trees(members, [member.tree_.value[:, 0] * model.learning_rate for member in members]),
        output=np.tile(np.arange(n_outputs, dtype=np.int32), n_rounds),
        base=model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0],
    )
    scales = _boosting_links(model, links.above(0, inclusive=True))
    return _model(model, members, trees, scales, _validator(model, True))


def _boosting_links(model: Any, second_class: Link) -> dict[str, Link]:
    """The links of either kind of gradient boosting, which break a tie differently."""
    name = type(model._loss.link).__name__
    if name not in _LOSS_LINKS:
        raise Unreadable(f"The model's link, {name}, is not one that we know.")
    if not hasattr(model, "classes_"):
        return {"response": _LOSS_LINKS[name], "raw": None}
    label = second_class if model.n_trees_per_iteration_ == 1 else links.largest
    return {"response": _LOSS_LINKS[name], "raw": None, "decision": None, "label": label}


def read_adaboost(model: Any) -> TreeModel:
    members, n = model.estimators_, model.n_classes_
    if kind(members[0]) not in TREES or n < 2:
        raise Unreadable(f"The AdaBoost model votes with {type(members[0]).__name__}, not trees.")
    weights = model.estimator_weights_[: len(members)]
    # What a vote for each class adds to the decision function.
    votes = np.array([[-2.0], [2.0]]) if n == 2 else np.where(np.eye(n), 1, -1 / (n - 1))
    values = [
        weight * votes[member.tree_.value[:, 0].argmax(axis=1)]
        for member, weight in zip(members, weights, strict=True)
    ]
    scales = {
        "response": links.sigmoid if n == 2 else links.chain(links.over(n - 1), links.softmax),
        "raw": None,
        "decision": None,
        "label": links.winner(votes.shape[1], 0),
    }
    trees = _trees(members, values, divisor=model.estimator_weights_.sum(), weights=weights)
    return _model(model, members, trees, scales, _validator(model, True))


def read_isolation(model: Any) -> TreeModel:
    """The sum is the mean length of a row's paths."""
    members, typical, offset = model.estimators_, path_length(model.max_samples_), model.offset_
    if not typical:
        raise Unreadable("The isolation forest's trees were each grown on one row.")
    values = [
        (tree.compute_node_depths() - 1 + path_length(tree.n_node_samples))[:, None]
        for tree in (member.tree_ for member in members)
    ]
    subsets = model.estimators_features_
    features = subsets if len(subsets[0]) < model.n_features_in_ else None
    score = partial(_isolation_score, typical, 0.0)
    scales = {
        "response": score,
        "raw": None,
        "decision": partial(_isolation_score, typical, offset),
        "label": links.chain(score, links.above(offset, inclusive=True)),
    }
    trees = _trees(members, values, divisor=len(members), features=features)
    return _model(model, members, trees, scales, _validator(model, False))


def _isolation_score(typical: Floats, offset: float, sums: Floats) -> Floats:
    return -np.exp2(sums / -typical) - offset


def path_length(n_rows: Any) -> Floats:
    """The mean depth at which a random tree isolates one of `n_rows` rows."""
    n = np.maximum(n_rows, 2)
    return np.where(n > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, n_rows - 1)


def _validator(model: Any, finite: bool | str) -> Callable[[Any], Any]:
    from sklearn.utils.validation import validate_data

    options = {"dtype": np.float32, "accept_sparse": "csr", "ensure_all_finite": finite}
    return partial(validate_data, model, reset=False, **options)


def _nodes(members: Sequence[Any]) -> list[Array]:
    return [member.tree_.__getstate__()["nodes"] for member in members]  # views, not copies


def _trees(
    members: Sequence[Any],
    values: Sequence[Floats],
    *,
    divisor: float = 1.0,
    features: Sequence[Ints] | None = None,
    weights: Floats | None = None,
) -> Trees:
    """`features` are the columns that each tree saw, and `weights` its say in the importance."""
    tables = _nodes(members)
    start = starts([len(nodes) for nodes in tables])
    fields: dict[str, Any] = {name: np.empty(start[-1], t) for name, (_, t) in _FIELDS.items()}
    for t, nodes in enumerate(tables):  # tree by tree, so that the nodes are fetched only once
        span = slice(start[t], start[t + 1])
        for name, (theirs, _) in _FIELDS.items():
            fields[name][span] = nodes[theirs]
        if features is not None:
            fields["feature"][span] = features[t].take(nodes["feature"], mode="clip")
    shares = np.full(len(members), 1 / len(members)) if weights is None else weights / weights.sum()
    return Trees(
        start=start,
        output=np.zeros(len(members), np.int32),
        value=np.concatenate(values),
        base=np.zeros(values[0].shape[1]),
        growth=partial(_growth, members, shares),
        divisor=float(divisor),
        **fields,
    )


def _growth(members: Sequence[Any], shares: Floats) -> Growth:
    tables = _nodes(members)
    cover = np.concatenate([nodes["weighted_n_node_samples"] for nodes in tables])
    return Growth(
        cover,
        lambda: np.concatenate(list(map(_gains, tables, shares))),
        lambda: np.concatenate([nodes["n_node_samples"] for nodes in tables], dtype=float),
    )


def _gains(nodes: Array, share: float) -> Floats:
    cover, left = nodes["weighted_n_node_samples"], nodes["left_child"]
    mass = cover * nodes["impurity"]
    drop = np.where(left < 0, 0, mass - mass[left] - mass[nodes["right_child"]])
    return drop * (share / cover[0])


def _model(
    model: Any,
    members: Sequence[Any],
    trees: Trees,
    scales: Mapping[str, Link],
    validate: Callable[[Any], Any],
) -> TreeModel:
    """`validate` is scikit-learn's own check, which also encodes the categories."""
    vocabulary = None
    if getattr(model, "is_categorical_", None) is not None:
        n_codes = max(map(len, model._categorical_encoder.categories_))
        trees, vocabulary = _with_categories(trees, np.concatenate(_nodes(members)), n_codes)
    elif getattr(members[0], "is_categorical_", None) is not None:
        raise Unreadable("Each of the model's trees encodes the categories in its own way.")
    quick = partial(picked, np.float32) if vocabulary is None else None
    return tree_model(trees, partial(validated, validate, np.float32), scales, vocabulary, quick)


def _with_categories(trees: Trees, nodes: Array, n_codes: int) -> tuple[Trees, Array]:
    split_kind = nodes["split_kind"]
    if split_kind.max() > _HASH:
        raise Unreadable("The trees have a kind of split that we do not know.")
    categorical = split_kind >= _BITSET
    words, hashed = nodes["left_cat_bitset"][categorical], split_kind[categorical] == _HASH
    codes = np.arange(n_codes + 1, dtype=np.uint32)
    levels = (words.take(codes // 32, axis=1, mode="clip") >> codes % 32 & 1).astype(bool)
    levels[hashed] = _mix(words[hashed, :1] ^ codes) & 1
    return replace(trees, level_set=number_sets(categorical), levels=levels), codes[:-1]


def _mix(x: Array) -> Array:
    """The 32-bit hash by which an extra tree sends each level to a random side."""
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return x ^ x >> 16


def read_histograms(model: Any) -> TreeModel:
    """HistGradientBoosting, which has no public route to its trees."""
    members = [member for iteration in model._predictors for member in iteration]
    # Joining plain bytes spares NumPy a comparison of the record type for each tree.
    nodes = np.frombuffer(b"".join(m.nodes.tobytes() for m in members), members[0].nodes.dtype)
    leaf = nodes["is_leaf"].astype(bool)
    start = starts([len(member.nodes) for member in members])
    bitsets = [member.raw_left_cat_bitsets for member in members]
    words = np.concatenate(bitsets)
    levels, vocabulary = bitset_table(words.ravel(), np.full(len(words), words.shape[1]))
    first_set = np.repeat(starts([len(sets) for sets in bitsets])[:-1], np.diff(start))
    categorical = nodes["is_categorical"].astype(bool) & ~leaf
    trees = Trees(
        start=start,
        output=np.arange(len(members), dtype=np.int32) % model.n_trees_per_iteration_,
        left=np.where(leaf, -1, nodes["left"].astype(np.int32)),
        right=nodes["right"].astype(np.int32),
        feature=nodes["feature_idx"].astype(np.int32),
        threshold=nodes["num_threshold"].copy(),
        missing_left=nodes["missing_go_to_left"].astype(bool),
        value=nodes["value"][:, None].copy(),
        base=model._baseline_prediction.ravel().astype(float),
        growth=partial(_histogram_growth, nodes, len(members)),
        level_set=np.where(categorical, first_set + nodes["bitset_idx"], -1).astype(np.int32),
        levels=levels,
    )
    read = tree_model(
        trees,
        partial(validated, partial(model._preprocess_X, reset=False), np.float64),
        _boosting_links(model, links.above(0)),
        vocabulary,
        partial(picked, np.float64) if model.is_categorical_ is None else None,
    )
    if model.is_categorical_ is None:
        return read
    # The model moves its categorical columns to the front.
    return replace(read, source=np.argsort(~model.is_categorical_, kind="stable")[read.source])


def _histogram_growth(nodes: Array, n_trees: int) -> Growth:
    return Growth(
        nodes["count"].astype(float), lambda: np.where(nodes["is_leaf"], 0, nodes["gain"]) / n_trees
    )
