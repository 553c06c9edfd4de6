"""The first screen: the fit, the main findings, and a line for each feature."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from whatmatters.diagnostics.evidence import has_skill, nouns
from whatmatters.plots.layout import Panel, Ruler
from whatmatters.reporting import words
from whatmatters.reporting.charts import View, shared_ruler, spark
from whatmatters.reporting.effects import sentence
from whatmatters.reporting.parts import Part
from whatmatters.reporting.traces import MOST, Traces
from whatmatters.results.importance import Importance
from whatmatters.source import Source
from whatmatters.text import listed, rounded

_LISTED = 100  # features that get a line; the exact figures go on to MOST


def no_result(reason: str) -> Part:
    return Part("", "fit.html", {"grade": "", "badge": "Nothing is ranked", "sentence": reason})


def fit_part(source: Source, ranked: Importance, found: pd.DataFrame) -> Part:
    fit = ranked.fit
    view = {
        "grade": fit.grade if fit else "",
        "badge": f"{fit.grade.capitalize()} fit" if fit else "Fit unknown",
        "sentence": words.fit_sentence(source, fit),
        "found": found.to_dict("records"),
    }
    return Part("", "fit.html", view)


def ranking_part(
    source: Source, ranked: Importance, traces: Traces | None, panels: Mapping[str, Panel], key: int
) -> Part:
    """The ranked features, each with its share, its interval and what it does."""
    table = ranked.table
    view: View = {"nouns": nouns(source), "fit": ranked.fit and words.fit_detail(ranked.fit)}
    if not has_skill(source):
        view |= {"unranked": sorted(source.features), "why": words.nothing_ranked(source)}
        return Part("", "importance.html", view)
    n_open = words.n_open(table)
    rows = _rows(source, ranked, traces, panels, key, max(_LISTED, n_open))
    established = table["verdict"].isin(words.ESTABLISHED)
    is_usual = ranked.measure == ("Permutation importance" if ranked.fit else "Variance importance")
    is_scaled = source.origin.transform and source.default_loss.scale == "raw"
    view |= {
        "open": rows[:n_open],
        "folds": [
            (
                table["feature"][n_open:][established[n_open:] == state].tolist(),
                [row for row in rows[n_open:] if row["established"] == state],
            )
            for state in (True, False)
        ],
        "measure": ranked.measure,
        "unit": ranked.unit,
        "is_usual": is_usual,
        "notes": [] if is_usual else [note for note in ranked.notes if note not in source.notes],
        "transform": source.origin.transform if is_scaled else None,
        "has_range": table["low"].notna().any(),
        "made_up": any(row["sentence"].endswith("†") for row in rows[:n_open]),
        "exact": [_exact(row) for row in table.head(MOST).to_dict("records")],
        "hidden": max(0, len(table) - MOST),
    }
    ends = words.as_shares(table)[["low", "high"]].add_prefix("share_")
    return Part("", "importance.html", view, table.join(ends))


def _rows(
    source: Source,
    ranked: Importance,
    traces: Traces | None,
    panels: Mapping[str, Panel],
    key: int,
    count: int,
) -> list[View]:
    table, groups = ranked.table, ranked.groups or {}
    shares = words.as_shares(table)
    shares = shares.apply(lambda column: column.fillna(shares["importance"]))
    # One wild interval must not flatten all the bars.
    top = shares["importance"].abs().max()
    bars = Ruler.around(
        np.append(shares.clip(min(shares["importance"].min(), -top / 8), 2 * top), 0)
    )
    heights = shared_ruler(list(panels.values())) if panels else Ruler(0, 0)
    places = {name: place for place, name in enumerate(panels)}
    rows = table.head(count).to_dict("records")
    # Where nothing is established, a share would be one of noise.
    texts = words.share_texts(table) if words.n_open(table) else [[]] * len(rows)
    for row, values, text in zip(rows, shares.to_numpy(float), texts, strict=False):
        name, established = row["feature"], row["verdict"] in words.ESTABLISHED
        row |= {"bar": bars.at([0, *values]), "texts": text, "established": established}
        row["sentence"] = "" if established else words.why_not(source, row)
        if name in groups:
            row["sentence"] += f" A group of {listed(groups[name])}."
        elif traces and name in panels:
            row |= {"spark": spark(panels[name], heights), "link": f"curve-{key}-{places[name]}"}
            row["sentence"] = row["sentence"] or sentence(source, traces.of[name], traces.outputs)
        if row["verdict"] == "provisional":
            row["sentence"] = f"{words.PROVISIONAL} {row['sentence']}"
    return rows


def _exact(row: View) -> list[str]:
    value, *ends = (rounded(row[end], np.nan, np.nan)[0] for end in ("importance", "low", "high"))
    interval = " to ".join(ends) if row["low"] < row["high"] else ""
    return [row["feature"], value, interval, row["verdict"]]
