"""The parts of the page that show curves: the effects, the classes, and other views of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from whatmatters.data.curves import Curve
from whatmatters.diagnostics.evidence import nouns
from whatmatters.diagnostics.pairs import STRONG, pairs
from whatmatters.effects.contrasts import typical
from whatmatters.plots.layout import Line, Panel, line_of
from whatmatters.reporting.charts import View, as_frame, chart, shared_ruler
from whatmatters.reporting.parts import Part
from whatmatters.reporting.summary import CURVES, predicted, rows_used
from whatmatters.reporting.traces import Trace, Traces
from whatmatters.reporting.words import contrast_words
from whatmatters.source import Source
from whatmatters.text import listed, printable, value_text, value_texts

_COLORS = 9


def output_lines(
    curve: Curve, drawn: Any, outputs: Sequence[Any], bounds: tuple[float, float]
) -> list[Line]:
    """A line for each drawn output. Each keeps its colour, while there are colours enough."""
    return [
        line_of(curve, 0, k, outputs[k], k if len(outputs) <= _COLORS else rank, bounds)
        for rank, k in enumerate(drawn)
    ]


def effect_panels(traces: Traces) -> dict[str, Panel]:
    panels = {}
    for name, trace in traces.of.items():
        lines = output_lines(trace.curve, trace.outputs, traces.outputs, traces.bounds)
        marked = [
            replace(line, made_up=trace.made_up | trace.absent.get(k, False))
            for k, line in zip(trace.outputs, lines, strict=True)
        ]
        panels[name] = Panel(trace.curve.axis, marked, trace.keys)
    return panels


def sentence(source: Source, trace: Trace, outputs: Sequence[Any]) -> str:
    """What the feature does, as far as its curve shows that."""
    name, table = trace.curve.axis.name, pairs(source)
    strong = table[table["share"] >= STRONG][["feature", "other"]].values.tolist()
    other = next((printable(pair[pair[0] == name], 40) for pair in strong if name in pair), "")
    if found := trace.contrast:
        cause, result = contrast_words(trace.curve, found, source.is_classifier)
        said = f"If {cause}, the {predicted(source, outputs[found.output])} is {result}."
        return said + f" That depends on {other}." * bool(other) + " †" * trace.leaves_data(found)
    if other:
        return f"Its effect depends on {other}, and has no clear direction on average."
    if not np.ptp(trace.curve.effect[0][:, typical(trace.curve.axis)], axis=1).any():
        return "On average its usual values give the same prediction."
    return "It counts, but the direction of its average effect is not certain."


def effects_part(
    source: Source,
    traces: Traces,
    panels: Mapping[str, Panel],
    verdicts: Mapping[str, str],
    key: int,
) -> Part:
    """Every feature's curve. Those that are established come first, and the rest are folded."""
    ruler, figures = shared_ruler(list(panels.values())), []
    for place, (name, panel) in enumerate(panels.items()):
        verdict = verdicts.get(name, "")
        figure = {
            "id": f"curve-{key}-{place}",
            "chart": chart(panel, ruler, source.is_classifier),
            "tag": "" if verdict in ("matters", "used") else verdict,
            "notes": _notes(source, traces.of[name], traces.outputs),
        }
        figures.append(figure)
    n_open = min(CURVES, max(3, sum(not figure["tag"] for figure in figures)))
    n_open = len(figures) if len(figures) <= CURVES else -(-n_open // 3) * 3
    rows, column = nouns(source)
    view = {
        "what": what_is_drawn(source, traces.outputs),
        "column": column,
        "rows": rows,
        "used": rows_used(source, traces.n_rows),
        "fewer": traces.n_rows_later if traces.n_rows_later < traces.n_rows else 0,
        "leading": CURVES,
        "figures": figures[:n_open],
        "folded": figures[n_open:],
        "left_off": len(source.features) - len(figures),
        "banded": any(trace.curve.margin is not None for trace in traces.of.values()),
        "made_up": any(np.any(one.made_up) for p in panels.values() for one in p.lines),
        "some_outputs": len(traces.outputs) > len(next(iter(panels.values())).lines),
    }
    return Part(
        "Effects", "effects.html", view, as_frame(p.table("output") for p in panels.values())
    )


def what_is_drawn(source: Source, outputs: Sequence[Any]) -> str:
    if len(outputs) == 1:
        return predicted(source, outputs[0])
    return (
        "predicted probability of each class"
        if source.is_classifier
        else "prediction of each target"
    )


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
    if trace.made_up.any() and not absent:
        notes.append(f"† Made-up {rows}, since it is tied to {printable(trace.partner, 40)}.")
    if trace.is_cut and axis.kind == "level":
        notes.append(f"The {len(axis)} commonest levels.")
    return notes


def figures_of(panels: Sequence[Panel], as_percent: bool) -> list[View]:
    ruler = shared_ruler(panels)
    return [{"chart": chart(panel, ruler, as_percent)} for panel in panels]
