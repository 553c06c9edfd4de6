"""What comes in: each kind of table, and each mistake."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import whatmatters as wm
from whatmatters.data import sample

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 3)), columns=["income", "age", "noise"])
y = pd.Series(np.where(X["income"] + X["age"] > 0, "yes", "no"), name="buys")
FOREST = RandomForestClassifier(5, random_state=0).fit(X, y)

MIXED = pd.DataFrame(
    {
        "whole": np.arange(60) % 7,
        "small": np.linspace(0, 1, 60, dtype=np.float32),
        "flag": np.arange(60) % 2 == 0,
        "word": pd.Series(["a", "b", None] * 20, dtype=object),
        "level": pd.Categorical(["u", "v"] * 30, categories=["v", "u", "w"]),
        "gappy": pd.array([1, None, 3] * 20, dtype="Int64"),
        "day": pd.date_range("2024-01-01", periods=60, tz="UTC"),
    }
)


def describe(rows):
    if isinstance(rows, pd.DataFrame):
        return type(rows), rows.dtypes.to_dict()
    return type(rows), rows.schema if hasattr(rows, "schema") else rows.dtype


@pytest.mark.parametrize(
    "rows",
    [
        MIXED,
        pl.from_pandas(MIXED),
        pa.table(MIXED),
        X[:60].to_numpy("f4"),
        sparse.csr_array(X[:60]),
    ],
    ids=["pandas", "polars", "arrow", "numpy", "sparse"],
)
def test_the_model_receives_the_kind_and_the_dtypes_that_it_was_given(rows):
    seen = []

    def model(given):
        seen.append(describe(given))
        return np.zeros(given.shape[0])

    ex = wm.explain(model, rows, np.arange(60.0))
    ex.permutation_importance(), ex.partial_dependence(grid=4), ex.accumulated_local_effects()
    assert len(seen) > 3
    assert all(kind == describe(rows) for kind in seen)


def test_a_model_that_writes_to_its_input_changes_nothing_of_the_users():
    rows = X.to_numpy().copy()

    def model(given):
        given *= 2
        return given[:, 0]

    ex = wm.explain(model, rows, 2 * rows[:, 0])
    assert ex.fit.score == 1
    assert ex.permutation_importance().to_frame()["verdict"].tolist() == [
        "matters",
        "unused",
        "unused",
    ]
    assert np.array_equal(rows, X)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"y": y[:-1]}, "X has 300 rows but y has 299"),
        ({"y": y.sample(frac=1, random_state=0)}, r"different pandas indexes.*y\.loc\[X\.index\]"),
        ({"y": y.replace("no", "No")}, r"label 'No'.*\['no', 'yes'\]"),
        ({"y": y.where(X["age"] < 2)}, "y is missing in"),
        ({"y": np.c_[y, y]}, "y has 2 columns"),
        ({"sample_weight": -np.ones(300)}, "none negative"),
        ({"sample_weight": np.zeros(300)}, "0 in every row"),
        ({"cluster": np.zeros(300)}, "one cluster"),
        ({"cluster": "agee"}, "Did you mean 'age'"),
        ({"X": X[:0]}, "X is empty"),
        ({"X": X["age"]}, "table of rows and columns"),
        ({"X": X.set_axis(["a", "a", "b"], axis=1)}, "several columns named 'a'"),
        ({"X": sparse.csr_array((300, 100_001))}, "the limit is 100,000"),
        ({"train": (X[["age", "income", "noise"]], y)}, "in the same order"),
        ({"train": X}, "the pair"),
        ({"model": lambda X: np.zeros(len(X)), "classes": range(2001)}, "the limit is 2,000"),
        ({"engine": "tree"}, "one of 'auto', 'trees', 'predict'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": "a"}, "random_state"),
        ({"model": RandomForestClassifier()}, "fit"),
        ({"model": lambda X: X["age"], "y": None, "engine": "trees"}, 'engine="auto"'),
    ],
)
def test_a_mistake_gets_an_error_that_names_it(given, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(**{"model": FOREST, "X": X, "y": y, **given})


def test_a_misspelt_feature_comes_with_the_nearest_one():
    with pytest.raises(ValueError, match=r"no feature named 'Incom'. Did you mean 'income'"):
        wm.explain(FOREST, X, y).permutation_importance(features="Incom")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_the_model_refuses_is_refused_on_the_trees_engine_too(value):
    model, rows = GradientBoostingRegressor(n_estimators=5).fit(X, X["age"]), X.copy()
    rows.loc[123, "age"] = value
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        wm.explain(model, rows, X["age"]).permutation_importance()


def test_pieces_give_the_whole_tables_answers(monkeypatch):
    whole = wm.explain(FOREST, X, y)
    expected = whole.fit.score, whole.partial_dependence().to_frame()
    monkeypatch.setattr(sample, "PIECE_ROWS", 70)
    monkeypatch.setattr(sample, "PIECE_CELLS", 1)
    pieces = wm.explain(FOREST, X, y)
    assert pieces.fit.score == pytest.approx(expected[0])
    assert_frame_equal(pieces.partial_dependence().to_frame(), expected[1])


def test_a_tie_that_the_models_rounding_breaks_keeps_the_trees_engine():
    rows, labels = np.zeros((4, 1)), [0, 1, 0, 1]
    forest = RandomForestClassifier(4, random_state=0).fit(rows, labels)
    for tree, share in zip(forest.estimators_, [0.8, 0.9, 0.1, 0.2], strict=True):
        tree.tree_.value[0, 0] = 1 - share, share
    first, second = forest.predict_proba(rows)[0]
    assert second > first  # by rounding alone
    assert wm.explain(forest, rows).engine == "trees"


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_frames_give_the_report_that_pandas_gives(convert, tmp_path):
    tables = []
    for rows in X, convert(X):
        wm.explain(FOREST, rows, y).report(tmp_path / "report.html")
        tables.append(
            re.findall(r'href="data:text/csv[^"]*', (tmp_path / "report.html").read_text())
        )
    assert len(tables[0]) > 2
    assert tables[0] == tables[1]


@pytest.mark.parametrize("n_rows", [1, 2])
def test_a_few_rows_do_not_make_single_precision_look_like_a_misreading(n_rows):
    model = make_pipeline(StandardScaler(), XGBRegressor(n_jobs=1)).fit(X, X["income"] * X["age"])
    nearest_zero = X.iloc[np.argsort(np.abs(model.predict(X)))]
    assert {wm.explain(model, nearest_zero[i : i + n_rows]).engine for i in range(10)} == {"trees"}


@pytest.mark.parametrize(
    "method",
    [
        *("permutation_importance", "shap", "variance_importance", "partial_dependence", "ice"),
        *("accumulated_local_effects", "interactions", "cross_checks", "findings"),
    ],
)
def test_a_row_of_weight_0_is_as_good_as_absent(method):
    kept, truth = np.arange(300) % 10 > 0, X["income"] + X["age"] * X["noise"]
    rows = X.assign(age=X["age"].where(kept, -999))

    def model(X):
        return X["income"] + X["age"] * X["noise"] / 2

    weighted = wm.explain(model, rows, truth, sample_weight=kept)
    removed = wm.explain(model, rows[kept], truth[kept])
    one, other = (getattr(ex, method)().to_frame() for ex in (weighted, removed))
    assert_frame_equal(*(frame.drop(columns="row", errors="ignore") for frame in (one, other)))
    assert weighted.fit.dropped == {"weight 0": 30}


def test_a_draw_of_the_rows_does_not_get_those_of_weight_0_back():
    source = wm.explain(FOREST, X, y, sample_weight=np.arange(300) % 2)._source
    assert [len(wm.Explanation(s).shap().values) for s in (source, source.sampled(9))] == [300, 9]


@pytest.mark.parametrize("method", ["permutation_importance", "shap"])
def test_labels_still_go_with_their_rows_beside_weights_of_0(method):
    kept, side = np.arange(300) % 10 > 0, np.where(np.arange(300) % 10, X["noise"] > 0, 2)
    weighted, removed = (
        wm.explain(FOREST, X, y, sample_weight=kept),
        wm.explain(FOREST, X[kept], y[kept]),
    )
    assert_frame_equal(
        getattr(weighted, method)(by=side).to_frame(),
        getattr(removed, method)(by=side[kept]).to_frame(),
    )


def test_the_background_of_shap_follows_the_weights():
    weight = np.where(X["income"] > 1, 20, 1)
    found = wm.explain(lambda X: X["income"], X, sample_weight=weight).shap()
    assert found.base_values[0] == pytest.approx(np.average(X["income"], weights=weight), abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["explain", "cross_explain", "search"])
def test_every_method_takes_a_series_of_texts(way, tmp_path):
    texts = (y.map({"yes": "great item ", "no": "poor item "}) + X.index.astype(str)).rename("note")
    truth = y.where(X["noise"] < 1, "no")
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    if way == "search":
        model = GridSearchCV(model, {"logisticregression__C": [1]}, cv=2)
    if way == "cross_explain":
        ex = wm.cross_explain(model, texts, truth)
    else:
        train = texts[:150], truth[:150]
        ex = wm.explain(model.fit(*train), texts[150:], truth[150:], train=train)
    assert ex.features == ("note",)
    probes = ["noise_probe"] * (way != "search")  # a search has no place for more columns
    for method in "permutation_importance", "drop_column_importance", *probes:
        assert getattr(ex, method)().to_frame().set_index("feature")["verdict"]["note"] == "matters"
    assert "extrapolation" not in set(ex.findings().to_frame()["kind"])
    assert np.sign(ex.shap(["great", "poor"]).values.ravel()).tolist() == [1, -1]
    assert "note" in ex.report(tmp_path / "page.html").read_text("utf-8")


def test_a_functions_classes_are_asked_for_where_sorting_does_not_fit():
    def chance_of_no(X):
        return FOREST.predict_proba(X)[:, 0]

    with pytest.raises(ValueError, match=r"They fit \['yes', 'no'\]"):
        wm.explain(chance_of_no, X, y, task="classification")
    assert wm.explain(chance_of_no, X, y, classes=["yes", "no"]).fit.grade == "good"
