"""The other measures of importance: side by side, and SHAP row by row."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.diagnostics.evidence import leading, nouns
from whatmatters.importance.compare import compared, quick_for_shap, whose
from whatmatters.importance.shap import some_shap
from whatmatters.plots.layout import Ruler, shades
from whatmatters.reporting import charts
from whatmatters.reporting.accuracy import significant
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.words import predicted, rows_used
from whatmatters.source import Source
from whatmatters.text import percent, rounded

_COMPARED_ROWS = 3000
_NARROW = 300  # with more features, the grouped and conditional measures take too long
_FEATURES = 12
_DOTS = 300  # in one strip


def side_by_side(source: Source) -> Section:
    """The measures that need no refit, for the leading features."""
    left_out, measures = set[str](), list(source.origin.measures)
    if not 1 < len(source.features) <= _NARROW:
        left_out |= {"grouped", "conditional"}
    if not _shows_shap(source):
        left_out.add("shap")
    if (source.study or source.fit is None) and "variance" not in measures:
        measures.insert(-2, "variance")
    n_rows = source.engine.affordable_rows(_COMPARED_ROWS)
    wanted = [name for name in measures if name not in left_out]
    quick = quick_for_shap(source)
    result = compared(source, leading(source, _FEATURES), wanted, n_rows, None, for_shap=quick)
    models = {"shap": whose(quick, source)}
    if source.study and source.study.distributions:
        models["variance"] = ("Over the declared space, and not only where the trials lie.",)
    if "impurity" in result.measures:
        models["impurity"] = whose(source.stand_in("impurity"), source)
    values, relative = result.table.set_index("feature"), result.relative().clip(0)
    texts = values.map(lambda value: rounded(value, np.nan, np.nan)[0])
    for name, measure in result.measures.items():
        if measure.is_share:
            texts[name] = values[name].map(percent)
    view = {
        "measures": result.measures,
        "columns": ["", *(Cell(one.title, note=one.question) for one in result.measures.values())],
        "rows": [
            [name, *(Cell(texts.at[name, c], bar=100 * relative.at[name, c]) for c in texts)]
            for name in texts.index
        ],
        "models": models,
        "used": rows_used(source, n_rows) if n_rows < len(source.data) else None,
    }
    return Section(
        "The measures side by side", "measures.html", view, result.table, link="Measures"
    )


def _shows_shap(source: Source) -> bool:
    """Only where it is quick, since sampling would take longer than all the rest of the page."""
    return source.origin.is_surrogate or not source.engine.calls_model


def swarm(source: Source) -> Section | None:
    """A dot for each row's SHAP value, shaded by the feature's value."""
    if not _shows_shap(source):
        return None
    result = some_shap(quick := quick_for_shap(source))
    assert result.data is not None
    rows = np.random.default_rng(source.seed).permutation(len(result.values))[:_DOTS]
    size = np.abs(result.values).mean(axis=0)
    k = np.atleast_2d(result.base_values).mean(axis=0).argmax()  # the likeliest class
    columns = [j for j in np.argsort(-size[:, k], kind="stable")[:_FEATURES] if size[j, k] > 0]
    values = result.values[rows, :, k]
    ruler, strips = Ruler.around(np.append(values[:, columns], 0)), {}
    shown = []
    for j in columns:
        shade, key = shades(result.data.column(j))
        strips[result.features[j]] = charts.dots(ruler.at(values[:, j]), shade[rows]), key
        dots = {"row": result.labels[rows], "value": result.data.column(j).array[rows]}
        dots |= {"shap": significant(values[:, j], 4), "shade": shade[rows]}
        shown.append(
            pd.DataFrame({"feature": result.features[j], **dots}).astype({"value": object})
        )
    if not shown:
        return None
    view = {
        "strips": strips,
        "zero": ruler.at(0),
        "ticks": ruler.ticks(),
        "what": predicted(source, result.outputs[k]),
        "used": rows_used(source, len(rows)),
        "column": nouns(source)[1],
        "model": whose(quick, source),
    }
    return Section("SHAP: case by case", "shap.html", view, pd.concat(shown), link="SHAP")
