"""The page on several models."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.comparing.curves import overlaid
from whatmatters.data.columns import as_numbers
from whatmatters.data.curves import Curve
from whatmatters.diagnostics.findings import findings
from whatmatters.plots.layout import Panel, Ruler, line_of
from whatmatters.reporting import words
from whatmatters.reporting.charts import View, figures_of
from whatmatters.reporting.page import target_names
from whatmatters.reporting.sections import Cell, Chapter, Section, render
from whatmatters.reporting.traces import COLORS, CURVES, POINTS, effect_source, has_grid, lay_grids
from whatmatters.reporting.words import predicted
from whatmatters.results.models import ModelComparison, ModelEffects
from whatmatters.source import Source
from whatmatters.text import listed, number, printable, quoted, with_range

_OPEN, _LISTED = 8, 100  # features, or differences
_DRAWN = 3 * CURVES


def render_models(sources: Mapping[str, Source], result: ModelComparison, title: str | None) -> str:
    colors = {name: k % COLORS for k, name in enumerate(sources)}
    for source in sources.values():
        source.check_unchanged()
    sections = [
        _answer(sources, result, colors),
        _importance(result, colors),
        _differences(result),
        _curves(sources, result, colors),
        _settings(sources, result),
    ]
    heading = f"What matters to the models {listed(list(sources), 3)}"
    return render(heading, [Chapter(sections, "models")], title)


def _answer(sources: Mapping[str, Source], result: ModelComparison, colors: View) -> Section:
    """Each model's fit, where they differ, and what is seriously wrong with any of them."""
    told: dict[tuple[str, str], View] = {}
    for name, source in sources.items():
        for row in findings(source).table.query("severity == 'high'").to_dict("records"):
            told.setdefault((row["kind"], row["message"]), row | {"of": []})["of"].append(name)
    view = {
        "fits": [
            (name, colors[name], fit, words.fit_sentence(sources[name], fit))
            for name, fit in result.fits.items()
        ],
        "answer": result._answer(),
        "found": [
            row | {"message": f"{listed(row['of'])}: {row['message']}"} for row in told.values()
        ],
    }
    fields = ["measure", "score", "low", "high", "grade", "n_rows"]
    fits = [[name, *(getattr(fit, key) for key in fields)] for name, fit in result.fits.items()]
    table = pd.DataFrame(fits, columns=["model", *fields])
    return Section("", "models-answer.html", view, table, "fits")


def _importance(result: ModelComparison, colors: View) -> Section:
    table = result.top(_LISTED).table
    limit = 2 * table["importance"].abs().max()  # one very wide interval must not flatten the bars
    ruler = Ruler.around(np.append(table[["low", "high"]].clip(-limit, limit), 0))
    differs, features = set(result.differences.query("differs")["feature"]), []
    for name, rows in table.groupby("feature", sort=False):
        lines = dict.fromkeys(colors) | {
            row.model: {
                "bar": ruler.at([0, row.importance, row.low, row.high]),
                "text": with_range(row.importance, row.low, row.high),
                "verdict": row.verdict,
            }
            for row in rows.itertuples()
        }
        features.append({"name": name, "differs": name in differs, "lines": lines})
    view: View = {
        "unit": result.unit,
        "colors": colors,
        "open": features[:_OPEN],
        "more": features[_OPEN:],
    }
    view["left_off"] = len(list(result)) - len(features)
    return Section("Importance", "models-importance.html", view, result.table, "importance")


def _differences(result: ModelComparison) -> Section | None:
    if (table := result.differences).empty:
        return None
    rows = [
        [
            Cell(printable(row.feature), faint=not row.differs),
            f"{printable(row.model, 24)} − {printable(row.other, 24)}",
            with_range(row.difference, row.low, row.high),
            "differs" if row.differs else "unclear" if row.low < row.high else "the same",
            "row by row" if row.paired else "unpaired",
        ]
        for row in table.head(_LISTED).itertuples()
    ]
    count = max(_OPEN, min(int(table["differs"].sum()), 3 * _OPEN))
    view: View = {"unit": result.unit, "open": rows[:count], "more": rows[count:]}
    view["left_off"] = len(table) - len(rows)
    return Section("Differences", "models-differences.html", view, table, "differences")


def _curves(sources: Mapping[str, Source], result: ModelComparison, colors: View) -> Section | None:
    used = result.table.query("verdict != 'unused'")["feature"].unique()
    owners = {n: [s for s in sources.values() if n in s.features] for n in used[:_DRAWN]}
    if not (names := [name for name in owners if all(has_grid(s, name) for s in owners[name])]):
        return None
    grids = (lay_grids(effect_source(owners[name][0]), [name], POINTS)[0] for name in names)
    axes = {axis.name: axis for question in grids for axis in question.axes.values()}
    fewer = {name: effect_source(source) for name, source in sources.items()}
    found = overlaid(fewer, names, POINTS, "response", axes)
    like = next(iter(sources.values()))
    drawn = [_panel(found, found.curves[name], owners[name][0], colors) for name in names]
    figures = figures_of([panel for panel, _ in drawn], like.is_classifier)
    for figure, (panel, k) in zip(figures, drawn, strict=True):
        figure["chart"]["legend"] = [(line.color, line.name) for line in panel.lines]
        figure["notes"] = [f"The {predicted(like, found.outputs[k])}."] * (len(found.outputs) > 1)
    what = "prediction" if found.outputs[1:] else predicted(like, found.outputs[0])
    view = {
        "figures": figures[:CURVES],
        "folded": figures[CURVES:],
        "left_off": [name for name in used if name not in names],
        "what": what,
        "banded": "low" in (table := found.to_frame()),
    }
    return Section("Curves", "models-curves.html", view, table, "curves")


def _panel(found: ModelEffects, curve: Curve, source: Source, colors: View) -> tuple[Panel, int]:
    """The output that moves most, at the points that all the feature's models have."""
    has: Any = ~np.isnan(curve.effect[:, 0]).all(axis=1)
    if len(shared := np.flatnonzero(~np.isnan(curve.effect[has, 0]).any(axis=0))):
        curve = curve.at(shared)
    else:
        has &= ~np.isnan(curve.effect[:, 0]).any(axis=1)
    k = int(np.ptp(curve.effect[has], axis=2).max(axis=0).argmax())
    lines = [
        line_of(curve, m, k, name, color, found.bounds)
        for m, (name, color) in enumerate(colors.items())
        if has[m]
    ]
    column = effect_source(source).data.column(source.features.index(curve.axis.name))
    return Panel(curve.axis, lines, as_numbers(column, curve.axis.kind)), k


def _settings(sources: Mapping[str, Source], result: ModelComparison) -> Section:
    rows = [
        [
            name,
            source.origin.model,
            target_names(source),
            f"{fit.measure} {number(fit.score)}",
            f"{len(source.features):,}",
            source.judged_on,
        ]
        for (name, source), fit in zip(sources.items(), result.fits.values(), strict=True)
    ]
    own = [f"{quoted(name)}: {note}" for name, source in sources.items() for note in source.notes]
    return Section(
        "Settings", "models-settings.html", {"rows": rows, "notes": [*result.notes, *own]}
    )
