"""The sections that show curves: the effects, other views of them, and each class in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools
from whatmatters.data.curves import Axis
from whatmatters.diagnostics.evidence import nouns
from whatmatters.effects.contrasts import Contrast, contrast
from whatmatters.effects.grids import conditional, nearest
from whatmatters.effects.partial_dependence import conditional_expectation, dependence_at
from whatmatters.effects.question import ask
from whatmatters.plots.layout import Line, Panel
from whatmatters.reporting.charts import as_frame, figures_of
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.traces import (
    CURVES,
    POINTS,
    Trace,
    Traces,
    as_given,
    effect_source,
    lay_grids,
    output_lines,
)
from whatmatters.reporting.words import amounts, contrast_words, predicted, rows_used
from whatmatters.source import Source
from whatmatters.text import listed, printable, value_text, value_texts

_SINGLE_ROWS = 20
_SINGLE_LEVELS = 4
_ROWS_A_POINT = 25
_LOGIT_ROWS = 1000
_CLASSES = 100
_SURE = 4.5  # the z of a raised rate; high, since some thousand overlapping ranges are tried
_FEW = 5  # rows
_COLUMNS = ["class", "basis", "feature", "value", "rather_than", "chance", "other_chance"]
_COLUMNS += ["change", "low", "high", "made_up"]


def effects_section(
    source: Source, traces: Traces, verdicts: Mapping[str, str], key: int
) -> Section:
    """Every feature's curve. Those that are established come first, and the rest are folded."""
    panels = [trace.panel for _, trace in traces.drawn]
    figures = figures_of(panels, source.is_classifier)
    for place, (name, trace) in enumerate(traces.drawn):
        figures[place] |= {
            "id": f"curve-{key}-{place}",
            "tag": "" if verdicts[name] in ("matters", "used") else verdicts[name],
            "notes": _notes(source, trace, traces.outputs),
        }
    n_open = min(CURVES, max(3, sum(not figure["tag"] for figure in figures)))
    n_open = len(figures) if len(figures) <= CURVES else -(-n_open // 3) * 3
    rows, column = nouns(source)
    each = (
        "predicted probability of each class"
        if source.is_classifier
        else "prediction of each target"
    )
    view = {
        "what": predicted(source, traces.outputs[0]) if len(traces.outputs) == 1 else each,
        "column": column,
        "rows": rows,
        "used": rows_used(source, traces.n_rows),
        "fewer": traces.n_rows_later if traces.n_rows_later < traces.n_rows else 0,
        "leading": CURVES,
        "figures": figures[:n_open],
        "folded": figures[n_open:],
        "left_off": len(source.features) - len(traces.of),
        "banded": any(trace.curve.margin is not None for trace in traces.of.values()),
        "made_up": any(line.marked.any() for panel in panels for line in panel.lines),
        "some_outputs": len(traces.outputs) > len(panels[0].lines),
    }
    return Section("Effects", "effects.html", view, as_frame(p.table("output") for p in panels))


def _notes(source: Source, trace: Trace, outputs: Sequence[Any]) -> list[str]:
    axis, notes, rows = trace.curve.axis, [], nouns(source)[0]
    if len(trace.outputs) == 1 < len(outputs):
        notes.append(f"The {predicted(source, outputs[trace.outputs[0]])}.")
    absent = [k for k in trace.outputs if k in trace.absent]
    for k in absent:
        levels = listed(value_texts(axis.values[trace.absent[k]]), 3, str)
        notes.append(
            f"† The data have no {value_text(outputs[k])} at {levels}: "
            f"that probability comes from made-up {rows}."
        )
    if trace.panel.lines[0].marked.any() and not absent:
        notes.append(f"† Made-up {rows}, since it is tied to {printable(trace.partner, 40)}.")
    if trace.is_cut and axis.kind == "level":
        notes.append(f"The {len(axis)} commonest levels.")
    return notes


def other_views(source: Source, traces: Traces, names: Sequence[str]) -> list[Section | None]:
    # Which parameters go together in a study tells of its sampler, and not of the objective.
    views = (_row_by_row, *[_against_rows] * (source.study is None), _as_logits)
    return [view(source, traces, names) for view in views] if names else []


def _row_by_row(source: Source, traces: Traces, names: Sequence[str]) -> Section:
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
        panels.append(Panel(axis, [mean], trace.panel.keys, lines[k, 0]))
        single = [Line(f"row {i}", 0, line) for i, line in enumerate(lines[k, 0], 1)]
        tables.append(Panel(axis, [mean, *single]).table("line"))
    view = {"kind": "rows", "count": min(_SINGLE_ROWS, len(every))}
    return _view_section("Row by row", "rows", source, traces, panels, tables, view)


def _against_rows(source: Source, traces: Traces, names: Sequence[str]) -> Section:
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
        panels.append(Panel(axis, lines, trace.panel.keys))
    tables = [panel.table("line") for panel in panels]
    heading = "Changed alone, or as it comes"
    return _view_section(
        heading, "conditional", source, traces, panels, tables, {"kind": "conditional"}
    )


def _as_logits(source: Source, traces: Traces, names: Sequence[str]) -> Section | None:
    if not source.engine.predictor.has_probabilities:
        return None
    rows = effect_source(source).sampled(source.engine.affordable_rows(_LOGIT_ROWS))
    axes = {source.features.index(name): traces.of[name].curve.axis for name in names}
    question = replace(ask(rows, list(names), 2, "logit"), axes=axes)
    curves, scale = dependence_at(rows, question).curves, question.scale
    panels = []
    for name, curve in curves.items():
        lines = output_lines(curve, traces.of[name].outputs, scale.outputs, scale.bounds)
        panels.append(Panel(curve.axis, lines, traces.of[name].panel.keys))
    view = {
        "kind": "logit",
        "unit": scale.unit,
        "notes": scale.notes,
        "figures": figures_of(panels, as_percent=False),
    }
    table = as_frame(panel.table("output") for panel in panels)
    return Section("", "views.html", view, table, "logit", folded="On the logit scale")


def _view_section(
    heading: str,
    stem: str,
    source: Source,
    traces: Traces,
    panels: Sequence[Panel],
    tables: Sequence[dict[str, object]],
    view: dict[str, object],
) -> Section:
    """Charts of one output each, which is named where there are several."""
    figures = figures_of(panels, source.is_classifier)
    for figure, table in zip(figures, tables, strict=True):
        output = traces.outputs[traces.of[figure["chart"]["name"]].outputs[0]]
        figure["notes"] = [f"The {predicted(source, output)}."] * (len(traces.outputs) > 1)
        table["output"] = [output] * len(table["effect"])  # type: ignore[arg-type]
    view = view | {"figures": figures, "nouns": nouns(source)}
    return Section("", "views.html", view, as_frame(tables), stem, folded=heading)


def classes_section(
    source: Source, traces: Traces, features: Sequence[str], rows_of_ranking: Sequence[str]
) -> Section | None:
    """Which of the `features` mark each class, and how far each of those rows raises its chance."""
    chosen = [trace for name in rows_of_ranking[:CURVES] if (trace := traces.of_row(name))]
    names = [trace.curve.axis.name for trace in chosen]
    if len(traces.outputs) < 2 or not source.is_classifier or not names:
        return None
    labels = traces.outputs[:_CLASSES]
    found = [
        [_raising(contrast(trace.curve, k, len(names), trace.made_up)) for trace in chosen]
        for k in range(len(labels))
    ]
    largest = max((one.change for row in found for one in row if one), default=1)
    common = _where_common(source, [traces.of[name] for name in features])
    sentences, rows, records = [], [], []
    for k, (label, row) in enumerate(zip(labels, found, strict=True)):
        clear = [(trace, one) for trace, one in zip(chosen, row, strict=True) if one]
        own = [pair for pair in clear if len(source.targets) > 1 or _gains_most(*pair)]
        best = max(own, key=lambda pair: pair[1].change - pair[1].margin, default=None)
        where = common.get(k)
        sentences.append((label, _class_sentence(*best) if best else "", where))
        rows += [[label, *(_class_cell(one, largest) for one in row)]] * bool(clear)
        records += [(label, "model", *_record(*pair)) for pair in clear]
        if where:
            name, values, inside, outside = where
            records.append((label, "data", name, values, "the rest", inside, outside))
    view = {
        "sentences": sentences,
        "columns": ["", *names],
        "rows": rows,
        "hidden": len(traces.outputs) - len(labels),
        "nouns": nouns(source),
        "made_up": any(text.endswith("†") for _, text, _ in sentences),
    }
    table = pd.DataFrame(
        [dict(zip(_COLUMNS, one, strict=False)) for one in records], columns=_COLUMNS
    )
    return Section("Class by class", "classes.html", view, table, link="Classes")


def _where_common(
    source: Source, traces: Sequence[Trace]
) -> dict[int, tuple[str, str, float, float]]:
    """Where each class is commonest in the data: feature, values, rate there and elsewhere."""
    rows, (target, *others) = effect_source(source).data.in_memory(), source.targets
    if rows.y is None or others or target.classes is None:
        return {}
    n_classes, truth = len(target.classes), rows.y[0].astype(int)
    totals = np.bincount(truth, minlength=n_classes)
    rates = totals / len(rows)
    common, best = {}, np.full(n_classes, _SURE)
    for axis in (trace.curve.axis for trace in traces):
        column = rows.column(source.features.index(axis.name))
        points, counts = nearest(axis, column), np.zeros((len(axis) + 1, n_classes))
        np.add.at(counts, (points, truth), 1)
        parts = _parts(axis)
        sizes = parts @ counts.sum(axis=1)
        if not (usable := (sizes >= _FEW) & (sizes <= len(rows) - _FEW)).any():
            continue
        parts, count = parts[usable], sizes[usable, None]
        inside = parts @ counts
        there, rest = inside / count, (totals - inside) / (len(rows) - count)
        variance = rates * (1 - rates) * (1 / count + 1 / (len(rows) - count))
        z = (there - rest) * (inside >= _FEW) / np.sqrt(np.where(variance > 0, variance, np.inf))
        for k in np.flatnonzero(z.max(axis=0) > best):
            best[k] = z[part := z[:, k].argmax(), k]
            values = _span(column[parts[part, points]])
            common[int(k)] = axis.name, values, there[part, k], rest[part, k]
    return common


def _parts(axis: Axis) -> Bools:
    """Sets of points: each alone, and every range. The last column is for rows that have none."""
    alone = np.eye(len(axis), len(axis) + 1, dtype=bool)
    if axis.kind == "level":
        return alone
    keys = np.append(axis.keys, np.nan)
    ranges = (keys >= keys[:, None, None]) & (keys <= keys[:, None])
    return np.vstack([alone, *ranges])


def _span(values: pd.Series) -> str:
    ends = [values.iloc[0]] if values.nunique() < 2 else [values.min(), values.max()]
    return " to ".join(value_texts(ends))


def _raising(one: Contrast | None) -> Contrast | None:
    """The same contrast, in the direction that raises the chance."""
    if one is None or one.change > 0:
        return one
    return replace(one, to=one.start, start=one.to, change=-one.change)


def _gains_most(trace: Trace, one: Contrast) -> bool:
    """A change that does more for another class is that one's rule."""
    effect = trace.curve.effect[0]
    return bool(one.change >= np.max(effect[:, one.to] - effect[:, one.start]))


def _class_sentence(trace: Trace, one: Contrast) -> str:
    cause, result = contrast_words(trace.curve, one, as_percent=True)
    return f"is likelier if {cause}: {result}.{' †' * trace.leaves_data(one)}"


def _class_cell(one: Contrast | None, largest: float) -> Cell:
    if one is None:
        return Cell("")
    (text,) = amounts([one.change], max(one.change, 0.1), one.margin, as_percent=True)
    return Cell(text, depth=100 * one.change / largest)


def _record(trace: Trace, one: Contrast) -> tuple[object, ...]:
    curve, pair = trace.curve, [one.to, one.start]
    ends = one.ends(is_probability=True) if one.margin else (None, None)
    values, chances = curve.axis.values[pair], curve.effect[0, one.output, pair]
    return curve.axis.name, *values, *chances, one.change, *ends, trace.leaves_data(one)
