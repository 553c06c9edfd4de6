import math
import pickle
import tracemalloc
from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from tests import zoo


def draw(n_rows=300, n_features=5, gaps=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(X).prod(axis=1) + 0.3 * rng.normal(size=n_rows)
    if gaps:
        X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


def with_levels():
    X, y = draw(gaps=True, n_features=3)
    codes = np.random.default_rng(1).integers(6, size=len(y))
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    X.insert(1, "kind", pd.Categorical.from_codes(codes - 1, list("uvwxy")))
    return X, y + codes % 3


def fitted(name):
    X, y = draw(gaps=True)
    if name in ("lightgbm", "histogram", "one_hot"):
        X, y = with_levels()
    if name in ("forest_classes", "xgboost_classes"):
        y = np.digitize(y, [-0.5, 0.5])
    if name == "forest_pair":
        y = np.column_stack([y, y**2])
    if name.startswith("catboost"):
        catboost = pytest.importorskip("catboost")
        options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
        return catboost.CatBoostRegressor(6, depth=int(name[-1]), **options).fit(X, y), X
    hot = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = {
        "forest": RandomForestRegressor(3, random_state=0),
        "forest_classes": RandomForestClassifier(3, random_state=0),
        "forest_pair": RandomForestRegressor(2, max_depth=6, random_state=0),
        "xgboost_classes": xgboost.XGBClassifier(n_estimators=3, n_jobs=1),
        "lightgbm": lightgbm.LGBMRegressor(
            n_estimators=5, min_data_per_group=5, verbose=-1, n_jobs=1
        ),
        "histogram": HistGradientBoostingRegressor(max_iter=5),
        "one_hot": make_pipeline(hot, RandomForestRegressor(3, random_state=0)),
    }[name]
    return model.fit(X, y), X


SMALL = ["forest", "forest_classes", "forest_pair", "xgboost_classes", "lightgbm", "histogram"]
SMALL += ["one_hot", "catboost_4", "catboost_8"]


def tree_mean(model, rows, known, others=None):
    """The sum of trees, (rows, outputs), with unknown columns by cover or from `others`."""
    trees, cover = model.trees, model.trees.growth().cover
    if others is not None:
        mixed = np.where(np.isin(model.source, known), rows[:, None], others)
        sums = tree_mean(model, mixed.reshape(-1, rows.shape[1]), model.source)
        return sums.reshape(len(rows), len(others), -1).mean(axis=1)

    def mean(root, node):
        if trees.left[node] < 0:
            return trees.value[node]
        left, right = root + trees.left[node], root + trees.right[node]
        x, total = rows[:, [trees.feature[node]]], cover[left] + cover[right]
        if model.source[trees.feature[node]] not in known:
            share = cover[left] / total if total else 0.5
        elif trees.level_set is not None and trees.level_set[node] >= 0:
            inside = trees.levels[trees.level_set[node], np.nan_to_num(x).astype(int)]
            share = np.where(np.isnan(x), trees.missing_left[node], inside)
        else:
            share = np.where(np.isnan(x), trees.missing_left[node], x <= trees.threshold[node])
        return share * mean(root, left) + (1 - share) * mean(root, right)

    sums = np.zeros((len(rows), len(trees.base)))
    for root, k in zip(trees.start, trees.output, strict=False):
        sums[:, k : k + trees.value.shape[1]] += mean(root, root)
    return trees.base + sums / trees.divisor


def by_definition(worth, p):
    """Base value, values and interaction values from all coalitions."""
    v = {frozenset(s): worth(list(s)) for k in range(p + 1) for s in combinations(range(p), k)}
    empty = v[frozenset()]
    values = np.zeros((len(empty), p, empty.shape[1]))
    pairs = np.zeros((len(empty), p, p, empty.shape[1]))
    for s in v:
        for i in set(range(p)) - s:
            values[:, i] += (v[s | {i}] - v[s]) / (p * math.comb(p - 1, len(s)))
            for j in set(range(p)) - s - {i}:
                step = v[s | {i, j}] - v[s | {i}] - v[s | {j}] + v[s]
                pairs[:, i, j] += step / (2 * (p - 1) * math.comb(p - 2, len(s)))
    pairs[:, range(p), range(p)] = values - pairs.sum(axis=2)
    return empty[0], values, pairs


def close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def total(result):
    return result.base_values + result.values.sum(axis=1)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(("n_rows", "n_background"), [(70, 0), (1, 0), (70, 37), (1, 9), (5, 1)])
@pytest.mark.slow
def test_values_and_interactions_equal_the_enumeration_of_coalitions(name, n_rows, n_background):
    model, X = fitted(name)
    ex, background = wm.explain(model, X[:n_rows]), X[-n_background:] if n_background else None
    read = ex._source.engine.trees
    rows, others = read.encode(X[:n_rows]), read.encode(background) if n_background else None
    base, values, pairs = by_definition(lambda s: tree_mean(read, rows, s, others), X.shape[1])
    result = ex.shap(background=background, interactions=True)
    assert result.method == ("interventional" if n_background else "path")
    close(result.base_values, base)
    close(result.values, values)
    close(result.interaction_values, pairs)
    close(ex.shap(background=background).values, values)


@pytest.mark.parametrize("name", zoo.TREES)
@pytest.mark.slow
def test_base_value_and_values_add_up_to_the_raw_prediction(name):
    try:
        case = zoo.CASES[name]()
    except zoo.Unavailable as reason:
        pytest.skip(str(reason))
    ex = wm.explain(case.model, case.X)
    engine, table = ex._source.engine, ex._source.data.table
    raw = engine.predictor.scales["raw"](table.native).T
    tolerance = 1e-5 * np.ptp(raw) + 2e-6 * np.abs(raw).max()
    if ex.engine == "trees" and engine.trees.links["raw"] is None:
        close(total(whole := ex.shap()), raw, tolerance)
        for i in range(4):  # as new rows, each alone
            close(ex.shap(table.take(np.array([i])).native).values[0], whole.values[i], tolerance)
    result = ex.shap(background=table.take(np.arange(3)).native, max_rows=10, n_repeats=2)
    close(total(result), raw[result.rows], tolerance)


@pytest.mark.parametrize("name", ["forest", "forest_classes", "xgboost_classes", "lightgbm"])
def test_values_agree_with_the_shap_package(name):
    shap = pytest.importorskip("shap")
    model, X = fitted(name)
    ours, theirs = wm.explain(model, X).shap(interactions=True), shap.TreeExplainer(model)
    tolerance = 1e-5 if "xgboost" in name else 1e-10
    close(ours.values, np.reshape(theirs.shap_values(X), ours.values.shape), tolerance)
    if name != "lightgbm":  # shap's own walk has no categorical splits
        pairs = theirs.shap_interaction_values(X)
        close(ours.interaction_values, pairs.reshape(ours.interaction_values.shape), tolerance)


def test_interventional_values_agree_with_the_shap_package_on_a_wide_deep_forest():
    shap = pytest.importorskip("shap")
    X, y = draw(600, 30)
    model = RandomForestRegressor(3, random_state=0).fit(X[200:], y[200:])
    theirs = shap.TreeExplainer(model, X[100:200]).shap_values(X[:100])
    close(wm.explain(model, X[:100]).shap(background=X[100:200]).values[..., 0], theirs, 1e-6)


def test_values_agree_with_catboosts_own():
    model, X = fitted("catboost_4")
    own = model.get_feature_importance(pytest.importorskip("catboost").Pool(X), type="ShapValues")
    close(wm.explain(model, X).shap().values[..., 0], own[:, :-1], 1e-9)


@pytest.mark.slow
def test_a_tree_200_deep_with_200_features_on_a_path_has_the_closed_form():
    X, y = np.eye(201)[:, :200], np.r_[np.linspace(2, 1, 200), 0]
    model = DecisionTreeRegressor().fit(X, y, sample_weight=np.r_[np.ones(200), 1e4])
    assert model.get_depth() == 200
    rows = np.vstack([X[-1], X[150], X[3] + X[170], np.ones(200)])
    ex = wm.explain(model, rows)
    close(total(ex.shap(interactions=True))[:, 0], model.predict(rows))
    result = ex.shap(background=X[-1:], interactions=True)
    expected = np.zeros((4, 200))
    expected[1, 150] = y[150]
    expected[2, [3, 170]] = y[3] - y[170] / 2, y[170] / 2
    # The first feature on the path decides: the airport game.
    expected[3] = np.cumsum((-np.diff(y) / np.arange(1, 201))[::-1])[::-1]
    close(result.values[..., 0], expected)
    close(result.interaction_values[2, 3, 170], -y[170] / 2)
    close(total(ex.shap(background=X))[:, 0], model.predict(rows))


@pytest.mark.parametrize("name", ["forest_classes", "lightgbm", "one_hot"])
@pytest.mark.parametrize("given", [True, False])
def test_the_engine_does_not_change_interventional_values(name, given):
    model, X = fitted(name)
    options = {"method": "interventional", "interactions": True}
    fast, slow = (
        wm.explain(model, X[:20], engine=engine).shap(
            background=X[50:70] if given else None, **options
        )
        for engine in ("trees", "predict")
    )
    close(fast.base_values, slow.base_values)
    close(fast.interaction_values, slow.interaction_values)
    assert not slow.standard_errors.any()


def test_the_whole_of_a_large_background_is_used():
    X, y = draw(70_000, 3)
    model = DecisionTreeRegressor(max_depth=4).fit(X[:500], y[:500])
    fast, slow = (
        wm.explain(model, X[:2], engine=e).shap(background=X) for e in ("trees", "predict")
    )
    close(fast.values, slow.values)


def test_the_response_scale_adds_up_to_the_probabilities():
    model, X = fitted("xgboost_classes")
    result = wm.explain(model, X[:10]).shap(scale="response")
    assert (result.method, result.scale) == ("interventional", "response")
    close(total(result), model.predict_proba(X[:10]), 1e-6)


def test_sampled_values_are_exact_for_pairwise_models_and_zero_for_unused_features():
    X = draw(40, 20)[0]
    result = wm.explain(lambda X: 3 * X[:, 0] + X[:, 1] * X[:, 2], X).shap(background=X[:7])
    close(result.values[:, 0, 0], 3 * (X[:, 0] - X[:7, 0].mean()))
    close(result.standard_errors, 0)
    close(result.values[:, 3:], 0, 1e-14)


def test_standard_errors_measure_the_sampling_error():
    X = draw(30, 17)[0]

    def model(X):
        return X[:, :5].max(axis=1)

    exact = wm.explain(model, X[:, :5]).shap(background=X[:2, :5]).values
    runs = [wm.explain(model, X, random_state=seed).shap(background=X[:2]) for seed in range(12)]
    errors = np.array([run.values[:, :5] - exact for run in runs])
    claimed = np.array([run.standard_errors[:, :5] for run in runs])
    assert 0.8 < np.sqrt((errors**2).mean() / (claimed**2).mean()) < 1.25
    close(total(runs[0])[:, 0], model(X))


@pytest.mark.parametrize("n_background", [0, 50])
def test_threads_do_not_change_a_digit(n_background):
    X, y = draw(5000)
    model = RandomForestRegressor(10, random_state=0).fit(X[:1500], y[:1500])
    background = X[:n_background] if n_background else None
    one, two = (wm.explain(model, X, n_jobs=n).shap(background=background) for n in (1, 2))
    assert np.array_equal(one.values, two.values)
    close(total(one)[:, 0], model.predict(X))


def test_importance_is_the_weighted_mean_absolute_value_with_or_without_the_values():
    model, X = fitted("forest_classes")
    weight = np.arange(len(X)) % 3
    ex = wm.explain(model, X, sample_weight=weight)
    result, lean = ex.shap(), ex.shap(keep_values=False)
    expected = np.average(np.abs(result.values).mean(axis=2), axis=0, weights=weight)
    close(result.to_frame()["importance"], np.sort(expected)[::-1])
    pd.testing.assert_frame_equal(lean.to_frame(), result.to_frame())
    with pytest.raises(ValueError, match="keep_values=True"):
        lean.values  # noqa: B018


def test_a_model_without_splits_gives_zeros():
    X = draw()[0]
    ex = wm.explain(DecisionTreeRegressor().fit(X, np.full(len(X), 2.0)), X)
    for result in (ex.shap(interactions=True), ex.shap(background=X)):
        assert not result.values.any()
        assert result.base_values.tolist() == [2.0]


def test_memory_beyond_the_result_does_not_grow_with_the_rows():
    X, y = draw(40_000, 30)
    model = GradientBoostingRegressor(n_estimators=2).fit(X[:300], y[:300])
    wm.explain(model, X[:9]).shap(interactions=True)
    extra = []
    for n_rows in (10_000, 40_000):
        ex = wm.explain(model, X[:n_rows], n_jobs=1)
        tracemalloc.start()
        result = ex.shap(interactions=True)
        held, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        extra.append(peak - held)
    assert extra[1] < 1.2 * extra[0] + 1e7 < result.interaction_values.nbytes / 2


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    X = sparse.eye(2000, 20_000, format="csr")
    ex = wm.explain(DecisionTreeRegressor(max_depth=2).fit(X[:9], np.arange(9)), X)
    with pytest.raises(ValueError, match=r"6,400\.3 GB"):
        ex.shap(interactions=True)


def test_a_background_is_matched_to_the_columns_and_levels_of_x():
    model, X = fitted("lightgbm")
    for engine in ("trees", "predict"):
        ex = wm.explain(model, X[:5], engine=engine)
        other = X[:20].astype({"kind": object}).iloc[:, ::-1].assign(extra=1)
        close(ex.shap(background=other).values, ex.shap(background=X[:20]).values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kernel"}, "method must be one of"),
        ({"method": "path", "background": np.zeros((2, 5))}, "takes no background"),
        ({"method": "path", "scale": "response"}, "needs a sum of trees"),
        ({"background": np.zeros((2, 4))}, "has 4 columns, but X has 5"),
        ({"background": np.zeros((0, 5))}, "background is empty"),
        ({"max_rows": 0}, "max_rows must be"),
        ({"n_repeats": 1}, "n_repeats must be"),
        ({"interactions": True, "keep_values": False}, "needs keep_values=True"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(*fitted("xgboost_classes")).shap(**options)


def test_what_a_function_cannot_give_is_refused():
    ex = wm.explain(lambda X: X[:, 0], draw(9, 20)[0])
    with pytest.raises(ValueError, match="needs the model's trees"):
        ex.shap(method="path")
    with pytest.raises(ValueError, match="allows 16 features"):
        ex.shap(interactions=True)


def test_a_pickle_has_the_values_but_not_the_rows():
    model, X = fitted("lightgbm")
    result = wm.explain(model, X).shap(max_rows=50)
    copy = pickle.loads(pickle.dumps(result))
    assert copy.data is None
    assert np.array_equal(copy.values, result.values)
    assert copy.beeswarm().lines and copy.waterfall().patches
    with pytest.raises(ValueError, match="with_data"):
        copy.dependence("a")
    assert copy.with_data(X).data.native.equals(result.data.native)


def test_charts_draw_the_values_with_a_bounded_number_of_dots():
    model, X = fitted("lightgbm")
    X = pd.concat([X] * 10)
    result = wm.explain(model, X).shap()
    dots = np.concatenate([line.get_xdata() for line in result.beeswarm().lines[:-1]])
    assert (len(dots), dots.max()) == (4 * 250, result.values.max())
    ax = result.dependence("kind", color="a")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("uvwxy")
    title = result.waterfall(position=7, top=2).get_title()
    assert f"{model.predict(X[7:8])[0]:.4g}" in title
    assert len(result.plot().patches) == 4


@pytest.mark.filterwarnings("ignore")
def test_the_shap_packages_charts_take_to_shap():
    shap = pytest.importorskip("shap")
    single, several = (
        wm.explain(*fitted(n)).shap().to_shap() for n in ("lightgbm", "forest_classes")
    )
    assert (single.shape, several.shape) == ((300, 4), (300, 5, 3))
    for explanation in (single, several[:, :, 1]):
        shap.plots.beeswarm(explanation, show=False)
        shap.plots.waterfall(explanation[0], show=False)
        shap.plots.scatter(explanation[:, 1], show=False)
        shap.plots.bar(explanation, show=False)


def test_a_gaussian_process_surrogate_has_values():
    X = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=["a", "b", "c"])
    result = wm.analyze(X.assign(y=3 * X["a"] + X["b"] ** 2), "y").shap()
    assert result.method == "interventional"
    close(result.values[:, 0, 0], 3 * (X["a"] - X["a"].mean()), 0.05)


def test_the_tunny_recipe_explains_its_own_forest_on_the_training_rows():
    X, y = draw(200, 4)
    table = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    result = wm.analyze(table, "y", recipe="tunny").shap()
    assert (result.method, result.values.shape, result.fit.n_rows) == ("path", (160, 4, 1), 40)
    assert result.to_frame()["feature"][0] == "a"
    assert result.to_frame()["share"].sum() == pytest.approx(1)
    assert not wm.analyze(table[:1], "y", recipe="tunny").shap().to_frame()["share"].any()
