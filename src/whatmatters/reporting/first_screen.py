"""The first screen: the fit, a line for each feature, signed effects, and Tunny's measures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.diagnostics.evidence import STRONG, has_skill, nouns, pairs
from whatmatters.diagnostics.headline import Headline, Measure
from whatmatters.effects.anova import anova, is_planned
from whatmatters.effects.contrasts import Contrast, contrast, typical
from whatmatters.effects.grids import nearest
from whatmatters.errors import Unavailable
from whatmatters.importance.tested_rows import p_of_direction
from whatmatters.plots.layout import Ruler
from whatmatters.reporting import words
from whatmatters.reporting.charts import View, shared_ruler, spark
from whatmatters.reporting.sections import Section
from whatmatters.reporting.traces import MOST, Trace, Traces
from whatmatters.results.base import Fit
from whatmatters.results.effects import BLOCKS, LACK_OF_FIT, Anova
from whatmatters.results.importance import Importance
from whatmatters.source import Source, remembered
from whatmatters.statistics.intervals import LEVEL
from whatmatters.text import listed, number, printable, rounded, value_texts

_LISTED = 100  # features that get a line; the exact figures go on to MOST
_OPEN_TERMS = 6  # of a design; the rest are folded
TITLES: dict[Measure, str] = {
    "permutation": "Permutation",
    "impurity": "Impurity (MDI)",
    "variance": "RF-ANOVA",
    "shap": "SHAP",
}
_RECIPE_ROWS = 30


def no_result(reason: str) -> Section:
    return Section("", "fit.html", {"grade": "", "badge": "Nothing is ranked", "sentence": reason})


def fit_section(source: Source, ranked: Importance, found: pd.DataFrame) -> Section:
    fit = ranked.fit
    view = {
        "grade": fit.grade if fit else "",
        "badge": f"{fit.grade.capitalize()} fit" if fit else "Fit unknown",
        "sentence": words.fit_sentence(source, fit),
        "trust": words.trust_sentence(source, ranked.table, found),
        "found": found.to_dict("records"),
    }
    return Section("", "fit.html", view)


def ranking_section(source: Source, ranked: Importance, traces: Traces | None, key: int) -> Section:
    """The ranked features, each with its share, its interval and what it does."""
    table = ranked.table
    view: View = {"nouns": nouns(source), "fit": ranked.fit and words.fit_detail(ranked.fit)}
    if not has_skill(source):
        view |= {"unranked": sorted(source.features), "why": words.nothing_ranked(source)}
        return Section("", "importance.html", view)
    n_open = words.n_open(table)
    rows = _rows(source, ranked, traces, key, max(_LISTED, n_open))
    folds = table["verdict"].map(lambda verdict: words.fold_of(source, verdict))
    is_usual = ranked.measure == ("Permutation importance" if ranked.fit else "Variance importance")
    is_scaled = source.origin.transform and source.default_loss.scale == "raw"
    view |= {
        "open": rows[:n_open],
        "folds": [
            (
                heading,
                table["feature"][n_open:][folds[n_open:] == heading].tolist(),
                [
                    row
                    for row, fold in zip(rows[n_open:], folds[n_open:], strict=False)
                    if fold == heading
                ],
            )
            for heading in words.FOLDS
        ],
        "is_surrogate": source.origin.is_surrogate,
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
    for row, text in zip(view["exact"], words.on_training_rows(table), strict=False):
        row.append(text)
    ends = words.as_shares(table)[["low", "high"]].add_prefix("share_")
    return Section("", "importance.html", view, table.join(ends))


def _rows(
    source: Source, ranked: Importance, traces: Traces | None, key: int, count: int
) -> list[View]:
    table, groups = ranked.table, ranked.groups or {}
    shares = words.as_shares(table)
    shares = shares.apply(lambda column: column.fillna(shares["importance"]))
    # One very wide interval must not flatten all the bars.
    top = shares["importance"].abs().max()
    least = min(shares["importance"].min(), -top / 8)
    bars = Ruler.around(np.append(shares.clip(least, 2 * top), 0))
    drawn = [trace for _, trace in traces.drawn] if traces else []
    heights = shared_ruler([trace.panel for trace in drawn]) if drawn else Ruler(0, 0)
    rows = table.head(count).to_dict("records")
    # Where no feature is established, the shares would only divide up noise.
    texts = words.share_texts(table) if words.n_open(table) else [[]] * len(rows)
    for row, values, text in zip(rows, shares.to_numpy(float), texts, strict=False):
        name, established = row["feature"], row["verdict"] in words.ESTABLISHED
        row |= {"bar": bars.at([0, *values]), "texts": text, "established": established}
        said = [] if established else [words.why_not(source, row)]
        if name in groups:
            said.append(f"A group of {listed(groups[name])}.")
        if traces and (
            trace := traces.together.get(name) if name in groups else traces.of_row(name)
        ):
            link = f"curve-{key}-{drawn.index(trace)}"
            row |= {"spark": spark(trace.panel, heights), "link": link}
            # What the user's model does is a fact, whether or not it gains by it.
            if established or (trace.contrast and not source.origin.is_surrogate):
                said.append(_sentence(source, trace, traces.outputs))
        row["sentence"] = " ".join(said)
        if row["verdict"] == "provisional":
            row["sentence"] = f"{words.PROVISIONAL} {row['sentence']}"
    return rows


def _exact(row: View) -> list[str]:
    value, *ends = (rounded(row[end], np.nan, np.nan)[0] for end in ("importance", "low", "high"))
    interval = " to ".join(ends) if row["low"] < row["high"] else ""
    return [row["feature"], value, interval, row["verdict"]]


def _sentence(source: Source, trace: Trace, outputs: Sequence[Any]) -> str:
    """What the feature does, as far as its curve shows that."""
    name, table = trace.curve.axis.name, pairs(source)
    strong = table[table["share"] >= STRONG][["feature", "other"]].values.tolist()
    other = next((printable(pair[pair[0] == name], 40) for pair in strong if name in pair), "")
    found, end = trace.contrast, "." + f" That depends on {other}." * bool(other)
    if not found:
        found = contrast(replace(trace.curve, moves=None, offset=None), int(trace.outputs[0]))
        is_sure = found is not None and _is_borne_out(source, trace, found)
        if other and not is_sure:
            return f"Its effect depends on {other}, and has no clear direction on average."
        if not np.ptp(trace.curve.effect[0][:, typical(trace.curve.axis)], axis=1).any():
            return "On average its usual values give the same prediction."
        if not found:
            return "It counts, but its average effect has no one direction."
        end = f", though other {nouns(source)[0]} could give another direction."
        end = ". The direction is clear, but not the size." if is_sure else end
    cause, result = words.contrast_words(trace.curve, found, source.is_classifier)
    what = words.predicted(source, outputs[found.output])
    return f"If {cause}, the {what} is {result}{end}" + " †" * trace.leaves_data(found)


def _is_borne_out(source: Source, trace: Trace, drawn: Contrast) -> bool:
    """Whether a regression on the rows shows that direction. Five refits are often too few to."""
    axis = trace.curve.axis
    if not (source.origin.is_surrogate and axis.name in source.features) or source.sheet:
        return False
    is_ranged = axis.kind != "level" and not axis.missing[[drawn.start, drawn.to]].any()

    def place(column: pd.Series) -> Floats:
        points = nearest(axis, column)
        if is_ranged:
            along = (points - drawn.start) / (drawn.to - drawn.start)
            way = np.where(axis.missing[points], 0.5, along.clip(0, 1))
        else:
            to, start = ((points == point) * 1.0 for point in (drawn.to, drawn.start))
            way = to / (to.mean() or 1) - start / (start.mean() or 1)
        return np.sign(drawn.change) * way

    p_value = p_of_direction(source, source.features.index(axis.name), place, drawn.output)
    # The two points may have been picked from among the levels, or as a peak and a trough.
    return p_value * (2 if is_ranged else len(axis) * (len(axis) - 1) / 2) < LEVEL / 2


@remembered
def planned_effects(source: Source) -> Anova | None:
    """None unless the table is a designed experiment."""
    try:
        return anova(source) if is_planned(source) else None
    except Unavailable:
        return None


def term_words(term: Any) -> View:
    """One row of the analysis of variance. A term with several df has no signed effect."""
    effect, low, high = rounded(term.effect, term.low, term.high)
    about = []
    if pd.notna(term.to_level):
        about.append(" to ".join(value_texts([term.from_level, term.to_level])))
    if term.aliases:
        about.append(f"aliased with {listed(term.aliases, 3, str)}")
    return {
        "term": term.term,
        "effect": "+" * (term.effect > 0) + effect if pd.notna(term.effect) else "",
        "interval": f"{low} to {high}" if pd.notna(term.effect) else "",
        "p": "<0.001" if term.p_value < 0.001 else number(term.p_value, 2),
        "about": "; ".join(about),
        "is_term": term.term not in (BLOCKS, LACK_OF_FIT),
        "stands_out": term.p_value < LEVEL,
    }


def open_terms(table: pd.DataFrame, least: int) -> pd.Series:
    """The first few, all that stand out, and any whose effect is larger than one of those."""
    size = table["effect"].abs()
    is_open = (table.index < least) | (table["p_value"] < LEVEL)
    is_open |= size > size[is_open].min()
    return is_open | ((~is_open).sum() <= 2)


def signed_effects(source: Source) -> Section | None:
    if (result := planned_effects(source)) is None:
        return None
    table = result.table
    ends = table[["effect", "low", "high"]].to_numpy(float)
    ruler = Ruler.around(np.append(ends, 0))
    rows = [term_words(term) for term in table.itertuples()]
    for row, values in zip(rows, ends, strict=True):
        row["bar"] = ruler.at([0, *values]).tolist() if row["effect"] else None
        row["verdict"] = "matters" if row["stands_out"] else "unclear"
    is_open = open_terms(table, _OPEN_TERMS)
    view = {
        "open": [row for row, shown in zip(rows, is_open, strict=True) if shown],
        "folded": [row for row, shown in zip(rows, is_open, strict=True) if not shown],
        "notes": result.notes,
    }
    return Section(result.title, "design.html", view, table, "signed-effects", "Signed effects")


@remembered
def recipe_shares(source: Source) -> tuple[pd.DataFrame, dict[Measure, Fit]] | None:
    """A column of shares for each measure, by feature, and their fits. None without a recipe."""
    if not source.origin.is_recipe:
        return None
    results = {name: Headline(name)(source) for name in TITLES}
    columns = {name: one.table.set_index("feature")["share"] for name, one in results.items()}
    shares = pd.DataFrame(columns).sort_values(list(TITLES), ascending=False, kind="stable")
    return shares, {name: one.fit for name, one in results.items() if one.fit}


def leading_shares(shares: pd.DataFrame, count: int) -> pd.DataFrame:
    """The largest by any measure, and the rest in one row, so that each column still sums to 1."""
    if len(shares) <= count + 1:
        return shares
    kept = shares.max(axis=1).rank(ascending=False, method="first") <= count
    rest = shares[~kept].sum().to_frame(f"the other {(~kept).sum():,}").T
    return pd.concat([shares[kept], rest])


def recipe(source: Source) -> Section | None:
    if (found := recipe_shares(source)) is None:
        return None
    shares, fits = found
    view = {"titles": TITLES, "fits": fits, "shares": leading_shares(shares, _RECIPE_ROWS)}
    table = shares.rename_axis("feature").melt(
        ignore_index=False, var_name="measure", value_name="share"
    )
    table["r_squared"] = table["measure"].map(lambda name: fits[name].score)
    table["grade"] = table["measure"].map(lambda name: fits[name].grade)
    return Section("Tunny's measures", "recipe.html", view, table.reset_index(), "tunny")
