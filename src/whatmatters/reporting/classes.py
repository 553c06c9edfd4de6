"""What makes each class likelier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from whatmatters.diagnostics.evidence import nouns
from whatmatters.diagnostics.made_up import bins_of
from whatmatters.effects.contrasts import Contrast, contrast
from whatmatters.effects.grids import nearest
from whatmatters.reporting.parts import Part
from whatmatters.reporting.summary import effect_source
from whatmatters.reporting.tables import Cell
from whatmatters.reporting.traces import Trace, Traces
from whatmatters.reporting.words import amounts, contrast_words
from whatmatters.source import Source
from whatmatters.text import value_texts

_CLASSES = 100
_SURE = 4.0  # standard errors, which chance hardly reaches in a hundred tries
_FEW = 5  # rows
_COLUMNS = ["class", "basis", "feature", "value", "rather_than", "chance", "other_chance"]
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
    homes, sentences, rows, records = _homes(source, chosen), [], [], []
    for k, (label, row) in enumerate(zip(labels, found, strict=True)):
        clear = [(trace, one) for trace, one in zip(chosen, row, strict=True) if one]
        best = max(clear, key=lambda pair: pair[1].change - pair[1].margin, default=None)
        # Where the curves say nothing of real rows, the rows speak for themselves.
        home = homes.get(k) if best is None or best[0].leaves_data(best[1]) else None
        sentences.append((label, _sentence(*best) if best else "", home))
        rows += [[label, *(_cell(one, largest) for one in row)]] * bool(clear)
        records += [(label, "model", *_record(*pair)) for pair in clear]
        if home:
            name, values, inside, outside = home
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
    return Part("Class by class", "classes.html", view, table, link="Classes")


def _homes(source: Source, traces: Sequence[Trace]) -> dict[int, tuple[str, str, float, float]]:
    """Where each class stands out: a feature, its values, its rate there and elsewhere."""
    rows, (target, *others) = effect_source(source).data.in_memory(), source.targets
    if rows.y is None or others or target.classes is None:
        return {}
    is_class = np.equal.outer(np.arange(len(target.classes)), rows.y[0])
    rates = is_class.mean(axis=1)
    homes, best = {}, np.full(len(rates), _SURE)
    for axis in (trace.curve.axis for trace in traces):
        column = rows.column(source.features.index(axis.name))
        bins = bins_of(axis, 4)[nearest(axis, column)]
        for inside in (bins == one for one in np.unique(bins_of(axis, 4)[:-1])):
            if not _FEW <= (count := inside.sum()) <= len(rows) - _FEW:
                continue
            there, rest = is_class[:, inside].mean(axis=1), is_class[:, ~inside].mean(axis=1)
            variance = rates * (1 - rates) * (1 / count + 1 / (len(rows) - count))
            z = (there - rest) / np.sqrt(np.where(variance > 0, variance, np.inf))
            for k in np.flatnonzero((z > best) & (there * count >= _FEW)):
                best[k], homes[int(k)] = z[k], (axis.name, _span(column[inside]), there[k], rest[k])
    return homes


def _span(values: pd.Series) -> str:
    ends = [values.iloc[0]] if values.nunique() < 2 else [values.min(), values.max()]
    return " to ".join(value_texts(ends))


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
        return Cell("")
    (text,) = amounts([one.change], max(one.change, 0.1), one.margin, as_percent=True)
    return Cell(text, depth=100 * one.change / largest)


def _record(trace: Trace, one: Contrast) -> tuple[object, ...]:
    curve, pair = trace.curve, [one.to, one.start]
    ends = (one.change - one.margin, one.change + one.margin) if one.margin else (None, None)
    chances = curve.effect[0, one.output, pair]
    values = curve.axis.values[pair]
    return curve.axis.name, *values, *chances, one.change, *ends, trace.leaves_data(one)
