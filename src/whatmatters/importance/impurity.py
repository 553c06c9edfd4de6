"""Impurity importance: what each feature's splits gained."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from whatmatters.arguments import Features
from whatmatters.arrays import Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.engines.leaves import leaf_sums
from whatmatters.engines.mean import members_of
from whatmatters.models.trees import TreeModel, equal_shares
from whatmatters.refits import Fold
from whatmatters.results.importance import Importance, ranking, shares
from whatmatters.source import Source
from whatmatters.statistics.losses import mean

_WHAT = "Impurity importance"
_BIASED = "These gains are from training, so noise with many values scores too."


def impurity_importance(
    source: Source, *, features: Features = None, per_class: bool = False, debiased: bool = False
) -> Importance:
    """Sum the gains of each feature's splits, and average over the trees (MDI).

    It tells what the trees used in training. That favours features with many values, noise
    included. The columns that a Pipeline makes from one feature are summed back to it.

    Parameters
    ----------
    features : those to list; all by default. Shares stay those of the whole model.
    per_class : give a row for each feature and output. A booster's class has its own trees; a
        forest's has the drop in p(1 - p).
    debiased : score the same splits on the held-out rows, so that noise averages 0. It needs y.
        A split then scores the difference of its sides' mean predictions times that of their
        held-out means of y, weighted as a drop in variance is.

    Returns
    -------
    An `Importance` with `feature`, `importance`, `share` (summing to 1), `relative` (the square
    root, with the largest at 100) and, with `per_class`, `output`.

    References
    ----------
    Hastie, Tibshirani and Friedman, The Elements of Statistical Learning, section 10.13.
    Zhou and Hooker (2021), Unbiased measurement of feature importance in tree-based methods.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = np.array([[0, 5], [1, 5]])
    >>> wm.explain(DecisionTreeRegressor().fit(X, [0, 2]), X).impurity_importance().to_frame()
      feature  importance  share  relative
    0      x0         1.0    1.0     100.0
    1      x1         0.0    0.0       0.0
    """
    source = source.stand_in("impurity")
    names, engines = source.features, members_of(source.engine)
    engine, *others = [one for one in engines if one.trees is not None] or engines
    if debiased:
        source.need_truth("debiased=True")
        folds = [fold for fold in source.folds if fold.engine.trees is not None] or source.folds
        sizes = [max(1, len(fold.data)) for fold in folds]
        scores = np.average([_held_out(fold, len(names)) for fold in folds], 0, sizes)
        scores = _by_output(engine, scores) / _n_members(engine)
        scores = scores if per_class else _overall(engine, scores)
    else:
        scores = np.mean([_in_training(e, len(names), per_class) for e in (engine, *others)], 0)
    roots = np.sqrt(shares(scores))
    relative = 100 * (roots / np.maximum(roots.max(axis=1, keepdims=True), np.finfo(float).tiny))
    columns = {"share": shares(scores).ravel(), "relative": relative.ravel()}
    if per_class:
        outputs = np.array(engine.predictor.outputs("raw"), object)
        columns = {"output": np.repeat(outputs, len(names)), **columns}
    return Importance(
        table=ranking(names * len(scores), scores.ravel(), **columns),
        fit=source.fit,
        notes=source.notes if debiased else (*source.notes, _BIASED),
        measure=f"Debiased {_WHAT.lower()}" if debiased else _WHAT,
        unit="gain on held-out rows" if debiased else "mean gain of a tree",
    )[features]


class _Splits:
    """The splits that a root can reach, level by level across all the trees."""

    def __init__(self, model: TreeModel) -> None:
        self.trees = trees = model.trees
        levels: list[tuple[Ints, ...]] = []
        nodes, tree = trees.start[:-1], np.arange(len(trees.output))
        while not levels or len(nodes):
            inner = trees.left[nodes] >= 0
            nodes, tree = nodes[inner], tree[inner]
            left, right = (side[nodes] + trees.start[tree] for side in (trees.left, trees.right))
            levels.append((nodes, left, right, tree))
            nodes, tree = np.concatenate([left, right]), np.tile(tree, 2)
        self.levels = levels
        self.node, self.left, self.right, self.tree = map(np.concatenate, zip(*levels, strict=True))
        self.credit, inputs = model.credit, trees.feature[self.node]
        self.owner: Ints = inputs if self.credit else model.source[inputs]

    def contrast(self, weight: Floats, means: Floats) -> tuple[Floats, Floats]:
        """Each split's weight and gap, whose `weight * gap ** 2` is its drop in variance.

        The nodes' `weight` and `means` (nodes, width) are read at the leaves.
        """
        weight, means = weight.astype(float), means.copy()
        for node, left, right, _ in reversed(self.levels):
            weight[node] = weight[left] + weight[right]
            share = _ratio(weight[left], weight[node])[:, None]
            means[node] = means[right] + share * (means[left] - means[right])
        whole = weight[self.node] * weight[self.trees.start[self.tree]]
        balance = _ratio(weight[self.left] * weight[self.right], whole)
        return balance[:, None], means[self.left] - means[self.right]

    def by_sum(self, scores: Floats, n_features: int) -> Floats:
        """Add up (splits, width) to (the model's sums, features)."""
        output = self.trees.output[self.tree, None].astype(np.intp) + np.arange(scores.shape[1])
        n_owners = len(self.credit.by_gain) if self.credit else n_features
        cell, size = output * n_owners + self.owner[:, None], len(self.trees.base) * n_owners
        sums = np.bincount(cell.ravel(), scores.ravel(), size).reshape(-1, n_owners).astype(float)
        return sums @ equal_shares(self.credit.by_gain, n_features) if self.credit else sums


def _ratio(part: Floats, whole: Floats) -> Floats:
    return part / np.where(whole > 0, whole, 1)


def _holds_probabilities(engine: Engine) -> bool:
    return engine.predictor.is_classifier and engine.need_trees(_WHAT).links["response"] is None


def _in_training(engine: Engine, n_features: int, per_class: bool) -> Floats:
    model = engine.need_trees(_WHAT)
    trees, growth, splits = model.trees, model.trees.growth(), _Splits(model)
    scores = growth.gain()[splits.node, None]
    if not per_class:
        return splits.by_sum(scores, n_features).sum(axis=0, keepdims=True)
    if _holds_probabilities(engine):
        weight, gap = splits.contrast(growth.cover, trees.value)
        return _by_output(engine, splits.by_sum(weight * gap**2 / trees.divisor, n_features))
    if trees.value.shape[1] > 1:  # one gain for all the outputs, shared as their gaps are
        scores = scores * shares(splits.contrast(growth.cover, trees.value)[1] ** 2)
    scores = _by_output(engine, splits.by_sum(scores, n_features))
    return scores * len(scores)  # each class is averaged over its own trees alone


def _n_members(engine: Engine) -> int:
    """Members with links of their own, as in soft voting, each have a sum for every output."""
    n_sums, n_outputs = (
        len(engine.need_trees(_WHAT).trees.base),
        len(engine.predictor.outputs("raw")),
    )
    if n_sums % n_outputs:
        raise ValueError(
            "This model's sums of trees do not match its outputs one to one. "
            "Leave out per_class and debiased, or use permutation_importance()."
        )
    return n_sums // n_outputs


def _by_output(engine: Engine, scores: Floats) -> Floats:
    return scores.reshape(_n_members(engine), -1, scores.shape[1]).sum(axis=0)


def _held_out(fold: Fold, n_features: int) -> Floats:
    model = fold.engine.need_trees(_WHAT)
    trees, splits = model.trees, _Splits(model)
    if not len(splits.node) or not len(fold.data):
        return np.zeros((len(trees.base), n_features))
    sums = np.asarray(sum(fold.map(_leaf_sums)))
    weight, observed = splits.contrast(sums[:, 0], _ratio(sums[:, 1:], sums[:, :1]))
    predicted = splits.contrast(trees.growth().cover, trees.value)[1]
    return splits.by_sum(weight * observed * predicted / trees.divisor, n_features)


def _overall(engine: Engine, scores: Floats) -> Floats:
    """Summed over a target's classes and averaged over the targets, as Gini impurity is."""
    targets = engine.predictor.targets
    # Of two classes, the one without an output has the same drop.
    twice = _holds_probabilities(engine) and all(len(t.classes or ()) == 2 for t in targets)
    return scores.sum(axis=0, keepdims=True) * (1 + twice) / len(targets)


def _truth(engine: Engine, y: Floats) -> Floats:
    """What each of the trees' sums should rise with, (sums, rows)."""
    rows: list[Floats] = []
    each = len(engine.predictor.outputs("raw")) > len(engine.predictor.outputs("response"))
    for target, values in zip(engine.predictor.targets, y, strict=True):
        classes: Sequence[int] = range(len(target.classes or ()))
        chosen = classes if each else classes[-len(target.outputs) :]
        rows += [1.0 * (values == k) for k in chosen] or [values]
    return np.array(rows * _n_members(engine))


def _leaf_sums(engine: Engine, sample: Sample) -> Floats:
    """For each leaf, the weight of its rows and then their weighted truth."""
    assert sample.y is not None
    trees, table, truth = engine.need_trees(_WHAT).trees, sample.table, _truth(engine, sample.y)
    if (judges := engine.judges(table)) is None:
        truth = signal(engine, sample, truth)
    else:  # a member may be several trees
        judges = judges.repeat(len(trees.output) // judges.shape[1], axis=1)
    return leaf_sums(engine, trees, table, truth, sample.weights, trees.value.shape[1], judges)


def signal(engine: Engine, sample: Sample, truth: Floats) -> Floats:
    """`truth`, (sums, rows), without what censoring and the offset put there."""
    objective, table, weight = engine.predictor.objective, sample.table, sample.weights
    if objective.censored:
        truth = _excess_events(truth[0], weight)[None] * (1 if objective.is_risk else -1)
    if table.offset is None or not weight.any():
        return truth
    alike = table.take(np.zeros(len(table), int)).with_offset(table.offset)
    expected = engine.predict(alike, "response")[0]
    expected = expected - mean(expected, weight)
    slope = mean(truth * expected, weight) / (mean(expected**2, weight) or np.inf)
    return truth - slope[:, None] * expected


def _excess_events(times: Floats, weight: Floats) -> Floats:
    """Martingale residuals: a row's event, less the Nelson-Aalen hazard up to its time."""
    event, when = ~np.signbit(times), np.unique_inverse(np.abs(times))[1]
    at_risk = np.bincount(when, weight)[::-1].cumsum()[::-1]
    hazard = np.bincount(when, weight * event) / np.where(at_risk > 0, at_risk, np.inf)
    return event - hazard.cumsum()[when]
