"""Permutation importance in each segment, with donors from the same segment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np

from whatmatters.arrays import Array, Ints
from whatmatters.data.sample import PIECE_CELLS, Sample
from whatmatters.errors import Unavailable
from whatmatters.importance.judging import described, judged
from whatmatters.importance.permutation.doubt import model_doubt
from whatmatters.importance.permutation.shuffles import Shuffle
from whatmatters.importance.segments import Segments
from whatmatters.results.importance import Importance
from whatmatters.results.segments import Breakdown
from whatmatters.source import Fold, Source
from whatmatters.statistics.differences import Estimates
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.ranking import Ndcg
from whatmatters.statistics.verdicts import Estimate, holm
from whatmatters.text import listed, quoted, value_texts

_DRAWN_CELLS = 16 * PIECE_CELLS  # of rows that are not in memory
_UNKNOWN = {"verdict": "unclear", "few_rows": True, "p_value": 1.0}


def by_segment(
    source: Source, measure: str, shuffle: Shuffle, groups: Mapping[str, list[int]], by: Segments
) -> Importance:
    """A row for each feature and segment. Holm's correction counts them all."""
    notes, folds = by.notes, list(source.folds)
    if not isinstance(source.data, Sample):
        size = _DRAWN_CELLS // len(source.features)
        notes += [f"From {size:,} random rows of {len(source.data):,}."] * (size < len(source.data))
        folds = [Fold(fold.engine, fold.data.draw(size, source.seed)) for fold in folds]
    if not isinstance(shuffle.loss, Ndcg):  # whose clusters are its queries
        by = by.among([fold.data for fold in folds])
    parts = _parts(folds, by)
    labels = tuple(by.labels[code] for code in parts)
    n_rows = np.array([_count(own) for own in parts.values()])

    shape, failures = (len(parts), len(groups)), {}
    found: dict[str, Array] = defaultdict(lambda: np.full(shape, np.nan))
    found |= {
        name: np.full(shape, value, np.array(value).dtype) for name, value in _UNKNOWN.items()
    }
    found["verdict"] = found["verdict"].astype(object)
    for k, (code, own) in enumerate(parts.items()):
        share = n_rows[k] / n_rows.sum()
        try:
            columns, told = _measure(source, shuffle, groups, _folds(by, code, own), share)
        except Unavailable as error:
            failures[k] = str(error)
            continue
        notes += [note for note in told if note not in notes]
        for name, values in columns.items():
            found[name][k] = values
    if failures:
        names, reason = value_texts(labels), next(iter(failures.values()))
        if len(failures) == len(parts):
            raise Unavailable(f"No segment of {quoted(by.name)} can be measured. {reason}")
        notes.append(f"Not measured for {listed([names[k] for k in failures])}. {reason}")

    verdict, mean = found["verdict"], found["importance"]
    verdict[(verdict == "matters") & ~holm(found["p_value"].ravel()).reshape(shape)] = "unclear"
    if by.feature in groups and by.subgroups.cuts is None:
        verdict[:, list(groups).index(by.name)] = "unclear"
        notes.append(f"{quoted(by.name)} is the same within a segment, so it scores 0 there.")
    if np.delete(found["few_rows"], list(failures), axis=0).any():
        notes.append("Where few_rows is set, the interval may be too narrow.")
    ends = found["low"].clip(max=mean), found["high"].clip(min=mean)
    estimates = Estimates(mean, *ends, found["freedom"])
    breakdown = Breakdown(by.name, labels, tuple(groups), n_rows, estimates)
    table = breakdown.table(
        **{name: found[name] for name in ("std", "p_value", "verdict", "few_rows")}
    )
    result = described(source, measure, shuffle.loss, groups, table, notes)
    return replace(result, breakdown=breakdown)


def _parts(folds: list[Fold], by: Segments) -> dict[int, list[tuple[Fold, Ints]]]:
    """For each segment, its rows in each fold."""
    parts = defaultdict(list)
    for fold in folds:
        for code, rows in by.rows(fold.data.in_memory()):
            parts[code].append((fold, rows))
    return dict(sorted(parts.items()))


def _count(own: list[tuple[Fold, Ints]]) -> int:
    """Under repeated splits a row is in several folds, and one of no weight is only a donor."""
    samples = [(fold.data.in_memory(), rows) for fold, rows in own]
    counted = [s.positions[rows[s.weights[rows] > 0]] for s, rows in samples]
    return (
        len(counted[0])
        if len(own) == 1
        else int(np.count_nonzero(np.bincount(np.concatenate(counted))))
    )


def _folds(by: Segments, code: int, own: list[tuple[Fold, Ints]]) -> list[Fold]:
    """The same models, with only one segment's rows."""
    samples = [(fold.engine, fold.data.take(rows)) for fold, rows in own if len(rows) > 1]
    return [
        Fold(engine, replace(sample, cluster=by.clusters(code, sample.cluster)))
        for engine, sample in samples
        if sample.weights.any()
    ]


def _measure(
    source: Source,
    shuffle: Shuffle,
    groups: Mapping[str, list[int]],
    folds: list[Fold],
    share: float,
) -> tuple[dict[str, Array], list[str]]:
    """One segment's columns and notes. It has that `share` of the rows."""
    if not folds:
        raise Unavailable("A row needs another from its segment and fold as a donor.")
    try:
        moments = shuffle.measure(folds, source.seed)
    except ValueError as error:
        if isinstance(shuffle.loss, RowLoss):
            raise
        raise Unavailable(str(error)) from error  # as ROC AUC does where a class is absent
    doubt = None
    if source.replicates is not None:
        # The replicates, and the source's own way to find them, stay those of all the rows.
        narrow, rows = copy(source), reduce(_stacked, [fold.data.in_memory() for fold in folds])
        narrow.data, narrow.folds = rows, tuple(Fold(fold.engine, rows) for fold in source.folds)
        doubt = model_doubt(narrow, shuffle.groups, shuffle.loss, moments.mean)
    found, notes = judged(source, shuffle.loss, groups, moments, doubt, share=share)
    freedom = Estimate.of(moments, source.origin.cross_fitted).freedom
    std = (moments.repeats / moments.magnitude).std(axis=1) * moments.magnitude
    return {"importance": moments.mean, "std": std, "freedom": freedom, **found}, notes


def _stacked(first: Sample, second: Sample) -> Sample:
    return Sample(first.table.stack(second.table))
