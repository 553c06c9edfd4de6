"""What someone who must approve the user's model will ask about it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.special import ndtri

from whatmatters.diagnostics.evidence import TOO_FEW, judged_predictions, ranking
from whatmatters.effects.contrasts import turn
from whatmatters.importance.performance import performance
from whatmatters.reporting.sections import Section
from whatmatters.reporting.traces import CURVES, Traces
from whatmatters.reporting.words import labels, predicted, short_texts
from whatmatters.results.performance import Selection
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL
from whatmatters.text import commanded, listed, percent, printable, value_text, with_range

_TOLD = 5  # sentences under one heading
_ROWS = 200_000  # for the base rate


def review(source: Source, traces: Traces, kept: Selection | None) -> Section | None:
    if source.origin.is_surrogate or (fit := source.fit) is None:
        return None
    score = f"The {fit.measure} is {with_range(fit.score, fit.low, fit.high)}."
    answers = {
        "Model": [source.origin.model],
        "Fit": [score, *_of_two_classes(source)],
        "Largest errors": _failing(source, traces)
        or ["No segment of a leading feature stands out."],
        "Not monotone": [*_turning(source, traces)] or ["No curve clearly turns."],
        "Missing values": [*_when_missing(source, traces)] or ["No gap here has a clear effect."],
        "What to keep": [*_to_keep(source, kept)],
    }
    return Section("For a reviewer", "review.html", {"answers": answers, "most": _TOLD})


def _of_two_classes(source: Source) -> Iterator[str]:
    target, *others = source.targets
    if others or target.classes is None or len(target.classes) != 2:
        return
    truth, _, weight = judged_predictions(source, _ROWS)
    rate = percent(np.average(truth[0], weights=weight), 3)
    yield f"The base rate of {value_text(target.classes[1])} is {rate}."
    with suppress(ValueError):  # a model without scores, or rows of one class
        (row,) = performance(source.with_loss("roc_auc")).table.itertuples()
        yield f"The AUC is {with_range(1 - row.loss, 1 - row.high, 1 - row.low)}."


def _failing(source: Source, traces: Traces) -> list[str]:
    """Segments whose loss is above that of all the rows, allowing for how many are tried."""
    whole, segments = performance(source).table.iloc[0], []
    for name in list(traces.of)[:CURVES]:
        with suppress(ValueError):  # too many levels to be segments
            table = performance(source, by=name).table
            segments += [(name, row) for row in table.itertuples() if row.n_rows >= TOO_FEW]
    widening = ndtri(LEVEL / max(1, len(segments))) / ndtri(LEVEL / 2)
    least = [row.loss - widening * (row.loss - row.low) for _, row in segments]
    worst = (segments[k] for k in np.argsort(least)[::-1] if least[k] > whole["loss"] > 0)
    return [
        f"Where {printable(name, 40)} is {value_text(row.by)} ({row.n_rows:,} rows), the loss is "
        f"{row.loss / whole['loss']:.1f} times that of all the rows"
        + (f", and its score is {row.score:.2f}." if np.isfinite(row.score) else ".")
        for name, row in worst
    ]


def _turning(source: Source, traces: Traces) -> Iterator[str]:
    for name, trace in traces.of.items():
        if points := turn(trace.curve, k := int(trace.outputs[0])):
            values = short_texts(trace.curve.effect[0, k, points], source.is_classifier)
            stops = zip(values, labels(trace.curve.axis, points), strict=True)
            path = ", then ".join(f"{value} at {label}" for value, label in stops)
            what = predicted(source, traces.outputs[k])
            yield f"Along {printable(name, 40)}, the {what} is {path}."


def _when_missing(source: Source, traces: Traces) -> Iterator[str]:
    for name, trace in traces.of.items():
        axis, effect = trace.curve.axis, trace.curve.effect[0, trace.outputs[0]]
        known = axis.n_rows * ~axis.missing
        if axis.missing.any() and known.any():
            pair = [effect[axis.missing][0], np.average(effect, weights=known)]
            gap, usual = short_texts(pair, source.is_classifier, np.ptp(effect))
            if gap != usual and np.ptp(pair) > np.ptp(effect) / 10:
                yield (
                    f"If {printable(name, 40)} is missing, the "
                    f"{predicted(source, traces.outputs[trace.outputs[0]])} is {gap}, against "
                    f"{usual} over its other values."
                )


def _to_keep(source: Source, kept: Selection | None) -> Iterator[str]:
    names = ranking(source).groupby("verdict")["feature"].agg(list)
    for verdict, said in ("unused", "No prediction needs"), ("harmful", "It does better without"):
        if verdict in names:
            yield f"{said} {listed(names[verdict])}."
    how = "--select" if commanded() else "select()"
    if kept is None:
        yield f"One feature may stand in for another, so {how} refits to find those to keep."
    else:
        yield f"Refitting keeps {listed(kept.kept)}."
