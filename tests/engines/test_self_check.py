"""Credit goes to the right column, and extreme values cost no precision."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import inspection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from tests import walk
from whatmatters import sklearn as drop_in
from whatmatters.data.table import as_table
from whatmatters.engines.check import verify
from whatmatters.engines.trees import TreesEngine
from whatmatters.models.links import compose
from whatmatters.models.trees import Unreadable

X = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (600, 3)), columns=["signal", "a", "b"])
Y = 3 * X["signal"]


def forest(**options):
    return RandomForestRegressor(5, random_state=0, **options)


def scores(ex):
    return ex.permutation_importance().to_frame().set_index("feature")["importance"].sort_index()


def agreed(model, X, y):
    """The default engine's name and importance, which is that of calling the model."""
    fast, plain = (wm.explain(model, X, y, engine=e) for e in ("auto", "predict"))
    np.testing.assert_allclose(scores(fast), scores(plain), atol=1e-6 * scores(plain).max())
    return fast.engine, scores(fast)


def assert_refused(predictor, trees, rows):
    with pytest.raises(Unreadable, match="does not follow"):
        verify(TreesEngine(predictor, trees, "", 1), as_table(rows))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_any_one_input_credited_to_any_other_column_is_caught(form):
    cells = np.random.default_rng(0).normal(size=(200, 9))
    cells[:, 8] = 1  # and no tree reads the last column
    rows = form(cells)
    predictor, trees = walk.read(forest().fit(rows, cells.sum(axis=1)), rows)
    assert verify(TreesEngine(predictor, trees, "", 1), as_table(rows))
    for i, j in np.argwhere(trees.source[:, None] != np.arange(9)):
        source = np.where(np.arange(8) == i, j, trees.source)
        assert_refused(predictor, replace(trees, source=source), rows)


def test_a_rare_level_credited_to_another_column_is_caught():
    rows = pd.DataFrame({"town": ["Ayr"] * 3000, "door": ["red", "blue"] * 1500})
    rows.loc[[7, 1234], "town"] = "Ely", "Rye"
    y = rows["town"].map({"Ayr": 0, "Ely": 50, "Rye": -70}) + (rows["door"] == "red")
    predictor, trees = walk.read(make_pipeline(OneHotEncoder(), forest()).fit(rows, y), rows)
    for i in np.flatnonzero(trees.source == 0):
        source = np.where(np.arange(len(trees.source)) == i, 1, trees.source)
        assert_refused(predictor, replace(trees, source=source), rows)


def test_an_input_that_mixes_in_another_column_is_caught():
    predictor, trees = walk.read(forest().fit(X, Y), X)
    encode = compose(lambda rows: rows.assign(a=rows["a"] + (rows["b"] > 7)), trees.encode)
    assert_refused(predictor, replace(trees, encode=encode), X)


def test_a_wrong_reader_costs_speed_and_not_the_answer(monkeypatch):
    monkeypatch.setattr("whatmatters.models.read_trees.trace", lambda steps, outputs: outputs[::-1])
    engine, found = agreed(make_pipeline(StandardScaler(), forest()).fit(X, Y), X, Y)
    assert (engine, found.idxmax()) == ("predict", "signal")


def test_checking_a_thousand_columns_takes_one_call_and_few_rows():
    rows = np.random.default_rng(0).normal(size=(300, 1000))
    predictor, trees = walk.read(forest(max_features=1).fit(rows, rows[:, 0]), rows)
    called, encoded = [], []
    predictor = predictor.after(lambda rows: called.append(len(rows)) or rows)
    trees = trees.after(lambda rows: encoded.append(len(rows)) or rows, trees.source)
    assert verify(TreesEngine(predictor, trees, "", 1), as_table(rows))
    assert len(called) == 1 and sum(encoded) < 400


def pick():
    return make_column_transformer((StandardScaler(), list(X)))


def classifier():
    return make_pipeline(pick(), RandomForestClassifier(5, random_state=0)).fit(X, Y > 15)


def behind(*steps):
    return make_pipeline(*steps, pick(), forest())


HIDDEN = {
    "function": lambda: behind(FunctionTransformer(np.log1p)).fit(X, Y),
    "two functions": lambda: behind(FunctionTransformer(), FunctionTransformer(np.sqrt)).fit(X, Y),
    "unfitted": lambda: FixedThresholdClassifier(classifier(), threshold=0.4),
    "frozen": lambda: CalibratedClassifierCV(FrozenEstimator(classifier())).fit(X, Y > 15),
    "vote": lambda: VotingRegressor([("a", behind("passthrough")), ("b", behind())]).fit(X, Y),
    "union": lambda: make_pipeline(make_union(pick(), pick()), forest()).fit(X, Y),
}


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize("columns", [["b", "a", "signal"], ["extra", "signal", "a", "b"]])
@pytest.mark.slow
def test_columns_picked_by_name_behind_something_else_keep_their_credit(name, columns):
    model, rows = HIDDEN[name](), X.assign(extra=X["a"] * 2)[columns]
    y = Y > 15 if hasattr(model, "predict_proba") else Y
    engine, found = agreed(model, rows, y)
    assert (engine, found.idxmax()) == ("trees", "signal")
    ours, theirs = (
        each.permutation_importance(model, rows, y, n_repeats=1, random_state=0).importances
        for each in (drop_in, inspection)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
    if name != "unfitted":  # which scikit-learn refuses
        ours, theirs = (
            each.partial_dependence(model, rows, ["signal"], grid_resolution=3).average
            for each in (drop_in, inspection)
        )
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("missing", [None, np.nan])
def test_an_imputer_keeps_a_column_of_none_and_drops_one_of_nan(missing):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(["p", "q"], 600) for name in ("town", "colour", "door")})
    rows.insert(0, "pool", pd.Series([missing] * 600, dtype=object))
    y = 5.0 * (rows["town"] == "p")
    steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(), DecisionTreeRegressor()
    engine, found = agreed(make_pipeline(*steps).fit(rows, y), rows, y)
    assert (engine, found.idxmax()) == ("trees", "town")


@pytest.mark.parametrize("steps", [(), (FunctionTransformer(np.log1p),)])
def test_lightgbm_without_scikit_learns_names_is_still_matched_by_name(monkeypatch, steps):
    regressor = pytest.importorskip("lightgbm").LGBMRegressor
    model = make_pipeline(*steps, regressor(n_estimators=20, verbose=-1)).fit(X, Y)
    monkeypatch.delattr("lightgbm.LGBMModel.feature_names_in_", raising=False)
    engine, found = agreed(model, X[["b", "a", "signal"]], Y)
    assert (engine, found.idxmax()) == ("trees", "signal")


def test_xgboost_without_an_index_of_rounds_stops_at_its_best_one(monkeypatch):
    from whatmatters.models.readers import formats

    def as_before_2_0(raw, loads=formats.read_ubjson):
        document = loads(raw)
        document["learner"]["gradient_booster"]["model"].pop("iteration_indptr", None)
        return document

    monkeypatch.setattr(formats, "read_ubjson", as_before_2_0)
    case = walk.case_of("xgb_parallel_multiclass_stopped")
    assert wm.explain(case.model, case.X).engine == "trees"


def with_outlier(huge):
    rows = np.random.default_rng(0).normal(size=(600, 3))
    y = 3 * rows[:, 0] + rows[:, 1]
    rows[0, 2], y[0] = -999, huge
    return forest(max_depth=6).fit(rows[:400], y[:400]), rows, y


@pytest.mark.parametrize("huge", [1e6, 1e12, 1e17, -1e30])
def test_one_huge_leaf_does_not_erase_the_others(huge):
    model, rows, y = with_outlier(huge)
    engine, found = agreed(model, rows[400:], y[400:])
    assert (engine == "trees") == (huge == 1e6) and found["x0"] > found["x1"] > 0.1
    fast, plain = (wm.explain(model, rows[400:], engine=e) for e in ("auto", "predict"))
    curves = (ex.partial_dependence().to_frame()["effect"] for ex in (fast, plain))
    np.testing.assert_allclose(*curves, atol=1e-7)
    values = (ex.shap(background=rows[400:420]).values for ex in (fast, plain))
    np.testing.assert_allclose(*values, atol=1e-7)
    gains = np.mean([m.tree_.compute_feature_importances(False) for m in model.estimators_], 0)
    ours = fast.impurity_importance().to_frame().sort_values("feature")["importance"]
    np.testing.assert_allclose(ours, gains, rtol=1e-9)


def test_an_outlier_among_the_rows_does_not_hide_a_misread_leaf():
    model, rows, _ = with_outlier(1e6)
    predictor, trees = walk.read(model, rows[:32])
    assert verify(TreesEngine(predictor, trees, "", 1), as_table(rows[:32]))
    wrong = replace(trees, trees=replace(trees.trees, value=trees.trees.value + 0.5))
    with pytest.raises(Unreadable, match="differs from the model's own"):
        verify(TreesEngine(predictor, wrong, "", 1), as_table(rows[:32]))


def test_a_huge_target_does_not_erase_a_small_one_beside_it():
    model = MultiOutputRegressor(forest()).fit(X, np.c_[1e20 * X["a"], Y])
    fast, plain = (wm.explain(model, X, engine=e) for e in ("auto", "predict"))
    curves = (ex.partial_dependence("signal").to_frame()["effect"] for ex in (fast, plain))
    np.testing.assert_allclose(*curves, rtol=1e-9)


@pytest.mark.parametrize("offset", [1e9, 1e12, 1e15])
def test_a_common_offset_moves_nothing_but_the_base(offset):
    model = forest(max_depth=5).fit(X, Y.round())
    for member in model.estimators_:
        member.tree_.value[:] = member.tree_.value.round()
    expected = wm.explain(model, X).shap().values
    for member in model.estimators_:
        member.tree_.value[:] += offset
    np.testing.assert_allclose(wm.explain(model, X).shap().values, expected, atol=1e-9)
    assert agreed(model, X, Y + offset)[1].idxmax() == "signal"
