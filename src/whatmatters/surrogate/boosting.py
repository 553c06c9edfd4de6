"""Gradient boosting on binned columns, stopped early.

It is written here because scikit-learn's spends longer setting up a tree than growing it on a
small table, and the surrogate needs thousands of trees.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.trees import TreesEngine
from whatmatters.kernels import boosting as kernels
from whatmatters.models.trees import Growth, TreeModel, Trees
from whatmatters.statistics.noise import Whitening
from whatmatters.statistics.smoother import probabilities
from whatmatters.surrogate.folds import N_FOLDS, deal
from whatmatters.surrogate.model import Surrogate

_FEW_LEVELS = 12  # up to here a level has an indicator; beyond, it becomes its mean target
_PRIOR_ROWS = 10  # the weight of the overall mean in a level's
_MAX_TOTAL_RATE = 40  # the number of rounds times the learning rate
_PATIENCE = 15  # rounds
_PROGRESS = 1e-4  # of the constant guess's loss; a smaller gain is not worth more trees
_VALIDATION_ROWS = 150  # for early stopping; small tables need several splits to have them
_PLENTY = 5000  # rows, from which the validation rows need not be fitted afterwards
_PAIRED = 300  # inputs among which pure interactions are sought
_CHUNK = 4096  # rows that stay in the cache while all the trees pass


class Boosting(Surrogate):
    """One tree a round for each output."""

    description = "gradient-boosted trees"
    n_rounds: int

    def _fit(self, numbers: Floats, y: Floats, train: Sample, folds: Sequence[Boosting]) -> None:
        target, seed = self.problem.target, self.problem.seed
        labels = None if target.classes is None else y
        truth = target.ideal(y)
        group = np.arange(len(y)) if train.cluster is None else train.cluster
        fold = deal(group, labels, N_FOLDS * (1 if len(y) < _PLENTY else 2), seed)
        inputs = self._learn_levels(numbers, truth, fold)
        bins, edges = _bin(inputs)

        def whitening(rows: Array) -> Whitening | None:
            return self.problem.whitening(group[rows]) if rows.any() else None

        roots = _hidden_roots(bins, truth)
        start = partial(_Run, inputs, bins, edges, truth, labels is not None, roots, whitening)
        if folds:
            self.n_rounds = round(np.mean([model.n_rounds for model in folds]))
        else:
            n_splits = min(fold.max() + 1, -(-_VALIDATION_ROWS * N_FOLDS // len(y)))
            trials = [start(fold == k) for k in range(n_splits)] if fold.any() else []
            self.n_rounds = _stop_early(trials) if trials else _PATIENCE
        reuse = not folds and len(y) >= _PLENTY and trials
        run = trials[0] if reuse else start(np.zeros(len(y), bool))
        while len(run.rounds) < self.n_rounds:
            run.advance()
        self.base, self.rounds = run.base, run.rounds[: self.n_rounds]
        if run.whiten is not None:  # a fit to whitened errors leaves the intercept loose
            self.base = self.base + (run.truth - run.score).mean(axis=1)

    def _learn_levels(self, numbers: Floats, truth: Floats, fold: Ints) -> Floats:
        """Make each nominal column's table of inputs, and return the training rows' inputs."""
        coding, blocks = self.problem.coding, list(numbers[:, :, None])
        self.tables = {}
        for j in coding.nominal:
            places = coding.places(j, numbers[j])
            seen, size = np.unique(places), len(coding.levels[j]) + 1
            if len(seen) <= max(_FEW_LEVELS, len(truth)):
                self.tables[j] = coding.indicators(j, seen)
                blocks[j] = self.tables[j][places]
                continue
            self.tables[j] = _level_means(places, truth, size)
            blocks[j] = np.empty((len(places), len(truth)))
            for k in np.unique(fold):  # a mean that held the row's own target would give it away
                own = fold == k
                blocks[j][own] = _level_means(places[~own], truth[:, ~own], size)[places[own]]
        # Ties between splits go to the first input, so the table's own order must not decide that.
        order = self.problem.ordered(len(blocks))
        self.source = np.repeat(order, [blocks[j].shape[1] for j in order])
        return self._beside(blocks)

    def _beside(self, blocks: list[Floats]) -> Floats:
        return np.ascontiguousarray(
            np.concatenate([blocks[j] for j in self.problem.ordered(len(blocks))], axis=1)
        )

    def encode(self, frame: pd.DataFrame) -> Floats:
        """What the trees split on, (rows, inputs)."""
        coding = self.problem.coding
        numbers = coding(frame)
        blocks = list(numbers[:, :, None])
        for j, table in self.tables.items():
            blocks[j] = table[coding.places(j, numbers[j])]
        return self._beside(blocks)

    def sums(self, frame: pd.DataFrame) -> Floats:
        inputs, sums = self.encode(frame), np.repeat(self.base[:, None], len(frame), axis=1)
        for i in range(0, len(inputs), _CHUNK):
            chunk, scores = inputs[i : i + _CHUNK], list(sums[:, i : i + _CHUNK])
            for trees in self.rounds:
                for tree, score in zip(trees, scores, strict=True):
                    kernels.add_tree(tree, chunk, score)
        return self.centre + self.spread * sums

    def engine(self, n_threads: int) -> Engine:
        model = TreeModel(self._trees(), self.encode, self.source, self.links)
        return TreesEngine(
            self.predictor, model, f"The surrogate is {self.description}.", n_threads
        )

    def _trees(self) -> Trees:
        trees = [tree for trees in self.rounds for tree in trees]
        fields = np.concatenate(trees).T.copy()
        left, cover = fields[kernels.LEFT].astype(np.int32), fields[kernels.COVER]
        gain = self.spread**2 * fields[kernels.GAIN] / (cover[0] * len(trees))
        return Trees(
            start=np.cumsum([0, *map(len, trees)]),
            output=np.arange(len(trees), dtype=np.int32) % len(self.base),
            left=left,
            right=left + (left >= 0),
            feature=fields[kernels.INPUT].astype(np.int32),
            threshold=fields[kernels.THRESHOLD],
            missing_left=fields[kernels.GAP_LEFT] > 0,
            value=self.spread * fields[kernels.VALUE, :, None],
            base=self.centre + self.spread * self.base,
            growth=partial(Growth, cover, gain.copy),
        )


class _Run:
    """Boosting in progress. The `held` rows are not fitted, and validate it."""

    def __init__(
        self,
        inputs: Floats,
        bins: Array,
        edges: list[Floats],
        truth: Floats,
        is_classifier: bool,
        roots: list[tuple[int, int]],
        whitening: Callable[[Array], Whitening | None],
        held: Array,
    ) -> None:
        self.is_classifier, self.rounds = is_classifier, list[list[Floats]]()
        self.roots, self.whiten, self.held_whiten = roots, whitening(~held), whitening(held)
        self.bins, self.truth = bins[~held], truth[:, ~held]
        self.held_inputs, self.held_truth = inputs[held], truth[:, held]
        self.offset, self.edges = np.cumsum([0, *map(len, edges)]), np.concatenate(edges)
        n_rows = len(self.bins)
        self.base, curvature = self.truth.mean(axis=1), np.ones(len(truth))
        if is_classifier:
            share = (self.truth.sum(axis=1) + 0.5) / (n_rows + 1)  # a class may be absent
            self.base = np.log(share if len(truth) > 1 else share / (1 - share))
            curvature = share * (1 - share)
        self.score = np.repeat(self.base[:, None], n_rows, axis=1)
        self.held_score = np.repeat(self.base[:, None], held.sum(), axis=1)

        # By all the rows, so that a trial and the final run grow the same kind of tree.
        depth = 3 + int(np.searchsorted([400, 2000, 8000], len(held)))
        self.rate = 0.1 if len(held) < 50_000 and len(truth) < 10 else 0.2
        self.lightest = (np.clip(len(held) // 50, 2, 20) - 0.01) * curvature
        self.slopes = np.ones((len(truth), 2, n_rows))
        self.nodes = np.empty((2 << depth, kernels.FIELDS))
        self.scratch = (
            np.empty((2, n_rows), np.uint32),
            np.empty((depth + 1, len(self.edges), 2)),
            np.empty((depth + 1, 4), np.int64),
            self.nodes,
        )

    def advance(self) -> float:
        """Add a round of trees, and return the held rows' summed squared error."""
        guess = self._response(self.score)
        np.subtract(self.truth, guess, out=self.slopes[:, 0])
        if self.is_classifier:
            np.multiply(guess, 1 - guess, out=self.slopes[:, 1])
        trees: list[Floats] = []
        turn, odd = divmod(len(self.rounds), 2)
        root = self.roots[turn % len(self.roots)] if self.roots and not odd else (-1, 0)
        for k, score in enumerate(self.score):
            if self.whiten is None:
                trees.append(self._grown(k, root, score))
            else:
                trees.append(self._grown_whitened(root, self.whiten))
            kernels.add_tree(trees[k], self.held_inputs, self.held_score[k])
        self.rounds.append(trees)
        error: Floats = self.held_truth - self._response(self.held_score)
        error = error if self.held_whiten is None else self.held_whiten(error)
        return float(np.vdot(error, error))

    def _grown(self, k: int, root: tuple[int, int], score: Floats) -> Floats:
        layout = self.bins, self.offset, self.edges
        settings = len(self.rounds), root, self.rate, self.lightest[k]
        size = kernels.grow(*layout, self.slopes[k], *settings, *self.scratch, score)
        return self.nodes[:size].copy()

    def _grown_whitened(self, root: tuple[int, int], whiten: Whitening) -> Floats:
        """A tree for the whitened error's gradient, scaled to the step that suits that error."""
        error, step = whiten(self.slopes[:, 0]), np.zeros_like(self.score)
        self.slopes[:, 0] = whiten.transposed(error)
        tree, change = self._grown(0, root, step[0]), whiten(step)[0]
        length = 2 * self.rate * (change @ error[0]) / (change @ change or 1)
        tree[:, kernels.VALUE] *= length
        self.score += length * step
        return tree

    def _response(self, score: Floats) -> Floats:
        return probabilities(score) if self.is_classifier else score


def _stop_early(runs: Sequence[_Run]) -> int:
    """Advance the runs together, and return the number of rounds that served them best."""
    best, n_rounds = sum(run.advance() for run in runs), 1
    progress = _PROGRESS * best
    for done in range(2, round(_MAX_TOTAL_RATE / runs[0].rate) + 1):
        loss = sum(run.advance() for run in runs)
        if loss < best - progress:
            best, n_rounds = loss, done
        elif done - n_rounds >= _PATIENCE:
            break
    return n_rounds


def _hidden_roots(bins: Array, truth: Floats) -> list[tuple[int, int]]:
    """First splits for the pairs of inputs that act only together, which greedy splits miss."""
    some = np.s_[:: 1 + len(bins) // _PLENTY]
    ranks, y = bins[some, :_PAIRED].astype(float), truth[:, some] - truth.mean(axis=1)[:, None]
    middle, size = ranks.mean(axis=0), ranks.std(axis=0)
    ranks = (ranks - middle) / np.where(size > 0, size, np.inf)
    alone = y[-1] @ ranks / len(ranks)
    y = y[-1] - ranks @ (alone * (alone**2 * len(ranks) > 9 * y[-1].var()))
    weighted = ranks * (y / (np.linalg.norm(y) or 1))[:, None]
    score = np.triu((weighted.T @ ranks) ** 2 / ((weighted**2).T @ ranks**2 + 1e-9), 1)
    shows = alone**2 * len(ranks) > 9 * truth[-1].var()
    score[shows], score[:, shows] = 0, 0
    best = np.argsort(-score, axis=None)[:3]
    firsts = best[score.flat[best] > 2 * np.log(20 * len(score) ** 2)] // len(score)
    return [(int(j), int(middle[j])) for j in firsts]


def _bin(inputs: Floats) -> tuple[Array, list[Floats]]:
    """Each cell's bin, 0 for a gap, and for each input the values at which its bins end."""
    n_bins = 254 if len(inputs) >= _PLENTY else 127
    bins, edges = np.empty(inputs.shape, np.uint8), []
    for j, column in enumerate(inputs.T):
        gaps = np.isnan(column)
        values, rank, count = np.unique(column[~gaps], return_inverse=True, return_counts=True)
        last = np.arange(len(values))
        if len(values) > n_bins:
            # Half by rows and half by values, lest one common value use up all the bins.
            mass = np.cumsum(count / count.sum() + 1 / len(values))
            last = np.unique(np.searchsorted(mass, np.arange(1, n_bins) * 2 / n_bins))
        last = last[last < len(values) - 1]
        bins[gaps, j] = 0
        bins[~gaps, j] = (1 + np.searchsorted(last, np.arange(len(values))))[rank]
        low, high = values[last], values[last + 1]
        # Just past halfway, lest rounding decide the side of a value that lies exactly between.
        middle = np.minimum(low * (0.5 - 1e-6) + high * (0.5 + 1e-6), np.nextafter(high, low))
        edges.append(np.concatenate([[np.nan], middle, [np.finfo(float).max]]))
    return bins, edges


def _level_means(places: Ints, truth: Floats, size: int) -> Floats:
    """(levels, outputs): how far each level's mean is from the overall one, shrunk."""
    centred = truth - truth.sum(axis=1, keepdims=True) / max(1, len(places))
    sums = np.array([np.bincount(places, output, size) for output in centred])
    return (sums / (np.bincount(places, minlength=size) + _PRIOR_ROWS)).T.round(9)
