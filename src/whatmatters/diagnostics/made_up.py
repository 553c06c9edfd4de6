"""Where a curve leaves the data: its points that rest on rows unlike any real one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from whatmatters.arrays import Bools, Ints
from whatmatters.data.curves import Axis
from whatmatters.data.sample import Sample
from whatmatters.effects.grids import conditional, nearest
from whatmatters.source import Source

MADE_UP = 0.3  # of the rows behind a point
_EXPECTED = 5  # rows; a cell that should hold fewer may be empty by chance


def made_up_points(
    source: Source, rows: Sample, axes: Mapping[str, Axis], partners: Sequence[str]
) -> dict[str, tuple[Bools, str]]:
    """Each feature's marked points, and the partner that is most to blame.

    A row is made up if the value that it is given hardly ever occurs with its own value of one of
    the `partners`.
    """
    where = {name: j for j, name in enumerate(source.features)}
    size = int(np.clip((len(rows) / 10) ** 0.5, 2, 8))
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
        marked = unreal.sum(axis=1) > MADE_UP * unreal.shape[1]
        found[name] = marked[bins[name][:-1]], max(blame, key=blame.__getitem__)
    return found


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
