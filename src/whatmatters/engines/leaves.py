"""Sums over the rows that land in each leaf."""

from __future__ import annotations

from functools import partial

import numpy as np

from whatmatters.arrays import Bools, Floats
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.threads import run, spans
from whatmatters.kernels.jit import plain
from whatmatters.kernels.leaves import add_to_leaves, split_arrays
from whatmatters.models.trees import Trees

_JOB = 1 << 18  # rows x trees


def leaf_sums(
    engine: Engine,
    trees: Trees,
    table: Table,
    truth: Floats,
    weight: Floats,
    width: int,
    among: Bools | None = None,
) -> Floats:
    """For each node: its rows' weight, and `width` weighted truths from its tree's output on.

    `trees` are some or all of the engine's. `among` is (rows, trees), if each has only some rows.
    """
    nodes, n_inputs = split_arrays(trees), len(engine.need_trees("This").source)
    sums, first = np.zeros((len(trees.left), 1 + width)), 0

    def work(given: tuple[Floats, ...], rows: slice, some: slice) -> None:  # trees share no leaf
        flags = np.empty((0, 0), bool) if among is None else plain(among[rows, some].T, bool)
        room = np.empty((3, 2 * len(given[0]) + 2), np.uint32)
        add_to_leaves(nodes, trees.start[some], trees.output[some], *given, flags, room, sums)

    for piece in table.runs(max(1, min(_JOB, PIECE_CELLS // n_inputs))):
        rows = slice(first, first := first + len(piece))
        given = engine.inputs(piece), plain(truth[:, rows], float), plain(weight[rows], float)
        jobs = spans(len(trees.output), _JOB // len(piece))
        list(run(partial(work, given, rows), jobs, engine.n_threads, "Going through the trees"))
    return sums
