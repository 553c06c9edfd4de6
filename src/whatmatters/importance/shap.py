"""SHAP values: each row's prediction, shared out among its features."""

from __future__ import annotations

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, choose, select, whole_number
from whatmatters.arrays import Floats
from whatmatters.data.sample import Sample, drawn
from whatmatters.data.table import Table, as_table
from whatmatters.engines.base import Engine
from whatmatters.engines.shap.protocol import ShapRequest, ShapValues
from whatmatters.errors import Unavailable
from whatmatters.results.importance import ranking
from whatmatters.results.shap import Shap
from whatmatters.source import Source, method, remembered

ShapMethod = Literal["auto", "path", "interventional"]
ShapScale = Literal["raw", "response"]

_BACKGROUND_ROWS = 100
_SOME_ROWS = 500


@method
def shap(
    source: Source,
    *,
    features: Features = None,
    method: ShapMethod = "auto",
    background: Any = None,
    interactions: bool = False,
    scale: ShapScale = "raw",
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
    features : those to rank; all by default. `values` always has every feature.
    method : what stands in for an unknown feature. ``"path"`` follows both sides of its splits in
        the proportions of the training rows. ``"interventional"`` takes its values from the
        background. ``"auto"`` is the first for trees with no `background`, else the second.
    background : rows with X's columns, all of which are used. The default for
        ``"interventional"`` is 100 random rows of ``train`` where that was given, and else of X.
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
    choose(method, ShapMethod, "method")
    choose(scale, ShapScale, "scale")
    whole_number(n_repeats, "n_repeats", 2)
    if interactions and not keep_values:
        raise ValueError(
            "interactions=True gives values for each row, so it needs keep_values=True."
        )
    if method == "path" and background is not None:
        raise ValueError('method="path" takes no background. Use method="interventional".')
    engine, data, names = source.engine, source.data, source.features
    if method == "auto":
        method = "path" if background is None and engine.has_paths(scale) else "interventional"
    notes, rows = [*source.notes], None
    if max_rows is not None and whole_number(max_rows, "max_rows", 1) < len(data):
        notes.append(f"From {max_rows:,} random rows of {len(data):,}.")
        rows = drawn(len(data), max_rows, source.seed)
        data = data.take(rows)
    outputs = engine.predictor.outputs(scale)
    if keep_values:
        _check_room(len(data), len(names), len(outputs), interactions)

    donors = None
    if background is not None:
        donors = as_features(source, background, "background")
    elif method == "interventional":
        donors = _background(source, notes)
    if data.like.offset is not None:
        notes.append("The values are at an offset of 0: each row's own adds to its raw score.")
    request = ShapRequest(donors, scale, interactions, n_repeats, len(data), source.seed)
    work = partial(_explain, request, keep_values)
    sample = data.in_memory() if keep_values else None
    parts = list(data.map(work, engine)) if sample is None else [work(engine, sample)]
    notes += ["The values are sampled; see standard_errors."] * parts[0].sampled
    sizes = np.sum([part.sizes for part in parts], axis=0)
    return Shap(
        table=ranking(names, sizes / (sum(part.weight for part in parts) or 1)),
        fit=source.fit,
        notes=tuple(notes),
        method=method,
        scale=scale,
        features=names,
        outputs=outputs,
        is_classifier=source.is_classifier,
        base_values=parts[0].base,
        rows=rows,
        kept=parts[0].kept,
        data=None if sample is None else sample.table.copy(deep=True),
    )[features]


@remembered
def some_shap(source: Source) -> Shap:
    """The values of as many rows as a passing look can afford."""
    return shap(source, max_rows=source.engine.affordable_rows(_SOME_ROWS))


class _Part(NamedTuple):
    sizes: Floats  # weighted sums of the absolute values
    weight: float
    base: Floats
    sampled: bool
    kept: ShapValues | None


def _explain(request: ShapRequest, keep: bool, engine: Engine, sample: Sample) -> _Part:
    explainer, weight = engine.shap(request, len(sample.names)), sample.weights
    sizes, first, kept = np.zeros(len(sample.names)), 0, None
    for block in explainer(sample.table):
        rows = slice(first, first := first + len(block.values))
        sizes += np.einsum("i,ijk->jk", weight[rows], np.abs(block.values)).mean(axis=1)
        if keep:
            kept = kept or block.with_room(len(sample))
            kept.store(rows, block)
    return _Part(sizes, float(weight.sum()), explainer.base, block.errors is not None, kept)


def _background(source: Source, notes: list[str]) -> Table:
    rows, name = (source.data, "X") if source.train is None else (source.train, "train")
    if len(rows) < 2:
        raise Unavailable(
            "SHAP sets a row against others, and there is only this one. Pass background=, or "
            "train= to explain()."
        )
    donors = rows.draw(_BACKGROUND_ROWS, source.seed).table
    notes.append(
        f"The background is {len(donors):,} rows of {name}; pass background= to choose it."
    )
    return _conform(donors, source.data.like, name)


def as_features(source: Source, rows: Any, argument: str) -> Table:
    """Other rows that the user gives with X's columns, as the engine takes them."""
    given, dummies = as_table(rows, argument), source.dummies
    if dummies is not None and not {one.name for one in dummies.sets} <= set(given.names):
        if not hasattr(given.native, "columns") and len(given.names) == len(dummies.like.names):
            given = type(given)(given.native, dummies.like.names)
        if lacking := [name for name in dummies.owners if name not in given.names]:
            raise ValueError(f"{argument} has no column {lacking[0]!r}. It needs all of X's.")
        given = dummies.fold(given, argument)
    return _conform(given, source.data.like, argument)


def _conform(given: Table, like: Table, argument: str) -> Table:
    """The rows in X's kind of table, with its columns and their categories."""
    if type(given.native) is type(like.native) and given.names == like.names:
        frames = isinstance(like.native, pd.DataFrame)
        dtypes = zip(given.native.dtypes, like.native.dtypes, strict=True) if frames else ()
        if all(a == b or (a.kind in "iuf" and b.kind in "iuf") for a, b in dtypes):
            return given
    if all(hasattr(table.native, "columns") for table in (given, like)):
        own = as_table(like.native).names  # which `feature_names` may have replaced
        wanted = own if set(own) <= set(given.names) else like.names
        if lacking := [name for name in wanted if name not in given.names]:
            raise ValueError(f"{argument} has no column {lacking[0]!r}. It needs all of X's.")
        columns = select(wanted, given.names)
    elif len(given.names) == len(like.names):
        columns = select(None, given.names)
    else:
        raise ValueError(
            f"{argument} has {len(given.names):,} columns, but X has {len(like.names):,}."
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
