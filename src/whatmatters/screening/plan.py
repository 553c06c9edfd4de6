"""Telling what an experiment set from what it measured.

Factors have a few levels each, and are more nearly uncorrelated than chance would leave them. What
was measured before the runs cannot depend on them, so a column that does is a result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtr, fdtrc

from whatmatters.arrays import Floats
from whatmatters.data.columns import as_numbers, is_number, is_time
from whatmatters.results.findings import Finding
from whatmatters.screening.columns import is_block
from whatmatters.screening.excerpt import standardised, stretches, tells_time
from whatmatters.statistics.association import orthonormal
from whatmatters.statistics.intervals import LEVEL
from whatmatters.text import by_option, listed, option

MAX_LEVELS = 7  # of a number that was set, not measured
SKEWED = 0.35  # the correlation between two factors of a design that has lost a run or two
_RESPONDS = 0.5  # the adjusted R² from which a column is an outcome of the factors
_SPARE = 3  # degrees of freedom that covariates must leave
_ROWS, _CELLS = 20_000, 100
_SHEET = 100  # rows, under which a plan may be uneven
_ROUNDED = 1e-3  # of a column's spread, as a sheet stores it


class Plan(NamedTuple):
    """What the columns of a table are, as far as they follow a plan."""

    is_balanced: bool = False
    left_out: Mapping[str, str] = {}
    findings: tuple[Finding, ...] = ()
    unit: str | None = None  # a column that is nested in the factors, such as a plot or a subject


def read_plan(frame: pd.DataFrame, y: Floats) -> Plan:
    """`y` is the target as numbers."""
    rows = stretches(len(frame), _ROWS)
    frame, y = frame.iloc[rows], y[rows]
    counts = frame.nunique()
    numbers = {name: as_numbers(column) for name, column in frame.items() if is_number(column)}
    most = min(MAX_LEVELS, len(frame) / 2 + 1)
    measured = [name for name in numbers if counts[name] > most and not _is_code(numbers[name])]
    stored = [name for name, x in numbers.items() if _is_residual(x, y) or _is_residual(y - x, y)]
    left_out = dict.fromkeys(stored, "worked out from the target")
    # In a large table that has no plan, a centred driver could pass for a residual by chance.
    no_plan = Plan(left_out=left_out if len(frame) < _SHEET else {})
    if any(is_time(frame[n]) or tells_time(np.unique(numbers.get(n, [0]))) for n in frame):
        return no_plan  # a panel is balanced too
    candidates = frame.drop(columns=[*{*measured, *stored}])
    patterns, units = _labels(candidates, frame[measured])
    factors = candidates.drop(columns=[*patterns, *units], errors="ignore")
    if factors.empty or (balance := _balance(factors)) is None:
        return no_plan
    measured = [name for name in measured if name not in (*stored, *patterns)]
    # A covariate may well differ between blocks or subjects.
    treatments = [name for name in factors if counts[name] <= MAX_LEVELS and not is_block(name)]
    cell = pd.Series([*factors[treatments].astype(str).itertuples(index=False)], dtype=object)
    is_replicated = treatments and 2 * cell.nunique() <= len(cell) and cell.nunique() <= _CELLS
    terms, every = _levels(cell if is_replicated else factors[treatments]), _levels(factors)
    responses = [name for name in measured if _responds(numbers[name], terms)]
    if not balance or (factors.shape[1] == 1 and not units):
        return Plan(balance, left_out, _in_doubt(responses, "depends on"))
    if not _responds(y, terms):  # then it would cost the answer to guess wrongly
        responses = [name for name in responses if not _goes_with(numbers[name], y, every)]
    if len(frame) - 1 - every.shape[1] - len(measured) < _SPARE:
        responses = measured  # as inputs, they would leave nothing to test the factors by
    left_out |= dict.fromkeys(patterns, "run pattern") | dict.fromkeys(
        responses, "another response"
    )
    doubtful = [n for n in measured if n not in responses and _goes_with(numbers[n], y, every)]
    found = *_results(responses), *_in_doubt(doubtful, "is no part of")
    return Plan(True, left_out, found, units[0] if len(units) == 1 else None)


def _is_code(values: Floats) -> bool:
    """Whether it is 1, 2, 3, ..., each as often as the next, and more than once."""
    levels, counts = np.unique_counts(values)
    return bool(
        levels[0] in (0, 1) and (np.diff(levels) == 1).all() and counts.min() == counts.max() > 1
    )


def _is_residual(residuals: Floats, y: Floats) -> bool:
    """Least squares leaves residuals with a mean of 0 that do not correlate with its fits."""
    if not np.isfinite(residuals).all() or not np.ptp(fits := y - residuals) > 0:
        return False
    if len(np.unique(residuals)) <= min(MAX_LEVELS, len(y) / 2):
        return False
    own, fits = residuals / np.ptp(residuals), (fits - fits.mean()) / np.ptp(fits)
    sums = own.mean() / own.std(), np.mean(own * fits) / own.std() / fits.std()
    return bool(np.abs(sums).max() < _ROUNDED / len(y) ** 0.5)


def _labels(coarse: pd.DataFrame, measured: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The columns that only name each combination of some factors, and those that name units.

    Units outnumber the combinations that are fixed within them, or lie within blocks.
    """
    patterns, units = list[str](), list[str]()
    if not 2 <= coarse.shape[1] <= len(coarse):
        return patterns, units
    both = pd.concat([coarse, measured], axis=1)
    codes = {name: pd.factorize(own, use_na_sentinel=False)[0] for name, own in both.items()}
    for name, own in codes.items():
        first, size = np.unique(own, return_index=True)[1][own], own.max() + 1
        smaller = (other for other in coarse if codes[other].max() + 1 < size)
        fixed = [other for other in smaller if (codes[other][first] == codes[other]).all()]
        is_repeated = 2 * size <= len(own)
        is_pattern = bool(fixed[1:]) and len(coarse[fixed].drop_duplicates()) == size
        if (
            name in coarse
            and is_repeated
            and fixed
            and (any(map(is_block, fixed)) or not is_pattern)
        ):
            units.append(name)
        elif is_pattern and (name in coarse or is_repeated):
            patterns.append(name)
    return patterns, units


def _balance(factors: pd.DataFrame) -> bool | None:
    """Whether the columns are balanced beyond chance; None if they are far from it."""
    if factors.shape[1] == 1:
        return True if np.ptp(factors.iloc[:, 0].astype(str).value_counts()) <= 1 else None
    if factors.nunique().sum() - factors.shape[1] > min(2 * len(factors), 1000):
        return None
    are_amounts = {n: is_number(c) and not _is_code(as_numbers(c)) for n, c in factors.items()}
    bases = [
        standardised(as_numbers(column)[None]).T if are_amounts[name] else _levels(column)
        for name, column in factors.items()
    ]
    pairs = [np.square(one.T @ other) for one, other in combinations(bases, 2)]
    if max(pair.sum() / max(1, min(pair.shape)) for pair in pairs) > SKEWED**2:
        return None
    chi2, df = len(factors) * sum(pair.sum() for pair in pairs), sum(pair.size for pair in pairs)
    if chdtr(df, chi2) < LEVEL / 5:
        return True
    # Among many rows, unrelated columns come near it too, but only a plan's levels are even.
    counts = [column.value_counts().to_numpy() for _, column in factors.items()]
    uneven = sum(len(own) * own.var() / own.mean() for own in counts)
    is_even = chdtr(sum(len(own) - 1 for own in counts), uneven) < LEVEL
    return False if is_even or len(factors) < _SHEET else None


def _levels(columns: pd.DataFrame | pd.Series) -> Floats:
    """Orthonormal contrasts of all their levels, (rows, df)."""
    if columns.empty:
        return np.empty((len(columns), 0))
    return orthonormal(pd.get_dummies(columns.astype(str)).to_numpy(float))


def _left(values: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """The values standardised, and what the factors' levels leave of them."""
    (whole,) = standardised(np.where(np.isinf(values), np.nan, values)[None])
    return whole, whole - terms @ (whole @ terms)


def _responds(values: Floats, terms: Floats) -> bool:
    left, (n_rows, width) = np.square(_left(values, terms)[1]).sum(), terms.shape
    if (df := n_rows - 1 - width) < 1 or not width:
        return False
    is_real = fdtrc(width, df, (1 - left) / width / max(left / df, 1e-300)) < LEVEL
    return bool(is_real and 1 - left * (n_rows - 1) / df >= _RESPONDS)


def _goes_with(values: Floats, y: Floats, terms: Floats) -> bool:
    """Beyond the factors."""
    one, other = standardised(np.array([_left(x, terms)[1] for x in (values, y)]))
    df, shared = len(y) - 2 - terms.shape[1], (one @ other) ** 2
    return bool(fdtrc(1, df, df * shared / max(1 - shared, 1e-300)) < LEVEL)


def _results(names: list[str]) -> Iterator[Finding]:
    if names:
        yield Finding(
            "responses",
            names,
            "low",
            f"{listed(names)} {'were' if names[1:] else 'was'} taken to be measured, and not set, "
            "and left out. As an input, a result would hide the factors' effects.",
            f"To use such a column as an input, name all the inputs in "
            f"{option('features', flag='--feature')}.",
        )


def _in_doubt(names: list[str], how: str) -> tuple[Finding, ...]:
    if not names:
        return ()
    finding = Finding(
        "responses",
        names,
        "high",
        f"Some columns look like the settings of an experiment, and {'each of ' * bool(names[1:])}"
        f"{listed(names)} {how} those. It was kept as an input. If it is another result, it takes "
        "the credit that belongs to the settings.",
        f"In that case leave it out{by_option('--drop', *names)}.",
    )
    return (finding,)
