"""The report: one HTML file with no script, which asks the network for nothing."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from whatmatters.diagnostics.evidence import has_skill, nouns, ranking
from whatmatters.diagnostics.findings import findings
from whatmatters.importance.permutation import usual_importance
from whatmatters.reporting import details, summary
from whatmatters.reporting.charts import View
from whatmatters.reporting.output import check_path, csv_link, write_whole
from whatmatters.source import Source
from whatmatters.text import listed, percent, printable

_LIBRARIES = (
    "whatmatters",
    "numpy",
    "pandas",
    "numba",
    "sklearn",
    "xgboost",
    "lightgbm",
    "catboost",
    "optuna",
)


def write_report(
    named: Mapping[str, Source | str], path: str | os.PathLike[str], title: str | None
) -> Path:
    """A page on each source, or on the reason why a target has none."""
    file = check_path(path)
    sources = {name: one for name, one in named.items() if isinstance(one, Source)}
    study = next((one.study for one in sources.values() if one.study), None)
    page = _template().render(
        title=title or (study and study.name),
        targets=[
            {"name": name, **({"reason": one} if isinstance(one, str) else _view(one))}
            for name, one in named.items()
        ],
        overview=details.overview(sources) if study or len(named) > 1 else None,
        study=study,
        versions=_versions(),
    )
    write_whole(file, page)
    return file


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
        "findings_csv": csv_link(found.table),
        "features": summary.feature_rows(source, effects),
        "features_csv": csv_link(table),
        "unit": measured.unit if measured else "share of the predictions' variance",
        "established": table["feature"][established].tolist(),
        "others": table["feature"][~established].tolist() if ranked else sorted(source.features),
        "best": details.best_trials(source, target_names(source)),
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
            "n_rows": len(summary.effect_source(source).data),
            "csv": csv_link(effects.to_frame()),
        },
        "classes": details.per_output(source, effects),
        "interplay": details.interplay(source),
        "comparison": details.side_by_side(source),
        "swarm": details.swarm(source),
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


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if sys.modules.get(name)}
    return loaded | {"Python": platform.python_version()}


@cache
def _template() -> Any:
    import jinja2

    def shown(value: Any) -> Any:
        # Escaping keeps markup out; this keeps out what would reorder or hide the text around it.
        plain = hasattr(value, "__html__") or str(value).isprintable()
        return value if plain else printable(value)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("whatmatters.reporting"),
        autoescape=True,
        finalize=shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listed": listed, "percent": percent, "count_of": "{:,}".format}
    environment.filters["short"] = printable
    environment.globals["zip"] = zip
    return environment.get_template("page.html")
