"""The stages engine against calling the model."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVR

import whatmatters as wm
from tests import zoo
from tests.walk import case_of
from whatmatters.engines.base import TotalsRequest
from whatmatters.engines.stages import engine as stages
from whatmatters.models import read_chain
from whatmatters.models.readers import linear
from whatmatters.models.readers.steps import by_levels

pytestmark = pytest.mark.filterwarnings("ignore")

OTHERS = {
    "kernel_ridge_laplacian": "predict",
    **{
        name: "trees"
        for name in zoo.CASES
        if name.startswith("steps_") and name.endswith("_encoder")
    },
    **dict.fromkeys(("steps_skrub_boosting", "combined_depthwise"), "trees"),
}
NEW = [name for name in zoo.CASES if name not in zoo.TREES]
STAGED = [name for name in NEW if name not in OTHERS]
STAGED += ["wrap_pca", "wrap_normalizer", "wrap_polynomial", "wrap_stacking"]
ADDITIVE = [
    *("linear_logistic", "linear_softmax", "linear_poisson", "linear_after_pca", "linear_sparse"),
    *("linear_words", "linear_transformed_target", "net_identity", "ebm_pairs"),
    *("ebm_binary", "ebm_multiclass", "stack_linear_and_trees", "stack_passthrough", "stack_mean"),
]

X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["signal", "a", "b"])
Y = 3 * X["signal"] + X["a"]


def both(name, **options):
    case = case_of(name)
    return [wm.explain(case.model, case.X, engine=e, **options) for e in ("auto", "predict")]


def assert_close(ours, theirs, name):
    tolerance = 1e-5 if name in zoo.IN_FLOAT32 else 1e-8
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_new_cases_take_the_engine_that_suits_them(name):
    assert both(name)[0].engine == OTHERS[name]


@pytest.mark.parametrize("name", STAGED)
@pytest.mark.slow
def test_every_kind_of_swap_gives_the_models_own_answers(name):
    ex, oracle = both(name, n_jobs=2)
    assert ex.engine == "stages", ex.engine_reason
    fast, plain = pickle.loads(pickle.dumps(ex._source.engine)), oracle._source.engine
    table, rng = ex._source.data.table, np.random.default_rng(1)
    rows, points = table.take(np.arange(30)), table.take(np.arange(140, 152))
    groups = [[0], [1], [2], [3], [4], [2, 3], [0, 2, 4], [0, 1, 2, 3, 4]]
    questions = [
        (rows, rows, rng.integers(30, size=(1, 30, 3))),
        (rows, points, rng.integers(12, size=(len(groups), 30, 2))),
        (rows, points, np.arange(12)[None, None]),
    ]
    for scale in plain.predictor.scales:
        assert_close(fast.predict(table, scale), plain.predict(table, scale), name)
        for question in questions:
            assert_close(*(e.swapped(*question, groups, scale) for e in (fast, plain)), name)
        itself = fast.swapped(rows, rows, np.arange(30)[None, :, None], groups, scale)[..., 0]
        assert (itself == fast.predict(rows, scale)[:, None]).all()
    weight, at = rng.random(30), rng.integers(12, size=(2, 5))
    request = TotalsRequest(rows, weight, points, "raw")
    rests = request.of([[1], [2]], rest=True)
    for asked in request.of(groups), request.of_pairs([(0, 2), (3, 1)], at), rests:
        assert_close(fast.totals(asked), plain.totals(asked), name)


@pytest.mark.parametrize("name", ADDITIVE)
@pytest.mark.slow
def test_shap_of_an_additive_score_is_exact_without_coalitions(name, monkeypatch):
    ex, oracle = both(name)
    options = {"background": case_of(name).X[:7], "interactions": True, "max_rows": 9}
    theirs = oracle.shap(**options)
    monkeypatch.setattr("whatmatters.engines.base.CoalitionShap", None)
    ours = ex.shap(**options)
    for field in "values", "interaction_values", "base_values":
        assert_close(getattr(ours, field), getattr(theirs, field), name)
    assert ex.shap(max_rows=3).method == "interventional"


@pytest.mark.parametrize(
    "name", ["linear_softmax", "net_relu", "stack_behind_steps", "steps_ratio_boosting"]
)
@pytest.mark.slow
def test_the_numbers_are_the_same_in_little_room(name, monkeypatch):
    case = case_of(name)

    def numbers():
        ex = wm.explain(case.model, case.X, case.y)
        ex._source.engine._room = min(ex._source.engine._room, stages._JOB_CELLS)
        results = ex.permutation_importance(n_repeats=2), ex.partial_dependence("x0", grid=3)
        return np.r_[results[0].to_frame()["importance"], results[1].to_frame()["effect"]]

    roomy = numbers()
    for limit, size in ("_JOB_CELLS", 150), ("_BLOCK_CELLS", 60), ("_JOB_ROWS", 16):
        monkeypatch.setattr(stages, limit, size)
    np.testing.assert_allclose(numbers(), roomy, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["combined_regression", "combined_binary", "combined_multiclass", "cat_categorical_ctr"]
)
@pytest.mark.slow
def test_catboosts_statistics_give_its_own_shap_values_and_importance(name):
    case, ex = case_of(name), both(name)[0]
    rows = pytest.importorskip("catboost").Pool(
        case.X, cat_features=case.model.get_cat_feature_indices()
    )
    theirs = case.model.get_feature_importance(rows, type="ShapValues")
    theirs = theirs.reshape(len(case.X), -1, 6).swapaxes(1, 2)
    ours = ex.shap(interactions=True)
    np.testing.assert_allclose(ours.values, theirs[:, :-1], atol=1e-9)
    np.testing.assert_allclose(ours.base_values, theirs[0, -1], atol=1e-9)
    np.testing.assert_allclose(ours.interaction_values.sum(axis=2), ours.values, atol=1e-9)
    shares = ex.impurity_importance().to_frame().sort_values("feature")["share"]
    np.testing.assert_allclose(100 * shares, case.model.feature_importances_, atol=1e-7)


@pytest.mark.slow
def test_against_a_background_combined_columns_are_players_of_their_own():
    name, rows = "combined_regression", case_of("combined_regression").X[:6]
    assert_close(*(ex.shap(background=rows, max_rows=5).values for ex in both(name)), name)


def test_column_wise_steps_run_once_before_a_model_that_is_called():
    seen = []

    def note(column):
        seen.append(len(column))
        return column

    steps = make_column_transformer((FunctionTransformer(note), ["a"]), remainder=StandardScaler())
    ex = wm.explain(make_pipeline(steps, KNeighborsRegressor()).fit(X, Y), X, Y)
    seen.clear()
    ex.permutation_importance(n_repeats=20)
    assert ex.engine == "stages" and [n for n in seen if n > 64] == [len(X)]


@pytest.mark.slow
def test_rows_that_a_projection_puts_on_thresholds_go_where_the_model_sends_them():
    rows = np.random.default_rng(0).integers(4, size=(3000, 5)) / 3  # so swaps make training rows
    y = np.sin(9 * rows).sum(axis=1)
    model = make_pipeline(PCA(3), HistGradientBoostingRegressor(max_iter=30)).fit(rows, y)
    ours, theirs = (
        wm.explain(model, rows, y, engine=engine).permutation_importance().to_frame()["importance"]
        for engine in ("auto", "predict")
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_levels_that_are_encoded_once_give_the_steps_own_output(threshold, dtype):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.integers(3, size=4000) * 1.0, "flag": rng.random(4000) < 0.5})
    rows["town"] = pd.Series(rng.choice(["Ayr", "Ely", "Rye"], 4000), dtype=dtype)
    rows["pool"] = pd.Series(["yes"] * 3990 + [None, np.nan] * 5, dtype=object)
    parts = (StandardScaler(), ["size"]), (OneHotEncoder(), ["pool", "flag", "town"])
    step = make_column_transformer(*parts, ("passthrough", [0]), sparse_threshold=threshold)
    theirs, ours = step.fit_transform(rows), by_levels(step, rows)._pieced(rows)
    assert type(ours) is type(theirs) and not (ours != theirs).sum()
    assert not threshold or ours.nnz == theirs.nnz


def test_a_resampler_is_passed_over():
    pipeline = pytest.importorskip("imblearn.pipeline", exc_type=ImportError)
    sampler = pytest.importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    model = pipeline.make_pipeline(StandardScaler(), sampler, LogisticRegression()).fit(X, Y > 2)
    ex, oracle = (wm.explain(model, X, Y > 2, engine=engine) for engine in ("auto", "predict"))
    assert ex.engine == "stages"
    pd.testing.assert_frame_equal(*(e.permutation_importance().to_frame() for e in (ex, oracle)))


def test_a_column_with_no_weight_is_unused():
    found = wm.explain(Lasso(0.3).fit(X, Y), X, Y).permutation_importance().to_frame()
    assert found.set_index("feature").loc["b", ["importance", "verdict"]].tolist() == [0, "unused"]


def test_inputs_credited_to_other_columns_cost_speed_and_not_the_answer(monkeypatch):
    monkeypatch.setattr(read_chain, "follow", lambda *_: (np.array([0, 2, 1]), np.array([], int)))
    ex = wm.explain(make_pipeline(StandardScaler(), Lasso(5)).fit(X, Y), X, Y)
    assert ex.engine == "predict" and "does not follow" in ex.engine_reason


def test_a_rare_level_credited_to_another_column_is_caught(monkeypatch):
    rows = pd.DataFrame({"town": ["Ayr"] * 3000, "door": ["red", "blue"] * 1500})
    rows.loc[1234, "town"] = "Rye"
    model = make_pipeline(OneHotEncoder(), Ridge()).fit(rows, rows["door"] == "red")
    assert wm.explain(model, rows).engine == "stages"
    monkeypatch.setattr(
        read_chain, "follow", lambda *_: (np.array([0, 1, 1, 1]), np.array([], int))
    )
    assert "does not follow" in wm.explain(model, rows).engine_reason


def test_a_mixed_input_that_reads_a_further_column_is_caught(monkeypatch):
    monkeypatch.setattr(read_chain, "follow", lambda *_: (np.array([-1]), np.array([0, 1])))
    total = FunctionTransformer(lambda rows: rows.sum(axis=1).to_frame())
    assert wm.explain(make_pipeline(total, Ridge()).fit(X, Y), X, Y).engine == "predict"


def test_a_misread_weight_is_caught(monkeypatch):
    def layer(*given, right=linear.layer):
        return replace(terms := right(*given), matrix=terms.matrix * 1.001)

    monkeypatch.setattr(linear, "layer", layer)
    ex = wm.explain(LogisticRegression().fit(X, Y > 0), X)
    assert ex.engine == "predict" and "differs from the model's own" in ex.engine_reason


def test_a_subclass_is_called():
    class Capped(Ridge):
        def predict(self, X):
            return np.minimum(super().predict(X), 100)

    assert wm.explain(Capped().fit(X, Y), X).engine == "predict"


@pytest.mark.parametrize("model", [Ridge(), SVR()])
def test_a_value_that_the_model_refuses_is_refused(model):
    rows = pd.concat([X] * 10, ignore_index=True)
    rows.loc[1234, "a"] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        wm.explain(model.fit(X, Y), rows, np.tile(Y, 10)).permutation_importance()


def test_a_refit_afterwards_changes_nothing():
    model = make_pipeline(StandardScaler(), SVR()).fit(X, Y)
    ex = wm.explain(model, X, Y)
    before = ex.permutation_importance().to_frame()
    model.fit(2 * X, X["b"])
    pd.testing.assert_frame_equal(ex.permutation_importance().to_frame(), before)
