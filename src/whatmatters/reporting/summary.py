"""The first screen: the fit, and a line for each feature."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.diagnostics.evidence import leading, nouns, ranking, some_columns
from whatmatters.effects.partial_dependence import partial_dependence
from whatmatters.reporting import charts
from whatmatters.reporting.charts import Ruler, View
from whatmatters.results.curves import Curve
from whatmatters.results.effects import Effects
from whatmatters.source import Source, remembered
from whatmatters.text import number, printable, quoted, value_text, value_texts

CURVES = 12  # features whose effects are drawn
LISTED = 100  # features in the page's table; the download has all
_POINTS = 30
_EFFECT_ROWS = 5000


def fit_sentence(source: Source) -> str:
    """Whether the model beats a constant guess, and on how many rows."""
    rows = nouns(source)[0]
    if (fit := source.fit) is None:
        return (
            f"No true values came with these {len(source.data):,} {rows}, so the model's "
            "accuracy is unknown. This page shows what its predictions respond to."
        )
    which = "held-out" if source.origin.held_out else "already seen"
    evidence = f"on {fit.n_rows:,} {which} {rows} ({fit.measure} {fit.score:.3f})"
    if not fit.score > 0:
        return f"The model does not beat {fit.skill.rival} {evidence}."
    gain = (
        "over 99%" if fit.score > 0.99 else "under 1%" if fit.score < 0.01 else f"{fit.score:.0%}"
    )
    return f"The model beats {fit.skill.rival}, with {gain} less {fit.skill.error} {evidence}."


def rows_used(source: Source, count: int) -> str:
    """'all 300 rows', or '500 random rows of 2,000'."""
    rows, every = nouns(source)[0], len(source.data)
    return f"{count:,} random {rows} of {every:,}" if count < every else f"all {every:,} {rows}"


@remembered
def effect_source(source: Source) -> Source:
    """The rows over which effects are averaged."""
    return source.sampled(source.engine.affordable_rows(_EFFECT_ROWS))


def has_grid(source: Source, name: str) -> bool:
    """False for cells such as lists, which a model may use but no axis can show."""
    (column,) = some_columns(source, [name])
    return column.dtype != object or all(map(pd.api.types.is_hashable, column))


def effects(source: Source) -> Effects | None:
    """Partial dependence on the leading features."""
    if not (names := [name for name in leading(source, CURVES) if has_grid(source, name)]):
        return None
    return partial_dependence(effect_source(source), names, grid=_POINTS)


def predicted(source: Source, output: Any) -> str:
    """What a curve's height is."""
    predictor = source.engine.predictor
    if not predictor.is_classifier:
        return f"predicted {value_text(output)}"
    what = "predicted chance" if predictor.has_probabilities else "predicted share"
    target, *others = predictor.targets
    if others or target.name == "y":
        return f"{what} of class {quoted(output)}"
    return f"{what} of {value_text(target.name)} = {value_text(output)}"


def sentence(source: Source, curve: Curve, outputs: tuple[Any, ...]) -> str:
    """The feature's largest contrast among typical values, in the data's own units."""
    axis, points, k = curve.axis, charts.typical(curve.axis), charts.liveliest(curve)[0]
    effect = curve.effect[0, k]
    pair = points[[effect[points].argmax(), effect[points].argmin()]]
    if not (span := effect[pair[0]] - effect[pair[1]]) > 0:
        return "On average its usual values give the same prediction."
    if axis.kind != "level":
        steady = abs(effect[points[-1]] - effect[points[0]]) > 0.9 * span
        pair = points[[-1, 0]] if steady else np.sort(pair)[::-1]
    one, other = value_texts(axis.values[pair])
    then, before = value_texts(effect[pair], source.is_classifier)
    return (
        f"If {printable(axis.name, 40)} is {one} rather than {other}, "
        f"the {predicted(source, outputs[k])} is {then} rather than {before}."
    )


def feature_rows(source: Source, found: Effects | None) -> list[View]:
    """The ranked features, each with its interval, and its curve if it has one."""
    table, curves = ranking(source), found.curves if found else {}
    table = table[(table.index < LISTED) | table["feature"].isin(list(curves))]
    # One wild interval must not flatten all the bars.
    limit = 2 * table["importance"].abs().max()
    bars = Ruler.around(np.append(table[["low", "high"]].clip(-limit, limit), 0))
    heights = charts.effect_ruler(list(curves.values()))
    as_percent = source.is_classifier
    rows = table.to_dict("records")
    for row in rows:
        values = [row["importance"], row["low"], row["high"]]
        row["bar"] = bars.at([0, *values])
        row["texts"] = [number(value, 3 if abs(value) >= 100 else 2) for value in values]
        if found and (curve := curves.get(row["feature"])):
            row["chart"] = charts.curve_chart(curve, heights, found.outputs, as_percent)
            row["sentence"] = sentence(source, curve, found.outputs)
    return rows
