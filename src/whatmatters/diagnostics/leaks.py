"""Features that give the target away.

A near-perfect fit is no evidence: many honest tables allow one. What marks a leak is that the
target can be read off with no model at all, from one feature or by arithmetic on a few.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.columns import (
    as_codes,
    as_numbers,
    common_codes,
    is_number,
    is_ordered,
    kind_of,
    quantiles,
)
from whatmatters.diagnostics.evidence import TOO_FEW, leading, some_columns, some_rows
from whatmatters.results.findings import Finding
from whatmatters.screening.excerpt import is_evenly_spaced
from whatmatters.screening.forecasts import Timeline
from whatmatters.source import Source
from whatmatters.text import by_option, listed, quoted

_SUSPECTS = 8  # leading features that are checked
_EXACT = 0.9999  # R² of a formula; measurements do not reach it
_TERMS = 4  # a longer formula is a model
# The strongest honest features that we know, such as a diamond's width for its log price and a
# flipper's length for one species of penguin, reach 0.95 and 0.9.
_ALONE = {"number": 0.97, "class": 0.95}
_APART = 0.8  # enough for a class, if no other feature gets half as far


def leaks(source: Source) -> Iterator[Finding]:
    # A study's parameters and a plan's factors are set before the outcome, so they cannot leak it.
    was_set = source.study or source.origin.complete_design
    if source.fit is None or was_set or len(source.data) < TOO_FEW:
        return
    names, truth = leading(source, _SUSPECTS), some_rows(source).y
    assert truth is not None
    columns, told = some_columns(source, names), set[str]()
    for target, y in zip(source.targets, truth, strict=True):
        if not names or np.ptp(y) == 0:
            continue
        alone = give_away(columns, y, target.classes is not None)
        terms = [] if target.classes else formula(columns, y)
        if (last := _last_values(source)) is not None and len(truth) == 1:
            alone, terms = _beyond_the_past(source, columns, names, last, alone, terms)
        suspects = [names[j] for j in sorted({*alone, *terms})]
        if told.issuperset(suspects):
            continue
        told.update(suspects)
        if len(terms) > 1:
            evidence = (
                f"{quoted(target.name)} can be worked out exactly from "
                f"{listed([names[j] for j in terms])} by simple arithmetic."
            )
        else:
            evidence = (
                f"{listed(suspects)} {'each ' * (len(suspects) > 1)}alone accounts for "
                f"{min(alone.values(), default=1):.0%} of the variation in {quoted(target.name)}."
            )
        them = "them" if len(suspects) > 1 else "it"
        # A saved model cannot do without an input.
        drop = by_option("--drop", *suspects) if source.origin.is_surrogate else ""
        yield Finding(
            "leak",
            suspects,
            "high",
            f"{evidence} That suggests a leak: the answer is among the inputs.",
            f"Check whether you would know {them} before the outcome. If not, leave {them} out"
            f"{drop} and run again; until then, do not act on the other features' ranks.",
        )


def _last_values(source: Source) -> Floats | None:
    """For `some_rows`, if they are known to be in time."""
    series = source.dependence.series
    if not (source.lags or source.timeline or series):
        return None
    rows = source.data.in_memory()
    time = source.timeline or Timeline.of(series, len(rows))
    last = next(iter(source.lags.values())) if source.lags else time.last(rows.target)
    return last[pd.Index(rows.positions).get_indexer(some_rows(source).positions)]


def _beyond_the_past(
    source: Source,
    columns: Sequence[pd.Series],
    names: Sequence[str],
    last: Floats,
    alone: dict[int, float],
    terms: list[int],
) -> tuple[dict[int, float], list[int]]:
    """In a series the past tells the target too, honestly. A leak tells much more than that."""
    y, past = some_rows(source).target, {source.features[j] for j in source.lags}
    both = pd.DataFrame({"y": y, "last": last})

    def tells_more(chosen: list[int]) -> bool:
        if past.issuperset(names[j] for j in chosen):
            return False
        if source.is_classifier or not all(is_number(columns[j]) for j in chosen):
            return True
        table = both.assign(**{f"{j}": as_numbers(columns[j]) for j in chosen}).dropna()
        forms = table.to_numpy(), table.rank().to_numpy()
        left = [[1 - _explained(x, t[:, 0]) for x in (t[:, 2:], t[:, 1:2])] for t in forms]
        return any(min(own, 1 - _EXACT if chosen[1:] else 1) < rival / 2 for own, rival in left)

    if not (source.is_classifier or tells_more(terms)):  # the change itself may be given away
        terms = formula(columns, y - last)
        terms = [] if past.issuperset(names[j] for j in terms) else terms
    return {j: s for j, s in alone.items() if tells_more([j])}, terms


def give_away(columns: Sequence[pd.Series], y: Floats, is_class: bool) -> dict[int, float]:
    """The columns that predict y almost perfectly each by itself, with the share explained."""
    truth = pd.get_dummies(y).to_numpy(float) if is_class else quantiles(as_codes(y)[0])
    # A trend makes a date tell the target, honestly. That a date is there at all may not be honest.
    dated = [kind_of(column) == "date" or _counts_steps(column) for column in columns]
    columns = [c.isna() if is_date else c for c, is_date in zip(columns, dated, strict=True)]
    alone = np.array([_looked_up(column, truth.reshape(len(y), -1)) for column in columns])
    leaks = alone >= _ALONE["class" if is_class else "number"]
    if is_class and len(alone) > 1 and np.sort(alone)[-2] < alone.max() / 2:
        leaks |= alone >= _APART
    return {int(j): float(alone[j]) for j in np.flatnonzero(leaks)}


def _counts_steps(column: pd.Series) -> bool:
    """Whether each row has the next number, as days and years do and no outcome does."""
    return is_number(column) and column.is_unique and is_evenly_spaced(np.sort(as_numbers(column)))


def _looked_up(column: pd.Series, truth: Floats) -> float:
    """R² of giving each row the mean of the other rows with a like value."""
    n = len(truth)
    codes = common_codes(column, n)
    if is_ordered(column):
        bins = min(n // 8, 500)
        codes = np.where(codes < 0, -1, (quantiles(codes) * bins).astype(int))
    truth = truth - truth.mean(axis=0)
    others = np.bincount(codes + 1)[codes + 1] - 1
    sums = np.column_stack([np.bincount(codes + 1, part) for part in truth.T])[codes + 1]
    guess = (sums - truth) / others.clip(1)[:, None]
    return float(1 - ((truth - guess) ** 2).sum() / (truth**2).sum())


def formula(columns: Sequence[pd.Series], y: Floats) -> list[int]:
    """The few columns of which y is a weighted sum, a product or ratio, or the log of a sum."""
    numeric = [j for j, column in enumerate(columns) if is_number(column)]
    if not numeric:
        return []
    X = np.column_stack([as_numbers(columns[j]) for j in numeric])
    with np.errstate(all="ignore"):
        forms = [(X, y), (np.log(X), np.log(y)), (X, np.exp(y)), (np.log(X), y)]
    for terms, total in forms:
        kept = np.flatnonzero(np.isfinite(terms).mean(axis=0) > 0.5).tolist()
        if _explained(terms[:, kept], total) < _EXACT:
            continue
        for j in kept[::-1]:
            if _explained(terms[:, (fewer := [k for k in kept if k != j])], total) >= _EXACT:
                kept = fewer
        if len(kept) <= _TERMS:
            return [numeric[j] for j in kept]
    return []


def _explained(terms: Floats, total: Floats) -> float:
    """R² of least squares on the complete rows."""
    rows = np.column_stack([terms, total])
    rows = rows[(np.abs(rows) < 1e100).all(axis=1)]
    if len(rows) < TOO_FEW:
        return 0.0
    rows -= rows.mean(axis=0)
    rows /= np.where((spread := rows.std(axis=0)) > 0, spread, 1)
    terms, total = rows[:, :-1], rows[:, -1]
    error = total - terms @ np.linalg.lstsq(terms, total)[0]
    # One huge row can make any line look exact, so the typical row has to agree too.
    typical = np.abs(total - np.median(total))
    if not typical.any():
        return 0.0
    robust = np.median(np.abs(error)) / np.median(typical[typical > 0])
    return float(1 - max(np.mean(error**2), robust**2))
