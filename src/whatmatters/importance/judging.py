"""What the measures that rest on a loss share: their groups, their intervals and their result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from whatmatters.arguments import Features, as_list
from whatmatters.arrays import Array, Bools, Floats
from whatmatters.engines.base import Groups
from whatmatters.importance.groups import all_groups
from whatmatters.importance.tested_rows import p_between_units, p_of_changes
from whatmatters.results.findings import Finding
from whatmatters.results.importance import Importance, ranking, shares
from whatmatters.screening.dependence import ROWS, in_words
from whatmatters.source import Source
from whatmatters.statistics.association import related
from whatmatters.statistics.intervals import (
    ESTABLISHED,
    FEW,
    Estimate,
    ModelVariance,
    judge,
    of_learner,
    of_model,
    under_both,
)
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.moments import Moments
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.text import listed, option

Grouping = Mapping[str, Iterable[str]] | Literal["auto"] | None

_TOLD = ("dependent_rows", "outliers")  # findings that changed the numbers
_TESTED_ROWS = 20_000
_COLUMNS = ["low", "high", "std", "p_value", "share", "verdict", "train_importance"]
_COLUMNS += ["rank_low", "rank_high", "few_rows"]
_PREDICTIONS = 10_000  # for each group, over all the models
_HELD_CELLS = 1 << 22  # held at once


def choose_groups(source: Source, features: Features, groups: Grouping) -> dict[str, list[int]]:
    """The columns behind each row of the result; `features` may name groups or their members."""
    names = source.features
    if isinstance(groups, str) and groups == "auto":
        groups = all_groups(source).groups
    if groups is None:
        return {names[j]: [j] for j in source.select(features)}
    if not isinstance(groups, Mapping):
        raise ValueError(f'groups must be {{name: [columns]}} or "auto"; got {groups!r}.')
    chosen = {}
    for name, members in groups.items():
        if members is None or not (members := as_list(members)):
            raise ValueError(f"The group {name!r} is empty. Name at least one column.")
        chosen[str(name)] = source.select(members)
    grouped = {j for members in chosen.values() for j in members}
    single = {name: [j] for j, name in enumerate(names) if j not in grouped}
    if clash := chosen.keys() & single.keys():
        raise ValueError(f"The group {min(clash)!r} has the name of another column. Rename it.")
    chosen |= single
    if features is None:
        return chosen
    asked = as_list(features)
    others = [name for name in asked if name not in chosen]
    wanted = set(source.select(others) if others or not asked else ())
    return {name: js for name, js in chosen.items() if name in asked or wanted.intersection(js)}


def choose_loss(source: Source, loss: Any) -> Loss:
    return source.default_loss if loss is None else source.as_loss(loss)


def with_verdicts(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    moments: Moments,
    notes: Sequence[str] = (),
    *,
    variance: ModelVariance | None = None,
    p_other: Floats | float = 1.0,
    **extra: Any,
) -> Importance:
    """The result with its intervals and verdicts. `extra` adds columns or replaces them."""
    found, told = judged(source, loss, groups, moments, variance or ModelVariance(), p_other)
    return as_importance(source, measure, loss, groups, found | extra, [*notes, *told])


def judged(
    source: Source,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    moments: Moments,
    variance: ModelVariance,
    p_other: Floats | float = 1.0,
) -> tuple[dict[str, Array], list[str]]:
    """The columns that judge the moments, and notes on them."""
    origin, dependence, notes = source.origin, source.dependence, list[str]()
    is_void = not source.held_out and source.train is not None

    def reading(moments: Moments, is_series: bool) -> dict[str, Array]:
        if not (origin.cross_fitted or origin.is_out_of_bag):
            inference = of_model(moments)
            if is_void:
                inference = inference._replace(p_value=(ones := np.ones(len(groups))), p_harm=ones)
            return judge(inference, moments)
        inference = of_learner(moments, variance, p_other)
        if is_series:
            p_value = np.maximum(inference.p_value, p_of_changes(source, [*groups.values()]))
            inference = inference._replace(p_value=p_value)
        elif origin.is_out_of_bag and dependence.cluster is not None:
            between = p_between_units(source, [*groups.values()], inference.p_value)
            inference = inference._replace(p_value=np.maximum(inference.p_value, between))
        if origin.is_surrogate:  # which may have missed an effect of two standard errors
            missed = 2 * 2**2 * abs(moments.base) / moments.n_units
            inference = inference._replace(high=np.maximum(inference.high, missed))
        return judge(inference, moments, cross_fitted=True, is_about_data=origin.is_surrogate)

    if dependence.suspected is None:
        found = reading(moments, dependence.series is not None)
    else:
        found = under_both(reading(as_independent(source, moments), False), reading(moments, True))
    found["few_rows"] = rests_on_few(source, moments)
    if is_void:
        notes.append(
            "The model has seen these rows, so no effect is established. Use cross_explain."
        )
    elif not source.held_out:
        asked = np.isin(found["verdict"], ESTABLISHED)
        found["verdict"][_memorised(source, groups, asked, moments.mean)] = "unclear"
        notes.append(
            "The model has seen these rows, so the scores are too high, and a feature matters only "
            "if the rows themselves show it, on its own or in a pair. Use cross_explain."
        )
    if origin.cross_fitted and dependence.series is not None and dependence.series.drifting:
        notes.append("Some features drift, so their sizes and intervals hold for this period only.")
    if isinstance(loss, Recalibrated):
        notes.append("The probabilities were off in level or slope, and were corrected first.")
        found["low"], found["high"] = loss.widened(found["low"], found["high"])
    return found, notes


def as_independent(source: Source, moments: Moments) -> Moments:
    """Without the blocks of a suspected series."""
    return (moments.by_rows if source.dependence.cluster is None else None) or moments


def rests_on_few(source: Source, moments: Moments) -> Bools:
    """Which estimates a handful of rows carry, or of the clusters that the user named."""
    # Of 20 blocks that we made ourselves, a few often carry one even where no row stands out.
    is_ours = source.dependence.findings or source.dependence.series or source.dependence.suspected
    moments = (moments.by_rows if is_ours else None) or moments
    return (Estimate.of(moments).carriers < FEW) & moments.changed


def _memorised(
    source: Source, groups: Mapping[str, Sequence[int]], asked: Bools, importance: Floats
) -> Bools:
    """Which of the groups asked about may score only by noise that was learnt by heart."""
    rows, members = source.data.draw(_TESTED_ROWS, source.seed), list(groups.values())
    assert rows.y is not None
    targets = [
        pd.Series(y, dtype=float if target.classes is None else "category")
        for target, y in zip(source.targets, rows.y, strict=True)
    ]
    leading = [j for g in np.argsort(-importance, kind="stable") if asked[g] for j in members[g]]
    columns = {j: rows.column(j) for j in leading}
    found = related(columns, targets, len(source.features))
    return asked & np.array([found.isdisjoint(js) for js in members])


def as_importance(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    found: Mapping[str, Array],
    notes: Sequence[str] = (),
) -> Importance:
    """The result, with the columns of `found` in their usual order."""
    found, notes = dict(found), list(notes)
    if few := list(compress(groups, found.get("few_rows", ()))):
        notes.append(
            f"A few rows carry the estimate for {listed(few, say=str)}: the interval may be too "
            "narrow."
        )
    importance = found.pop("importance")
    found.setdefault("share", shares(importance))
    found |= {"low": found["low"].clip(max=importance), "high": found["high"].clip(min=importance)}
    low, high = found["low"], found["high"]
    found.setdefault("rank_low", 1 + len(low) - np.searchsorted(np.sort(low), high, "right"))
    found.setdefault("rank_high", len(low) - np.searchsorted(np.sort(high), low, "left"))
    columns = {name: found[name] for name in _COLUMNS if name in found} | found
    table = ranking(list(groups), importance, **columns)
    return described(source, measure, loss, groups, table, notes)


def described(
    source: Source,
    measure: str,
    loss: Loss,
    groups: Mapping[str, Sequence[int]],
    table: pd.DataFrame,
    notes: Sequence[str],
) -> Importance:
    told = [
        *order_in_doubt(source, table),
        *(f for f in source.screening.findings if f.kind in _TOLD),
    ]
    notes = [*notes, *(f"{finding.message} {finding.advice}" for finding in told)]
    if "p_value" in table and not source.held_out:  # a test would measure the model's memory
        table = table.assign(p_value=np.nan)
    members = {n: [source.features[j] for j in js] for n, js in groups.items()}
    return Importance(
        table=table,
        fit=source.fit,
        notes=tuple(notes),
        measure=measure,
        unit=loss.unit,
        loss=loss.name,
        groups={name: held for name, held in members.items() if held != [name]},
    )


def order_in_doubt(source: Source, table: pd.DataFrame) -> list[Finding]:
    """The other reading of rows whose order suggests a series, and how to settle it."""
    if (series := source.dependence.suspected) is None or "verdict" not in table:
        return []
    names = table["feature"][table["verdict"] == "provisional"].unique().tolist()
    message = (
        f"Neighbouring rows are alike{in_words(series)}, as they are in a time series, and also in "
        "a sorted table. They were taken to be independent. As a series, "
    )
    if names:
        message += f"{listed(names)} would not be established, since anything that drifts can "
        message += "seem to matter."
    else:
        message += "the same features would matter, but the fit and the curves would be less sure."
    advice = (
        f"If that order is time, pass {option('time', series.time or ROWS)}; if not, "
        f"{option('cluster', False, '--independent')}."
    )
    return [Finding("dependent_rows", names, "high" if names else "low", message, advice)]


def model_variance(source: Source, groups: Groups, loss: Loss) -> ModelVariance:
    """By the jackknife. A model that is taken as given has none."""
    if (replicates := source.replicates) is None:
        return ModelVariance()
    sizes, spread = effect_sizes(source, groups, loss)
    noise = spread * (replicates.factor / replicates.quantile) ** 2
    return ModelVariance(replicates.error(sizes), noise.clip(max=1))


def effect_sizes(source: Source, groups: Groups, loss: Loss) -> tuple[Floats, Floats]:
    """From how each replicate's predictions move under one shuffle of the same rows.

    First each one's effect along their mean one, over the usual size: (replicates, groups).
    Held-out importance grows in step with that. Then the part of the moves in which they differ.
    """
    assert source.replicates is not None
    engines, scale = source.replicates.engines, "response" if loss.scale == "label" else loss.scale
    size = engines[0].affordable_rows(_PREDICTIONS // max(5, len(engines)))
    pool = source.folds[0].data if source.origin.is_surrogate else source.data
    rows = pool.draw(size, source.seed).table
    index = np.random.default_rng(source.seed).permutation(len(rows))[None, :, None]
    bases = np.array([engine.predict(rows, scale) for engine in engines])
    sizes, spread = np.ones((len(engines), len(groups))), np.ones(len(groups))
    for first in range(0, len(groups), width := max(1, _HELD_CELLS // bases.size)):
        some = slice(first, first + width)
        moves = np.array([e.swapped(rows, rows, index, groups[some], scale) for e in engines])
        moves = moves[..., 0] - bases[:, :, None]
        moves /= np.abs(moves).max() or 1.0
        shared = np.einsum("kogi,ogi->kg", moves, moves.mean(axis=0))
        common, power = shared.mean(axis=0).clip(0), np.square(moves).sum(axis=(1, 3)).mean(axis=0)
        # Against the mean effect alone, models that cancel out would each seem huge.
        np.divide(shared, np.sqrt(common * power), out=sizes[:, some], where=common > 0)
        np.divide(power - common, power, out=spread[some], where=power > 0)
    return sizes, spread
