"""Both engines against the definition, on random trees that use the whole format."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.engines.base import TotalsRequest
from whatmatters.engines.check import verify
from whatmatters.engines.predict import PredictEngine
from whatmatters.engines.trees import TreesEngine, swapping
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel, Trees, Unreadable

# Eight inputs from seven columns: column 2 gives two inputs, input 5 is categorical, and no tree
# uses column 6.
SOURCE = np.array([0, 1, 2, 2, 3, 4, 5, 6])
SHAPES = {
    "small": {"n_trees": 12, "n_splits": 20},
    "large": {"n_trees": 3, "n_splits": 400},
    "stumps": {"n_trees": 5, "n_splits": 1},
    "no splits": {"n_trees": 2, "n_splits": 0},
    "200 deep": {"n_trees": 2, "n_splits": 200, "chain": True},
    "vector leaves": {"n_trees": 4, "n_splits": 15, "width": 3},
    "symmetric": {"n_trees": 9, "n_splits": 15, "width": 3, "symmetric": True},
    "float64": {"n_trees": 6, "n_splits": 20, "dtype": np.float64},
}


def rows(rng, n):
    X = rng.normal(size=(n, 7)).round(1)
    X[:, 4] = rng.integers(6, size=n)
    X[:, :5][rng.random((n, 5)) < 0.1] = np.nan
    X[rng.random(n) < 0.05, 1] = np.inf
    return X


def random_model(rng, n_trees, n_splits, width=1, chain=False, symmetric=False, dtype=np.float32):
    size = 2 * n_splits + 1
    left = np.full((n_trees, size), -1, np.int32)
    for tree in left:
        open_ = [0]
        for split in range(n_splits):
            tree[open_.pop(-1 if chain else 0 if symmetric else rng.integers(len(open_)))] = (
                2 * split + 1
            )
            open_ += [2 * split + 1, 2 * split + 2]
    left = left.ravel()
    feature = rng.integers(7, size=len(left)).astype(np.int32)
    trees = Trees(
        start=np.arange(n_trees + 1) * size,
        output=rng.integers(4 - width, size=n_trees).astype(np.int32),
        left=left,
        right=left + 1,
        feature=feature,
        threshold=rng.normal(size=len(left)).round(1) - 2 * chain,
        missing_left=rng.random(len(left)) < 0.5,
        value=rng.normal(size=(len(left), width)) * (rng.random((len(left), width)) < 0.8),
        base=rng.normal(size=3),
        growth=None,
        divisor=3.0,
        level_set=np.where(feature == 5, rng.integers(9, size=len(left)), -1).astype(np.int32),
        levels=rng.random((9, 6)) < 0.5,
    )

    if symmetric:
        level = np.add.outer(np.arange(n_trees) * size, np.log2(1 + np.arange(size)).astype(int))
        feature = rng.choice(np.int32([0, 1, 2, 4]), len(left))[level.ravel()]
        threshold = trees.threshold.round()[level.ravel()]
        same = {"feature": feature, "threshold": threshold, "missing_left": feature % 2 == 0}
        trees = replace(trees, level_set=None, levels=None, **same)

    def encode(X):
        inputs = X[:, SOURCE].astype(dtype)
        inputs[:, 3] = np.abs(inputs[:, 3])
        return inputs

    return TreeModel(trees, encode, SOURCE, {"raw": None, "response": np.tanh})


def evaluate(model, X):
    trees, inputs = model.trees, model.encode(X).astype(float)
    sums = np.zeros((3, len(X)))
    for root, output in zip(trees.start, trees.output, strict=False):
        node = np.full(len(X), root)
        while len(moving := np.flatnonzero(trees.left[node] >= 0)):
            at = node[moving]
            x = inputs[moving, trees.feature[at]]
            code = np.nan_to_num(x, posinf=0).clip(0, 5).astype(int)
            left = x <= trees.threshold[at]
            if trees.level_set is not None:
                sets = trees.level_set[at]
                left = np.where(sets < 0, left, trees.levels[sets, code])
            left = np.where(np.isnan(x), trees.missing_left[at], left)
            node[moving] = root + np.where(left, trees.left[at], trees.right[at])
        sums[output : output + trees.value.shape[1]] += trees.value[node].T
    return sums / trees.divisor + trees.base[:, None]


def engines(model, n_threads=1):
    scales = {
        "raw": lambda X: evaluate(model, X),
        "response": lambda X: np.tanh(evaluate(model, X)),
    }
    predictor = Predictor(None, tuple(Target(name) for name in "abc"), scales)
    return TreesEngine(predictor, model, "", n_threads), PredictEngine(predictor, "", 1)


def by_definition(model, X, donors, index, groups):
    index = np.broadcast_to(index, (len(groups), len(X), index.shape[2]))
    answers = []
    for group, own in zip(groups, index, strict=True):
        mixed = np.repeat(X, own.shape[1], axis=0)
        mixed[:, list(group)] = donors[own.ravel()][:, list(group)]
        answers.append(evaluate(model, mixed).reshape(3, *own.shape))
    return np.stack(answers, axis=1)


def force(monkeypatch, way):
    """Take one way of swapping wherever it can serve, whatever it costs."""
    monkeypatch.setattr(
        swapping, "_sweep_pays", lambda forest, *_: way == "sweep" and forest.trees.scalar
    )
    monkeypatch.setattr(
        swapping,
        "_tracing_budget",
        lambda forest, *_: 3000 * (way == "trace" and forest.low_bits > 0),
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n_rows", "n_donors"), [(1, 1), (70, 13), (600, 5), (530, 16), (300, 37), (120, 100)]
)
@pytest.mark.parametrize("way", ["walk", "sweep", "trace"])
@pytest.mark.slow
def test_swapping_equals_the_definition(shape, n_rows, n_donors, way, monkeypatch):
    force(monkeypatch, way)
    rng = np.random.default_rng(n_rows)
    model, X, donors = random_model(rng, **SHAPES[shape]), rows(rng, n_rows), rows(rng, 50)
    for groups, leading in [
        ([[j] for j in range(7)], (1, n_rows)),
        ([[0, 4, 1], [6], [5]], (3, n_rows)),
        ([[0, 1], [1, 2], [3]], (1, 1)),
        ([[0, 1, 2, 4], [0, 1, 2], [1, 2, 4], [2]], (1, 1)),  # as SHAP's coalitions overlap
    ]:
        index = rng.integers(50, size=(*leading, n_donors))
        expected = by_definition(model, X, donors, index, groups)
        for engine in engines(model):
            got = engine.swapped(as_table(X), as_table(donors), index, groups, "raw")
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", ["small", "large", "float64"])
@pytest.mark.parametrize(
    ("n_rows", "n_donors"), [(7, 12), (1100, 5), (993, 16), (961, 32), (500, 20)]
)
@pytest.mark.parametrize("way", ["sweep", "trace"])
def test_following_donors_equal_the_definition(shape, n_rows, n_donors, way, monkeypatch):
    force(monkeypatch, way)
    rng = np.random.default_rng(n_rows)
    model, X, groups = random_model(rng, **SHAPES[shape]), rows(rng, n_rows), [[0, 4, 1], [6], [2]]
    table, index = as_table(X), np.add.outer(np.arange(n_rows), np.arange(1, n_donors + 1)) % n_rows
    got = engines(model)[0].swapped(table, table, index[None], groups, "raw")
    np.testing.assert_allclose(got, by_definition(model, X, X, index[None], groups), atol=1e-12)


@pytest.mark.parametrize(
    "leaves",
    [
        lambda value: value,
        lambda value: value + 1e4,
        lambda value: np.sign(value) * 0.999,
        lambda value: np.abs(value) * 1e-200,
    ],
)
@pytest.mark.parametrize(("n_trees", "alike"), [(255, True), (256, True), (1100, False)])
def test_tracing_gives_the_walks_very_digits(leaves, n_trees, alike, monkeypatch):
    """Trees that are all alike take the halves of a sum to their limits."""
    rng = np.random.default_rng(n_trees)
    model, table = random_model(rng, n_trees, 31), as_table(rows(rng, 130))
    names = "left", "right", "feature", "threshold", "missing_left", "value", "level_set"
    first = {n: np.concatenate([getattr(model.trees, n)[:63]] * n_trees) for n in names if alike}
    trees = replace(model.trees, **first, output=model.trees.output * (not alike))
    model = replace(model, trees=replace(trees, value=leaves(trees.value), base=np.zeros(3)))
    index, groups, answers = rng.integers(130, size=(1, 130, 3)), [[0], [1], [2], [4]], {}
    for way, kind in ("walk", swapping.Walker), ("trace", swapping.Tracer):
        force(monkeypatch, way)
        engine = engines(model)[0]
        forest, keyed = engine._load(table)
        assert type(swapping.swapper(forest, keyed, keyed, index, groups)) is kind
        answers[way] = engine.swapped(table, table, index, groups, "raw")
    assert np.ptp(answers["walk"]) > 0
    assert np.array_equal(answers["trace"], answers["walk"])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.slow
def test_totals_equal_the_definition(shape, weighted):
    rng = np.random.default_rng(1)
    model, X, points = random_model(rng, **SHAPES[shape]), rows(rng, 520), rows(rng, 40)
    weight = rng.random(len(X)) if weighted else None
    engine, request = engines(model)[0], TotalsRequest(as_table(X), weight, as_table(points), "raw")

    def expected(groups, points=points):
        values = by_definition(model, X, points, np.arange(len(points))[None, None], groups)
        return pytest.approx((np.ones(len(X)) if weight is None else weight) @ values, abs=1e-9)

    for groups in [[j] for j in range(7)], [[0, 4], [2]]:
        assert engine.totals(request.of(groups)) == expected(groups)
        rests = [[k for k in range(7) if k not in group] for group in groups[::-1]]
        assert engine.totals(request.of(groups[::-1], rest=True)) == expected(rests)
    rests = [[k for k in range(7) if k != j] for j in (4, 0, 2, 6)]
    assert engine.totals(request.of([[4], [0], [2], [6]], rest=True)) == expected(rests)

    pairs, at = [(0, 1), (4, 2), (6, 0), (1, 4)], rng.integers(40, size=(2, 25))
    got = engine.totals(request.of_pairs(pairs, at))
    for i, (j, k) in enumerate(pairs):
        places = points[at[0]]
        places[:, k] = points[at[1], k]
        assert got[:, [i]] == expected([(j, k)], places)

    got = engine.totals(replace(request, groups=[[0, 4], [1, 2]], pairs=[(1, 0)], at=at))
    places = points[at[0]]
    places[:, [0, 4]] = points[at[1]][:, [0, 4]]
    assert got == expected([(0, 1, 2, 4)], places)


def test_totals_through_a_link_agree_on_both_engines():
    rng = np.random.default_rng(2)
    model, given = random_model(rng, 5, 10), (as_table(rows(rng, 90)), None, as_table(rows(rng, 9)))
    pairs, at = list(itertools.combinations(range(3), 2)), rng.integers(9, size=(2, 7))
    request = TotalsRequest(*given, "response")
    both = request.of_pairs(pairs, at), request.of([[0], [1], [2]], rest=True)
    trees, predict = (np.concatenate(list(map(e.totals, both)), 2) for e in engines(model))
    np.testing.assert_allclose(trees, predict, atol=1e-10)


@pytest.mark.parametrize("shape", ["small", "large"])
def test_threads_change_no_digit_and_an_unused_column_changes_nothing(shape):
    rng = np.random.default_rng(3)
    model, table = random_model(rng, **SHAPES[shape]), as_table(rows(rng, 3000))
    index, groups = rng.integers(3000, size=(1, 3000, 4)), [[j] for j in range(7)]
    one, two = (
        engines(model, n)[0].swapped(table, table, index, groups, "response") for n in (1, 2)
    )
    assert np.array_equal(one, two)
    assert (one[:, 6] == engines(model)[0].predict(table, "response")[..., None]).all()


@pytest.mark.parametrize("fault", ["comparison", "gaps", "one leaf", "link"])
def test_the_self_check_catches_a_broken_reader(fault):
    rng = np.random.default_rng(4)
    model, X = random_model(rng, 20, 7, dtype=np.float64), rng.normal(size=(300, 7))
    X[:, 4] = rng.integers(6, size=300)  # no real row has a gap or sits on a threshold
    engine, trees = engines(model)[0], model.trees
    verify(engine, as_table(X))
    broken = {
        "comparison": replace(
            model, trees=replace(trees, threshold=np.nextafter(trees.threshold, -9))
        ),
        "gaps": replace(model, trees=replace(trees, missing_left=~trees.missing_left)),
        "one leaf": replace(
            model, trees=replace(trees, value=trees.value + 0.01 * (np.arange(300) < 15)[:, None])
        ),
        "link": replace(model, links={"raw": None, "response": None}),
    }[fault]
    with pytest.raises(Unreadable, match="differs from the model's own"):
        verify(TreesEngine(engine.predictor, broken, "", 1), as_table(X))
