"""What the effects share: a scale, checked arguments, sums over the rows, and the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from whatmatters.arguments import Features, choose
from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.curves import Axis, Curve
from whatmatters.data.sample import Dataset, Sample
from whatmatters.data.table import Table
from whatmatters.effects.grids import (
    Grid,
    Subgroups,
    conditional,
    make_axes,
    make_subgroups,
    nearest,
)
from whatmatters.engines.base import Engine
from whatmatters.engines.mean import members_of
from whatmatters.results.effects import Effects
from whatmatters.source import Source, remembered
from whatmatters.statistics.replicates import spread

ScaleName = Literal["response", "logit", "raw"]

_PROBE_ROWS = 256
MAX_VALUES = 200_000_000  # in one result
_BAND_ROWS = 600  # on which models are compared for a band


@dataclass(frozen=True)
class OutputScale:
    """How to get a scale from an engine: ask for `source`, `transform`, average, `finish`."""

    name: str
    source: str
    outputs: tuple[Any, ...]
    unit: str  # what a chart calls it
    transform: Callable[[Floats], Floats] | None = None
    centered: tuple[slice, ...] = ()  # outputs that must sum to 0
    notes: tuple[str, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def finish(self, values: Floats) -> Floats:
        """The linear last step, in place. It can wait until the rows are summed."""
        for outputs in self.centered:
            values[outputs] -= values[outputs].mean(axis=0)
        return values

    def convert(self, values: Floats) -> Floats:
        """Single predictions on this scale, which may overwrite `values`."""
        return self.finish(values if self.transform is None else self.transform(values))


def make_scale(source: Source, name: str) -> OutputScale:
    """Check that the model has the scale, and find the cheapest way to it."""
    choose(name, ScaleName, "scale")
    predictor = source.engine.predictor
    if name == "logit":
        if not predictor.has_probabilities:
            raise ValueError(
                "scale='logit' needs class probabilities, and this model gives none. "
                "Use scale='response' or scale='raw'."
            )
        return _logit_scale(source)
    unit = "prediction"
    if name == "raw":
        unit = "raw score"
    elif predictor.is_classifier:
        unit = "probability" if predictor.has_probabilities else "share of predictions"
        return OutputScale(name, name, predictor.outputs(name), unit, bounds=(0, 1))
    elif source.origin.is_surrogate:  # whose bands are for a mean of the target, and keep its sign
        y = source.data.in_memory().target
        bounds = (0 if y.min() >= 0 else -np.inf), (0 if y.max() <= 0 else np.inf)
        return OutputScale(name, name, predictor.outputs(name), unit, bounds=bounds)
    return OutputScale(name, name, predictor.outputs(name), unit)


@remembered
def _logit_scale(source: Source) -> OutputScale:
    engine = members_of(source.engine)[0]  # a link holds for each model, and not for their mean
    outputs = engine.predictor.outputs("response")
    stops = np.cumsum([len(target.outputs) for target in engine.predictor.targets]).tolist()
    targets = tuple(map(slice, [0, *stops], stops))
    several = tuple(target for target in targets if target.stop - target.start > 1)
    unit = "centred log-probability" if several else "log-odds"
    probe = source.data.draw(_PROBE_ROWS, source.seed).table
    chance, raw = engine.predict(probe, "response"), engine.predict(probe, "raw")
    # Behind a logistic or softmax link the raw score is the logit: exact, and a plain sum.
    if raw.shape == chance.shape and all(
        np.allclose(_probabilities(raw[target]), chance[target], rtol=1e-4, atol=1e-30)
        for target in targets
    ):
        return OutputScale("logit", "raw", outputs, unit, centered=several)
    # A forest's 0 means "no tree voted for it", which is far from a smooth model's 1e-15.
    floor = 1e-6 if np.isin(chance, (0, 1)).any() else 1e-15
    note = f"Probabilities are clipped at {floor:g}, since 0 and 1 have no finite logit."
    transform = partial(_logarithms, targets=targets, floor=floor)
    return OutputScale("logit", "response", outputs, unit, transform, several, (note,))


def _probabilities(raw: Floats) -> Floats:
    scores = raw if len(raw) > 1 else np.concatenate([np.zeros_like(raw), raw])
    return np.exp(raw - np.logaddexp.reduce(scores))


def _logarithms(chance: Floats, targets: tuple[slice, ...], floor: float) -> Floats:
    logs = np.log(np.maximum(chance, floor))
    for target in targets:
        if target.stop - target.start == 1:
            logs[target] -= np.log(np.maximum(1 - chance[target], floor))
    return logs


@dataclass(frozen=True, eq=False)
class Question:
    """Which features to set to which points, and on what scale. It holds no model and no rows."""

    axes: dict[int, Axis]
    scale: OutputScale
    notes: tuple[str, ...]
    conditional: frozenset[int]  # columns that apply only to the rows that have a value
    is_relative: bool = False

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

    def where_each_applies(self, sample: Sample) -> Iterator[tuple[Question, Sample]]:
        """The question in parts, each with no weight on the rows that it is not about."""
        if usual := {j: axis for j, axis in self.axes.items() if j not in self.conditional}:
            yield replace(self, axes=usual), sample
        for j in self.conditional:
            yield replace(self, axes={j: self.axes[j]}), using(sample, [j])

    def relative(self) -> Question:
        """The same question, for a method whose answers are differences."""
        scale = replace(self.scale, unit=f"change in {self.scale.unit}", bounds=(-np.inf, np.inf))
        return replace(self, scale=scale, is_relative=True)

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
    some = conditional(source).intersection(axes)
    counts = {j: sample.column(j).count() if j in some else len(sample) for j in axes}
    cut = [
        f"{axis.name!r} is shown at its {len(axis):,} commonest levels."
        for j, axis in axes.items()
        if axis.kind == "level" and axis.name not in given and axis.n_rows.sum() < counts[j]
    ]
    partial_curves = [
        f"{axes[j].name!r} is shown over the {counts[j]:,} trials that use it."
        for j in sorted(some)
    ]
    return Question(axes, chosen, (*chosen.notes, *cut, *partial_curves), some)


def using(sample: Sample, columns: Iterable[int]) -> Sample:
    """With no weight on the rows that lack one of these columns' values."""
    for j in columns:
        sample = replace(sample, weight=sample.weights * sample.column(j).notna().to_numpy())
    return sample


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
    work = partial(_measure_piece, question, subgroups, measure)

    def curves(engine: Engine, data: Dataset) -> dict[int, tuple[Floats, Ints]]:
        """Each subgroup's effects and counts of rows, with the features side by side."""
        totals: dict[int, Floats] = {}
        for piece in data.map(work, engine):
            for code, sums in piece.items():
                totals[code] = totals.get(code, 0) + sums
        return {code: _concluded(question, conclude, totals[code], by) for code in sorted(totals)}

    found = curves(source.engine, source.data)
    effects, counts = map(np.array, zip(*found.values(), strict=True))
    margins = moves = offsets = None
    if (replicates := source.replicates) is not None:
        some = source.data.draw(source.engine.affordable_rows(_BAND_ROWS), source.seed)
        whole = found if some is source.data else curves(source.engine, some)
        others = [curves(engine, some) for engine in replicates.engines]
        margins, offsets = np.full((2, *effects.shape), np.nan)
        moves = np.full((len(others), *effects.shape), np.nan)
        for k, code in enumerate(found):
            if code in whole:
                estimates = np.array([other[code][0] for other in others])
                margins[k] = spread(list(estimates), whole[code][0])
                moves[:, k], offsets[k] = replicates.moves(estimates, whole[code][0])
        # A point or subgroup that the few rows missed is taken to be as doubtful as any.
        margins = replicates.factor * np.nan_to_num(margins, nan=np.fmax.reduce(margins, axis=None))
        if (level := replicates.level) and not question.is_relative:
            margins = np.hypot(margins, level.on(question.scale.name, effects))
    traced, stop = {}, 0
    for axis in question.axes.values():
        own = np.s_[..., stop : (stop := stop + len(axis))]
        doubts = (None if array is None else array[own] for array in (margins, moves, offsets))
        traced[axis.name] = Curve(axis, effects[own], counts[own], None, *doubts)
    return Effects(
        method=method,
        curves=traced,
        by=None if subgroups is None else subgroups.axis.name,
        subgroups=() if subgroups is None else tuple(subgroups.labels[code] for code in found),
        bounds=question.scale.bounds,
        **question.describe(source),
    )


def _concluded(
    question: Question, conclude: Conclude, totals: Floats, by: str | None
) -> tuple[Floats, Ints]:
    axes = question.axes.values()
    counts = np.concatenate([axis.n_rows for axis in axes])
    if by is not None:
        totals, counts = totals[:-1], totals[-1].astype(np.int64)
    parts = np.split(totals, np.cumsum([len(axis) for axis in axes])[:-1], axis=1)
    effects = [conclude(axis, sums) for axis, sums in zip(axes, parts, strict=True)]
    return question.scale.finish(np.concatenate(effects, axis=1)), counts


def _measure_piece(
    question: Question, subgroups: Subgroups | None, measure: SumUp, engine: Engine, piece: Sample
) -> dict[int, Floats]:
    """Each subgroup's sums, with the features side by side and the rows' counts beneath."""
    totals = {}
    for code, rows in [(0, piece)] if subgroups is None else subgroups.split(piece):
        sums: dict[int, Floats] = {}
        for part, weighted in question.where_each_applies(rows):
            sums |= measure(part, engine, weighted)
        totals[code] = np.concatenate([sums[j] for j in question.axes], axis=1)
        if subgroups is not None:
            counts = [tally(nearest(a, rows.column(j)), len(a)) for j, a in question.axes.items()]
            totals[code] = np.vstack([totals[code], np.concatenate(counts)])
    return totals
