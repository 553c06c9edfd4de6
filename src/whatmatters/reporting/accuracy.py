"""Predicted against actual: the fit, row by row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.target import Target
from whatmatters.diagnostics.evidence import Predictions, judged_predictions, nouns
from whatmatters.reporting import charts
from whatmatters.reporting.charts import View
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.words import are_taken_as_new
from whatmatters.source import Source
from whatmatters.text import percent, value_text

_DOTS, _COUNTED = 1000, 20_000  # rows that are drawn one by one; rows that are only counted
_CHARTS, _CLASSES = 4, 30
_BINS, _IN_A_BIN = 10, 20
_ORDERS = ("concordance", "ndcg")  # these judge only an order, so predictions have no units


def predicted_against_actual(source: Source) -> Section | None:
    target, *others = source.targets
    if source.fit is None or target.censored or source.default_loss.name in _ORDERS:
        return None
    found = judged_predictions(source, _COUNTED if source.is_classifier else _DOTS)
    if len(found.weight) < 2:
        return None
    if not source.is_classifier:
        view, table = _numbers(source, found)
    elif len(target.outputs) == 1 and source.engine.predictor.has_probabilities:
        view, table = _chances(target, found)
    else:
        view, table = _calls(target, found)
    view |= {
        "n_rows": len(found.weight),
        "of": source.fit.n_rows,
        "noun": nouns(source)[0],
        "held_out": source.held_out,
        "is_assumed": are_taken_as_new(source),
        "only": target.name if others and source.is_classifier else None,
    }
    return Section(
        "Predicted against actual", "accuracy.html", view, table, "predictions", "Accuracy"
    )


def _numbers(source: Source, found: Predictions) -> tuple[View, pd.DataFrame]:
    drawn, columns = [], dict[str, Any]()
    for target, truth, predicted in zip(source.targets[:_CHARTS], *found[:2], strict=False):
        log = source.origin.transform is not None and min(truth.min(), predicted.min()) > 0
        x, y = f"predicted {target.name}", f"actual {target.name}"
        drawn.append(
            charts.scatter([(predicted, truth, "s1")], x, y, log=(log, log), diagonal=True)
        )
        columns |= {x: significant(predicted, 6), y: truth}
    return {"kind": "numbers", "charts": drawn}, pd.DataFrame(columns)


def significant(values: Floats, digits: int) -> list[float]:
    """Rounded for a download, whose full digits would be most of the page's size."""
    spread = np.ptp(values) or 1.0
    places = digits - int(np.floor(np.log10(spread))) if np.isfinite(spread) else digits
    return [round(float(value), places) for value in values]


def _chances(target: Target, found: Predictions) -> tuple[View, pd.DataFrame]:
    """How often the outcome came about, among rows that were given about the same chance."""
    chance, weight = pd.Series(found.predicted[0]), found.weight
    n_bins = int(np.clip(len(chance) // _IN_A_BIN, 2, _BINS))
    bins = (chance.rank(method="min") - 1) * n_bins // len(chance)
    rows = pd.DataFrame({"predicted": chance * weight, "actual": found.truth[0] * weight})
    sums = rows.assign(weight=weight, rows=1).groupby(bins).sum()
    table = sums[["predicted", "actual"]].div(sums["weight"], axis=0).assign(rows=sums["rows"])
    outcome = f"{target.name} = {value_text(target.outputs[0])}"
    chart = charts.scatter(
        [(100 * table["predicted"], 100 * table["actual"], "s1 big")],
        f"predicted probability of {outcome}, in %",
        "how often it came about, in %",
        diagonal=True,
    )
    return {"kind": "chances", "charts": [chart]}, table


def _calls(target: Target, found: Predictions) -> tuple[View, pd.DataFrame]:
    """For each class, how often it is called right, and what it is most often taken for."""
    classes, scores = list(target.classes or ()), found.predicted[: len(target.outputs)]
    called = scores.argmax(axis=0) if len(scores) > 1 else (scores[0] > 0.5).astype(int)
    truth = found.truth[0].astype(int)
    counts = np.bincount(truth, minlength=len(classes))
    records = []
    for k in np.argsort(-counts, kind="stable")[: min(_CLASSES, np.count_nonzero(counts))]:
        shares = np.bincount(called[truth == k], found.weight[truth == k], len(classes))
        right, shares = shares[k] / shares.sum(), shares / shares.sum()
        shares[k] = 0
        mistake = classes[shares.argmax()] if shares.any() else ""
        records.append((classes[k], counts[k], right, mistake, shares.max()))
    rows = [
        [
            value_text(label),
            f"{count:,}",
            Cell(percent(right), bar=100 * right),
            f"{value_text(mistake)} ({percent(share)})" if share else "",
        ]
        for label, count, right, mistake, share in records
    ]
    view = {
        "kind": "calls",
        "columns": ["Actual class", "Count", "Predicted rightly", "Most often taken for"],
        "rows": rows,
        "hidden": np.count_nonzero(counts) - len(rows),
    }
    return view, pd.DataFrame(
        records, columns=["class", "rows", "right", "taken_for", "taken_share"]
    )
