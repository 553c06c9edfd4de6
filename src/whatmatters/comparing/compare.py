"""The call: one loss for all the models, each one's ranking, and the differences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import pandas as pd

from whatmatters.comparing.curves import overlaid
from whatmatters.comparing.differences import differences, fit_differences, same_rows
from whatmatters.comparing.page import render_models
from whatmatters.errors import Unavailable
from whatmatters.importance.permutation import usual_importance
from whatmatters.results.models import ModelComparison
from whatmatters.source import Source
from whatmatters.statistics.losses import words
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.text import listed, printable, quoted

_COLUMNS = ["feature", "model", "importance", "low", "high", "share", "verdict"]


def compare_sources(named: Mapping[str, Source], loss: Any) -> ModelComparison:
    notes: list[str] = []
    sources = _on_one_loss(named, loss, notes)
    results = {name: usual_importance(source) for name, source in sources.items()}
    table = pd.concat(
        [r.table.assign(model=name) for name, r in results.items()], ignore_index=True
    )
    largest = table.groupby("feature")["importance"].transform("max")
    table = table.assign(place=largest).sort_values(
        ["place", "feature"], ascending=[False, True], kind="stable"
    )
    found = differences(
        sources, {name: r.table.set_index("feature") for name, r in results.items()}
    )
    if apart := found.query("not paired")[["model", "other"]].drop_duplicates().to_numpy().tolist():
        pairs = listed(apart, 3, lambda pair: " against ".join(map(quoted, pair)))
        notes.append(f"Not compared row by row, so with wider intervals: {pairs}.")
    for name, source in sources.items():
        if lacking := [f for f in table["feature"].unique() if f not in set(source.features)]:
            notes.append(f"{quoted(name)} does not have {listed(lacking)}.")
        notes += [f"{printable(name, 60)}: {note}" for note in results[name].notes]
    default_loss = next(iter(sources.values())).default_loss
    default_loss = default_loss.plain if isinstance(default_loss, Recalibrated) else default_loss
    return ModelComparison(
        table=table[_COLUMNS].reset_index(drop=True),
        fit=None,
        notes=tuple(notes),
        fits={name: source.fit for name, source in sources.items() if source.fit},
        loss=default_loss.name,
        unit=default_loss.unit,
        fit_differences=fit_differences(sources),
        _differences=found,
        _curves=partial(overlaid, sources),
        _page=partial(render_models, sources),
    )


def _on_one_loss(named: Mapping[str, Source], loss: Any, notes: list[str]) -> dict[str, Source]:
    """The sources with one loss, and with one seed so that they shuffle their rows alike."""
    _check_targets(named)
    if loss is None and not _judge_alike(named):
        own = "; ".join(dict.fromkeys(source.default_loss.unit for source in named.values()))
        loss = _plain_loss(named)
        notes.append(f"The models' own losses differ ({own}), so all are judged by {words(loss)}.")
        if scaled := [name for name, source in named.items() if source.origin.transform]:
            notes.append(f"For that, analyze {listed(scaled)} again with transform=None.")
    seed = next(iter(named.values())).seed
    sources = {name: _judging(name, source, loss, seed) for name, source in named.items()}
    if not _judge_alike(sources):
        raise ValueError(
            f"The models read {loss!r} in different ways, such as at different quantiles, so "
            "their importances would not compare. Pass a loss that suits them all."
        )
    for name, other in permutations(sources, 2):  # or their fits would be shares of unlike losses
        one, forecast = sources[name], sources[other].forecast
        if forecast and not one.forecast and same_rows(one, sources[other]):
            sources[name] = replace(one)
            vars(sources[name])["forecast"] = forecast
    if mended := [name for name, s in sources.items() if isinstance(s.default_loss, Recalibrated)]:
        notes.append(f"The probabilities of {listed(mended)} were off, and were corrected first.")
    return sources


def _check_targets(named: Mapping[str, Source]) -> None:
    (first, like), *_ = named.items()
    for name, source in named.items():
        if not source.data.has_truth:
            raise Unavailable(f"Comparing needs the true values. Pass y for {quoted(name)}.")
        if source.origin.is_recipe:
            raise ValueError(f"Tunny's recipe has a loss of its own. Leave out {quoted(name)}.")
        if _kinds(source) != _kinds(like):
            raise ValueError(
                f"{quoted(first)} predicts {_predicts(like)}, but {quoted(name)} predicts "
                f"{_predicts(source)}. Compare models of one target, with the same positive=."
            )


def _kinds(source: Source) -> list[tuple[Any, bool]]:
    return [(target.classes, target.censored) for target in source.targets]


def _predicts(source: Source) -> str:
    return "; ".join(
        f"the classes {listed(classes)}" if classes else "a time" if censored else "a number"
        for classes, censored in _kinds(source)
    )


def _plain_loss(named: Mapping[str, Source]) -> str:
    like = next(iter(named.values()))
    if not like.is_classifier:
        return "concordance" if like.targets[0].censored else "squared_error"
    chances = all(
        source.models.scored[0].engine.predictor.has_probabilities for source in named.values()
    )
    return "brier" if chances else "error_rate"


def _judge_alike(named: Mapping[str, Source]) -> bool:
    def reading(source: Source) -> tuple[Any, ...]:
        loss = source.default_loss
        loss = loss.plain if isinstance(loss, Recalibrated) else loss
        power = source.models.scored[0].engine.predictor.objective.power
        own = source.loss if callable(source.loss) else None  # functions may share a name
        return loss.unit, loss.quantiles, own, power * (loss.name == "tweedie_deviance")

    first, *others = map(reading, named.values())
    return all(other == first for other in others)


def _judging(name: str, source: Source, loss: Any, seed: int) -> Source:
    if loss is None and source.seed == seed:
        return source
    try:
        return source.with_loss(source.loss if loss is None else loss, seed=seed)
    except ValueError as error:
        raise ValueError(f"The loss does not suit {quoted(name)}: {error}") from error
