"""An explanation answers for the moment at which it was made."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor

import whatmatters as wm
from whatmatters.sources import given as snapshot

CELLS = np.random.default_rng(0).uniform(1, 9, (300, 3))
MODEL = RandomForestRegressor(3, random_state=0).fit(CELLS, 3 * CELLS[:, 0])


def overwrite(X):
    X[:, 0] = 1


def negate(X):
    X.data *= -1


def assign(X):
    X.loc[:, 0] = 1.0


CHANGES = {
    "overwrite": (np.array, overwrite),
    "shuffle": (np.array, np.random.default_rng(0).shuffle),
    "sparse": (sparse.csr_matrix, negate),
    "sort": (pd.DataFrame, lambda X: X.sort_values(1, inplace=True)),
    "assign": (pd.DataFrame, assign),
    "nullable": (lambda X: pd.DataFrame(X).astype("Float64"), assign),
    "drop": (pd.DataFrame, lambda X: X.drop(index=range(100), inplace=True)),
    "extend": (pl.DataFrame, lambda X: X.extend(X.clone())),
}


def answers(ex):
    curve = ex.partial_dependence(ex.features[1], grid=3).to_frame()["effect"]
    return [*curve, *ex.permutation_importance().to_frame()["importance"]]


@pytest.mark.filterwarnings("ignore:X has feature names", "ignore:The inplace keyword")
@pytest.mark.parametrize("engine", ["trees", "predict"])
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_later_changes_leave_the_answer_or_are_named(name, large, engine, monkeypatch):
    if large:
        monkeypatch.setattr(snapshot, "PIECE_CELLS", 0)
    make, change = CHANGES[name]
    X, y = make(CELLS.copy()), 3 * CELLS[:, 0]
    expected = answers(wm.explain(MODEL, X, y, engine=engine))
    ex = wm.explain(MODEL, X, y, engine=engine)
    change(X)
    y[:] = 0
    try:
        assert answers(ex) == expected
    except RuntimeError as error:
        assert large and "X has changed" in str(error)


def test_a_large_table_is_not_copied_and_the_changed_column_is_named(monkeypatch):
    monkeypatch.setattr(snapshot, "PIECE_CELLS", 0)
    X, train = CELLS.copy(), CELLS.copy()
    ex = wm.explain(MODEL, X, train=(train, train[:, 0]))
    assert np.shares_memory(ex._source.data.table.native, X)
    train[-1, 2] *= -1
    with pytest.raises(RuntimeError, match=r"train's X has changed.*'x2'"):
        ex.shap()


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("way", ["explain", "analyze", "tunny"])
def test_explanations_pickle(way, used):
    y = 3 * CELLS[:, 0]
    if way == "explain":
        ex = wm.explain(MODEL, CELLS, y, train=(CELLS, y))
    else:
        frame = pd.DataFrame(CELLS).assign(y=y)[:60]
        ex = wm.analyze(frame, "y", recipe="tunny" if way == "tunny" else None)
    if used:
        ex.findings(), ex.impurity_importance()
    assert answers(pickle.loads(pickle.dumps(ex))) == answers(ex)


def test_sparse_columns_of_pandas_give_what_dense_ones_give(tmp_path):
    dense = pd.DataFrame(np.where(CELLS > 5, CELLS, 0))
    thin = wm.explain(MODEL, dense.astype(pd.SparseDtype(float, 0)), CELLS[:, 0])
    assert answers(thin) == pytest.approx(answers(wm.explain(MODEL, dense, CELLS[:, 0])))
    assert thin.engine == "trees" and thin.report(tmp_path / "page.html").exists()
