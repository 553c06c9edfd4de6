import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import whatmatters as wm
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.importance.donors import alike, nearest
from whatmatters.statistics.association import association


def grouped(X, **options):
    return wm.explain(lambda X: np.zeros(X.shape[0]), X).feature_groups(**options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_association_of_numbers_is_spearman(rng):
    X = pd.DataFrame(rng.normal(size=(500, 4)) + 2 * rng.normal(size=(500, 1))).round(1)
    X[1], X[2] = -X[1], np.exp(X[2])
    found = association([X[j] for j in X])
    np.testing.assert_allclose(found, X.corr("spearman").abs(), atol=1e-5)


def test_association_of_categories_is_cramers_v(rng):
    from scipy.stats import contingency

    a = rng.integers(4, size=5000)
    b = np.where(rng.random(5000) < 0.7, a % 3, rng.integers(3, size=5000))
    expected = contingency.association(pd.crosstab(a, b))
    found = association([pd.Series(a).astype(str), pd.Series(b).astype(str)])
    assert found[0, 1] == pytest.approx(expected, abs=1e-3)


def test_mixed_types_are_grouped_across_gaps(rng):
    size, other = rng.normal(size=(2, 600))
    X = pd.DataFrame(
        {
            "size": size,
            "other": other,
            "band": pd.qcut(size, 4, list("dbca")).astype(str),
            "day": pd.Timestamp("2020") - pd.to_timedelta(size, "D"),
            "gappy": np.where(rng.random(600) < 0.2, np.nan, size),
            "sparse": np.where(rng.random(600) < 0.7, np.nan, size),  # which stands in too seldom
            "constant": 1,
            "empty": np.nan,
            "lists": [[k] for k in range(600)],
        }
    )
    assert grouped(X).groups == {"size + band + day + gappy": ["size", "band", "day", "gappy"]}


@pytest.mark.parametrize("levels", [30, 100, 300, 10**9])
def test_many_levels_join_nothing(rng, levels):
    X = pd.DataFrame(rng.integers(levels, size=(300, 3))).astype(str)
    assert grouped(X.assign(x=rng.normal(size=300), flag=rng.random(300) < 0.5)).groups == {}


def test_chance_joins_nothing_in_a_short_wide_or_sparse_table(rng):
    assert grouped(rng.normal(size=(15, 300))).groups == {}
    assert grouped(sparse.random(200, 300, density=0.005, random_state=0)).groups == {}


def test_diamonds_size_columns_form_the_one_group(data):
    X = pd.read_parquet(data / "diamonds.parquet").drop(columns="price")
    assert list(grouped(X).groups) == ["carat + x + y + z"]


@pytest.mark.parametrize("n_features", [1, 3, 80])
def test_the_dendrogram_draws_after_pickling(rng, n_features):
    result = pickle.loads(pickle.dumps(grouped(rng.normal(size=(50, n_features)))))
    assert len(result.plot().get_yticklabels()) == min(n_features, 60)


def test_a_bad_threshold_is_refused(rng):
    with pytest.raises(ValueError, match="threshold"):
        grouped(rng.normal(size=(50, 2)), threshold=70)


@pytest.mark.parametrize("n_rows", [2, 3, 40, 500])
def test_no_row_is_its_own_donor(rng, n_rows):
    a = rng.integers(3, size=n_rows)
    X = pd.DataFrame({"a": a, "b": a.astype(str), "c": np.where(a, np.nan, 1.5), "d": 0})
    index = alike(Sample(as_table(X)), [[0], [1, 2], [3], [0, 1, 2, 3]], 7, 0)
    assert index.shape == (4, n_rows, 7)
    assert (index != np.arange(n_rows)[:, None]).all()


def test_donors_share_the_category_that_bears_on_the_feature(rng):
    level = rng.integers(5, size=1000)
    X = pd.DataFrame(rng.normal(size=(1000, 50))).assign(level=level.astype(str))
    X[0] += 3 * level
    index = alike(Sample(as_table(X)), [[0]], 4, 0)[0]
    assert (level[index] == level[:, None]).mean() > 0.98


def test_an_independent_feature_keeps_its_importance_and_a_twin_loses_it(rng):
    X = rng.normal(size=(2000, 60))
    X[:, 2] = X[:, 1] + 0.1 * X[:, 2]
    ex = wm.explain(lambda X: X[:, 0] + X[:, 1], X, X[:, 0] + X[:, 1])
    found = ex.permutation_importance(features=["x0", "x1"], conditional=True).table
    np.testing.assert_allclose(found["importance"], [2, 2 * 0.1**2], rtol=0.35)


@pytest.mark.parametrize("tie", ["linear, r = 0.9", "quadratic"])
def test_conditional_importance_clears_a_tied_null_and_finds_a_real_effect(tie):
    from benchmarks.conditional import TIES, called

    assert called(TIES[tie], 0, 500, 40) <= 0.1
    assert called(TIES[tie], 0, 500, 10, conditional=False) > 0.8
    assert called(TIES[tie], 1, 500, 10) > 0.8


def test_nearest_rows_are_exact_in_a_box_and_nearly_so_across_boxes():
    rng = np.random.default_rng(0)
    for n_rows, slack in (5, 1), (500, 1), (3000, 1.1):
        places = rng.normal(size=(3, n_rows))
        apart = np.linalg.norm(places[:, :, None] - places[:, None], axis=0)
        found = np.take_along_axis(apart, nearest(places), 1)
        assert found.min() > 0
        assert found.mean() <= 1.0001 * slack * np.sort(apart)[:, 1:5].mean()


def test_rows_that_are_equal_donate_equally_often():
    cells = np.arange(2000) % 10
    near = nearest(100.0 * cells[None])
    assert (cells[near] == cells[:, None]).all()
    assert (np.bincount(near.ravel()) == 4).all()
