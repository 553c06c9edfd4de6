"""The mean size of SHAP values: over all the rows, or in each segment with its interval."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from whatmatters.arrays import Floats
from whatmatters.data.sample import Dataset, Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.shap.protocol import ShapValues
from whatmatters.importance.segments import Segments
from whatmatters.importance.shap.values import Players, ShapQuestion, shap_folds
from whatmatters.results.importance import Breakdown, ranking
from whatmatters.source import Source
from whatmatters.statistics.intervals import Estimate, Estimates
from whatmatters.statistics.moments import Moments, merge, of_means

_PROBE_ROWS = 24  # of each segment, on which the replicates are compared


class _Sizes(NamedTuple):
    """What some rows add, by segment."""

    moments: dict[int, Moments]
    n_rows: dict[int, int]
    base: Floats


def mean_sizes(names: Sequence[str], values: Floats, weight: Floats | None) -> pd.DataFrame:
    weight = np.ones(len(values)) if weight is None else weight
    runs = [slice(i, i + 4096) for i in range(0, len(values), 4096)]  # no copy of all the values
    total = np.sum([weight[run] @ _sizes(values[run]) for run in runs], axis=0)
    return ranking(names, total / (weight.sum() or 1))


def breakdown_of(
    source: Source,
    question: ShapQuestion,
    data: Dataset,
    kept: ShapValues | None,
    by: Segments | None,
) -> tuple[pd.DataFrame, Breakdown | None, Floats]:
    """The table, its segments if there are any, and the base values unless `kept` has them."""
    if by is not None:
        data = data if question.is_new else _with_clusters(source, data)
        by = by.among([data])
    base: Floats = np.empty(0)
    if kept is None and question.folds:
        kept, base = question.values(data.in_memory())
    if kept is None:
        work = partial(_explained, question.players.expecting(len(data)), by)
        keeps_clusters = by is not None and getattr(data, "cluster", 0) is not None
        parts = list(
            data.map(work, question.engine, shuffle=source.seed if keeps_clusters else None)
        )
    else:
        parts = [_sums(_sizes(kept.values), data.in_memory(), by, base)]
    each, n_rows = defaultdict(list), defaultdict[int, int](int)
    for part in parts:
        for code, moments in part.moments.items():
            each[code].append(moments)
            n_rows[code] += part.n_rows[code]
    codes = sorted(each)
    merged = [
        merge(each[code]) if any(m.weight for m in each[code]) else each[code][0] for code in codes
    ]
    if by is None:
        return ranking(question.names, merged[0].mean), None, parts[0].base
    estimates = replace(_estimates(merged), shared=_model_errors(source, question, data, by, codes))
    labels, counts = tuple(by.labels[code] for code in codes), np.array([n_rows[c] for c in codes])
    breakdown = Breakdown(by.name, labels, question.names, counts, estimates)
    return breakdown.table(), breakdown, parts[0].base


def _sizes(values: Floats) -> Floats:
    """(rows, features)."""
    return np.abs(values[..., 0]) if values.shape[2] == 1 else np.abs(values).mean(axis=2)


def _all_sizes(players: Players, engine: Engine, sample: Sample) -> tuple[Floats, Floats]:
    explainer = players.explainer(engine)
    return np.concatenate([_sizes(b.values) for b in explainer(sample.table)]), explainer.base


def _explained(players: Players, by: Segments | None, engine: Engine, sample: Sample) -> _Sizes:
    sizes, base = _all_sizes(players, engine, sample)
    return _sums(sizes, sample, by, base)


def _sums(sizes: Floats, sample: Sample, by: Segments | None, base: Floats) -> _Sizes:
    part, weight = _Sizes({}, {}, base), sample.weights
    for code, rows in [(0, np.arange(len(sample)))] if by is None else by.rows(sample):
        cluster = None if by is None else by.clusters(code, sample.cluster)
        unit = rows if cluster is None else cluster[rows]
        part.moments[code] = of_means(sizes[rows], weight[rows], unit)
        part.n_rows[code] = int(np.count_nonzero(weight[rows]))
    return part


def _estimates(segments: Iterable[Moments]) -> Estimates:
    found = []
    for moments in segments:
        with np.errstate(invalid="ignore"):  # a segment of no weight has no mean
            estimate = Estimate.of(moments)
        low, high = (
            estimate.interval() if moments.n_units > 1 else np.full((2, len(moments.mean)), np.nan)
        )
        mean = moments.mean if moments.weight else low
        found.append([mean, low.clip(min=0), high, estimate.freedom])
    return Estimates(*np.array(found).swapaxes(0, 1))


def _with_clusters(source: Source, data: Dataset) -> Dataset:
    """With the clusters that the folds were given, or that were found for them."""
    if not isinstance(data, Sample) or data.cluster is not None:
        return data
    cluster = -1 - np.arange(len(source.original_rows.labels))
    for fold in source.folds if data.has_truth else ():
        if isinstance(fold.data, Sample) and fold.data.cluster is not None:
            cluster[fold.data.positions] = fold.data.cluster
    return replace(data, cluster=cluster[data.positions]) if cluster.max() >= 0 else data


def _model_errors(
    source: Source, question: ShapQuestion, data: Dataset, by: Segments, codes: list[int]
) -> Floats | None:
    """How the sizes on a few rows move between the models that other rows might have given."""
    if (replicates := source.replicates) is None:
        return None
    sample, rng = data.in_memory(), np.random.default_rng(source.seed)
    size = question.engine.affordable_rows(_PROBE_ROWS)
    chosen = {code: rng.permutation(rows)[:size] for code, rows in by.rows(sample)}
    probe = sample.take(np.concatenate([chosen[code] for code in codes]))
    counts = np.array([len(chosen[code]) for code in codes])
    players = question.players.expecting(len(probe))
    players = replace(players, request=replace(players.request, pairs=False))

    def means(engine: Engine) -> Floats:
        sizes = _all_sizes(players, engine, probe)[0]
        return np.add.reduceat(sizes, counts.cumsum() - counts) / counts[:, None]

    each = np.array([*map(means, replicates.engines)])
    whole = each.mean(axis=0) if shap_folds(source) else means(question.engine)
    return (each - whole) * replicates.factor / len(each) ** 0.5
