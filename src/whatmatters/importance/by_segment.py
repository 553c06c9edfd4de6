"""Permutation importance in each segment, with donors from the same segment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.arrays import Array, Bools, Floats, Ints
from whatmatters.data.sample import PIECE_CELLS, Sample
from whatmatters.data.table import Table
from whatmatters.engines.base import Block, Engine
from whatmatters.errors import Unavailable
from whatmatters.importance.judging import described, judged, model_variance
from whatmatters.importance.segments import Segments
from whatmatters.importance.shuffles import BATCH_CELLS, Shuffle, share_units
from whatmatters.refits import Fold
from whatmatters.results.importance import Breakdown, Importance
from whatmatters.source import Source
from whatmatters.statistics.intervals import ESTABLISHED, Estimate, Estimates, holm
from whatmatters.statistics.losses import RowLoss
from whatmatters.statistics.metrics import Ndcg
from whatmatters.statistics.moments import Moments, Tally, merge, pooled
from whatmatters.text import listed, quoted, value_texts

_DRAWN_CELLS = 16 * PIECE_CELLS  # of rows that are not in memory
_NO_DONOR = "Shuffling needs at least two rows in the same segment and fold."

# A fold's model and rows, and the places among them of each segment's.
_Parted = tuple[Engine, Sample, dict[int, Ints]]
_FEW_REPEATS = 32  # with more, the cost of a call no longer counts

# The last layout of each table, so that an engine can remember its work on it.
_laid_out = WeakKeyDictionary[Table, tuple[Ints, Table]]()


def by_segment(
    source: Source, measure: str, shuffle: Shuffle, groups: Mapping[str, list[int]], by: Segments
) -> Importance:
    """A row for each feature and segment. Holm's correction counts them all."""
    notes, size = by.notes, len(source.data)
    if not isinstance(source.data, Sample) and size * len(source.features) > _DRAWN_CELLS:
        size = _DRAWN_CELLS // len(source.features)
        notes.append(f"From {size:,} random rows of {len(source.data):,}.")
    samples = [
        f.data if isinstance(f.data, Sample) else f.data.draw(size, source.seed)
        for f in source.folds
    ]
    _refuse_outcome(samples, by)
    if not isinstance(shuffle.loss, Ndcg):  # whose clusters are its queries
        by = by.among(samples)
    folds = [(f.engine, s, dict(by.rows(s))) for f, s in zip(source.folds, samples, strict=True)]
    codes = sorted({code for *_, parts in folds for code in parts})
    labels, n_rows = tuple(by.labels[code] for code in codes), _count(samples, by)[codes]
    measured, reasons = _measure(shuffle, folds, by, source.seed)
    if lacking := [k for k, code in enumerate(codes) if code not in measured]:
        names, reason = value_texts(labels), reasons.get(codes[lacking[0]], _NO_DONOR)
        if not measured:
            raise Unavailable(f"No segment of {quoted(by.name)} can be measured. {reason}")
        notes.append(f"Not measured for {listed([names[k] for k in lacking])}. {reason}")

    shares = n_rows / n_rows.sum()
    found = _judge(source, shuffle, groups, [*map(measured.get, codes)], shares, notes)
    verdict, mean = found["verdict"], found["importance"]
    passed = holm(found["p_value"].ravel()).reshape(mean.shape)
    verdict[np.isin(verdict, ESTABLISHED) & ~passed] = "unclear"
    if by.feature in groups and by.subgroups.cuts is None:
        verdict[:, list(groups).index(by.name)] = "unclear"
        notes.append(f"{quoted(by.name)} is the same within a segment, so it scores 0 there.")
    if found["few_rows"].any():
        notes.append("Where few_rows is set, the interval may be too narrow.")
    ends = found["low"].clip(max=mean), found["high"].clip(min=mean)
    breakdown = Breakdown(
        by.name, labels, tuple(groups), n_rows, Estimates(mean, *ends, found["freedom"])
    )
    columns = {name: found[name] for name in ("std", "p_value", "verdict", "few_rows")}
    result = described(source, measure, shuffle.loss, groups, breakdown.table(**columns), notes)
    return replace(result, breakdown=breakdown)


def _refuse_outcome(samples: list[Sample], by: Segments) -> None:
    """Where y does not vary, shuffling has nothing to break, and the best feature looks harmful."""
    y, codes = pooled(samples)[0], np.concatenate([*map(by.codes, samples)]) + 1
    if _count(samples, by).max() < 2:
        raise Unavailable(
            f"{quoted(by.name)} gives every row a label of its own, so there is nothing to shuffle "
            "within a segment. Pass labels that many rows share as by."
        )
    example = np.zeros(codes.max() + 1, np.intp)
    example[codes] = np.arange(len(codes))
    if np.ptp(codes) and (y == y[:, example[codes]]).all():
        raise ValueError(
            f"{quoted(by.name)} gives the target away: it has one value in each segment, so "
            "shuffling within them shows nothing. For each class's features, use shap(by=...)."
        )


def _count(samples: list[Sample], by: Segments) -> Ints:
    """Under repeated splits a row is in several folds, and one of no weight is only a donor."""
    codes = np.full(max(sample.positions.max(initial=0) for sample in samples) + 1, -1)
    for sample in samples:
        counts = sample.weights > 0
        codes[sample.positions[counts]] = by.codes(sample)[counts]
    return np.bincount(codes + 1, minlength=len(by.labels) + 1)[1:]


def _measure(
    shuffle: Shuffle, folds: list[_Parted], by: Segments, seed: int
) -> tuple[dict[int, Moments], dict[int, str]]:
    """The segments' moments, and why a metric has no value in others."""
    is_quick = all(_can_go_together(shuffle, sample) for _, sample, _ in folds)
    is_quick &= not share_units([Fold(engine, sample) for engine, sample, _ in folds])
    pieces, apart = defaultdict(list), defaultdict(list)
    for engine, sample, parts in folds:
        weight = sample.weights
        usable = {
            code: rows for code, rows in parts.items() if len(rows) > 1 and weight[rows].any()
        }
        if is_quick and usable:
            for code, own in _measure_together(shuffle, engine, sample, by, usable, seed).items():
                pieces[code].append(own)
            continue
        for code, rows in usable.items():
            apart[code].append(
                (engine, replace(sample, cluster=by.clusters(code, sample.cluster)), rows)
            )
    measured, reasons = {code: merge(each) for code, each in pieces.items()}, {}
    for code, each in apart.items():
        try:
            measured[code] = shuffle.measure([Fold(e, s.take(rows)) for e, s, rows in each], seed)
        except ValueError as error:
            if isinstance(shuffle.loss, RowLoss):
                raise
            reasons[code] = str(error)  # as for ROC AUC, where a class is absent
    return measured, reasons


def _judge(
    source: Source,
    shuffle: Shuffle,
    groups: Mapping[str, list[int]],
    segments: list[Moments | None],
    shares: Floats,
    notes: list[str],
) -> dict[str, Array]:
    """Columns, each (segments, groups). Adds to the notes."""
    shape = len(segments), len(groups)
    variance = model_variance(source, shuffle.groups, shuffle.loss)
    found: dict[str, Array] = defaultdict(lambda: np.full(shape, np.nan))
    found["verdict"] = np.full(shape, "unclear", object)
    found["few_rows"], found["p_value"] = np.zeros(shape, bool), np.ones(shape)
    for k, moments in enumerate(segments):
        if moments is not None:
            # A segment's effect may have been learnt from its own rows alone.
            own = variance._replace(error=variance.error / np.sqrt(shares[k]))
            columns, told = judged(source, shuffle.loss, groups, moments, own)
            columns["std"] = (moments.repeats / moments.magnitude).std(axis=1) * moments.magnitude
            columns["freedom"] = Estimate.of(moments).freedom
            for name, values in columns.items():
                found[name][k] = values
            notes += [note for note in told if note not in notes]
    return found


def _can_go_together(shuffle: Shuffle, sample: Sample) -> bool:
    is_plain = isinstance(shuffle.loss, RowLoss) and shuffle.donors is None
    is_small = sample.n_pieces == 1 and len(sample) * shuffle.n_repeats <= 4 * BATCH_CELLS
    return is_plain and is_small and shuffle.n_repeats <= _FEW_REPEATS


def _measure_together(
    shuffle: Shuffle,
    engine: Engine,
    sample: Sample,
    by: Segments,
    parts: Mapping[int, Ints],
    seed: int,
) -> dict[int, Moments]:
    """What `shuffle.measure` gives for each of the `parts` of the rows, in one pass of the engine.

    The segments are laid end to end, each followed by its own first rows again. A row's donors are
    then simply the rows after it, which is also the engines' quickest case.
    """
    n_repeats, n_groups = shuffle.n_repeats, len(shuffle.groups)
    shuffled = [np.random.default_rng(seed).permutation(rows) for rows in parts.values()]
    order = np.concatenate([np.resize(rows, len(rows) + n_repeats) for rows in shuffled])
    if sample.table not in _laid_out or not np.array_equal(_laid_out[sample.table][0], order):
        _laid_out[sample.table] = order, sample.table.take(order)
    table, index = _laid_out[sample.table][1], _next_rows(len(order), n_repeats)
    sizes = np.array([len(rows) for rows in shuffled])
    cut = partial(_cut, (sizes + n_repeats).cumsum() - sizes - n_repeats, sizes)

    tallies, folds = [], []
    for code, rows in zip(parts, shuffled, strict=True):
        beside: list[Any] = [sample.y, sample.weight, by.clusters(code, sample.cluster)]
        y, weight, cluster = beside = [v if v is None else v[..., rows] for v in beside]
        own = _next_rows(len(rows), min(n_repeats, len(rows) - 1))
        tallies.append(tally := Tally(shuffle.loss, y, weight, cluster, n_groups, own.shape[2]))
        if weight is None:
            tally.given += own.shape[2]
        else:
            tally.count_donors(slice(None), own)
        folds.append(shuffle._fold(tally, own, slice(None)))

    def fold(block: Block) -> list[tuple[int, Any]]:
        return [(k, folds[k](part)) for k, part in cut(block)]

    for results in engine.swap(table, table, index, shuffle.groups, shuffle.loss.scale, fold):
        for k, (groups, rows, start, base, sums) in results:
            tallies[k].base[rows] = base
            tallies[k].add(groups, rows, slice(None), start, sums)
    moments = [tally.moments() for tally in tallies]

    def moves(block: Block) -> list[tuple[int, slice, Bools]]:
        differ = ((k, part.values != part.base[:, None, :, None]) for k, part in cut(block))
        return [(k, block.groups, each.any(axis=(0, 2, 3))) for k, each in differ]

    changed = np.array([own.changed for own in moments])
    still = np.flatnonzero(~changed.all(axis=0))
    if len(still) and not shuffle.loss.is_squared:  # such a loss can hide moving predictions
        asked = [shuffle.groups[g] for g in still.tolist()]
        for found in engine.swap(table, table, index, asked, "response", moves):
            for k, groups, moved in found:
                changed[k, still[groups]] |= moved
    return {code: replace(moments[k], changed=changed[k]) for k, code in enumerate(parts)}


def _next_rows(n_rows: int, n_repeats: int) -> Ints:
    index = np.arange(n_rows)[None, :, None] + np.arange(1, n_repeats + 1)
    index[:, n_rows - n_repeats :] %= n_rows
    return index


def _cut(starts: Ints, sizes: Ints, block: Block) -> Iterator[tuple[int, Block]]:
    """Each segment's part of the block, with its rows counted from the segment's first."""
    top = block.rows.start or 0
    firsts, stops = starts.clip(min=top), (starts + sizes).clip(max=top + block.base.shape[1])
    for k in np.flatnonzero(firsts < stops).tolist():
        here = slice(firsts[k] - top, stops[k] - top)
        rows = slice(firsts[k] - starts[k], stops[k] - starts[k])
        values = block.values[:, :, here, : sizes[k] - 1]
        yield k, Block(rows, block.groups, block.base[:, here], values)
