"""What real rows need before a model is fitted: outliers set aside, ties found, a scale chosen."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.columns import as_codes, as_numbers
from whatmatters.data.table import as_table
from whatmatters.dependence import find_dependence, noise_of
from whatmatters.preparation.columns import guess_task, typed
from whatmatters.preparation.outliers import set_aside
from whatmatters.preparation.selection import Selection
from whatmatters.surrogate.coding import share_digits
from whatmatters.surrogate.scale import choose_scale
from whatmatters.text import option

_LABELS = ("identifier", "mostly distinct values")


def examine(selection: Selection, has_own_loss: bool = False) -> None:
    """Record all three in the selection. A study's trials are as its optimiser made them."""
    if len(selection.rows) < 3 or selection.target[selection.kept].nunique() < 2:
        return
    _shorten(selection)
    frame, is_table = selection.features(), selection.study is None
    if is_table and not selection.keep_outliers:
        set_aside(selection, frame)
    rows, values = selection.rows, selection.target[selection.kept]
    is_classifier = (selection.task or guess_task(values)) == "classification"
    if is_classifier and selection.transform not in ("auto", None):
        raise ValueError(
            f"{option('transform', selection.transform)} is for a target that is a number, and "
            f"{selection.name!r} was taken to be classes. Leave it out, or pass "
            f"{option('task', 'regression')}."
        )
    y = as_codes(values)[0].astype(float) if is_classifier else as_numbers(values)
    table = as_table(frame).take(rows)
    if selection.clusters is not None:
        selection.noise = noise_of(table, y, selection.clusters[rows])
    elif is_table and not selection.independent:
        _tie_rows(selection, frame, y, is_classifier)
    if not is_classifier:
        selection.scale = choose_scale(selection.transform, y, table, is_table)
    if selection.scale is not None:
        what = (
            "The model is fitted to" if has_own_loss else "Importance and the fit are measured on"
        )
        selection.notes.append(
            f"{what} {selection.scale.describe(selection.name)}; "
            f"curves are in its own units. {option('transform', None, '--transform none')} keeps "
            "to those."
        )


def _shorten(selection: Selection) -> None:
    """Whole numbers so long that floats would lose their differences count from the least."""
    values = selection.target[selection.kept]
    if values.dtype.kind in "iu" and share_digits(least := values.min(), values.max()):
        selection.target, selection.name = selection.target - least, f"{selection.name} - {least}"


def _tie_rows(selection: Selection, frame: pd.DataFrame, y: Floats, is_classifier: bool) -> None:
    rows, n_features = selection.rows, frame.shape[1]
    labels = [name for name, why in selection.left_out.items() if why in _LABELS]
    both = frame.assign(**{name: typed(selection.columns[name]) for name in labels})
    found = find_dependence(as_table(both).take(rows), y, is_classifier, n_features)
    if found is None:
        return
    selection.clusters = np.zeros(len(frame), np.intp)
    selection.clusters[rows] = found.cluster
    selection.noise, selection.order = found.noise, found.order
    selection.findings.append(found.finding)
    if n_features > 1:
        selection.cluster_column = found.label
