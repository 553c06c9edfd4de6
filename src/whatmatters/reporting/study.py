"""The parts that a study, or a page of several targets, adds."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from whatmatters.advice import advise
from whatmatters.data.study import Study
from whatmatters.diagnostics.evidence import has_skill, ranking
from whatmatters.diagnostics.headline import Headline, headline
from whatmatters.errors import TooFewRows, Unavailable
from whatmatters.reporting.accuracy import predicted_against_actual
from whatmatters.reporting.decision import best_trial, decision
from whatmatters.reporting.design import signed_effects
from whatmatters.reporting.front import front
from whatmatters.reporting.parts import Part
from whatmatters.reporting.recipe import recipe
from whatmatters.reporting.tables import Cell
from whatmatters.reporting.trials import best_trials, failures
from whatmatters.reporting.words import ESTABLISHED
from whatmatters.results.advice import Advice
from whatmatters.source import Source

_HEAT_ROWS = 30
_ADVISED = WeakKeyDictionary[Source, Advice | None]()


def opening(sources: Mapping[str, Source], advice: Advice | None) -> list[Part | None]:
    """What comes before the rankings."""
    return [part(one) for one in _advice(sources, advice) for part in (decision, best_trial)]


def before_ranking(source: Source) -> list[Part | None]:
    return [signed_effects(source), recipe(source)]


def across_targets(
    sources: Mapping[str, Source], advice: Advice | None, ranked: Headline | None = None
) -> list[Part | None]:
    """What comes after all the rankings."""
    parts = [overview(sources, ranked or headline())] if len(sources) > 1 else []
    return parts + [
        part for one in _advice(sources, advice) for part in (front(one), *failures(one))
    ]


def in_detail(source: Source, name: str, advice: Advice | None = None) -> list[Part | None]:
    """What comes after one target's curves and measures."""
    parts = [predicted_against_actual(source)]
    for one in _advice({name: source}, advice):
        declared = dict(zip(one.study.objectives, one.study.directions, strict=True))
        if name in (directions := declared | one.directions):
            order = ranking(source)["feature"] if has_skill(source) else source.features
            known = [parameter for parameter in order if parameter in one.study.parameters]
            parts.insert(0, best_trials(one.study, name, directions[name], known))
    return parts


def _advice(sources: Mapping[str, Source], given: Advice | None) -> list[Advice]:
    """The command's advice, or else that on each study of the page."""
    if given is not None:
        return [given]
    found: list[Advice] = []
    for source in sources.values():
        if (study := source.study) is None:
            continue
        known = next((one for one in found if _same(one.study, study)), None)
        if source not in _ADVISED:
            _ADVISED[source] = _try_advice(study) if known is None else known
        if known is None and (advice := _ADVISED[source]) is not None:
            found.append(advice)
    return found


def _same(one: Study, other: Study) -> bool:
    """A file is read anew for each target."""
    return one.name == other.name and one.trials.equals(other.trials)


def _try_advice(study: Study) -> Advice | None:
    try:
        return advise(study)
    except (TooFewRows, Unavailable):
        return None


def overview(sources: Mapping[str, Source], ranked: Headline) -> Part | None:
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
    return Part(
        "Parameters by objective" if is_study else "Features by target",
        "shares.html",
        {"columns": ["", *tables], "rows": rows, "hidden": len(shares) - len(top)},
        shares.rename_axis("feature").reset_index(allow_duplicates=True),
    )
