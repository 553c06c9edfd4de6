"""The report: one HTML file, which asks the network for nothing. This puts its parts in order."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from whatmatters.diagnostics.evidence import has_skill, nouns
from whatmatters.diagnostics.findings import findings
from whatmatters.diagnostics.headline import Headline, headline
from whatmatters.reporting import first_screen, measures, study
from whatmatters.reporting.classes import classes_part
from whatmatters.reporting.effects import effect_panels, effects_part
from whatmatters.reporting.interactions import interaction_parts
from whatmatters.reporting.parts import Chapter, Part, render
from whatmatters.reporting.summary import CURVES
from whatmatters.reporting.traces import trace_all
from whatmatters.reporting.views import other_views
from whatmatters.reporting.words import ESTABLISHED
from whatmatters.results.advice import Advice
from whatmatters.results.importance import Importance
from whatmatters.results.report import check_path, write_whole
from whatmatters.source import Source
from whatmatters.text import listed, printable

Parts = list[Part | None]

_FINDINGS = 3  # on the first screen
_OTHER_VIEWS = 6  # features


def write_report(
    named: Mapping[str, Source | str],
    path: str | os.PathLike[str],
    title: str | None,
    **options: Any,
) -> Path:
    """`render_report` into a file, whose path is checked before the work starts."""
    file = check_path(path)
    write_whole(file, render_report(named, title, **options))
    return file


def render_report(
    named: Mapping[str, Source | str],
    title: str | None,
    *,
    ranked: Headline | None = None,
    advice: Advice | None = None,
) -> str:
    """A page on each source, or on the reason why a target has none."""
    ranked, several = ranked or headline(), len(named) > 1
    sources = {name: one for name, one in named.items() if isinstance(one, Source)}
    rankings, detailed = [], []
    for key, (name, one) in enumerate(named.items(), 1):
        label = str(name) if several else ""
        if isinstance(one, str):
            rankings.append(Chapter([first_screen.no_result(one)], name, label, label))
            continue
        first, rest = _parts(one, ranked(one), advice, key)
        rankings.append(Chapter(first, name, label, label))
        detailed.append(Chapter(rest, name, *[label and f"{label}, in detail"] * 2))
    subject = "" if several else next(iter(named))
    chapters = [
        Chapter(study.opening(sources, advice), subject),
        *rankings,
        Chapter(study.across_targets(sources, advice, ranked), subject),
        *detailed,
    ]
    heading = f"What matters for {listed(list(named), 3) if several else printable(subject, 200)}"
    title = title or next((one.study.name for one in sources.values() if one.study), None)
    return render(heading, chapters, title)


def target_names(source: Source) -> str:
    return ", ".join(target.name for target in source.targets)


def _parts(
    source: Source, ranked: Importance, advice: Advice | None, key: int
) -> tuple[Parts, Parts]:
    """One target's first screen, and its details."""
    found, groups = findings(source).table, ranked.groups or {}
    main = found[found["severity"] != "low"].drop_duplicates("kind").head(_FINDINGS)
    known = set(source.features)
    verdicts = {
        name: row.verdict
        for row in ranked.table.itertuples()
        for name in groups.get(row.feature, [row.feature])
        if name in known
    }
    order = sorted(verdicts, key=lambda name: verdicts[name] not in ESTABLISHED)
    traces = trace_all(source, order) if has_skill(source) else None
    panels = effect_panels(traces) if traces else {}
    before = study.before_ranking(source)
    ranking = first_screen.ranking_part(source, ranked, traces, panels, key)
    first: Parts = [
        first_screen.fit_part(source, ranked, main),
        *before,
        replace(ranking, heading="Importance") if any(before) else ranking,
    ]
    rest: Parts = []
    if more := found.drop(main.index).to_dict("records"):
        rest.append(
            Part(
                "More findings" if len(main) else "Findings",
                "findings.html",
                {"found": more},
                found,
            )
        )
    if traces:
        leaders = [name for name in panels if verdicts[name] in ESTABLISHED][:CURVES]
        rest += [
            effects_part(source, traces, panels, verdicts, key),
            *other_views(source, traces, leaders[:_OTHER_VIEWS]),
            classes_part(source, traces, leaders),
            *interaction_parts(source, traces),
        ]
    if traces and any(verdict != "unused" for verdict in verdicts.values()):
        rest += measures.measure_parts(source)
    rest += study.in_detail(source, target_names(source), advice)
    return first, [*rest, _settings(source, ranked)]


def _settings(source: Source, ranked: Importance) -> Part:
    rows, column = nouns(source)
    view = {
        "settings": {
            "Model": source.origin.model,
            "Judged on": source.origin.judged_on,
            "Data": f"{len(source.data):,} {rows}, {len(source.features):,} {column}s",
            "Engine": f"{source.engine.name}. {source.engine.reason}",
            "Internal seed": str(source.seed),
        },
        "nouns": (rows, column),
        "dropped": source.dropped,
        "left_out": source.left_out,
        "notes": [*dict.fromkeys([*source.notes, *ranked.notes, *findings(source).notes])],
    }
    return Part("Settings", "settings.html", view)
