import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import whatmatters as wm


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "noise"])
    X["twin"] = X["a"] + rng.normal(0, 0.02, 600)
    return X, 2 * X["a"] + X["b"] + rng.normal(0, 0.2, 600)


def test_each_column_is_its_own_methods_answer(rows):
    X, y = rows
    model = GradientBoostingRegressor(n_estimators=40, random_state=0).fit(X[:300], y[:300])
    ex = wm.explain(model, X[300:], y[300:], train=(X[:300], y[:300]))
    result = pickle.loads(pickle.dumps(ex.compare()))
    table = result.to_frame().set_index("feature")
    for name, own, column in [
        ("permutation", ex.permutation_importance(), "importance"),
        ("conditional", ex.permutation_importance(conditional=True), "importance"),
        ("drop_column", ex.drop_column_importance(), "importance"),
        ("variance", ex.variance_importance(), "total"),
        ("shap", ex.shap(), "importance"),
        ("impurity", ex.impurity_importance(), "share"),
    ]:
        np.testing.assert_allclose(table[name][own.table["feature"]], own.table[column])
    a = table.loc["a"]
    assert table["grouped"]["twin"] == a["grouped"] > a["permutation"] > 5 * a["drop_column"]
    assert len(result.plot().get_xticklabels()) == 7


def test_what_is_not_available_is_left_out_with_the_reason(rows):
    result = wm.explain(lambda X: X["a"], rows[0]).compare(features=["b", "a"])
    assert list(result.table) == ["feature", "variance", "shap"]
    assert list(result.table["feature"]) == ["a", "b"]
    assert "Pass y" in result.notes[0]


@pytest.mark.parametrize(("measure", "message"), [("impurity", "trees"), ("gini", "one of")])
def test_a_measure_that_is_asked_for_in_vain_is_an_error(rows, measure, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(lambda X: X["a"], *rows).compare(measures=measure)


def test_a_models_own_error_is_not_a_footnote(rows):
    def fussy(X):
        if (X["a"] - X["twin"]).abs().max() > 1:
            raise ValueError("a and twin must agree")
        return X["a"]

    with pytest.raises(ValueError, match=r"^a and twin must agree$"):
        wm.explain(fussy, *rows).compare()


def test_with_their_row_budgets_given_both_engines_agree(rows):
    model = GradientBoostingRegressor(n_estimators=10, random_state=0).fit(*rows)
    fast, plain = (wm.explain(model, *rows, engine=name) for name in ("trees", "predict"))
    one, other = (ex.interactions(max_rows=40) for ex in (fast, plain))
    assert one.n_rows == other.n_rows == 40 and "40 of the 600" in one.notes[0]
    np.testing.assert_allclose(one.top(1).table["h2"], other.top(1).table["h2"])
    notes = " ".join(
        plain.compare(measures=["shap", "conditional"], max_rows=99, shap_rows=7).notes
    )
    assert "7 random rows" in notes and "99 random rows" in notes
