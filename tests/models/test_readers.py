import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from tests import walk, zoo
from tests.walk import case_of
from whatmatters.data.table import as_table
from whatmatters.models import links
from whatmatters.models.trees import Unreadable

UNREADABLE = {
    "sk_adaboost_median": "median",
    "sk_gb_init_estimator": "not from a constant",
    "xgb_gblinear": "no trees",
    "lgb_linear_tree": "linear models",
    "lgb_pred_early_stop": "pred_early_stop",
    "wrap_normalizer": "Normalizer step may mix",
    "wrap_pca": "PCA step may mix",
    "wrap_polynomial": "PolynomialFeatures step may mix",
    "wrap_stacking": "StackingClassifier",
    "wrap_subclass": "alters RandomForestRegressor",
}
READABLE = [name for name in zoo.TREES if name not in UNREADABLE]


@cache
def read(name):
    case = case_of(name)
    if name == "xgb_categorical_not_ascii" and sys.modules["xgboost"].__version__ < "3.4":
        with pytest.raises(Unreadable, match="garbles"):
            walk.read(case.model, case.X)
        pytest.skip("this version of XGBoost garbles the levels")
    return walk.read(case.model, case.X)


def importance(name):
    """The gains, summed by column."""
    model = read(name)[1]
    splits = model.trees.left >= 0
    columns = model.source[model.trees.feature[splits]]
    return np.bincount(columns, model.trees.growth().gain()[splits], minlength=5)


@pytest.mark.parametrize("name", READABLE)
@pytest.mark.slow
def test_trees_give_the_models_own_answers_on_every_scale_even_after_pickling(name):
    found = read(name)
    # A model with a lambda for its objective does not pickle itself.
    predictor, model = found if "custom" in name else pickle.loads(pickle.dumps(found))
    assert len(model.trees.growth().cover) == len(model.trees.left)
    walk.assert_reproduces(predictor, model, case_of(name).X, 5e-6 if "xgb" in name else 1e-9)


@pytest.mark.parametrize("name", READABLE)
def test_a_column_changes_only_the_inputs_that_name_it_as_their_source(name):
    model, table = read(name)[1], as_table(case_of(name).X)
    rows, before = np.arange(len(table)), model.encode(table.native)
    assert before.shape == (len(table), len(model.source))
    for j in range(len(table.names)):
        after = model.encode(table.take(rows, {j: rows[::-1]}).native)
        np.testing.assert_array_equal(after, np.where(model.source == j, before[::-1], before))


@pytest.mark.parametrize("name", READABLE)
def test_covers_add_up_and_only_splits_have_gains(name):
    trees = read(name)[1].trees
    growth, split = trees.growth(), trees.left >= 0
    root = np.repeat(trees.start[:-1], np.diff(trees.start))[split]
    children = growth.cover[root + trees.left[split]] + growth.cover[root + trees.right[split]]
    np.testing.assert_allclose(growth.cover[split], children, rtol=1e-4)
    assert not growth.gain()[~split].any()
    assert {a.dtype for a in (trees.left, trees.right, trees.feature, trees.output)} == {
        np.dtype(np.int32)
    }
    assert trees.threshold.dtype == trees.value.dtype == trees.base.dtype == np.float64


@pytest.mark.parametrize(("name", "reason"), UNREADABLE.items())
def test_what_is_not_a_sum_of_trees_is_refused_with_its_reason(name, reason):
    with pytest.raises(Unreadable, match=reason):
        read(name)


@pytest.mark.parametrize("name", ["sk_forest", "sk_forest_class_weight", "sk_gb_multiclass"])
def test_scikit_learn_gains_are_the_mean_of_the_trees_unscaled_importances(name):
    members = np.ravel(case_of(name).model.estimators_)
    theirs = [member.tree_.compute_feature_importances(normalize=False) for member in members]
    np.testing.assert_allclose(importance(name), np.mean(theirs, axis=0), rtol=1e-9)


@pytest.mark.parametrize("name", ["xgb_softmax", "xgb_pruned", "xgb_vector_leaf_regression"])
def test_xgboost_gains_are_its_total_gain_over_the_trees(name):
    total = case_of(name).model.get_booster().get_score(importance_type="total_gain")
    theirs = np.array([total.get(f"f{j}", 0) for j in range(5)]) / len(read(name)[1].trees.output)
    np.testing.assert_allclose(importance(name), theirs, rtol=1e-5)


@pytest.mark.parametrize("name", ["lgb_multiclass", "lgb_categorical", "lgb_long_text"])
def test_lightgbm_gains_are_its_total_gain_over_the_trees(name):
    booster = case_of(name).model.booster_
    theirs = booster.feature_importance("gain") / booster.num_trees()
    np.testing.assert_allclose(importance(name), theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        *("cat_thresholds", "cat_empty_leaves", "cat_multiclass", "cat_depthwise"),
        *("cat_lossguide", "cat_categorical_one_hot_int"),
    ],
)
def test_catboost_gains_are_in_the_proportions_of_its_own_importance(name):
    ours = importance(name)
    theirs = case_of(name).model.get_feature_importance(type="PredictionValuesChange")
    np.testing.assert_allclose(100 * ours / ours.sum(), theirs, rtol=1e-6, atol=1e-9)


def test_the_gains_of_a_vote_are_the_weighted_mean_of_its_members():
    case = case_of("wrap_voting")
    totals = [walk.read(m, case.X)[1].trees.growth().gain().sum() for m in case.model.estimators_]
    assert importance("wrap_voting").sum() == pytest.approx(np.average(totals, weights=[1, 3]))


@pytest.mark.parametrize(
    "name", ["sk_forest_bool_labels", "sk_bagging_nan", "wrap_voting_forests", "wrap_frozen"]
)
def test_two_class_forests_have_one_output_and_no_link(name):
    model = read(name)[1]
    assert model.trees.value.shape[1] == len(model.trees.base) == 1
    assert model.links["response"] is None


def test_raw_is_the_sum_itself_unless_members_have_links_of_their_own():
    linked = set()
    for name in READABLE:
        if name.startswith("wrap") and read(name)[1].links["raw"] is not None:
            linked.add(name.removeprefix("wrap_"))
    assert linked == {
        *("calibrated", "calibrated_pipeline", "calibrated_temperature", "bagged_boosting"),
        *("voting_soft", "voting_hard", "voting_categorical"),
    }


@pytest.mark.parametrize("name", ["wrap_calibrated", "wrap_voting_soft", "wrap_scaled_targets"])
def test_links_take_sums_of_any_trailing_shape(name):
    model = read(name)[1]
    sums = walk.sums(model.trees, model.encode(case_of(name).X))
    for link in model.links.values():
        folded = links.apply(link, sums.reshape(-1, 2, 20, 5))
        np.testing.assert_array_equal(folded, links.apply(link, sums).reshape(-1, 2, 20, 5))


def test_links_survive_extreme_sums_without_a_warning():
    sums = np.array([[-1e4, 0, 1e4], [0, 0, 0], [1e4, 0, -1e4]])
    with np.errstate(over="raise", invalid="raise"):
        np.testing.assert_array_equal(links.sigmoid(sums)[0], [0, 0.5, 1])
        np.testing.assert_allclose(links.softmax(sums)[0], [0, 1 / 3, 1])
        np.testing.assert_allclose(links.softplus(sums)[0], [0, np.log(2), 1e4])


def test_the_first_of_the_largest_scores_wins():
    scores = np.random.default_rng(0).integers(3, size=(4, 500)).astype(float)
    np.testing.assert_array_equal(links.largest(scores)[0], scores.argmax(axis=0))


def forest():
    return RandomForestRegressor(3, max_depth=4, random_state=0)


def test_a_wide_one_hot_is_made_dense_only_where_the_trees_look():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": np.arange(10_000).astype(str), "x": rng.normal(size=10_000)})
    encoder = make_column_transformer((OneHotEncoder(), ["id"]), remainder="passthrough")
    predictor, model = walk.read(
        make_pipeline(encoder, forest()).fit(X, rng.normal(size=10_000)), X
    )
    assert len(model.source) <= 3 * 15
    walk.assert_reproduces(predictor, model, X)


def test_wide_sparse_rows_are_made_dense_only_where_the_trees_look():
    X = sparse.random(300, 5000, density=0.01, format="csr", random_state=0)
    predictor, model = walk.read(forest().fit(X, X @ np.arange(5000.0)), X)
    assert len(model.source) <= 3 * 15
    walk.assert_reproduces(predictor, model, X)


def test_any_step_on_a_single_column_is_credited_to_it():
    X = pd.DataFrame({"x": np.zeros(40), "text": ["red fish", "blue fish"] * 20})
    encoder = make_column_transformer((CountVectorizer(), "text"), remainder="passthrough")
    predictor, model = walk.read(make_pipeline(encoder, forest()).fit(X, [0, 1] * 20), X)
    assert set(model.source) == {1}
    walk.assert_reproduces(predictor, model, X)


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_an_imputer_that_drops_an_empty_column_does_not_shift_the_credit():
    X = np.c_[np.full(40, np.nan), np.zeros(40), np.arange(40.0)]
    model = walk.read(make_pipeline(SimpleImputer(), forest()).fit(X, X[:, 2]), X)[1]
    assert model.source.tolist() == [2]


def test_a_function_of_several_columns_is_refused_even_if_it_claims_to_be_one_to_one():
    X = np.random.default_rng(0).normal(size=(40, 2))
    step = FunctionTransformer(np.fliplr, feature_names_out="one-to-one")
    with pytest.raises(Unreadable, match="FunctionTransformer step may mix"):
        walk.read(make_pipeline(step, forest()).fit(X, X[:, 0]), X)


def test_a_patched_predict_is_refused():
    X = np.arange(20.0)[:, None]
    model = forest().fit(X, X[:, 0])
    model.predict = lambda X: X[:, 0]
    with pytest.raises(Unreadable, match="may not predict what its trees say"):
        walk.read(model, X)


@pytest.mark.parametrize("cut", [0, 300, -300])
def test_an_unknown_format_is_refused(monkeypatch, cut):
    case = case_of("xgb_booster_sparse")
    raw = case.model.save_raw("ubj")
    monkeypatch.setattr(type(case.model), "save_raw", lambda *_: raw[:cut])
    with pytest.raises(Unreadable, match="do not know"):
        walk.read(case.model, case.X)


def test_lightgbm_reads_in_pieces_what_it_reads_whole(monkeypatch):
    monkeypatch.setattr("whatmatters.models.readers.lightgbm._PIECE", 2000)
    for name in ("lgb_categorical", "lgb_random_forest_multiclass", "lgb_booster_early_stopping"):
        case = case_of(name)
        walk.assert_reproduces(*walk.read(case.model, case.X), case.X)


@pytest.mark.parametrize("name", ["cat_poisson", "cat_threshold", "cat_categorical_one_hot_int"])
def test_a_catboost_model_reads_the_same_from_a_file(name, tmp_path):
    case = case_of(name)
    case.model.save_model(tmp_path / "model.cbm")
    loaded = type(case.model)().load_model(tmp_path / "model.cbm")
    walk.assert_reproduces(read(name)[0], walk.read(loaded, case.X)[1], case.X)


@pytest.mark.slow
def test_the_readers_import_no_model_library():
    code = (
        "import sys, whatmatters.models.read_trees, whatmatters.models.adapters.adapt\n"
        "assert not {'xgboost', 'lightgbm', 'catboost', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
