"""SHAP values: each row's prediction, shared out among its features."""

from __future__ import annotations

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.names import choose
from whatmatters.data.sample import Sample, drawn
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Engine
from whatmatters.importance.shap_coalitions import MAX_ENUMERATED, CoalitionShap
from whatmatters.importance.shap_trees import TreeShap
from whatmatters.results.importance import ranking
from whatmatters.results.shap import Shap, Values
from whatmatters.subject import Part, Subject
from whatmatters.surrogate.recipes import for_method

_BACKGROUND_ROWS = 100
_FEW_FEATURES = 8
_FEW_PREDICTIONS = 1 << 23


def shap(
    subject: Subject,
    *,
    method: str = "auto",
    background: Any = None,
    interactions: bool = False,
    scale: str = "raw",
    n_repeats: int = 8,
    max_rows: int | None = None,
    keep_values: bool = True,
) -> Shap:
    """Share each row's prediction, less a base value, among the features.

    A feature's value is its mean effect on the prediction when the features become known one by
    one, in every order. Features are X's own columns: all that a Pipeline makes from one column,
    such as its one-hot codes, become known together.

    Parameters
    ----------
    method : what stands in for an unknown feature. ``"path"`` follows both sides of its splits in
        the proportions of the training rows. ``"interventional"`` takes its values from the
        background. ``"auto"`` is the first for trees with no `background`, else the second.
    background : rows with X's columns, all of which are used. The default for
        ``"interventional"`` is 100 random rows of X.
    interactions : also split the values into main effects and pairs.
    scale : ``"raw"``, the model's sum before its link, or ``"response"``.
    n_repeats : passes over the background, where values are sampled: that is, where the scale is
        not a sum of trees and there are too many features to try every coalition.
    max_rows : explain only so many random rows; the result's `rows` says which.
    keep_values : False keeps only the importance, in memory that does not grow with the rows.

    Returns
    -------
    A `Shap`. Its table has `feature`, `importance` (the mean absolute value over rows and
    outputs) and `share`.

    References
    ----------
    Lundberg et al. (2020), From local explanations to global understanding with explainable AI
    for trees.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.array([[0.0, 0.0], [1.0, 1.0]])
    >>> wm.explain(lambda X: X @ [2.0, 1.0], X).shap().values[1, :, 0]
    array([1. , 0.5])
    """
    choose(method, ("auto", "path", "interventional"), "method")
    choose(scale, ("raw", "response"), "scale")
    _check_count(n_repeats, "n_repeats", 2)
    if interactions and not keep_values:
        raise ValueError(
            "interactions=True gives values for each row, so it needs keep_values=True."
        )
    subject = for_method(subject, "shap")
    engine, sample, names = subject.whole.engine, subject.whole.sample, subject.features
    method = _settle_method(engine, method, background is not None, scale)
    notes, rows = [*subject.notes], None
    if max_rows is not None and _check_count(max_rows, "max_rows", 1) < len(sample):
        notes.append(f"From {max_rows:,} random rows of {len(sample):,}.")
        rows = drawn(len(sample), max_rows, subject.seed)
        sample = sample.take(rows)
    outputs = engine.predictor.outputs(scale)
    if keep_values:
        _check_room(len(sample), len(names), len(outputs), interactions)
        sample = sample.draw(len(sample), subject.seed)  # brings partitions into memory

    donors, repeats = None, None
    if background is not None:
        donors = _conform(as_table(background, "background"), sample.draw(1, 0).table)
    elif method == "interventional":
        donors = subject.whole.sample.draw(_BACKGROUND_ROWS, subject.seed).table
        notes.append(f"The background is {len(donors):,} rows of X; pass background= to choose it.")
    if donors is not None and not _sums_trees(engine, scale):
        repeats = _repeats(len(names), len(sample) * len(donors), n_repeats, interactions)
        notes += ["The values are sampled; see standard_errors."] * (repeats is not None)
    kept = None
    work = partial(_explain, donors, scale, interactions, repeats, subject.seed)
    if keep_values:
        shape = len(sample), len(names), len(outputs)
        pairs = np.empty((*shape[:2], *shape[1:])) if interactions else None
        kept = Values(np.empty(shape), pairs, None if repeats is None else np.empty(shape))
    parts = [work(engine, sample, kept)] if kept else Part(engine, sample).map(work)
    sizes, weights, bases = zip(*parts, strict=True)
    return Shap(
        table=ranking(names, np.sum(sizes, axis=0) / (sum(weights) or 1)),
        fit=subject.fit,
        notes=tuple(notes),
        method=method,
        scale=scale,
        features=names,
        outputs=outputs,
        is_classifier=engine.predictor.is_classifier,
        base_values=bases[0],
        rows=rows,
        kept=kept,
        data=sample.table.take(np.arange(len(sample))) if keep_values else None,
    )


def _explain(
    donors: Table | None,
    scale: str,
    pairs: bool,
    repeats: int | None,
    seed: int,
    engine: Engine,
    sample: Sample,
    kept: Values | None = None,
) -> tuple[Floats, float, Floats]:
    """Weighted sums of absolute values, the weight and the base. The values go into `kept`."""
    explainer: TreeShap | CoalitionShap
    if donors is None or _sums_trees(engine, scale):
        explainer = TreeShap(engine, donors, scale, pairs)
    else:
        explainer = CoalitionShap(engine, donors, scale, pairs, repeats, seed)
    weight = np.ones(len(sample)) if sample.weight is None else sample.weight
    sizes, first = np.zeros(len(sample.table.names)), 0
    for block in explainer(sample.table):
        rows = slice(first, first := first + len(block.values))
        sizes += np.einsum("i,ijk->jk", weight[rows], np.abs(block.values)).mean(axis=1)
        for whole, part in zip(kept or (), block, strict=False):
            if whole is not None:
                whole[rows] = part
    return sizes, float(weight.sum()), explainer.base


def _check_count(value: Any, argument: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def _sums_trees(engine: Engine, scale: str) -> bool:
    return engine.trees is not None and engine.trees.links[scale] is None


def _settle_method(engine: Engine, method: str, has_background: bool, scale: str) -> str:
    if method == "auto":
        return "path" if _sums_trees(engine, scale) and not has_background else "interventional"
    if method == "path":
        if has_background:
            raise ValueError('method="path" takes no background. Use method="interventional".')
        if engine.need_trees("Path-dependent SHAP").links[scale] is not None:
            raise ValueError(
                f'method="path" needs a sum of trees, and this model\'s {scale} scale is not one. '
                'Use method="interventional".'
            )
    return method


def _repeats(n_features: int, n_mixes: int, n_repeats: int, interactions: bool) -> int | None:
    """How many repeats to sample, or None to try every coalition."""
    if n_features > MAX_ENUMERATED:
        if interactions:
            raise ValueError(
                f"Where the scale is not a sum of trees, interactions=True tries every coalition, "
                f"which allows {MAX_ENUMERATED} features; X has {n_features:,}. "
                "ex.interactions() works with any number."
            )
        return n_repeats
    affordable = max(1 << _FEW_FEATURES, _FEW_PREDICTIONS // n_mixes, 2 * n_features * n_repeats)
    return None if interactions or 1 << n_features <= affordable else n_repeats


def _conform(given: Table, like: Table) -> Table:
    """The background in X's kind of table, with its columns and their categories."""
    if type(given.native) is type(like.native) and given.names == like.names:
        frames = isinstance(like.native, pd.DataFrame)
        dtypes = zip(given.native.dtypes, like.native.dtypes, strict=True) if frames else ()
        if all(a == b or (a.kind in "iuf" and b.kind in "iuf") for a, b in dtypes):
            return given
    if all(hasattr(table.native, "columns") for table in (given, like)):
        if lacking := [name for name in like.names if name not in given.names]:
            raise ValueError(f"background has no column {lacking[0]!r}. It needs all of X's.")
        columns = given.select(like.names)
    elif len(given.names) == len(like.names):
        columns = given.select(None)
    else:
        raise ValueError(
            f"background has {len(given.names):,} columns, but X has {len(like.names):,}."
        )
    return like.points({j: given.column(k) for j, k in enumerate(columns)})


def _check_room(n_rows: int, n_features: int, n_outputs: int, interactions: bool) -> None:
    size = 8 * n_rows * n_features * n_outputs * (1 + n_features * bool(interactions))
    limits = [1 << 40]
    with contextlib.suppress(AttributeError, ValueError):  # Windows refuses the array by itself
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError, ValueError):  # a container's own limit
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if size > 0.8 * min(limits):
        raise ValueError(
            f"The SHAP values would take {size / 1e9:,.1f} GB, too much for the "
            f"{min(limits) / 1e9:,.1f} GB of memory here. Pass max_rows= for fewer rows, or "
            "keep_values=False for the importance alone."
        )
