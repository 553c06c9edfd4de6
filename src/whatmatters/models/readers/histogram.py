"""scikit-learn's HistGradientBoosting, which has no public route to its trees."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arrays import Array
from whatmatters.models import links
from whatmatters.models.readers.inputs import bitset_table, picked, starts, tree_model, validated
from whatmatters.models.readers.scikit import boosting_links
from whatmatters.models.trees import Growth, TreeModel, Trees


def read(model: Any) -> TreeModel:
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
        growth=partial(_growth, nodes, len(members)),
        level_set=np.where(categorical, first_set + nodes["bitset_idx"], -1).astype(np.int32),
        levels=levels,
    )
    read = tree_model(
        trees,
        partial(validated, partial(model._preprocess_X, reset=False), np.float64),
        boosting_links(model, links.above(0)),
        vocabulary,
        partial(picked, np.float64) if model.is_categorical_ is None else None,
    )
    if model.is_categorical_ is None:
        return read
    # The model moves its categorical columns to the front.
    return replace(read, source=np.argsort(~model.is_categorical_, kind="stable")[read.source])


def _growth(nodes: Array, n_trees: int) -> Growth:
    return Growth(
        nodes["count"].astype(float), lambda: np.where(nodes["is_leaf"], 0, nodes["gain"]) / n_trees
    )
