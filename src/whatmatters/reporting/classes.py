"""What makes each class likelier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from whatmatters.diagnostics.evidence import nouns
from whatmatters.effects.contrasts import Contrast, contrast
from whatmatters.reporting.parts import Part
from whatmatters.reporting.tables import Cell
from whatmatters.reporting.traces import Trace, Traces
from whatmatters.reporting.words import amounts, contrast_words
from whatmatters.source import Source

_CLASSES = 100
_COLUMNS = ["class", "feature", "value", "rather_than", "chance", "other_chance"]
_COLUMNS += ["change", "low", "high", "made_up"]


def classes_part(source: Source, traces: Traces, names: Sequence[str]) -> Part | None:
    """A sentence on each class, and how far each of the features in `names` raises its chance."""
    if len(traces.outputs) < 2 or not source.is_classifier or not names:
        return None
    chosen, labels = [traces.of[name] for name in names], traces.outputs[:_CLASSES]
    found = [
        [_raising(contrast(trace.curve, k, len(names))) for trace in chosen]
        for k in range(len(labels))
    ]
    largest = max((one.change for row in found for one in row if one), default=1)
    sentences, rows, records = [], [], []
    for label, row in zip(labels, found, strict=True):
        clear = [(trace, one) for trace, one in zip(chosen, row, strict=True) if one]
        best = max(clear, key=lambda pair: pair[1].change - pair[1].margin, default=None)
        sentences.append((label, _sentence(*best) if best else ""))
        rows.append([label, *(_cell(one, largest) for one in row)])
        records += [(label, *_record(*pair)) for pair in clear]
    view = {
        "sentences": sentences,
        "columns": ["", *names],
        "rows": rows,
        "hidden": len(traces.outputs) - len(labels),
        "nouns": nouns(source),
        "made_up": any(text.endswith("†") for _, text in sentences),
    }
    table = pd.DataFrame(records, columns=_COLUMNS, dtype=object)
    return Part("Class by class", "classes.html", view, table, link="Classes")


def _raising(one: Contrast | None) -> Contrast | None:
    """The same contrast, in the direction that raises the chance."""
    if one is None or one.change > 0:
        return one
    return replace(one, to=one.start, start=one.to, change=-one.change)


def _sentence(trace: Trace, one: Contrast) -> str:
    cause, result = contrast_words(trace.curve, one, as_percent=True)
    return f"is likelier if {cause}: {result}.{' †' * trace.leaves_data(one)}"


def _cell(one: Contrast | None, largest: float) -> Cell:
    if one is None:
        return Cell("–", depth=0, faint=True)
    (text,) = amounts([one.change], max(one.change, 0.1), one.margin, as_percent=True)
    return Cell(text, depth=100 * one.change / largest)


def _record(trace: Trace, one: Contrast) -> tuple[object, ...]:
    curve, pair = trace.curve, [one.to, one.start]
    ends = (one.change - one.margin, one.change + one.margin) if one.margin else (None, None)
    chances = curve.effect[0, one.output, pair]
    values = curve.axis.values[pair]
    return curve.axis.name, *values, *chances, one.change, *ends, trace.leaves_data(one)
