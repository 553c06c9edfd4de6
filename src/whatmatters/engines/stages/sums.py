"""Heads that start from sums of terms, of which a swap replaces a few."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.additive import AdditiveEngine, AdditiveModel
from whatmatters.engines.base import Engine, TotalsRequest
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.stages.runner import SUMS, FedRunner, RowPool, SwapJob, breadth
from whatmatters.engines.threads import run, spans
from whatmatters.kernels.jit import plain
from whatmatters.kernels.simd.lanes import TILE
from whatmatters.kernels.swap.terms import DECAY, read_out, swap_terms
from whatmatters.models.chain import MIXED, Affine, Feed, Linear, Tables, Units
from whatmatters.models.feeding import Inputs, Swaps, as_floats, take, without
from whatmatters.models.predictor import Predictor

_BLOCK_CELLS = 1 << 17  # rows x units that stay in the cache
_GIVEN_CELLS = 1 << 21  # donors' values x units
_CALL_ROWS = 1 << 15


class LinearRunner(FedRunner):
    head: Linear

    def __init__(self, head: Linear, predictor: Predictor, n_threads: int) -> None:
        super().__init__(head, n_threads)
        self.predictor = predictor
        self.has_totals = self.has_shap = MIXED not in head.feed.by_column

    def evaluate(self, rows: Any) -> Floats:
        return self._of(as_floats(rows)) + self.head.terms.bias[:, None]

    def _sums(self, pool: RowPool) -> Floats:
        return self._of(pool.numbers(self.feed)[: pool.n_rows]) + self.head.terms.bias[:, None]

    def _of(self, x: Any, inputs: Any = slice(None)) -> Floats:
        """Not by BLAS, in which equal rows can round differently."""
        matrix = self.head.terms.matrix[inputs]
        terms = (x @ matrix).T if sparse.issparse(x) else np.einsum("ki,ri->kr", matrix.T.copy(), x)
        return plain(terms, float)

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
        x, sums = job.pool.numbers(self.feed), plain(self.sums(job.pool)[:, job.rows], float)
        own, out = x[job.rows], np.empty((len(sums), *job.shape))
        by_column = x.tocsc() if sparse.issparse(x) else x

        def work(g: int) -> None:
            key = self, *job.groups[g]
            terms = job.pool.kept(key, lambda: self._of(by_column[:, inputs[g]], inputs[g]))
            rest = without(self.head.terms, own, sums.T, inputs[g], terms[:, job.rows].T.copy()).T
            index = plain(job.donors(g), np.int64)
            swap_terms(terms, job.rows.start, sums, plain(rest, float), index, g, out)

        list(run(work, range(len(inputs)), self.n_threads, "Going through the columns"))
        return out

    @cached_property
    def _additive(self) -> Engine:
        terms = partial(_by_column, self.feed, self.head.terms.matrix)
        model = AdditiveModel(terms, self.head.terms.bias, {SUMS: None})
        return AdditiveEngine(self.predictor, model, "", self.n_threads)

    def totals(self, request: TotalsRequest) -> Floats:
        return self._additive.totals(request)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        return self._additive.shap(request, n_features)


def _by_column(feed: Feed, matrix: Floats, table: Table) -> Floats:
    """(sums, columns, rows): the terms of each column's inputs together."""
    (n_inputs, width), n_columns = matrix.shape, len(table.names)
    cell = feed.source[:, None] + n_columns * np.arange(width)
    shape, ends = (n_inputs, width * n_columns), np.arange(n_inputs + 1) * width
    spread, parts = sparse.csr_array((matrix.ravel(), cell.ravel(), ends), shape), []
    for part in table.runs(max(1, 4 * PIECE_CELLS // breadth(feed))):
        terms = as_floats(Inputs(part).native(feed), dense_width=0) @ spread
        parts.append(terms.toarray() if sparse.issparse(terms) else terms)
    return (parts[0] if len(parts) == 1 else np.vstack(parts)).T.reshape(width, n_columns, -1)


class UnitsRunner(FedRunner):
    head: Units

    def __init__(self, head: Units, n_threads: int) -> None:
        super().__init__(head, n_threads)
        # The kernel takes whole tiles, so idle units are added.
        more, terms = -len(head.terms.bias) % TILE, head.terms
        offsets = None if terms.offsets is None else _padded(terms.offsets, more)
        self.terms = Affine(
            _padded(terms.matrix, more), _padded(terms.bias, more), terms.squares, offsets
        )
        self.weights, self.bias = _padded(head.output.matrix.T, more), head.output.bias
        self.height = max(32, _BLOCK_CELLS // len(self.terms.bias))

    def evaluate(self, rows: Any) -> Floats:
        return self._evaluate(as_floats(rows))

    def _sums(self, pool: RowPool) -> Floats:
        return self._evaluate(pool.numbers(self.feed)[: pool.n_rows])

    def _evaluate(self, x: Any) -> Floats:
        def work(rows: slice) -> Floats:
            sums = self.terms.of(x[rows])
            out, own = np.empty((self.width, len(sums), 1)), np.full(len(sums), -1)
            self._read_out(sums, self.terms.bias[None], np.zeros((1, 1), np.int64), own, out)
            return out[..., 0]

        blocks = spans(x.shape[0], self.height)
        return np.hstack(list(run(work, blocks, self.n_threads, "Predicting")))

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
        x, base = job.pool.numbers(self.feed), self.sums(job.pool)
        codes = [job.pool.codes(group) for group in job.groups]
        out, n_values = np.empty((self.width, *job.shape)), _GIVEN_CELLS // len(self.terms.bias)
        turns = spans(job.shape[2], n_values // (1 if job.index.shape[1] == 1 else self.height))

        def work(span: slice) -> None:
            block = job.only(rows=span)
            own = x[block.rows]
            sums = self.terms.sums(own)
            for g, (moving, code) in enumerate(zip(inputs, codes, strict=True)):
                rest = without(self.terms, own, sums, moving)
                for turn in turns:
                    givers, places, kept = _distinct(code, block.donors(g)[:, turn], block.rows)
                    given = self.terms.of(take(x, givers, moving), moving)
                    values = base[:, block.rows, None].repeat(places.shape[1], axis=2)
                    self._read_out(rest, given, places, kept, values)
                    out[:, g, span, turn] = values

        list(run(work, spans(job.shape[1], self.height), self.n_threads, "Going through the units"))
        return out

    def _read_out(self, rest: Floats, given: Floats, places: Ints, own: Ints, out: Floats) -> None:
        n_asked = min(places.shape[1], len(given))
        if self.head.activation.shape != DECAY or n_asked < 8 or len(given) > 4 * n_asked:
            given_ = plain(rest, float), plain(given, float), plain(places, np.int64)
            read_out(
                *given_, plain(own, np.int64), self.head.activation, self.weights, self.bias, out
            )
            return
        # The exponential of a sum is a product, so all the values take one matrix product.
        rest, given = (np.exp(-np.minimum(each, 300)) for each in (rest, given))
        for values, weights, bias in zip(out, self.weights, self.bias, strict=True):
            found = np.take_along_axis(rest @ (given * weights).T + bias, places, axis=1)
            np.copyto(values, found, where=places != own[:, None])


def _padded(array: Floats, more: int) -> Floats:
    return plain(np.concatenate([array, np.zeros((*array.shape[:-1], more))], axis=-1), float)


def _distinct(codes: Ints, donors: Ints, rows: slice) -> tuple[Ints, Ints, Ints]:
    """A donor for each distinct value; which of those each donor has; and which each row has."""
    places = pd.factorize(np.concatenate([codes[donors.ravel()], codes[rows]]))[0]
    theirs = places[: donors.size]
    givers = np.empty(theirs.max() + 1, np.intp)
    givers[theirs] = donors.ravel()
    return givers, theirs.reshape(donors.shape), places[donors.size :]


class TablesRunner(FedRunner):
    """A sum of tables, each of one input or two: a swap looks again in its own tables alone."""

    head: Tables

    def __init__(self, head: Tables, n_threads: int) -> None:
        super().__init__(head, n_threads)
        self.has_shap = MIXED not in head.feed.by_column

    def evaluate(self, rows: Any) -> Floats:
        sums = self.head.bias[:, None].repeat(len(rows), axis=1)
        for inputs, table in self.head.tables:
            sums += _entries(table, [rows[:, i] for i in inputs])
        return sums

    def moved(self, job: SwapJob, inputs: list[Ints]) -> Floats:
        codes, sums = job.pool.native(self.feed).T.copy(), self.sums(job.pool)

        def ask(swaps: Swaps) -> Floats:
            change = np.zeros((self.width, len(swaps.takers)))
            for group, some in swaps.runs():
                takers, moving = swaps.takers[some], self.feed.inputs(group)
                assert moving is not None
                given = {i: codes[i].take(swaps.givers[some]) for i in moving.tolist()}
                for own, table in self.head.tables:
                    if not given.keys().isdisjoint(own):
                        before = [codes[i].take(takers) for i in own]
                        after = [given.get(i, old) for i, old in zip(own, before, strict=True)]
                        change[:, some] += _entries(table, after) - _entries(table, before)
            return sums.take(swaps.takers, axis=1) + change

        return self.where_changed(job, ask, _CALL_ROWS)

    def shap(self, request: ShapRequest, n_features: int) -> Explainer:
        assert request.background is not None
        return _TablesShap(self, request.background, request.pairs)


def _entries(table: Floats, codes: list[Ints]) -> Floats:
    flat = codes[0] if len(codes) == 1 else codes[0] * table.shape[2] + codes[1]
    return table.reshape(len(table), -1).take(flat, axis=1)


class _TablesShap:
    """A table of two inputs is a game of two players, whose values are those of its two orders."""

    def __init__(self, runner: TablesRunner, background: Table, pairs: bool) -> None:
        self.head, self.pairs = runner.head, pairs
        codes = Inputs(background).native(self.head.feed).T
        self.means, self.alone = [], []  # with neither input known; with each alone
        for inputs, table in self.head.tables:
            self.means.append(_entries(table, [codes[i] for i in inputs]).mean(axis=1)[:, None])
            sizes = zip(inputs, table.shape[1:], strict=True)
            often = [np.bincount(codes[i], minlength=n) / len(background) for i, n in sizes]
            self.alone.append((table @ often[1], often[0] @ table) if len(often) == 2 else ())
        self.base = self.head.bias + np.sum(self.means, axis=0)[:, 0]

    def __call__(self, table: Table) -> Iterator[ShapValues]:
        p, width, feed = len(table.names), len(self.base), self.head.feed
        for piece in table.runs(max(1, PIECE_CELLS // (width * p ** (1 + self.pairs)))):
            codes = Inputs(piece).native(feed).T
            values = np.zeros((p, width, len(piece)))
            pairs = np.zeros((p, p, width, len(piece) * self.pairs))
            for (inputs, scores), mean, alone in zip(
                self.head.tables, self.means, self.alone, strict=True
            ):
                columns = feed.source[list(inputs)]
                both = _entries(scores, [codes[i] for i in inputs]) - mean
                if columns[0] == columns[-1]:
                    values[columns[0]] += both
                    continue
                own = [each[:, codes[i]] - mean for each, i in zip(alone, inputs, strict=True)]
                together = both - own[0] - own[1]
                values[columns] += np.array(own) + together / 2
                if self.pairs:
                    pairs[columns, columns[::-1]] += together
            by_row = values.transpose(2, 0, 1)
            if self.pairs:
                yield ShapValues.with_pairs(by_row, pairs.transpose(3, 0, 1, 2).copy())
            else:
                yield ShapValues(by_row)
