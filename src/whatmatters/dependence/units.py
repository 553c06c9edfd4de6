"""Rows that belong to one unit, such as a patient, or that repeat each other.

A column's repeated values mark units where other columns repeat with them, and the target differs
between them by more than those columns explain. A plain category has no such companions, and a
design's replicates differ in nothing but the target.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.dependence.look import Dependence, Look
from whatmatters.dependence.noise import SharedNoise, unit_means
from whatmatters.dependence.series import find_series, standardised
from whatmatters.text import listed, quoted

MIN_UNITS = 8
_SEARCHED, _PAIRS = 12, 400  # columns tried, and pairs of rows compared for each
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LABEL = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^id[\W_]|^(patient|subject|participant|person|customer|user|unit"
    r"|individual|animal|firm|household|machine|device|batch|lot)s?([\W_]?(no|nr|number))?$)|[a-z]I[dD]$"
)
_CALENDAR = re.compile(r"(?i)(?<![a-z])(ho?u?r|mo?nth|week(day)?|day|minute)(?![a-z])")


class _Candidate(NamedTuple):
    keys: list[int]  # the columns whose values together tell the units apart
    fixed: list[int]  # the features that stay the same within a unit
    least: float  # share of the errors that the rows of a unit must have in common


def find_units(look: Look) -> Dependence | None:
    """The coarsest units that there are."""
    found = []
    for keys, fixed, least in _candidates(look):
        unit = _joined([look.numbers[k] for k in keys])
        is_label = _is_label(look, keys[0]) and len(keys) == 1
        replicates = len(fixed) == len(look.features) and not is_label
        if replicates and not _same_target(look, unit):
            continue
        if unit.max() + 1 >= MIN_UNITS and (is_label or not _is_usual_value(unit, len(keys))):
            found.append((unit.max(), not is_label, keys, fixed, least, unit))
    for *_, keys, fixed, least, unit in sorted(found, key=lambda each: each[:4]):
        if (share := shared(look, unit, fixed)) >= least:
            return _units(look, keys, fixed, share)
    return None


def _is_usual_value(unit: Ints, n_keys: int) -> bool:
    """Whether rows agree only in a few values, such as zeros, or in one that very many have."""
    sizes = np.bincount(unit)
    has_giant = sizes.max() > max(0.1 * len(unit), 5 * sizes.mean())
    return bool(np.count_nonzero(sizes > 1) < MIN_UNITS or (n_keys > 1 and has_giant))


def _units(look: Look, keys: list[int], fixed: list[int], share: float) -> Dependence:
    if look.is_time(keys[0]) and (series := find_series(look)):  # days, which follow each other
        return series
    cluster, names = _joined(map(look.whole, keys)), [look.names[k] for k in keys]
    label = names[0] if len(keys) == 1 and _is_label(look, keys[0]) else None
    features = tuple(look.names[k] for k in fixed if look.names[k] != label)
    if _same_target(look, cluster[look.rows]) and not look.is_classifier and label is None:
        return repeats(cluster)
    message = (
        f"The rows belong to {cluster.max() + 1:,} units, each with its own "
        f"{quoted(label) if label else listed(features or names, 3)}, and those of one unit have "
        "like outcomes. So each unit is judged as a whole."
    )
    return Dependence(cluster, message, SharedNoise(share), None, label, features)


def repeats(cluster: Ints) -> Dependence:
    message = (
        f"The {len(cluster):,} rows are repeats or near repeats of {cluster.max() + 1:,}. So a row "
        "and its repeats are judged together, and count once."
    )
    return Dependence(cluster, message)


def shared(look: Look, unit: Ints, fixed: list[int]) -> float:
    """The share of the errors' variance that a unit's rows share; 0 if that may be chance."""
    rows, sizes = np.arange(len(unit)), np.bincount(unit)
    errors = look.errors(_leading(look, fixed), rows, look.truth)
    means = unit_means(errors, unit, sizes)[0]
    n_within = len(unit) - len(sizes)
    within = np.square(errors[0] - means[unit]).sum() / max(n_within, 1)
    traits = np.nan_to_num(look.numbers[[k for k in fixed if look.kinds[k] != "level"]])
    traits = unit_means(traits, unit, sizes)[: len(sizes) // 3]
    traits = (traits - traits.mean(axis=1, keepdims=True)) / (
        np.ptp(traits, axis=1)[:, None] + 1e-300
    )
    design = (np.vstack([np.ones(len(sizes)), traits]) * np.sqrt(sizes)).T
    weights, _, rank, _ = np.linalg.lstsq(design, means * np.sqrt(sizes))
    between = np.square(means * np.sqrt(sizes) - design @ weights).sum() / (len(sizes) - rank)
    if not n_within or fdtrc(len(sizes) - rank, n_within, between / max(within, 1e-300)) > 0.002:
        return 0.0
    common = (between - within) / sizes.mean()
    return float(common / (common + within))


def _leading(look: Look, fixed: list[int]) -> list[int]:
    """The other features, or in a wide table its categories and the numbers that tell most."""
    others = [k for k in look.features if k not in fixed]
    if len(others) <= _SEARCHED:
        return others
    tells = np.abs(standardised(look.numbers[others]) @ standardised(look.truth)[0])
    tells += [look.kinds[k] == "level" for k in others]
    return [others[i] for i in np.sort(np.argsort(-tells, kind="stable")[:_SEARCHED])]


def _joined(columns: Iterator[Floats] | list[Floats]) -> Ints:
    """A code for each combination. A row that lacks the first column is a unit of its own."""
    first, *others = columns
    codes = pd.factorize(first)[0]
    codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes).view(np.uint64)
    for column in others:  # two of a million combinations meet once in 30 million tables
        bits = np.where(column == column, column + 0.0, np.nan).view(np.uint64)
        codes = (codes ^ codes >> np.uint64(32)) * _MIXER + (bits ^ bits >> np.uint64(32))
    return pd.factorize(codes)[0]


def _is_label(look: Look, k: int) -> bool:
    return look.kinds[k] == "level" or bool(_LABEL.search(look.names[k]))


def _same_target(look: Look, unit: Ints) -> bool:
    first = np.empty(unit.max() + 1)
    first[unit] = look.y
    return bool(np.mean(first[unit] != look.y) < 0.02)


def _candidates(look: Look) -> Iterator[_Candidate]:
    n_rows, ties = len(look.rows), look.sorted[:, 1:] == look.sorted[:, :-1]
    n_ties = np.count_nonzero(ties, axis=1)
    enough = (look.n_values >= MIN_UNITS) & (n_ties >= max(10, 0.05 * n_rows**2 / len(look.table)))
    numbers, rng = look.numbers[look.features], np.random.default_rng(0)
    shuffled = rng.permutation(n_rows)
    for k in [k for k in np.argsort(-look.n_values, kind="stable") if enough[k]][:_SEARCHED]:
        starts = np.flatnonzero(np.r_[True, ~ties[k], True])
        sizes = np.diff(starts)
        on_calendar = _CALENDAR.search(look.names[k]) and look.n_values[k] <= 60
        if sizes.max() > 0.3 * n_rows or on_calendar:
            continue
        order = shuffled[np.argsort(look.numbers[k, shuffled])]
        pairs = np.flatnonzero(ties[k])[:: 1 + n_ties[k] // _PAIRS]
        one, other = numbers[:, order[pairs]], numbers[:, order[pairs + 1]]
        stranger = numbers[:, rng.integers(n_rows, size=len(pairs))]
        # A column that only varies with this one is as alike at the next value as at the same.
        beside = numbers[:, order[starts[np.searchsorted(starts, pairs, "right")] % n_rows]]
        agree, *chances = (_equal(one, second).mean(axis=1) for second in (other, stranger, beside))
        chance = np.maximum(*chances)
        beyond = np.where(chance < 0.9, agree - chance, 0) / (1 - chance).clip(0.1)
        if k < len(beyond):
            beyond[k] = 0
        fixed = [int(k)] * int(k in look.features) + np.flatnonzero(agree > 0.97).tolist()
        fixed, companions = sorted(set(fixed)), np.flatnonzero(beyond > 0.95)
        if _is_labelled(look, k, companions, one, other, stranger):
            yield _Candidate([k], fixed, 0.04)
        elif look.kinds[k] == "number" and look.n_values[k] >= 15:
            if len(loose := np.flatnonzero(beyond > 0.35).tolist()):  # units that share a value
                yield _Candidate([k, *loose], sorted({*fixed, *loose}), 0.2)
            elif np.median(sizes) > 1 and _is_measured(look.sorted[k]):
                yield _Candidate([k], fixed, 0.2)


def _equal(one: Floats, other: Floats) -> Bools:
    return (one == other) | ((one != one) & (other != other))


def _is_labelled(
    look: Look, k: int, companions: Ints, one: Floats, other: Floats, stranger: Floats
) -> bool:
    """Whether a column has companions. Under a label's name, alike values are enough."""
    if not _LABEL.search(look.names[k]):
        return any(look.kinds[j] != "level" for j in companions)
    near, far = (np.nansum(np.abs(one - second), axis=1) for second in (other, stranger))
    return any(j != k for j in np.flatnonzero(near < 0.8 * far))


def _is_measured(ascending: Floats) -> bool:
    """Whether values repeat though they lie on no lattice, as rounded or designed ones do."""
    steps = np.diff(ascending)
    steps = steps[steps > 0]
    return bool(steps.min() < 0.2 * np.median(steps) and (np.diff(steps) < 0).mean() > 0.25)


def fixed_within(look: Look, cluster: Ints) -> tuple[Ints, list[int]]:
    """Clusters numbered from 0, and the features that do not vary within them."""
    _, first, unit = np.unique(cluster, return_index=True, return_inverse=True)
    same = _equal(look.numbers, look.numbers[:, first[unit]]).mean(axis=1)
    return unit, [k for k in look.features if same[k] > 0.97]
