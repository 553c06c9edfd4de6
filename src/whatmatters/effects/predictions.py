"""Predictions for new rows, with their intervals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from whatmatters.arrays import Bools, Floats
from whatmatters.data.columns import as_numbers, kind_of
from whatmatters.data.table import Table
from whatmatters.designs.model import Model
from whatmatters.models.links import apply
from whatmatters.screening.other_rows import as_rows
from whatmatters.source import Source, remembered
from whatmatters.statistics.held_out import gather
from whatmatters.statistics.intervals import LEVEL
from whatmatters.statistics.replicates import Replicates, spread

if TYPE_CHECKING:
    from whatmatters.screening.screen import Screening

_Map = Callable[[Floats], Floats]
_KNOWN_ROWS, _LEVELS = 5000, 20  # among which neighbours are sought
_COLUMNS = ("prediction", "low", "high", "run_low", "run_high")


def predict(source: Source, rows: Any) -> pd.DataFrame:
    """The model's prediction for new rows, and whether they lie beyond the known ones.

    Parameters
    ----------
    rows : a table with the features, in any order, or one row as a Series, a dict or a flat array.

    Returns
    -------
    DataFrame
        With the columns prediction and extrapolated. A row is extrapolated if a value lies outside
        the range or the levels of the rows (and of ``train``), or if it lies further from them than
        any of them does from the others. From `analyze` it also has low and high, a 95% interval
        for the mean, and run_low and run_high, one for a single new row of a numeric target. A
        classifier gives probabilities. With several outputs, each has a row, named in output.

    Examples
    --------
    >>> import pandas as pd, whatmatters as wm
    >>> runs = pd.DataFrame({"heat": [160, 180] * 4, "y": [60, 72, 58, 70, 59, 74, 61, 72]})
    >>> wm.analyze(runs, "y").predict({"heat": [170, 200]}).round(1)
       prediction   low  high  run_low  run_high  extrapolated
    0        65.8  64.5  67.0     61.9      69.6         False
    1        84.5  80.5  88.5     79.1      89.9          True
    """
    given = as_rows(rows, source.data.like)
    table = source.as_features(given, "rows")
    columns = predicted(source, table)
    outputs, is_outside = source.engine.predictor.outputs("response"), extrapolated(source, table)
    labels = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(len(table))
    frame = pd.DataFrame(
        {n: own.T.ravel() for n, own in columns.items()}, labels.repeat(len(outputs))
    )
    if outputs[1:]:
        frame.insert(0, "output", [*outputs] * len(table))
    return frame.assign(extrapolated=is_outside.repeat(len(outputs)))


def predicted(source: Source, table: Table) -> dict[str, Floats]:
    """The columns of `predict` that hold numbers, each (outputs, rows)."""
    engine, replicates = source.engine, source.replicates
    prediction = engine.predict(table, "response")
    if not source.origin.is_surrogate or replicates is None:
        return {"prediction": prediction}
    scale = "response" if source.is_classifier else "raw"  # on which the errors are symmetric
    fitted = engine.predict(table, scale)
    others = [other.predict(table, scale) for other in replicates.engines]
    margin = replicates.factor * spread(others, fitted)
    if source.is_classifier:
        margin = np.hypot(margin, replicates.level.on(scale, fitted) if replicates.level else 0)
        ends = [(fitted - margin).clip(0), (fitted + margin).clip(max=1), *[fitted * np.nan] * 2]
    else:
        to_mean, to_value, errors = _held_out(source)
        low, high = (prediction + to_mean(fitted + m) - to_mean(fitted) for m in (-margin, margin))
        below, above = _of_one_row(source, errors, margin)
        run_low, run_high = to_value(fitted + below), to_value(fitted + above)
        ends = [low, high, np.minimum(run_low, low), np.maximum(run_high, high)]
    return dict(zip(_COLUMNS, [prediction, *ends], strict=True))


@remembered
def _held_out(source: Source) -> tuple[_Map, _Map, Floats]:
    """From the fitted scale to the target's mean, and to one value; and the held-out errors."""
    (y,), _, _, (fitted,) = gather(source.judged_rows.parts, "raw", source.seed)
    if (scale := cast("Screening", source.screening).scale) is None:
        return np.asarray, np.asarray, y - fitted
    return partial(apply, scale.link(fitted, y)), scale.inverse, scale(y) - fitted


def _of_one_row(source: Source, errors: Floats, margin: Floats) -> tuple[Floats, Floats]:
    """The ends of a new row's error: exact for least squares, and else as on the held-out rows."""
    if (model := _least_squares(source)) is not None:
        return -(exact := np.hypot(model.run_error.margin, margin)), exact
    # Of n errors, the kth smallest has k / (n + 1) of new ones below it.
    below, above = np.quantile(errors, [LEVEL / 2, 1 - LEVEL / 2], method="weibull")
    if len(errors) + 1 < 2 / LEVEL:  # too few to reach so far
        above = stdtrit(len(errors) - 1, 1 - LEVEL / 2) * np.sqrt(np.mean(errors**2))
        below = -above
    return np.minimum(below, -margin), np.maximum(above, margin)


def _least_squares(source: Source) -> Model | None:
    return source.sheet.analysis.model if source.sheet and source.origin.is_least_squares else None


def extrapolated(source: Source, table: Table) -> Bools:
    """Which rows lie beyond those that the source knows."""
    found = np.zeros(len(table), bool)
    for j in range(len(source.features)):
        column = table.column(j)
        known = pd.concat(
            [rows.column(j) for rows in (source.data, source.train) if rows is not None]
        )
        if kind_of(known) == "level":
            found |= column.notna().to_numpy() & ~column.isin(known).to_numpy()
        elif known.count():
            values, usual = (as_numbers(own, kind_of(known)) for own in (column, known))
            found |= (values < np.nanmin(usual)) | (values > np.nanmax(usual))
        found |= column.isna().to_numpy() & (not known.hasnans)
    return found | (remoteness(source, table) > 1)


def remoteness(source: Source, table: Table, share: float = 1) -> Floats:
    """Above 1 for rows whose values may each be usual, but not together.

    For least squares it is a row's leverage over the largest of any run. Otherwise it is the
    distance to the nearest known row, over that within which a `share` of those have another.
    """
    if (model := _least_squares(source)) is not None:
        design = model.terms.design
        new, old = (
            np.square(model.rows(numbers) @ model.root).sum(axis=1)
            for numbers in (design.coding(table.native), design.numbers)
        )
        return new / (old.max() * (1 + 1e-6))
    place, known, gaps = _neighbourhood(source)
    return known.query(place(table))[0] / (np.quantile(gaps, share) * (1 + 1e-6))


@remembered
def _neighbourhood(source: Source) -> tuple[Callable[[Table], Floats], Any, Floats]:
    """From rows to points; a tree of the known ones; and the distance from each to the next."""
    from scipy.spatial import KDTree

    rows = (source.train or source.data).draw(_KNOWN_ROWS, source.seed).table
    columns = [rows.column(j) for j in range(len(source.features))]

    def coded(column: pd.Series, known: pd.Series) -> Floats:
        if kind_of(known) == "level":  # two levels lie as far apart as the ends of a range
            levels = known.value_counts().index[:_LEVELS]
            return (
                pd.Index(levels).get_indexer(column)[:, None] == np.arange(len(levels))
            ) / 2**0.5
        values, usual = (as_numbers(own, kind_of(known)) for own in (column, known))
        usual = usual[np.isfinite(usual)] if np.isfinite(usual).any() else np.zeros(1)
        placed = (values - np.median(usual)) / (np.ptp(usual) or 1)
        is_gap = ~np.isfinite(placed)  # which is as far from any number
        return np.column_stack([np.where(is_gap, 0, placed), *[is_gap] * known.hasnans])

    def place(table: Table) -> Floats:
        return np.hstack([coded(table.column(j), known) for j, known in enumerate(columns)])

    tree = KDTree(points := np.unique(place(rows), axis=0))
    return place, tree, tree.query(points, 2)[0][:, 1]


def drawn(source: Source, table: Table, count: int, rng: np.random.Generator) -> Floats:
    """(count, rows): means of a surrogate's one numeric target, as they may truly be."""
    replicates, engine = cast(Replicates, source.replicates), source.engine
    (fitted,), (to_mean, _, _) = engine.predict(table, "raw"), _held_out(source)
    if (model := _least_squares(source)) is not None:  # the same as below, in one product
        moves = model.margins @ model.rows(model.terms.design.coding(table.native)).T
    else:
        moves = np.vstack([other.predict(table, "raw") for other in replicates.engines]) - fitted
        moves *= replicates.factor / np.sqrt(len(moves))
    raw = fitted + rng.standard_normal((count, len(moves))) @ moves / ndtri(1 - LEVEL / 2)
    return engine.predict(table, "response") + to_mean(raw) - to_mean(fitted)
