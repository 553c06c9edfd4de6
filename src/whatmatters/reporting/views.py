"""Other views of the leading curves: row by row, against the rows as they are, and as logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from whatmatters.diagnostics.evidence import nouns
from whatmatters.effects.conditional_expectation import conditional_expectation
from whatmatters.effects.grids import conditional
from whatmatters.effects.partial_dependence import dependence_at
from whatmatters.effects.question import ask
from whatmatters.plots.layout import Line, Panel
from whatmatters.reporting.charts import as_frame
from whatmatters.reporting.effects import figures_of, output_lines
from whatmatters.reporting.parts import Part
from whatmatters.reporting.summary import effect_source, predicted
from whatmatters.reporting.traces import POINTS, Traces, as_given, lay_grids
from whatmatters.source import Source

_SINGLE_ROWS = 20
_SINGLE_LEVELS = 4
_ROWS_A_POINT = 25
_LOGIT_ROWS = 1000


def other_views(source: Source, traces: Traces, names: Sequence[str]) -> list[Part | None]:
    views = (_row_by_row, _against_rows, _as_logits)
    return [view(source, traces, names) for view in views] if names else []


def _row_by_row(source: Source, traces: Traces, names: Sequence[str]) -> Part:
    """Individual conditional expectation."""
    every, panels, tables = effect_source(source).data.in_memory(), [], []
    order = np.random.default_rng(source.seed).permutation(len(every))
    for name in names:
        trace, j = traces.of[name], source.features.index(name)
        axis, k = trace.curve.axis, trace.outputs[0]
        points = axis.commonest(_SINGLE_LEVELS if axis.kind == "level" else len(axis))
        axis = axis.at(points)
        used = every.column(j).notna().to_numpy() | (j not in conditional(source))
        table = every.take(np.sort(order[used[order]][:_SINGLE_ROWS])).table
        index = np.arange(len(axis))[None, None]
        lines = source.engine.swapped(
            table, table.points({j: axis.values}), index, [[j]], "response"
        )
        mean = Line("average", 0, trace.curve.effect[0, k, points])
        panels.append(Panel(axis, [mean], trace.keys, lines[k, 0]))
        single = [Line(f"row {i}", 0, line) for i, line in enumerate(lines[k, 0], 1)]
        tables.append(Panel(axis, [mean, *single]).table("line"))
    view = {"kind": "rows", "count": min(_SINGLE_ROWS, len(every))}
    return _part("Row by row", "rows", source, traces, panels, tables, view)


def _against_rows(source: Source, traces: Traces, names: Sequence[str]) -> Part:
    """Partial dependence and the conditional expectation, on a grid with rows at every point."""
    plain, panels = as_given(effect_source(source)), []
    size, alone = POINTS, {name: traces.of[name].curve for name in names}
    if len(plain.data) < POINTS * _ROWS_A_POINT:
        size = max(5, len(plain.data) // _ROWS_A_POINT)
        alone = dependence_at(plain, lay_grids(plain, names, size)[0]).curves
    found = conditional_expectation(plain, list(names), grid=size).curves
    for name in names:
        trace, axis = traces.of[name], alone[name].axis
        k, whole = trace.outputs[0], found[name].axis
        drawn = np.isin(whole.keys, axis.keys) | (whole.missing & axis.missing.any())
        lines = [
            Line("changed alone", 0, alone[name].effect[0, k]),
            Line("as it comes", 1, found[name].effect[0, k, drawn]),
        ]
        panels.append(Panel(axis, lines, trace.keys))
    tables = [panel.table("line") for panel in panels]
    heading = "Changed alone, or as it comes"
    return _part(heading, "conditional", source, traces, panels, tables, {"kind": "conditional"})


def _as_logits(source: Source, traces: Traces, names: Sequence[str]) -> Part | None:
    if not source.engine.predictor.has_probabilities:
        return None
    rows = effect_source(source).sampled(source.engine.affordable_rows(_LOGIT_ROWS))
    axes = {source.features.index(name): traces.of[name].curve.axis for name in names}
    question = replace(ask(rows, list(names), 2, "logit"), axes=axes)
    curves, scale = dependence_at(rows, question).curves, question.scale
    panels = []
    for name, curve in curves.items():
        lines = output_lines(curve, traces.of[name].outputs, scale.outputs, scale.bounds)
        panels.append(Panel(curve.axis, lines, traces.of[name].keys))
    view = {
        "kind": "logit",
        "unit": scale.unit,
        "notes": scale.notes,
        "figures": figures_of(panels, as_percent=False),
    }
    table = as_frame(panel.table("output") for panel in panels)
    return Part("", "views.html", view, table, "logit", folded="On the logit scale")


def _part(
    heading: str,
    stem: str,
    source: Source,
    traces: Traces,
    panels: Sequence[Panel],
    tables: Sequence[dict[str, object]],
    view: dict[str, object],
) -> Part:
    """Charts of one output each, which is named where there are several."""
    figures = figures_of(panels, source.is_classifier)
    for figure, table in zip(figures, tables, strict=True):
        output = traces.outputs[traces.of[figure["chart"]["name"]].outputs[0]]
        figure["notes"] = [f"The {predicted(source, output)}."] * (len(traces.outputs) > 1)
        table["output"] = [output] * len(table["effect"])  # type: ignore[arg-type]
    view = view | {"figures": figures, "nouns": nouns(source)}
    return Part("", "views.html", view, as_frame(tables), stem, folded=heading)
