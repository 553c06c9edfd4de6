"""A sum of tables, each of one input or two: a swap looks again in its own tables alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.shap.protocol import Explainer, ShapRequest, ShapValues
from whatmatters.engines.stages.pool import Job
from whatmatters.engines.stages.runner import FedRunner
from whatmatters.models.chain import MIXED, Tables
from whatmatters.models.feeding import Inputs, Swaps

_CALL_ROWS = 1 << 15


class TablesRunner(FedRunner):
    head: Tables

    def __init__(self, head: Tables, n_threads: int) -> None:
        super().__init__(head, n_threads)
        self.has_shap = MIXED not in head.feed.by_column

    def evaluate(self, rows: Any) -> Floats:
        sums = self.head.bias[:, None].repeat(len(rows), axis=1)
        for inputs, table in self.head.tables:
            sums += _entries(table, [rows[:, i] for i in inputs])
        return sums

    def moved(self, job: Job, inputs: list[Ints]) -> Floats:
        codes, sums = job.pool.native(self.feed).T.copy(), self.sums(job.pool)

        def ask(swaps: Swaps) -> Floats:
            change = np.zeros((self.width, len(swaps.takers)))
            for group, run in swaps.runs():
                takers, moving = swaps.takers[run], self.feed.inputs(group)
                assert moving is not None
                given = {i: codes[i].take(swaps.givers[run]) for i in moving.tolist()}
                for own, table in self.head.tables:
                    if not given.keys().isdisjoint(own):
                        before = [codes[i].take(takers) for i in own]
                        after = [given.get(i, old) for i, old in zip(own, before, strict=True)]
                        change[:, run] += _entries(table, after) - _entries(table, before)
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
            yield (
                ShapValues.with_pairs(by_row, pairs.transpose(3, 0, 1, 2).copy())
                if self.pairs
                else ShapValues(by_row)
            )
