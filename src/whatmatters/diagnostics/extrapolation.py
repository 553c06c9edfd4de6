"""Where a model is asked about rows unlike those that it learnt from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import common_codes, is_ordered, quantiles
from whatmatters.data.curves import Axis
from whatmatters.data.sample import Sample
from whatmatters.diagnostics.evidence import TOO_FEW, leading, ranking, some_columns, weighty_groups
from whatmatters.effects.grids import conditional, nearest
from whatmatters.results.findings import Finding
from whatmatters.screening.trials import crowd
from whatmatters.source import Source
from whatmatters.text import listed, percent, printable, quoted

_CHECKED = 32  # leading features
_UNSEEN = 0.05  # of the rows
_ENOUGH_TRIALS = 20
_CHANCE = 2  # standard errors
MADE_UP = 0.3  # of the rows behind a point or a shuffle
_EXPECTED = 5  # rows; a cell that should hold fewer may be empty by chance


def causes(source: Source, is_off: bool, is_poor: bool) -> list[Finding]:
    """Columns that are not as they were in training.

    They are grave where predictions are off or the fit is poor, and otherwise may be as harmless
    as the date in a sound forecast.
    """
    found = [*_unseen(source)]
    still = [*_out_of_reach(source, found)]
    grave = found * (is_poor or (is_off and bool(source.broken_columns))) + still * (
        is_off or is_poor
    )
    return [f._replace(severity="high") if f in grave else f for f in found + still]


def extrapolation(source: Source) -> list[Finding]:
    return [*_impossible(source), *_crowded(source)]


def _unseen(source: Source) -> Iterator[Finding]:
    """Rows unlike those that the model was trained on."""
    if (train := source.train) is None:
        return
    moved = source.broken_columns
    names = [name for name in leading(source, _CHECKED) if name not in moved]
    shares = {
        name: _share_unseen(column, train.column(source.features.index(name)))
        for name, column in zip(names, some_columns(source, names), strict=True)
    }
    # One new row in n + 1 falls beyond each end by chance alone.
    limit = _UNSEEN + 6 / len(train)
    beyond = sorted((n for n in names if shares[n] > limit), key=shares.__getitem__)[::-1]
    told = []
    advice = "Distrust predictions and curves there, or train again on rows that cover them."
    if names := list(moved):
        told.append(
            f"The model relies on {listed(names)}, whose values are not as they were in training: "
            f"{percent(moved[names[0]])} of them have moved"
            f"{f' in {quoted(names[0])}' * (len(names) > 1)}. That can spoil the fit and the "
            "ranking."
        )
        advice = (
            "Check for a change of unit or coding, or a default in place of real values. If the "
            "values are right, train again on rows like these."
        )
    if beyond:
        told.append(
            f"The model never saw values of {listed(beyond)} like some here: "
            f"{percent(shares[beyond[0]])} of the rows lie outside the training data"
            f"{f' in {quoted(beyond[0])}' * (len(beyond) > 1)}."
        )
    if told:
        yield Finding("extrapolation", [*moved, *beyond], "medium", " ".join(told), advice)


def _out_of_reach(source: Source, told: list[Finding]) -> Iterator[Finding]:
    """Features that the model uses, and on which it takes all these rows to be the same."""
    table = ranking(source)
    still = (table["verdict"] == "unclear") & (table["low"] == 0) & (table["high"] == 0)
    known = {name for finding in told for name in finding.features}
    names = [name for name in table["feature"][still] if name not in known]
    if names and len(source.data) >= TOO_FEW and not source.origin.is_surrogate:
        yield Finding(
            "extrapolation",
            names,
            "medium",
            f"The model uses {listed(names)}, but treats all the values in these rows alike, as "
            "trees do with values beyond their training. So a score of 0 says nothing.",
            "Check for a change of unit or coding. Otherwise judge on rows that span the training "
            "range; for a trend, model the change instead.",
        )


def _impossible(source: Source) -> Iterator[Finding]:
    """Rows that shuffling or a curve makes up, and that never occur."""
    for members, _, share in weighty_groups(source)[:2]:
        made_up = _share_impossible(*some_columns(source, members[:2])) if share > 0.1 else 0
        if made_up > MADE_UP:
            first, second = map(quoted, members[:2])
            yield Finding(
                "extrapolation",
                members[:2],
                "low",
                f"Changing {first} while {second} stays as it is gives a combination unlike any in "
                f"the data {made_up:.0%} of the time, and there the model is guessing.",
                "Read their separate scores and curves with care; trust the group's score more.",
            )


def _crowded(source: Source) -> Iterator[Finding]:
    """An optimiser's trials, which leave much of the declared space empty."""
    declared = source.study.distributions if source.study else {}
    names = [name for name in leading(source, _CHECKED) if name in declared]
    crowds = {
        name: where
        for name, column in zip(names, some_columns(source, names), strict=True)
        if column.count() >= _ENOUGH_TRIALS
        and (where := crowd(name, column.dropna(), declared[name]))
    }
    if crowds:
        yield Finding(
            "extrapolation",
            list(crowds),
            "medium",
            f"The trials are concentrated: {printable('; '.join(list(crowds.values())[:2]), 300)}.",
            "The fit holds where the trials are. Add random trials before trusting it elsewhere.",
        )


def _share_unseen(column: pd.Series, train: pd.Series) -> float:
    """The share of rows outside the training range, or at a level or gap that it lacks."""
    both = pd.concat([train, column], ignore_index=True)
    codes = common_codes(both, len(both), rare=1)
    seen, new = codes[: len(train)], codes[len(train) :]
    outside = ~np.isin(new, seen)
    if is_ordered(both) and (known := seen[seen >= 0]).size:
        outside &= (new < known.min()) | (new > known.max())
        return float(outside.mean())
    # Levels are new as often as training rows stand alone in theirs, which texts always do.
    alone = float(np.mean(np.bincount(seen + 1)[seen + 1] == 1))
    chance = _CHANCE * (alone * (1 - alone) * (1 / len(new) + 2 / len(seen))) ** 0.5
    return float(outside.mean()) if outside.mean() > alone + chance + _UNSEEN * bool(alone) else 0


def _share_impossible(first: pd.Series, second: pd.Series) -> float:
    """The share of rows that land in a nearly empty cell when one of two columns is shuffled."""
    bins, cells = _n_bins(len(first)), []
    for column in first, second:
        codes = common_codes(column)
        cells.append((quantiles(codes) * bins).astype(int) if is_ordered(column) else codes)
    one, other = (np.unique_inverse(own)[1] for own in cells)
    made = np.outer(np.bincount(one), np.bincount(other)) / len(one) ** 2
    return float(made[_empty_cells(one, other, len(made))].sum())


def made_up_points(
    source: Source, rows: Sample, axes: Mapping[str, Axis], partners: Sequence[str]
) -> dict[str, tuple[Floats, str]]:
    """The share of made-up rows at each feature's points, and the partner that is most to blame.

    A row is made up if the value that it is given hardly ever occurs with its own value of one of
    the `partners`.
    """
    where = {name: j for j, name in enumerate(source.features)}
    size = _n_bins(len(rows))
    bins = {name: bins_of(axis, size) for name, axis in axes.items()}
    columns = {name: rows.column(where[name]) for name in axes}
    places = {name: bins[name][nearest(axis, columns[name])] for name, axis in axes.items()}
    found, sometimes_used = {}, conditional(source)
    # A parameter that is out of use for some values of another is no stranger to them.
    partners = [name for name in partners if where[name] not in sometimes_used]
    for name, own in places.items():
        used = columns[name].notna().to_numpy() if where[name] in sometimes_used else np.s_[:]
        unreal, blame = np.zeros((bins[name].max() + 1, len(own[used])), bool), {"": 0}
        # A plan was laid out to say what happens between its runs.
        for partner in () if source.origin.complete_design else partners:
            other = places[partner][used]
            if partner != name and (empty := _empty_cells(own[used], other, len(unreal))).any():
                unreal |= empty[:, other]
                blame[partner] = int(empty[:, other].sum())
        shares = unreal.sum(axis=1) / max(1, unreal.shape[1])
        found[name] = shares[bins[name][:-1]], max(blame, key=blame.__getitem__)
    return found


def _n_bins(n_rows: int) -> int:
    """For each of two columns, so that a cell of both expects ten rows."""
    return int(np.clip((n_rows / 10) ** 0.5, 2, 8))


def bins_of(axis: Axis, size: int) -> Ints:
    """Each point's bin, and last the bin of the rows that have no point."""
    if axis.kind == "level" or len(axis) <= size:
        return np.arange(len(axis) + 1)
    counts = axis.n_rows * ~axis.missing
    middles = (counts.cumsum() - counts / 2) / max(1, int(counts.sum()))
    return np.append(
        np.where(axis.missing, size, np.minimum(middles * size, size - 1)), size
    ).astype(int)


def _empty_cells(first: Ints, second: Ints, height: int) -> Bools:
    width = second.max(initial=0) + 1
    real = np.bincount(first * width + second, minlength=height * width).reshape(height, width)
    expected = np.outer(real.sum(axis=1), real.sum(axis=0)) / max(1, len(first))
    return (expected >= _EXPECTED) & (real < expected / 20)


def absent_class(axis: Axis, places: Ints, is_class: Bools, chance: np.ndarray) -> Bools:
    """The levels at which the curve gives a class a fair chance, though no such row has it."""
    seen = np.bincount(places[is_class] + 1, minlength=len(axis) + 1)[1:]
    return (seen == 0) & (chance * axis.n_rows >= _EXPECTED) & (axis.kind == "level")
