"""Sums over the rows that land in each leaf."""

from __future__ import annotations

from functools import partial

import numpy as np

from whatmatters.arrays import Floats
from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.engines.base import Engine
from whatmatters.engines.threads import run, spans
from whatmatters.kernels.jit import plain
from whatmatters.kernels.leaves import add_to_leaves, split_arrays
from whatmatters.models.trees import Trees

_JOB = 1 << 18  # rows x trees


def leaf_sums(
    engine: Engine, trees: Trees, table: Table, truth: Floats, weight: Floats, width: int
) -> Floats:
    """For each node: its rows' weight, and `width` weighted truths from its tree's output on.

    `trees` are some or all of the engine's.
    """
    nodes, n_inputs = split_arrays(trees), len(engine.need_trees("This").source)
    sums, first = np.zeros((len(trees.left), 1 + width)), 0

    def work(rows: tuple[Floats, ...], some: slice) -> None:  # no two trees share a leaf
        add_to_leaves(nodes, trees.start[some], trees.output[some], *rows, sums)

    for piece in table.runs(max(1, min(_JOB, PIECE_CELLS // n_inputs))):
        rows = slice(first, first := first + len(piece))
        given = engine.inputs(piece), plain(truth[:, rows], float), plain(weight[rows], float)
        jobs = spans(len(trees.output), _JOB // len(piece))
        list(run(partial(work, given), jobs, engine.n_threads, "Going through the trees"))
    return sums
