"""SHAP values: each row's prediction, shared out among its features."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, get_args

import pandas as pd

from whatmatters.arguments import Features, choose, whole_number
from whatmatters.arrays import Array, Floats
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.table import DenseTable, as_table
from whatmatters.engines.shap.protocol import EncodedRows
from whatmatters.importance.judging import Grouping, choose_groups
from whatmatters.importance.segments import Segments, make_segments
from whatmatters.importance.shap.sizes import breakdown_of, mean_sizes
from whatmatters.importance.shap.values import ShapQuestion, kept_question
from whatmatters.results.shap import Shap
from whatmatters.screening.other_rows import as_rows
from whatmatters.source import Source, remembered
from whatmatters.text import commanded

ShapMethod = Literal["auto", "path", "interventional"]
ShapScale = Literal["raw", "response"]

_METHODS, _SCALES = get_args(ShapMethod), get_args(ShapScale)
_SOME_ROWS = 500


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
    source = source.stand_in("shap")
    options = method, scale, bool(interactions), n_repeats
    if rows is not None and background is None and groups is None:
        question = kept_question(source, options)
    else:
        question = ShapQuestion(source, *options, background, groups, is_new=rows is not None)
    is_plain = rows is not None and by is None and max_rows is None and keep_values
    if is_plain and question.quick_rows and (quick := question.quick_rows(rows)):
        result = _quickly(source, question, getattr(rows, "index", None), *quick)
    else:
        data, original_rows = (
            (source.data, source.original_rows) if rows is None else _new_rows(source, rows, by)
        )
        if by is not None:
            by = make_segments(source.named(by) if isinstance(by, str) else by, data, original_rows)
        if keep_values and max_rows is None:  # a row of weight 0 is still explained
            data = original_rows.with_weightless(data)
        result = _explain(source, question, data, original_rows.labels, by, max_rows, keep_values)
    return result if features is None else result[list(choose_groups(source, features, groups))]


@remembered
def some_shap(source: Source) -> Shap:
    """The values of as many rows as a passing look can afford."""
    return shap(source, max_rows=source.engine.affordable_rows(_SOME_ROWS))


def _explain(
    source: Source,
    question: ShapQuestion,
    data: Dataset,
    labels: pd.Index,
    by: Segments | None,
    max_rows: int | None,
    keep_values: bool,
) -> Shap:
    data, notes = question.choose_rows(data, max_rows)
    shown = kept = breakdown = None
    if keep_values:
        data = sample = data.in_memory()
        kept, base = question.values(sample)
        shown = sample.table.copy(deep=True).with_offset(sample.table.offset)
        table: Any = partial(mean_sizes, question.names, kept.values, sample.weight)
        if by is not None:
            table, breakdown, _ = breakdown_of(source, question, data, kept, by)
        if kept.errors is not None:
            notes += (f"The values are sampled{'; see standard_errors' * (not commanded())}.",)
    else:
        table, breakdown, base = breakdown_of(source, question, data, None, by)
    return Shap(
        table=table,
        fit=question.fit,
        notes=(*notes, *(by.notes if by else ())),
        breakdown=breakdown,
        about=question.about,
        base_values=base,
        rows=getattr(data, "position", None),
        given_labels=labels,
        kept=kept,
        data=shown,
    )


def _quickly(
    source: Source, question: ShapQuestion, labels: Any, cells: Array, inputs: Floats
) -> Shap:
    """Only the values are worked out now. The tables wait until they are asked for."""
    kept, base = question.values(Sample(EncodedRows(inputs, question.names)))
    is_plain = source.dummies is None
    return Shap(
        table=partial(mean_sizes, question.names, kept.values, None),
        fit=question.fit,
        notes=question.notes,
        about=question.about,
        base_values=base,
        given_labels=labels,
        kept=kept,
        data=DenseTable(cells, question.names)
        if is_plain
        else partial(source.as_features, cells, "rows"),
    )


def _new_rows(source: Source, rows: Any, by: Any) -> tuple[Sample, OriginalRows]:
    given = as_table(as_rows(rows, source.data.like), "rows")
    is_beside = isinstance(by, str) and by in given.names
    beside = {by: given.column(given.names.index(by))} if is_beside else {}
    return Sample(source.as_features(given, "rows")), OriginalRows.of(Sample(given), beside)
