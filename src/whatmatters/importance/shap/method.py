"""SHAP values: each row's prediction, shared out among its features."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, get_args

import pandas as pd

from whatmatters.arguments import Features, choose, whole_number
from whatmatters.data.roster import Roster
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table, as_table
from whatmatters.importance.judging import Grouping, choose_groups
from whatmatters.importance.other_rows import as_features, as_rows
from whatmatters.importance.segments import make_segments
from whatmatters.importance.shap.sizes import breakdown_of, mean_sizes
from whatmatters.importance.shap.values import Asking, kept_asking
from whatmatters.results.shap import Shap
from whatmatters.source import Source, method, remembered
from whatmatters.text import commanded

ShapMethod = Literal["auto", "path", "interventional"]
ShapScale = Literal["raw", "response"]

_METHODS, _SCALES = get_args(ShapMethod), get_args(ShapScale)
_SOME_ROWS = 500


@method
def shap(
    source: Source,
    rows: Any = None,
    *,
    features: Features = None,
    groups: Grouping = None,
    by: Any = None,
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
    rows : new rows to explain in place of X's: a table with X's columns, in any order, or one row
        as a Series, a dict or a flat array.
    features : those to rank; all by default. `values` always has every feature.
    groups : ``{name: [columns]}`` or ``"auto"``. A group's columns become known together, and it
        takes their place in `values`.
    by : a column's name, or one label a row. The importance is then given for each segment, with
        a 95% interval, and the result's `differences` compares them.
    method : what stands in for an unknown feature. ``"path"`` follows both sides of its splits in
        the proportions of the training rows. ``"interventional"`` takes its values from the
        background. ``"auto"`` is the first for trees with no `background`, else the second.
    background : rows with X's columns, all of which are used. The default for
        ``"interventional"`` is 100 random rows of ``train`` where that was given, and else of X.
    interactions : also split the values into main effects and pairs.
    scale : ``"raw"``, the model's sum before its link, or ``"response"``.
    n_repeats : passes over the background, where values are sampled: that is, where the scale is
        not a sum of trees and there are too many features to try every coalition.
    max_rows : explain only so many random rows; the result's `labels` says which.
    keep_values : False keeps only the importance, in memory that does not grow with the rows.

    Returns
    -------
    A `Shap`. Its table has `feature`, `importance` (the mean absolute value over rows and
    outputs) and `share`; with `by`, also `by`, `low`, `high` and `n_rows`.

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
    choose(method, _METHODS, "method")
    choose(scale, _SCALES, "scale")
    whole_number(n_repeats, "n_repeats", 2)
    if interactions and not keep_values:
        raise ValueError(
            "interactions=True gives values for each row, so it needs keep_values=True."
        )
    options = method, scale, bool(interactions), n_repeats
    if rows is not None and background is None and groups is None:
        asking = kept_asking(source, options)
    else:
        asking = Asking(source, *options, background, groups, is_new=rows is not None)

    data: Dataset
    if rows is None:
        data, labels, beside = source.data, source.roster.labels, source.roster.beside
    else:
        data, labels, beside = _new_rows(source, rows, asking, by)
    segments = None
    if by is not None:
        roster = Roster(pd.RangeIndex(len(data)) if labels is None else labels, beside)
        segments = make_segments(source.named(by) if isinstance(by, str) else by, data, roster)
    data, notes = asking.choose_rows(data, max_rows)

    sample = shown = kept = breakdown = None
    if keep_values:
        sample = data.in_memory()
        kept, base = asking.values(sample)
        shown = sample.table if rows is not None else _copied(sample.table)
        table: Any = partial(mean_sizes, asking.names, kept.values, sample.weight)
        if kept.errors is not None:
            notes += (f"The values are sampled{'; see standard_errors' * (not commanded())}.",)
    if segments is not None or not keep_values:
        table, breakdown, base_of_all = breakdown_of(source, asking, sample or data, kept, segments)
        base, notes = (
            base if keep_values else base_of_all,
            (*notes, *(segments.notes if segments else ())),
        )
    result = Shap(
        table=table,
        fit=asking.fit,
        notes=notes,
        breakdown=breakdown,
        about=asking.about,
        base_values=base,
        rows=getattr(sample or data, "position", None),
        given_labels=labels,
        kept=kept,
        data=shown,
    )
    return result if features is None else result[list(choose_groups(source, features, groups))]


@remembered
def some_shap(source: Source) -> Shap:
    """The values of as many rows as a passing look can afford."""
    return shap(source, max_rows=source.engine.affordable_rows(_SOME_ROWS))


def _copied(table: Table) -> Table:
    return table.copy(deep=True).with_offset(table.offset)


def _new_rows(source: Source, rows: Any, asking: Asking, by: Any) -> tuple[Sample, Any, Any]:
    """A copy of the rows, their labels if they have any, and the column beside them for `by`."""
    table = asking.as_numbers(rows) if asking.as_numbers else None
    if table is not None:
        return Sample(table), getattr(rows, "index", None), {}
    given = as_table(rows := as_rows(rows, source.data.like), "rows")
    table, beside = as_features(source, given.copy(deep=True), "rows"), {}
    if isinstance(by, str) and by in given.names:
        beside[by] = given.column(given.names.index(by))
    return Sample(table), rows.index if isinstance(rows, pd.DataFrame) else None, beside
