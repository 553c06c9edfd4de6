"""Getting SHAP values from a source's models."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from whatmatters.arguments import whole_number
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Dataset, Sample, drawn
from whatmatters.data.table import (
    Table,
)
from whatmatters.engines.base import Engine
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.wrapped import WrappedShap
from whatmatters.errors import Unavailable
from whatmatters.importance.judging import Grouping, choose_groups
from whatmatters.importance.shap.quick_rows import quick_rows
from whatmatters.models import links
from whatmatters.refits import Fold
from whatmatters.results.shap import About
from whatmatters.screening.other_rows import conform
from whatmatters.source import Source, remembered
from whatmatters.text import commanded, quoted

_BACKGROUND_ROWS, _WEIGHED_ROWS = 100, 10_000
_KEPT = 4  # explainers for new rows; each holds a copy of the trees
_LINKS = {"identity": None, "logit": links.sigmoid, "softmax": links.softmax, "log": np.exp}


@dataclass(frozen=True, eq=False)
class Players:
    """What is asked of any engine, in a form that can go to another machine."""

    request: ShapRequest
    n_columns: int
    player: Ints | None  # of each column, where some play together

    def explainer(self, engine: Engine) -> Explainer:
        inner = engine.shap(self.request, self.n_columns)
        if self.player is None:
            return inner
        return WrappedShap(inner, inner.base, change=partial(_joined, self.player))

    def expecting(self, n_rows: int) -> Players:
        return replace(self, request=replace(self.request, n_rows=n_rows))


class ShapQuestion:
    """A call's options, checked and worked out. It does not hold the source, so it can be kept."""

    def __init__(
        self,
        source: Source,
        method: str,
        scale: str,
        interactions: bool,
        n_repeats: int,
        background: Any = None,
        groups: Grouping = None,
        is_new: bool = True,
    ) -> None:
        if method == "path" and background is not None:
            raise ValueError('method="path" takes no background. Use method="interventional".')
        source.check_unchanged()
        self.engine, self.fit, self.seed = source.engine, source.fit, source.seed
        self.folds, self.is_new = () if is_new else shap_folds(source), is_new
        if method == "auto":
            has_paths = background is None and self.engine.has_paths(scale)
            method = "path" if has_paths else "interventional"
        notes, donors, like = [*source.notes], None, source.data.like
        if background is not None:
            donors = source.as_features(background, "background")
        elif method == "interventional":
            donors = _background(source, notes)
        if like.offset is not None:
            notes.append("The values are at an offset of 0: each row's own adds to its raw score.")
        self.notes = (
            *notes,
            *["Each row is explained by a model that did not see it."] * bool(self.folds),
        )
        members, player = _players(source, groups)
        leaders = None if player is None else np.array([js[0] for js in members.values()])[player]
        request = ShapRequest(donors, scale, interactions, n_repeats, 1, source.seed, leaders)
        self.players, self.names = Players(request, len(like.names), player), tuple(members)
        predictor = self.engine.predictor
        one = shap_folds(source)[0].engine if shap_folds(source) else self.engine
        self.about = About(
            method=method,
            scale=scale,
            members=members,
            columns=like.names,
            outputs=predictor.outputs(scale),
            is_classifier=source.is_classifier,
            has_rival_classes=source.is_classifier and len(source.targets) == 1,
            has_offset=like.offset is not None,
            link=partial(_link, one, like, scale),
        )
        is_quick = is_new and donors is None and groups is None
        self.quick_rows = quick_rows(self.engine, like) if is_quick else None

    def choose_rows(self, data: Dataset, max_rows: int | None) -> tuple[Dataset, tuple[str, ...]]:
        """Those to explain, and the notes on the call."""
        notes = self.notes
        if self.folds:
            held = np.concatenate([fold.data.in_memory().positions for fold in self.folds])
            data = data.in_memory()
            is_new = np.isin(data.positions, held) | (data.weights == 0)
            if len(rows := np.flatnonzero(is_new)) < len(data):
                notes += (f"No fold holds out {len(data) - len(rows):,} rows, which are left out.",)
                data = data.take(rows)
        if max_rows is not None and whole_number(max_rows, "max_rows", 1) < len(data):
            notes += (f"From {max_rows:,} random rows of {len(data):,}.",)
            data = data.take(drawn(len(data), max_rows, self.seed))
        return data, notes

    @cached_property
    def _for_one(self) -> Explainer:
        return self.players.explainer(self.engine)

    def values(self, sample: Sample) -> tuple[ShapValues, Floats]:
        """The rows' values, and the base values: one set, or one for each row."""
        n_rows, request = len(sample), self.players.request
        if n_rows > 1 or request.pairs:
            _check_room(n_rows, len(self.names), len(self.about.outputs), request.pairs)
        if self.folds:
            return self._out_of_fold(sample)
        if n_rows == 1 or request.background is None:  # the number of rows then decides nothing
            explainer = self._for_one
        else:
            explainer = self.players.expecting(n_rows).explainer(self.engine)
        return gathered(explainer(sample.table), n_rows), explainer.base.copy()

    def _out_of_fold(self, sample: Sample) -> tuple[ShapValues, Floats]:
        """Each row's values are the mean over the models that held it out."""
        players, positions = self.players.expecting(len(sample)), sample.positions
        marks = [np.isin(positions, fold.data.in_memory().positions) for fold in self.folds]
        marks = [mark | (sample.weights == 0) for mark in marks]  # no model learnt from those
        share, total = 1 / np.sum(marks, axis=0), None
        base = np.zeros((len(sample), len(self.about.outputs)))
        for fold, rows in zip(self.folds, map(np.flatnonzero, marks), strict=True):
            if len(rows):
                explainer = players.explainer(fold.engine)
                part = gathered(explainer(sample.table.take(rows)), len(rows))
                total = total or part.with_room(len(sample))
                base[rows] += share[rows, None] * explainer.base
                for whole, own in zip(total, part, strict=True):
                    if whole is not None and own is not None:
                        whole[rows] += (own.T * share[rows]).T
        assert total is not None
        return total, base


def shap_folds(source: Source) -> tuple[Fold, ...]:
    """Under `cross_explain`, each fold's model explains its own rows, in place of their mean."""
    is_cross = source.origin.cross_fitted and not source.origin.is_surrogate
    return source.folds if is_cross else ()


def kept_question(source: Source, options: tuple[Any, ...]) -> ShapQuestion:
    """For new rows. Once it is made, X has no more say, and need not be checked again."""
    kept = _kept(source)
    if (question := kept.get(options)) is None:
        if len(kept) >= _KEPT:
            kept.clear()
        question = kept[options] = ShapQuestion(source, *options)
    return question


@remembered
def _kept(source: Source) -> dict[tuple[Any, ...], ShapQuestion]:
    return {}


def gathered(blocks: Iterator[ShapValues], n_rows: int) -> ShapValues:
    first, kept = 0, None
    for block in blocks:
        if len(block.values) == n_rows == 1:
            kept = block
        else:
            kept = kept or block.with_room(n_rows)
            kept.store(slice(first, first := first + len(block.values)), block)
    assert kept is not None
    return kept


def _players(source: Source, groups: Grouping) -> tuple[dict[str, list[int]], Ints | None]:
    """The columns of each, in X's order, and each column's player unless that is itself."""
    if groups is None:
        return {name: [j] for j, name in enumerate(source.features)}, None
    chosen = choose_groups(source, None, groups)
    members = {name: sorted(chosen[name]) for name in sorted(chosen, key=lambda n: min(chosen[n]))}
    player = np.full(len(source.features), -1)
    for k, columns in enumerate(members.values()):
        if taken := [source.features[j] for j in columns if player[j] >= 0]:
            raise ValueError(
                f"{quoted(taken[0])} is in two groups, so the SHAP values would not add up to the "
                "prediction. Keep it in one."
            )
        player[columns] = k
    return members, player


def _joined(player: Ints, block: ShapValues) -> ShapValues:
    order = np.argsort(player, kind="stable")
    starts = np.flatnonzero(np.diff(player[order], prepend=-1))

    def add(array: Any, axis: int) -> Any:
        return None if array is None else np.add.reduceat(array.take(order, axis), starts, axis)

    return ShapValues(add(block.values, 1), add(add(block.pairs, 1), 2), add(block.errors, 1))


def _background(source: Source, notes: list[str]) -> Table:
    rows, name = (source.data, "X") if source.train is None else (source.train, "train")
    if len(rows) < 2:
        raise Unavailable(
            "SHAP sets a row against others, and there is only this one. Pass background=, or "
            "train= to explain()."
        )
    donors = _by_weight(rows, source.seed)
    mend = "; pass background= to choose it" * (not commanded())
    notes.append(f"The background is {len(donors):,} rows of {name}{mend}.")
    return donors if source.train is None else conform(donors, source.data.like, name)


def _by_weight(rows: Dataset, seed: int) -> Table:
    """Background rows all count the same, so unequal weights must decide which are drawn."""
    some = rows.draw(_BACKGROUND_ROWS, seed)
    if some.weight is None or not np.ptp((many := rows.draw(_WEIGHED_ROWS, seed)).weights):
        return some.table
    order = np.random.default_rng(seed).permutation(len(many))
    ends = many.weights[order].cumsum()
    evenly = ends[-1] * (np.arange(_BACKGROUND_ROWS) + 0.5) / _BACKGROUND_ROWS
    return many.table.take(np.sort(order[ends.searchsorted(evenly)]))


def _link(engine: Engine, like: Table, scale: str) -> str | None:
    """Which of the usual links gives the model's response from this scale, as some rows show."""
    if scale == "response":
        return "identity"
    probe = like.take(np.linspace(0, len(like) - 1, min(len(like), 32), dtype=int))
    raw, response = engine.predict(probe, scale), engine.predict(probe, "response")
    for name, link in _LINKS.items():
        with np.errstate(all="ignore"):
            linked = links.apply(link, raw)  # type: ignore[arg-type]
        if linked.shape == response.shape and np.allclose(linked, response, rtol=1e-4, atol=0):
            return name
    return None


@cache
def _memory() -> int:
    limits = [1 << 40]
    with contextlib.suppress(AttributeError, ValueError):  # Windows refuses the array by itself
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with contextlib.suppress(OSError, ValueError):  # a container's own limit
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def _check_room(n_rows: int, n_features: int, n_outputs: int, interactions: bool) -> None:
    size = 8 * n_rows * n_features * n_outputs * (1 + n_features * interactions)
    if size > 0.8 * _memory():
        raise ValueError(
            f"The SHAP values would take {size / 1e9:,.1f} GB, too much for the "
            f"{_memory() / 1e9:,.1f} GB of memory here. Pass max_rows= for fewer rows, or "
            "keep_values=False for the importance alone."
        )
