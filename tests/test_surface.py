"""What an editor shows, and what all results have in common."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

import whatmatters as wm
from whatmatters.text import in_command, listed, option

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "c"])
y = 3 * X["a"] + 3 * X["a"] * (X["b"] > 0)
RANKED = [
    *("permutation_importance", "drop_column_importance", "impurity_importance"),
    *("variance_importance", "cross_checks", "shap", "compare"),
]
CURVES = ["partial_dependence", "ice", "accumulated_local_effects", "conditional_expectation"]


@pytest.fixture(scope="module")
def ex():
    return wm.explain(RandomForestRegressor(3, random_state=0).fit(X, y), X, y, train=(X, y))


def test_an_explanation_shows_only_documented_calls(ex):
    public = [name for name in dir(ex) if not name.startswith("_")]
    assert all(inspect.getdoc(getattr(wm.Explanation, name)) for name in public)
    assert "source" not in inspect.signature(ex.shap).parameters


@pytest.mark.parametrize("method", [*RANKED, *CURVES])
def test_a_result_is_exported_and_knows_its_features(ex, method):
    every, some = getattr(ex, method)(), getattr(ex, method)(features=["b", "c"])
    assert getattr(wm, type(every).__name__) is type(every)
    assert "a" in every and "a" not in some and "nothing" not in every
    assert sorted(some) == sorted(every[["b", "c"]]) == ["b", "c"]


@pytest.mark.parametrize("method", RANKED)
def test_top_keeps_the_first_features(ex, method):
    result = getattr(ex, method)()
    pd.testing.assert_frame_equal(result.top(2).to_frame(), result.to_frame().head(2))
    assert list(result.top(1)) == ["a"]


def test_top_keeps_the_first_pairs(ex):
    for result in ex.interactions(), ex.variance_importance(pairs=True):
        assert len(result.top(1).to_frame()) == 1 and sorted(result.top(1)) == ["a", "b"]
    joint = ex.joint_dependence("a", "b")
    assert ("b", "a") in joint and "a" in joint and "c" not in joint


def test_findings_hold_their_kinds_and_features(ex):
    assert "interaction" in ex.findings() and "b" in ex.findings() and "leak" not in ex.findings()


def test_a_setting_is_named_as_the_caller_would_type_it():
    def spelt():
        return [option("header_row", 2), option("decimal", ","), option("feasible_only", True)]

    assert spelt() == ["header_row=2", 'decimal=","', "feasible_only=True"]
    with in_command():
        assert spelt() == ["--header-row 2", "--decimal ','", "--feasible-only"]


def test_a_list_in_words():
    assert [listed(list(names), 2) for names in ("", "a", "ab", "abcd")] == [
        "",
        "'a'",
        "'a' and 'b'",
        "'a', 'b' and 2 more",
    ]
