"""The order of the report's sections. It is one HTML file, which asks the network for nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from whatmatters.advice.advise import advice_from
from whatmatters.data.study import Study
from whatmatters.diagnostics.evidence import has_skill, nouns, ranking
from whatmatters.diagnostics.findings import findings, findings_beside
from whatmatters.diagnostics.headline import Headline
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.reporting import first_screen
from whatmatters.reporting.accuracy import predicted_against_actual
from whatmatters.reporting.effects import classes_section, effects_section, other_views
from whatmatters.reporting.interactions import interaction_sections
from whatmatters.reporting.measures import other_measures, selection
from whatmatters.reporting.review import review
from whatmatters.reporting.sections import Cell, Chapter, Section, render
from whatmatters.reporting.study import (
    best_trial,
    best_trials,
    decision,
    failures,
    front,
    recommended,
)
from whatmatters.reporting.surface import contour
from whatmatters.reporting.traces import CURVES, trace_all
from whatmatters.reporting.words import ESTABLISHED
from whatmatters.results.advice import Advice
from whatmatters.results.importance import Importance
from whatmatters.results.performance import Selection
from whatmatters.source import Source, remembered
from whatmatters.text import listed, printable

Sections = list[Section | None]

_FINDINGS = 3  # on the first screen
_OTHER_VIEWS = 6  # features
_HEAT_ROWS = 30


def render_report(
    named: Mapping[str, Source | str],
    title: str | None,
    ranked: Headline,
    advice: Advice | None = None,
    selected: Mapping[str, Selection] | None = None,
) -> str:
    """A page on each source, or on the reason why a target has none.

    Without `advice`, that on each study is worked out here.
    """
    sources = {name: one for name, one in named.items() if isinstance(one, Source)}
    advised = {name: advice or _advice(one, sources.values()) for name, one in sources.items()}
    studies = [one for one in dict.fromkeys([advice, *advised.values()]) if one]
    tables, studies = (
        [one for one in studies if one.is_of_table == kind] for kind in (True, False)
    )
    rankings, detailed, several = [], [], len(named) > 1
    for key, (name, one) in enumerate(named.items(), 1):
        label = str(name) if several else ""
        if isinstance(one, str):
            rankings.append(Chapter([first_screen.no_result(one)], name, label))
            continue
        first, rest = _sections(one, ranked, advised[name], key, (selected or {}).get(name))
        rankings.append(Chapter(first, name, label))
        detailed.append(Chapter(rest, name, label and f"{label}, in detail"))
    subject = "" if several else next(iter(named))
    opening = [*map(recommended, tables)]
    opening += [make(one) for one in studies for make in (decision, best_trial, recommended)]
    across = [_overview(sources, ranked)] if len(sources) > 1 else []
    across += [section for one in studies for section in (front(one), *failures(one))]
    chapters = [Chapter(opening, subject), *rankings, Chapter(across, subject), *detailed]
    heading = f"What matters for {listed(list(named), 3) if several else printable(subject, 200)}"
    title = title or next((one.study.name for one in sources.values() if one.study), None)
    return render(heading, chapters, title)


def _advice(source: Source, every: Iterable[Source]) -> Advice | None:
    """Targets of one study share its advice, although a file is read anew for each."""
    if (study := source.study) is None:
        return None
    alike = [one for one in every if one.study and one.study.trials.equals(study.trials)]
    shown = tuple(one for one in alike if one.study and one.study.name == study.name)
    known = _advised(shown[0])
    if shown[1:] not in known:
        known[shown[1:]] = None
        with suppress(TooFewRows, Unavailable):
            sources = {target_names(one): one for one in shown}
            known[shown[1:]] = advice_from(cast(Study, shown[0].study), None, None, 0, sources)
    return known[shown[1:]]


@remembered
def _advised(source: Source) -> dict[tuple[Source, ...], Advice | None]:
    """By the other sources on the page, whose verdicts the advice shares too."""
    return {}


def target_names(source: Source) -> str:
    return ", ".join(target.name for target in source.targets)


def _sections(
    source: Source, chosen: Headline, advice: Advice | None, key: int, kept: Selection | None
) -> tuple[Sections, Sections]:
    """One target's first screen, and its details."""
    ranked = chosen.for_reading(source)
    found, groups = findings_beside(source, ranked), ranked.groups or {}
    main = found[found["severity"] != "low"].drop_duplicates("kind").head(_FINDINGS)
    known = set(source.features)
    verdicts = {
        name: row.verdict
        for row in ranked.table.itertuples()
        for name in groups.get(row.feature, [row.feature])
        if name in known
    }
    order = sorted(verdicts, key=lambda name: verdicts[name] not in ESTABLISHED)
    own = dict(zip(ranked.table["feature"], ranked.table["verdict"], strict=True))
    established = {name: groups.get(name, [name]) for name in own if own[name] in ESTABLISHED}
    traces = trace_all(source, order, established) if has_skill(source) else None
    before = [first_screen.signed_effects(source), first_screen.recipe(source)]
    shares = first_screen.ranking_section(source, ranked, traces, key)
    shares = replace(shares, heading="Importance") if any(before) else shares
    rest: Sections = []
    if more := found.drop(main.index).to_dict("records"):
        heading = "More findings" if len(main) else "Findings"
        rest.append(Section(heading, "findings.html", {"found": more}, found))
    # A design's effects are its whole model, so every further measure would only repeat them.
    is_plan = source.origin.is_least_squares
    if traces:
        leaders = [name for name in traces.of if verdicts[name] in ESTABLISHED][:CURVES]
        rest += [
            contour(source, order, advice),
            effects_section(source, traces, verdicts | own, key),
            *other_views(source, traces, [] if is_plan else leaders[:_OTHER_VIEWS]),
            classes_section(source, traces, leaders, list(established)),
            *interaction_sections(source, traces, chosen.pairs(source)),
        ]
    if traces and not is_plan and any(verdict != "unused" for verdict in verdicts.values()):
        rest += other_measures(source)
    rest += [_best_trials(source, advice), predicted_against_actual(source)]
    rest += [review(source, traces, kept)] if traces else []
    first = [first_screen.fit_section(source, ranked, main), *before, shares, selection(kept)]
    return first, [*rest, _settings(source, ranked)]


def _best_trials(source: Source, advice: Advice | None) -> Section | None:
    """For a target that is one of a study's objectives."""
    if advice is None or advice.is_of_table:
        return None
    name, study = target_names(source), advice.study
    directions = dict(zip(study.objectives, study.directions, strict=True)) | advice.directions
    if name not in directions:
        return None
    order = ranking(source)["feature"] if has_skill(source) else source.features
    return best_trials(study, name, directions[name], [p for p in order if p in study.parameters])


def _overview(sources: Mapping[str, Source], ranked: Headline) -> Section | None:
    """Each feature's share of the importance, for each target."""
    tables = {
        name: ranked(s).table.set_index("feature") for name, s in sources.items() if has_skill(s)
    }
    if not tables:
        return None
    shares = pd.DataFrame({name: table["share"] for name, table in tables.items()})
    shares = shares.loc[shares.max(axis=1).sort_values(ascending=False, kind="stable").index]
    top = shares.head(_HEAT_ROWS)
    texts = top.map(lambda share: "–" if pd.isna(share) else f"{share:.0%}")
    rows = [
        [feature]
        + [
            Cell(
                texts.at[feature, name],
                depth=100 * np.nan_to_num(top.at[feature, name]),
                faint=table["verdict"].get(feature) not in ESTABLISHED,
            )
            for name, table in tables.items()
        ]
        for feature in top.index
    ]
    is_study = any(source.study for source in sources.values())
    return Section(
        "Parameters by objective" if is_study else "Features by target",
        "shares.html",
        {"columns": ["", *tables], "rows": rows, "hidden": len(shares) - len(top)},
        shares.rename_axis("feature").reset_index(allow_duplicates=True),
    )


def _settings(source: Source, ranked: Importance) -> Section:
    rows, column = nouns(source)
    view = {
        "settings": {
            "Model": source.origin.model,
            "Judged on": source.judged_on,
            "Data": f"{len(source.data):,} {rows}, {len(source.features):,} {column}s",
            "Engine": f"{source.engine.name}. {source.engine.reason}",
            "Internal seed": str(source.seed),
        },
        "nouns": (rows, column),
        "dropped": source.dropped,
        "left_out": source.left_out,
        "notes": [*dict.fromkeys([*source.notes, *ranked.notes, *findings(source).notes])],
    }
    return Section("Settings", "settings.html", view)
