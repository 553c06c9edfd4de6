"""The report: one HTML file with no script, which asks the network for nothing."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from whatmatters.diagnostics.evidence import has_skill, nouns, ranking
from whatmatters.diagnostics.findings import findings
from whatmatters.importance.permutation import usual_importance
from whatmatters.reporting import details, measures, study, summary
from whatmatters.reporting.charts import View
from whatmatters.reporting.output import check_path, write_whole
from whatmatters.reporting.parts import Chapter, Part, render
from whatmatters.results.advice import Advice
from whatmatters.source import Source
from whatmatters.text import listed, printable


def write_report(
    named: Mapping[str, Source | str],
    path: str | os.PathLike[str],
    title: str | None,
    *,
    advice: Advice | None = None,
) -> Path:
    """A page on each source, or on the reason why a target has none."""
    file, several = check_path(path), len(named) > 1
    sources = {name: one for name, one in named.items() if isinstance(one, Source)}
    rankings, detailed = [], []
    for name, one in named.items():
        first, rest = _parts(one)
        label = str(name) if several else ""
        rankings.append(Chapter(first, name, label, label))
        detailed.append(Chapter(rest, name, *[label and f"{label}, in detail"] * 2))
    subject = "" if several else next(iter(named))
    chapters = [
        Chapter(study.opening(sources, advice), subject),
        *rankings,
        Chapter(study.across_targets(sources, advice), subject),
        *detailed,
    ]
    heading = f"What matters for {listed(list(named), 3) if several else printable(subject, 200)}"
    title = title or next((one.study.name for one in sources.values() if one.study), None)
    write_whole(file, render(heading, chapters, title))
    return file


def _parts(source: Source | str) -> tuple[list[Part | None], list[Part | None]]:
    """One target's first screen, and its details."""
    if isinstance(source, str):
        return [Part("", "importance.html", {"t": {"reason": source}})], []
    view, found = {"t": _view(source)}, findings(source).table
    ranked = has_skill(source)
    first = Part("", "importance.html", view, ranking(source) if ranked else None)
    rest: list[Part | None] = []
    if more := view["t"]["more_findings"]:
        rest.append(Part("More findings", "findings.html", {"found": more}, found))
    if effects := view["t"]["curves"]:
        rest += [
            Part("Effects", "effects.html", view, effects.to_frame()),
            details.interplay(source),
            details.per_output(source, effects),
            *measures.measure_parts(source),
        ]
    rest += study.in_detail(source, target_names(source))
    return [first, *study.after_ranking(source)], [*rest, Part("Settings", "settings.html", view)]


def target_names(source: Source) -> str:
    return ", ".join(target.name for target in source.targets)


def _view(source: Source) -> View:
    """All that the page says about one target."""
    table, found = ranking(source), findings(source)
    measured = usual_importance(source) if source.fit else None
    ranked = has_skill(source)
    effects = summary.effects(source) if ranked else None
    first = found.table.drop_duplicates("kind").head(3)
    established = table["verdict"].isin(["matters", "used"])
    view = {
        "fit": source.fit,
        "fit_sentence": summary.fit_sentence(source),
        "nouns": nouns(source),
        "ranked": ranked,
        "findings": first.to_dict("records"),
        "more_findings": found.table.drop(first.index).to_dict("records"),
        "features": summary.feature_rows(source, effects),
        "unit": measured.unit if measured else "share of the predictions' variance",
        "established": table["feature"][established].tolist(),
        "others": table["feature"][~established].tolist() if ranked else sorted(source.features),
        "curves": effects,
        "dropped": source.dropped,
        "left_out": source.left_out,
        "notes": [*source.notes, *(measured.notes if measured else ()), *found.notes],
        "settings": _settings(source),
        "n_rows": len(source.data),
    }
    if effects is None:
        return view
    return view | {
        "effects": {
            "what": effects.unit
            if effects.outputs[1:]
            else summary.predicted(source, *effects.outputs),
            "several": len(effects.outputs) > 1,
            "used": summary.rows_used(source, len(summary.effect_source(source).data)),
        },
    }


def _settings(source: Source) -> dict[str, str]:
    rows, column = nouns(source)
    return {
        "Model": source.origin.model,
        "Judged on": source.origin.judged_on,
        "Data": f"{len(source.data):,} {rows}, {len(source.features):,} {column}s",
        "Engine": f"{source.engine.name}. {source.engine.reason}",
        "Internal seed": str(source.seed),
    }
