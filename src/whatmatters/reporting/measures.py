"""The other measures of importance, the features that go together, and those to keep."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd

from whatmatters.diagnostics.evidence import leading, nouns, ranking, related
from whatmatters.errors import Unavailable
from whatmatters.importance.compare import compared, quick_for_shap, whose
from whatmatters.importance.impurity import impurity_importance
from whatmatters.importance.shap import some_shap
from whatmatters.plots.layout import Ruler, shades
from whatmatters.reporting import charts
from whatmatters.reporting.accuracy import significant
from whatmatters.reporting.sections import Cell, Section
from whatmatters.reporting.words import predicted, rows_used
from whatmatters.results.performance import Selection
from whatmatters.source import Source
from whatmatters.statistics.losses import words
from whatmatters.text import percent, rounded, value_text, with_range

_COMPARED_ROWS = 3000
_NARROW = 300  # with more features, the grouped and conditional measures take too long
_FEATURES = 12
_DOTS = 300  # in one strip
_LEAVES = 40  # of the dendrogram; beyond this, the closest features share one


def other_measures(source: Source) -> list[Section | None]:
    """A recipe's measures are on the first screen, and a study's owner needs these only rarely."""
    compared = None if source.origin.is_recipe else side_by_side(source)
    sections = [compared, relative(source), swarm(source)]
    if source.study:
        return [section and section.closed() for section in sections]
    return [*sections, dendrogram(source)]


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


def relative(source: Source) -> Section | None:
    """The root of impurity importance, overall and by class; without trees, of the ranking."""
    if len(source.features) < 2:
        return None
    sizes = {"Overall": ranking(source).set_index("feature")["share"]}
    model: tuple[str, ...] | None = None
    with suppress(Unavailable, ValueError):  # no trees, or none that belong to one class
        sizes["Overall"] = impurity_importance(source).table.set_index("feature")["share"]
        model = whose(source.stand_in("impurity"), source)
        if len(source.engine.predictor.outputs("response")) > 1:
            each = impurity_importance(source, per_class=True).table.set_index("feature")
            for output in source.stand_in("impurity").engine.predictor.outputs("raw"):
                sizes[f"For {value_text(output)}"] = each["share"][each["output"] == output]
    shares = pd.DataFrame(sizes).sort_values("Overall", ascending=False, kind="stable")
    table = (100 * np.sqrt(shares / shares.max())).fillna(0)
    shown = table.iloc[:_FEATURES, : _FEATURES + 1]
    view = {
        "columns": ["", *shown],
        "rows": [
            [name, *(Cell(f"{size:.0f}", bar=size) for size in row)]
            for name, row in shown.iterrows()
        ],
        "model": model,
        "is_cut": shown.shape != table.shape,
    }
    table = table.rename_axis("feature").reset_index()
    return Section("Relative importance", "relative.html", view, table).closed()


def dendrogram(source: Source) -> Section | None:
    """The tree that the groups were cut from. It starts closed if the cut leaves no group."""
    from scipy.cluster import hierarchy

    found = related(source)
    if (count := len(found.features)) < 3:
        return None
    members, joins = [[name] for name in found.features], []
    for first, second in found.linkage[:, :2].astype(int):
        members.append(members[first] + members[second])
        joins.append((members[first][0], members[second][0], len(members[-1])))
    drawn = hierarchy.dendrogram(found.linkage, _LEAVES, "lastp", no_plot=True)
    cut, step = (
        100 * (1 - found.threshold),
        10 / len(drawn["leaves"]),
    )  # SciPy's leaves are 10 apart
    links = [
        (100 * np.array(x), step * np.array(y))
        for x, y in zip(drawn["dcoord"], drawn["icoord"], strict=True)
    ]
    view = {
        "leaves": [members[k] for k in drawn["leaves"]],
        "links": [
            (x[1] <= cut + 1e-4, f"M{x[0]:.1f} {y[0]:.2f}H{x[1]:.1f}V{y[3]:.2f}H{x[3]:.1f}")
            for x, y in links
        ],
        "cut": round(cut, 1),
        "threshold": found.threshold,
        "among": count * (count < len(source.features)),
    }
    table = pd.DataFrame(joins, columns=["feature", "other", "n_features"])  # one of each branch
    table = table.assign(association=1 - found.linkage[:, 2]).tail(len(links))
    section = Section("Features that go together", "tree.html", view, table, link="Groups")
    return section if found.groups else section.closed()


def selection(result: Selection | None) -> Section | None:
    """The features to keep, and the loss of each set that was tried."""
    if result is None:
        return None
    path = result.path.set_index("n_features")
    ruler = Ruler.around(np.append(path, 0))
    rows = [
        {
            "count": count,
            "bar": ruler.at([0, *row.fillna(row["loss"])]),
            "text": with_range(*row),
            "verdict": "matters" if count == len(result.kept) else "",
        }
        for count, row in path.iterrows()
    ]
    left_out = result.table["feature"][~result.table["kept"]].tolist()
    view = {"kept": result.kept, "left_out": left_out, "rows": rows, "notes": result.notes}
    view["loss"] = words(result.loss)
    table = result.table.join(path, on="rank")
    return Section(result.title, "selection.html", view, table, link="What to keep")
