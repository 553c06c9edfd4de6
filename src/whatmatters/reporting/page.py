"""The report: one HTML file with no script, which asks the network for nothing."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from whatmatters.data.numerals import percent
from whatmatters.data.text import printable
from whatmatters.importance.compare import shuffled
from whatmatters.reporting import details, summary
from whatmatters.reporting.charts import View
from whatmatters.reporting.findings import findings
from whatmatters.reporting.output import check_path, csv_link, write_whole
from whatmatters.reporting.shared import has_skill, ranking
from whatmatters.reporting.words import listed, nouns
from whatmatters.subject import Subject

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


def report(
    subject: Subject | Mapping[str, Subject | str],
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
) -> Path:
    """Write one self-contained HTML page, to be read offline, on a phone or on paper.

    Parameters
    ----------
    subject : Explanation, or a dict of them by name
        Several targets share one page. In place of an explanation, a dict may hold a sentence
        that says why there is none.
    path : str or Path
        The file appears whole or not at all. It may replace an HTML page, but nothing else.
    title : str, optional
        A line above the heading, such as the data's source.

    Returns
    -------
    Path
        The file that was written.
    """
    named = {_target(subject): subject} if isinstance(subject, Subject) else subject
    if not isinstance(named, Mapping) or not all(
        isinstance(s, Subject | str) for s in named.values()
    ):
        raise TypeError("report takes what explain() or analyze() returns, or a dict of those.")
    if not named:
        raise ValueError("There is nothing to report. Pass at least one {name: explanation}.")
    file = check_path(path)
    subjects = {name: one for name, one in named.items() if isinstance(one, Subject)}
    study = next((one.study for one in subjects.values() if one.study), None)
    page = _template().render(
        title=title or (study and study.name),
        targets=[
            {"name": name, **({"reason": one} if isinstance(one, str) else _view(one))}
            for name, one in named.items()
        ],
        overview=details.overview(subjects) if study or len(named) > 1 else None,
        study=study,
        versions=_versions(),
    )
    write_whole(file, page)
    return file


def _target(subject: Subject) -> str:
    return ", ".join(target.name for target in subject.held_out[0].engine.predictor.targets)


def _view(subject: Subject) -> View:
    """All that the page says about one target."""
    table, found = ranking(subject), findings(subject)
    measured = shuffled(subject) if subject.fit else None
    ranked = has_skill(subject)
    effects = summary.effects(subject) if ranked else None
    first = found.table.drop_duplicates("kind").head(3)
    established = table["verdict"].isin(["matters", "used"])
    view = {
        "fit": subject.fit,
        "fit_sentence": summary.fit_sentence(subject),
        "nouns": nouns(subject),
        "ranked": ranked,
        "findings": first.to_dict("records"),
        "more_findings": found.table.drop(first.index).to_dict("records"),
        "findings_csv": csv_link(found.table),
        "features": summary.feature_rows(subject, effects),
        "features_csv": csv_link(table),
        "unit": measured.unit if measured else "share of the predictions' variance",
        "established": table["feature"][established].tolist(),
        "others": table["feature"][~established].tolist() if ranked else sorted(subject.features),
        "best": details.best_trials(subject, _target(subject)),
        "dropped": subject.dropped,
        "left_out": subject.left_out,
        "notes": [*subject.notes, *(measured.notes if measured else ()), *found.notes],
        "settings": _settings(subject),
        "n_rows": len(subject.whole.sample),
    }
    if effects is None:
        return view
    return view | {
        "effects": {
            "what": effects.unit
            if effects.outputs[1:]
            else summary.predicted(subject, *effects.outputs),
            "several": len(effects.outputs) > 1,
            "n_rows": len(summary.effect_subject(subject).whole.sample),
            "csv": csv_link(effects.to_frame()),
        },
        "classes": details.per_output(subject, effects),
        "interplay": details.interplay(subject),
        "comparison": details.side_by_side(subject),
        "swarm": details.swarm(subject),
    }


def _settings(subject: Subject) -> dict[str, str]:
    engine, sample = subject.whole.engine, subject.whole.sample
    model = engine.predictor.model
    rows, column = nouns(subject)
    settings = {
        "Model": getattr(model, "__name__", type(model).__name__),
        "Judged on": f"the {rows} given, taken to be new to the model",
        "Data": f"{len(sample):,} {rows}, {len(subject.features):,} {column}s",
        "Engine": f"{engine.name}. {engine.reason}",
        "Internal seed": str(subject.seed),
    }
    if subject.cross_fitted:
        settings["Model"] = "a surrogate, fitted to these data for this report"
        settings["Judged on"] = (
            f"{len(subject.held_out)} folds, each by a model that had not seen it"
        )
    if subject.recipe:
        settings["Model"] = f"the random forests of the recipe {subject.recipe!r}"
        settings["Judged on"] = f"a fifth of the {rows}, held out"
    return settings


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
