"""What the effects share: checked arguments, sums over the rows, and the result's wrapping."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table
from whatmatters.effects.grids import Grid, make_axes, nearest
from whatmatters.effects.scales import Scale, ScaleName, make_scale
from whatmatters.effects.subgroups import Subgroups, make_subgroups
from whatmatters.engines.base import Engine
from whatmatters.results.curves import Axis, Curve
from whatmatters.results.effects import Effects
from whatmatters.source import Source

MAX_VALUES = 200_000_000  # in one result


@dataclass(frozen=True, eq=False)
class Question:
    """Which features to set to which points, and on what scale. It holds no model and no rows."""

    axes: dict[int, Axis]
    scale: Scale
    notes: tuple[str, ...]

    def points(self, table: Table, columns: Sequence[int]) -> Table:
        return table.points({j: self.axes[j].values for j in columns})

    def tier(self, j: int) -> int:
        """Grids asked about together are padded to the longest, so long ones go apart."""
        return (len(self.axes[j]) // 128).bit_length()

    def batches(self, table: Table) -> Iterator[tuple[list[int], Table]]:
        """Columns with their points. Nearly always there is one batch."""
        tiers = defaultdict(list)
        for j in self.axes:
            tiers[self.tier(j)].append(j)
        return ((columns, self.points(table, columns)) for columns in tiers.values())

    def relative(self) -> Question:
        """The same question, for a method whose answers are differences."""
        return replace(self, scale=replace(self.scale, unit=f"change in {self.scale.unit}"))

    def describe(self, source: Source) -> dict[str, Any]:
        """The fields that every result of an effect has."""
        scale = self.scale
        return {
            "scale": scale.name,
            "unit": scale.unit,
            "outputs": scale.outputs,
            "fit": source.fit,
            "notes": self.notes,
        }


def ask(
    source: Source, features: Features, grid: Grid, scale: ScaleName, size: int = 50
) -> Question:
    """Check the arguments and lay out the grids."""
    sample = source.data
    columns, chosen = source.select(features), make_scale(source, scale)
    axes = make_axes(source, columns, grid, size)
    given = set(map(str, grid)) if isinstance(grid, Mapping) else ()
    cut = [
        f"{axis.name!r} is shown at its {len(axis):,} commonest levels."
        for axis in axes.values()
        if axis.kind == "level" and axis.name not in given and axis.n_rows.sum() < len(sample)
    ]
    return Question(axes, chosen, (*chosen.notes, *cut))


def check_size(n_values: int, what: str, mend: str) -> None:
    if n_values > MAX_VALUES:
        raise ValueError(
            f"{what} would take too much memory: {n_values:,} values, and the limit is "
            f"{MAX_VALUES:,}. {mend}"
        )


def tally(points: Ints, size: int, weight: Floats | None = None) -> Array:
    """The weight at each point. Rows at -1 are at none."""
    return np.bincount(points + 1, weight, size + 1)[1:]


def means(sums: Floats) -> Floats:
    """Weighted sums over their weights, which are the last row; NaN where there is no weight."""
    with np.errstate(invalid="ignore"):
        return sums[:-1] / sums[-1]


# Sums over some rows, (quantities, points) for each column, and one column's effect from them.
SumUp = Callable[[Question, Engine, Sample], dict[int, Floats]]
Conclude = Callable[[Axis, Floats], Floats]


def trace(
    source: Source,
    method: str,
    question: Question,
    by: str | None,
    measure: SumUp,
    conclude: Conclude = lambda axis, sums: means(sums),
) -> Effects:
    """A curve for each feature and subgroup, from sums over the pieces of the rows."""
    subgroups = None if by is None else make_subgroups(source.data, by)
    totals: dict[int, Floats] = {}
    for piece in source.map(partial(_measure_piece, question, subgroups, measure)):
        for code, sums in piece.items():
            totals[code] = totals.get(code, 0) + sums
    codes = sorted(totals)
    stacked = np.stack([totals[code] for code in codes])
    curves, stop = {}, 0
    for axis in question.axes.values():
        start, stop = stop, stop + len(axis)
        own = stacked[..., start:stop]
        n_rows = axis.n_rows[None]
        if subgroups is not None:
            own, n_rows = own[:, :-1], own[:, -1].astype(np.int64)
        effect = np.array([question.scale.finish(conclude(axis, sums)) for sums in own])
        curves[axis.name] = Curve(axis, effect, n_rows)
    return Effects(
        method=method,
        curves=curves,
        by=None if subgroups is None else subgroups.axis.name,
        subgroups=() if subgroups is None else tuple(subgroups.labels[code] for code in codes),
        **question.describe(source),
    )


def _measure_piece(
    question: Question, subgroups: Subgroups | None, measure: SumUp, engine: Engine, piece: Sample
) -> dict[int, Floats]:
    """Each subgroup's sums, with the features side by side and the rows' counts beneath."""
    totals = {}
    for code, rows in [(0, piece)] if subgroups is None else subgroups.split(piece):
        sums = measure(question, engine, rows)
        totals[code] = np.concatenate([sums[j] for j in question.axes], axis=1)
        if subgroups is not None:
            counts = [tally(nearest(a, rows.column(j)), len(a)) for j, a in question.axes.items()]
            totals[code] = np.vstack([totals[code], np.concatenate(counts)])
    return totals
