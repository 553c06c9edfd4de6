"""Recognising symmetric trees, and ranking rows among their thresholds."""

from __future__ import annotations

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.kernels.pack import INPUT, LOW, WIDTH, Packed
from whatmatters.kernels.swap import symmetric

_MAX_RANKS = 1 << 12  # of one input: a block of rows keeps a number for each


class Symmetric:
    """A forest's levels. `questions` is as `find_levels` leaves it."""

    def __init__(self, trees: Packed, n_outputs: int, questions: Ints) -> None:
        asked, n_inputs = questions >= 0, len(trees.categorical)
        nodes = trees.nodes[questions[asked]]
        inputs, widths = nodes[:, INPUT].astype(np.int64), nodes[:, WIDTH].view(np.uint32)
        self._low = np.zeros(n_inputs, np.int32)
        self._low[inputs] = nodes[:, LOW]
        self.gaps_agree = bool((self._low[inputs] == nodes[:, LOW]).all())
        cuts, place = np.unique(inputs << 32 | widths, return_inverse=True)
        self._cuts = cuts.astype(np.uint32)
        self._first = np.searchsorted(cuts >> 32, np.arange(n_inputs + 1))
        self.n_ranks = int(np.diff(self._first).max()) + 1

        value = np.zeros((n_outputs, len(trees.entry) - 1), np.int64)
        value[trees.output, np.repeat(np.arange(value.shape[1]), np.diff(trees.entry))] = (
            trees.value
        )
        self.levels = symmetric.RankedLevels(
            start=np.r_[0, asked.sum(axis=1).cumsum()],
            input=inputs,
            rank=(place - self._first[inputs]).astype(np.int32),
            tree=np.nonzero(asked)[0].copy(),
            order=np.argsort(place, kind="stable"),
            first_leaf=(trees.start[:-1] + np.arange(len(questions))) // 2,
            value=value,
        )

    @classmethod
    def of(cls, trees: Packed, n_outputs: int) -> Symmetric | None:
        """None unless the trees are symmetric and numeric, and each adds to every output."""
        sizes = np.diff(trees.start)
        if (sizes & (sizes + 1)).any() or sizes.max(initial=1) == 1:
            return None
        if len(trees.levels) or (trees.scalar and n_outputs > 1):
            return None
        questions = np.full((len(sizes), symmetric.MAX_DEPTH), -1, np.int64)
        if not symmetric.find_levels(trees, questions, np.empty(sizes.max(), np.int64)):
            return None
        found = cls(trees, n_outputs, questions)
        return found if found.gaps_agree and found.n_ranks <= _MAX_RANKS else None

    def ranks(self, keys: Ints, n_rows: int) -> Ints:
        ranks = np.zeros_like(keys)
        for j in np.flatnonzero(np.diff(self._first)):
            cuts = self._cuts[self._first[j] : self._first[j + 1]]
            ranks[j, :n_rows] = cuts.searchsorted((keys[j, :n_rows] - self._low[j]).view(np.uint32))
        return ranks
