"""The page's curves: one for every feature, at a bounded cost, with what may be said of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import as_numbers
from whatmatters.data.curves import Axis, Curve
from whatmatters.data.sample import Sample
from whatmatters.diagnostics.evidence import leading, related, some_columns
from whatmatters.diagnostics.extrapolation import MADE_UP, absent_class, made_up_points
from whatmatters.effects.contrasts import Contrast, contrast, typical
from whatmatters.effects.grids import nearest
from whatmatters.effects.partial_dependence import dependence_at
from whatmatters.effects.question import Question, ask
from whatmatters.effects.together import joint_curve
from whatmatters.engines.base import Engine
from whatmatters.plots.layout import Line, Panel, line_of
from whatmatters.source import Fitted, Source, remembered

MOST = 1000  # curves on a page
POINTS = 30
_LINES = 3  # outputs in one chart
_LEVELS = 12
_VALUES, _FEWEST = 3000, 8  # points in all the curves after the leading ones; the fewest in one
_PARTNERS = 8
COLORS = 9  # in the style sheet
CURVES = 12  # leading features, whose curves get every point and the most rows
_EFFECT_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Trace:
    """A feature's curve, at the points that are drawn."""

    curve: Curve
    panel: Panel
    outputs: Ints  # those that are drawn, starting with the contrast's
    contrast: Contrast | None
    made_up: Floats  # at each point, the share of the altered rows that are unlike any real one
    partner: str  # the correlated feature that makes them so
    absent: dict[int, Bools]  # for a class, levels where it is predicted but never observed
    is_cut: bool  # rare levels or far values are left off

    def leaves_data(self, found: Contrast) -> bool:
        marked = (self.made_up > MADE_UP) | self.absent.get(found.output, False)
        return bool(marked[[found.to, found.start]].any())


@dataclass(frozen=True, eq=False)
class Traces:
    """The curves of one target, the leading first."""

    of: dict[str, Trace]
    outputs: tuple[Any, ...]
    n_rows: int  # behind the leading curves
    n_rows_later: int
    together: dict[str, Trace]  # for rows of the ranking that are best told by a joint curve

    @property
    def drawn(self) -> list[tuple[str, Trace]]:
        """Each with the name of its feature or group."""
        return [*self.together.items(), *self.of.items()]

    def of_row(self, name: str) -> Trace | None:
        return self.together.get(name) or self.of.get(name)


def trace_all(
    source: Source, order: Sequence[str], established: Mapping[str, Sequence[str]]
) -> Traces | None:
    """Partial dependence on each of the features in `order` that an axis can show.

    `established` has the members of those rows of the ranking. Features that go together trade
    their effects from fit to fit, so where they are one row, or one's own curve says nothing
    for certain, they also get a joint curve.
    """
    if not (names := [name for name in order[:MOST] if has_grid(source, name)]):
        return None
    wide = effect_source(source)
    rows, first, later = wide.data.in_memory(), names[:CURVES], names[CURVES:]
    question, cut = lay_grids(wide, first, POINTS)
    curves, few = dict(dependence_at(wide, question).curves), wide
    n_lines = min(_LINES, len(question.scale.outputs))
    n_lines = n_lines if len(later) * n_lines * _FEWEST <= _VALUES else 1
    if later:
        size = int(np.clip(_VALUES // (len(later) * n_lines), _FEWEST, POINTS))
        budget = source.engine.affordable_rows(5000) * CURVES * POINTS // 2
        few = wide.sampled(max(100, budget // (len(later) * size)))
        more, also_cut = lay_grids(wide, later, size, min(size, _LEVELS))
        # A subsample's mean prediction differs by chance, which would shift its curves.
        shift = 0 if few is wide else (_mean_prediction(wide) - _mean_prediction(few))[:, None]
        limits = more.scale.bounds if source.is_classifier else (-np.inf, np.inf)
        for name, curve in dependence_at(few, more).curves.items():
            curves[name] = replace(curve, effect=np.clip(curve.effect + shift, *limits))
        cut |= also_cut
    partners = [name for name in leading(source, _PARTNERS) if name in curves]
    marks = made_up_points(wide, rows, {n: curve.axis for n, curve in curves.items()}, partners)
    outputs = question.scale.outputs

    def traced(curve: Curve, name: str, made_up: Floats, partner: str) -> Trace:
        column, drawn = rows.column(source.features.index(name)), _liveliest(curve)[:_LINES]
        tried = (contrast(curve, int(k), len(outputs), made_up) for k in drawn)
        found = next(filter(None, tried), None)
        drawn = np.roll(drawn, -list(drawn).index(found.output)) if found else drawn
        drawn = drawn if name in first else drawn[:n_lines]
        absent = _absent(source, rows, column, curve, outputs)
        lines = output_lines(curve, drawn, outputs, question.scale.bounds)
        lines = [
            replace(line, made_up=(made_up > MADE_UP) | absent.get(k, False))
            for k, line in zip(drawn, lines, strict=True)
        ]
        panel = Panel(curve.axis, lines, as_numbers(column, curve.axis.kind))
        return Trace(curve, panel, drawn, found, made_up, partner, absent, name in cut)

    traces = {name: traced(curve, name, *marks[name]) for name, curve in curves.items()}
    together, tied = dict[str, Trace](), related(source).groups.values()
    for row, (lead, *others) in list(established.items())[:CURVES]:
        kin = next((own for own in tied if {lead, *others} <= {*own}), None)
        if kin is None or lead not in traces:
            continue
        if others or (traces[lead].curve.moves is not None and not traces[lead].contrast):
            moved = others or [name for name in kin if name != lead]
            curve = joint_curve(wide, lay_grids(wide, [lead], POINTS)[0], moved)
            still = [name for name in partners if name not in moved]
            axes = {name: curves[name].axis for name in still} | {lead: curve.axis}
            joint = traced(curve, lead, *made_up_points(wide, rows, axes, still)[lead])
            together |= {row: joint} if others or joint.contrast else {}
    return Traces(traces, outputs, len(rows), len(few.data), together)


def output_lines(
    curve: Curve, drawn: Any, outputs: Sequence[Any], bounds: tuple[float, float]
) -> list[Line]:
    """A line for each drawn output. Each keeps its colour, while there are colours enough."""
    return [
        line_of(curve, 0, k, outputs[k], k if len(outputs) <= COLORS else rank, bounds)
        for rank, k in enumerate(drawn)
    ]


def lay_grids(
    source: Source, names: Sequence[str], size: int, n_levels: int = _LEVELS
) -> tuple[Question, set[str]]:
    """Grids without rare levels and far outliers, and the features that had some."""
    whole = ask(source, list(names), size, "response")
    axes = {j: axis.at(_worth_drawing(axis, n_levels)) for j, axis in whole.axes.items()}
    cut = {axis.name for j, axis in axes.items() if len(axis) < len(whole.axes[j])}
    return replace(whole, axes=axes), cut


def _worth_drawing(axis: Axis, n_levels: int) -> Ints:
    if axis.kind == "level":
        return axis.commonest(n_levels)
    usual = axis.keys[typical(axis)]
    low, high = float(np.nanmin(usual)), float(np.nanmax(usual))
    reach: float = np.inf if axis.log or low == high else 0.75 * (high - low)
    near = (axis.keys >= low - reach) & (axis.keys <= high + reach)
    return np.flatnonzero(near | axis.missing & (axis.n_rows >= min(5, int(axis.n_rows.max()))))


def _liveliest(curve: Curve) -> Ints:
    """The outputs, from the one that the feature moves most."""
    return np.argsort(-np.ptp(curve.effect[0][:, typical(curve.axis)], axis=1), kind="stable")


def as_given(source: Source, engine: Engine | None = None) -> Source:
    """One model with no folds, on the same rows: for curves that need no band."""
    return source.with_models(Fitted(engine or source.engine), source.fit)


def _mean_prediction(source: Source) -> Floats:
    rows = source.data.in_memory()
    return source.engine.predict(rows.table, "response") @ rows.weights / rows.weights.sum()


def _absent(
    source: Source, rows: Sample, column: pd.Series, curve: Curve, outputs: tuple[Any, ...]
) -> dict[int, Bools]:
    axis, (target, *others) = curve.axis, source.targets
    if axis.kind != "level" or target.classes is None or rows.y is None or others:
        return {}
    places = nearest(axis, column)
    found = {
        k: absent_class(axis, places, rows.y[0] == target.classes.index(name), curve.effect[0, k])
        for k, name in enumerate(outputs)
    }
    return {k: levels for k, levels in found.items() if levels.any()}


@remembered
def effect_source(source: Source) -> Source:
    """The rows over which effects are averaged."""
    return source.sampled(source.engine.affordable_rows(_EFFECT_ROWS))


def has_grid(source: Source, name: str) -> bool:
    """False for cells such as lists, which a model may use but no axis can show."""
    (column,) = some_columns(source, [name])
    return column.dtype != object or all(map(pd.api.types.is_hashable, column))
