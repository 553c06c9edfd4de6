import datetime
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whatmatters as wm
from tests import zoo
from whatmatters.data import sample

CURVES = ["partial_dependence", "accumulated_local_effects", "conditional_expectation"]


def table(n=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    return X.assign(twin=X.a + 0.2 * rng.normal(size=n), k=rng.integers(0, 4, n))


def additive(X):
    return np.sin(X.a) + X.b**2 + 3 * X.k


def tangled(X):
    return X.a * X.b + np.sin(X.c) + X.k * (X.a > 0)


def mixed(n=120):
    rng = np.random.default_rng(1)
    gap = np.arange(n) % 7 == 0
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n), unit="D")
    return pd.DataFrame(
        {
            "int": rng.integers(0, 1000, n),
            "single": rng.normal(size=n).astype("float32"),
            "gappy": np.where(gap, np.nan, rng.normal(size=n)),
            "nullable": pd.Series(rng.integers(0, 90, n), dtype="Int64").mask(gap),
            "bool": rng.random(n) < 0.3,
            "text": pd.Series(rng.choice(["u", "v", "w"], n)).mask(gap),
            "object": pd.Series(np.where(gap, None, rng.choice(["p", "q"], n)), dtype=object),
            "category": pd.Categorical(rng.choice(["z", "m"], n), ["z", "unseen", "m"]),
            "ordered": pd.Categorical(
                rng.choice(["lo", "mid", "hi"], n), ["lo", "mid", "hi"], True
            ),
            "time": pd.Series(days).mask(gap),
            "zoned": days.tz_localize("Asia/Tokyo"),
            "day": days.date,
            "wait": days - days.min(),
        }
    ).set_axis(np.arange(n)[::-1] * 2)


def part(value):
    """An arbitrary effect for a value of any type."""
    if pd.isna(value):
        return -5.0 if value is None else 7.0
    if isinstance(value, datetime.date):
        return value.toordinal() % 1000 / 100
    if isinstance(value, pd.Timedelta):
        return value.days / 100
    return float(sum(value.encode()) % 11) if isinstance(value, str) else np.sqrt(abs(float(value)))


def sum_of_parts(X):
    assert X.dtypes.equals(DTYPES[X.columns])
    return np.sum([[part(value) for value in X[name].array] for name in X], axis=0)


DTYPES = mixed().dtypes


def altered(X, values):
    """A copy of X with some columns, given by position, set to one value each."""
    if sparse.issparse(X):
        return type(X)(altered(X.toarray(), values))
    if not isinstance(X, np.ndarray | pd.DataFrame):
        frame = nw.from_native(X)
        for j, value in values.items():
            column = frame[:, j]
            own = column.to_pandas()
            row = np.argmax(own.isna() if pd.isna(value) else own == value)
            frame = frame.with_columns(column[[int(row)] * len(frame)])
        return frame.to_native()
    X = X.copy()
    for j, value in values.items():
        if isinstance(X, pd.DataFrame):
            X.isetitem(j, pd.Series([value] * len(X), X.index, X.dtypes.iloc[j]))
        else:
            X[:, j] = value
    return X


@pytest.mark.parametrize("name", zoo.TREES)
@pytest.mark.slow
def test_effects_equal_brute_force_over_the_zoo(name):
    try:
        case = zoo.CASES[name]()
    except zoo.Unavailable as reason:
        pytest.skip(str(reason))
    X = case.X[:25]
    ex = wm.explain(case.model, X, task="regression" if case.task == "regression" else None)
    first, last = ex.features[0], ex.features[-1]
    for scale in ["response", "raw"]:
        ask = ex._source.engine.predictor.scales[scale]
        close = {"rtol": 1e-5, "atol": 1e-5 * np.abs(ask(X)).max()}
        means, lines = ex.partial_dependence(grid=3, scale=scale), ex.ice(grid=3, scale=scale)
        for j in {0, 2, X.shape[1] - 1}:
            curve = means.curves[ex.features[j]]
            brute = np.stack([ask(altered(X, {j: v})) for v in curve.axis.values], axis=-1)
            np.testing.assert_allclose(lines.curves[ex.features[j]].lines, brute, **close)
            np.testing.assert_allclose(curve.effect[0], brute.mean(axis=1), **close)
        surface = ex.joint_dependence(last, first, grid=2, scale=scale).surfaces[last, first]
        for i in (0, -1):
            at = {X.shape[1] - 1: surface.axis.values[i], 0: surface.other.values[-1]}
            brute = ask(altered(X, at)).mean(axis=1)
            np.testing.assert_allclose(surface.effect[:, i, -1], brute, **close)


@pytest.mark.parametrize("method", CURVES[:2])
def test_an_additive_models_parts_are_recovered_in_columns_of_every_type(method):
    X = mixed()
    before = X.copy()
    frame = getattr(wm.explain(sum_of_parts, X), method)(grid=6).to_frame()
    assert list(frame) == ["feature", "value", "output", "effect", "n_rows"]
    assert frame.feature.unique().tolist() == list(X)
    for name, curve in frame.groupby("feature"):
        assert np.ptp(curve.effect - [part(value) for value in curve.value]) < 1e-9, name
        assert curve.n_rows.sum() == len(X)
        assert curve.n_rows[curve.value.isna()].sum() == X[name].isna().sum()
    pd.testing.assert_frame_equal(X, before)


@pytest.mark.parametrize("name", list(DTYPES.index))
def test_values_keep_their_columns_type_and_can_be_given_back_as_a_grid(name):
    X = mixed()[[name, "int" if name != "int" else "bool"]]
    ex = wm.explain(sum_of_parts, X)
    frame = ex.partial_dependence(name, grid=5).to_frame()
    assert frame.value.dtype == X[name].dtype == ex.ice(name, grid=2).to_frame().value.dtype
    assert frame.value.dropna().isin(X[name]).all()
    for method in CURVES:
        ours = getattr(ex, method)(name, grid=5).to_frame()
        again = getattr(ex, method)(name, grid={name: frame.value.tolist()[::-1]}).to_frame()
        np.testing.assert_allclose(again.effect[::-1], ours.effect, atol=1e-9)
        assert again.n_rows[::-1].tolist() == ours.n_rows.tolist()


def test_integers_stay_integers_beside_floats():
    frame = wm.explain(additive, table()).partial_dependence(["a", "k"]).to_frame()
    assert [repr(value) for value in frame.value[frame.feature == "k"]] == ["0", "1", "2", "3"]


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames_give_what_pandas_gives(library):
    X = mixed()[["int", "gappy", "bool", "text", "ordered", "time", "day"]]
    module = pytest.importorskip(library)
    foreign = module.from_pandas(X) if library == "polars" else module.table(dict(X.items()))

    def model(X):
        X = X if isinstance(X, pd.DataFrame) else X.to_pandas()
        return np.sum([[part(np.nan if v is None else v) for v in X[c]] for c in X], axis=0)

    ours, theirs = (wm.explain(model, Z).partial_dependence(grid=4) for Z in (foreign, X))
    for name in X:
        np.testing.assert_allclose(*(np.sort(r.curves[name].effect) for r in (ours, theirs)))


def test_sparse_rows_give_what_dense_rows_give():
    X = np.maximum(table().to_numpy(), 0)
    model = RandomForestRegressor(5, random_state=0).fit(X, X[:, 0] * X[:, 1])
    for method in [*CURVES, "ice", "joint_dependence"]:
        results = (getattr(wm.explain(model, Z), method)(grid=4) for Z in (X, sparse.csr_array(X)))
        pd.testing.assert_frame_equal(*(result.to_frame() for result in results))


def test_a_pipeline_is_explained_on_its_raw_columns():
    X = mixed()[["int", "gappy", "text", "bool"]]
    encode = make_column_transformer(
        (OneHotEncoder(), ["text", "bool"]), (SimpleImputer(), ["int", "gappy"])
    )
    model = make_pipeline(encode, RandomForestRegressor(5, random_state=0)).fit(X, sum_of_parts(X))
    for row in wm.explain(model, X).partial_dependence(grid=4).to_frame().itertuples():
        brute = model.predict(altered(X, {X.columns.get_loc(row.feature): row.value}))
        assert row.effect == pytest.approx(brute.mean())


@pytest.mark.parametrize("seed", range(20))
def test_grids_span_the_data_and_count_the_nearest_rows(seed):
    rng = np.random.default_rng(seed)
    x = np.round(rng.lognormal(size=300), rng.integers(0, 3)) * (rng.random(300) < rng.random())
    size = int(rng.integers(2, 40))
    frame = wm.explain(lambda X: X[:, 0], x[:, None]).partial_dependence(grid=size).to_frame()
    points = frame.value.to_numpy()
    assert len(points) == min(size, len(np.unique(x)))
    assert (points[0], points[-1]) == (x.min(), x.max())
    assert (np.diff(points) > 0).all()
    distance = np.abs(x[:, None] - points)
    tied = np.isclose(distance, distance.min(axis=1, keepdims=True))
    assert (tied[tied.sum(axis=1) == 1].sum(axis=0) <= frame.n_rows).all()
    assert (frame.n_rows <= tied.sum(axis=0)).all()
    assert frame.n_rows.sum() == len(x)


def test_a_grid_follows_the_quantiles():
    x = np.arange(1001.0) ** 3
    frame = wm.explain(lambda X: X[:, 0], x[:, None]).partial_dependence(grid=5).to_frame()
    assert frame.value.tolist() == np.quantile(x, [0, 0.25, 0.5, 0.75, 1]).tolist()


@pytest.mark.parametrize("method", CURVES)
def test_infinite_values_count_with_the_nearest_end(method):
    X = np.array([[-np.inf, 1, 2, 3, np.inf, np.inf, np.nan]]).T
    ex = wm.explain(lambda X: np.nan_to_num(np.clip(X[:, 0], 1, 3)), X)
    frame = getattr(ex, method)().to_frame()
    np.testing.assert_array_equal(frame.value, [1, 2, 3, np.nan])
    assert frame.n_rows.tolist() == [2, 1, 3, 1]
    np.testing.assert_allclose(frame.effect - frame.effect[3], [1, 2, 3, 0])


@pytest.mark.parametrize("method", CURVES)
def test_constant_and_empty_columns_have_one_point(method):
    ex = wm.explain(lambda X: X.a, table().assign(one=1.0, none=np.nan))
    frame = getattr(ex, method)(["one", "none"]).to_frame()
    assert frame.n_rows.tolist() == [200, 200]
    expected = 0 if method.startswith("acc") else table().a.mean()
    np.testing.assert_allclose(frame.effect, expected)


def test_a_number_of_points_keeps_the_commonest_levels_and_says_so():
    X = pd.DataFrame({"id": [f"{i:03}" for i in [*range(300), *range(200, 300)]]})
    ex = wm.explain(lambda X: X["id"].astype(float), X)
    assert len(ex.partial_dependence().to_frame()) == 300
    cut = ex.partial_dependence(grid=10)
    assert cut.to_frame().effect.tolist() == list(range(200, 300))
    assert "100 commonest levels" in repr(cut)


def test_an_unused_correlated_feature_is_flat_but_its_conditional_expectation_slopes():
    ex = wm.explain(lambda X: 2 * X.a, table(2000))
    assert np.ptp(ex.partial_dependence("twin").to_frame().effect) < 1e-12
    assert not ex.accumulated_local_effects("twin").to_frame().effect.any()
    seen = ex.conditional_expectation("twin").to_frame()
    assert np.polyfit(seen.value, seen.effect, 1)[0] == pytest.approx(2 / 1.04, abs=0.1)


def test_conditional_expectation_is_the_mean_prediction_of_the_nearest_rows():
    X = table()
    frame = wm.explain(tangled, X).conditional_expectation("k", grid={"k": [0, 3, 9]}).to_frame()
    expected = [*tangled(X).groupby(X.k > 1).mean(), np.nan]
    np.testing.assert_allclose(frame.effect, expected)


def test_ale_equals_its_definition():
    X = table()
    frame = wm.explain(tangled, X).accumulated_local_effects("a", grid=7).to_frame()
    edges = frame.value.to_numpy()
    steps = [
        (tangled(rows.assign(a=edges[k + 1])) - tangled(rows.assign(a=edges[k]))).mean()
        for k, rows in X.groupby(pd.cut(X.a, edges, labels=False, include_lowest=True))
    ]
    np.testing.assert_allclose(np.diff(frame.effect), steps)
    assert frame.effect @ frame.n_rows == pytest.approx(0, abs=1e-9)


def test_ale_ignores_what_the_model_does_far_from_the_data():
    ex = wm.explain(lambda X: X.a + 100 * (abs(X.a - X.twin) > 2), table())
    local = ex.accumulated_local_effects("a").to_frame()
    assert np.ptp(local.effect - local.value) < 1e-9
    assert np.ptp(ex.partial_dependence("a").to_frame().effect) > 50


def test_ale_keeps_its_slope_across_intervals_with_no_rows():
    ex = wm.explain(lambda X: 3 * X.a, table(30))
    frame = ex.accumulated_local_effects("a", grid={"a": np.linspace(-3, 3, 200)}).to_frame()
    inside = frame[frame.value.between(*table(30).a.agg(["min", "max"]))]
    assert np.ptp(inside.effect - 3 * inside.value) < 1e-9


def test_ale_does_not_depend_on_the_names_of_levels():
    def effects(names):
        X = table().assign(k=lambda X: np.array(names)[X.k])
        ex = wm.explain(lambda X: X.a * X.k.map(names.index).astype(float), X)
        return ex.accumulated_local_effects("k").to_frame().set_index("value").effect[names]

    np.testing.assert_allclose(effects(list("abcd")), effects(list("cadb")))


def test_ice_has_each_rows_curve_and_centred_curves_start_at_zero():
    X = table(20).set_axis(range(100, 120))
    ex = wm.explain(tangled, X)
    frame = ex.ice(["k", "a"], grid=5).to_frame()
    assert list(frame) == ["feature", "row", "value", "output", "effect"]
    assert len(frame) == 20 * (4 + 5)
    for line in frame.itertuples():
        row = X.iloc[[line.row]].assign(**{line.feature: line.value})
        assert line.effect == pytest.approx(tangled(row).item())
    start = frame.groupby(["feature", "row"], observed=True).effect.transform("first")
    centred = ex.ice(["k", "a"], grid=5, centered=True).to_frame()
    np.testing.assert_allclose(centred.effect, frame.effect - start)


def test_joint_dependence_of_all_pairs_equals_brute_force():
    X = table(40)
    ex = wm.explain(tangled, X)
    frame = ex.joint_dependence(grid={"k": [3, 1], **{c: [-1, 0, 2] for c in X.columns[:4]}})
    frame = frame.to_frame()
    assert len(frame) == 6 * 9 + 4 * 6
    for row in frame.itertuples():
        changed = X.assign(**{row.feature: row.value, row.other: row.other_value})
        assert row.effect == pytest.approx(tangled(changed).mean())
    one = ex.joint_dependence("k", "a", grid={"a": [-1, 1]}).to_frame()
    assert list(one) == ["value", "other_value", "output", "effect", "n_rows"]
    assert one.n_rows.tolist() == pd.crosstab(X.k, X.a > 0).to_numpy().ravel().tolist()
    assert list(ex.joint_dependence("b", grid=2).surfaces) == [("b", c) for c in X if c != "b"]
    turned = ex.joint_dependence(grid=4)["k", "a"].to_frame()
    pd.testing.assert_frame_equal(turned, ex.joint_dependence("k", "a", grid=4).to_frame())


@pytest.mark.parametrize("method", [*CURVES, "joint_dependence"])
def test_whole_weights_equal_repeated_rows(method):
    X, weight = table(60), np.arange(60) % 3 + 1
    grid = {name: [-3, 0, 1, 3] for name in X}
    weighted = getattr(wm.explain(tangled, X, sample_weight=weight), method)(grid=grid)
    repeated = getattr(wm.explain(tangled, X.loc[X.index.repeat(weight)]), method)(grid=grid)
    np.testing.assert_allclose(weighted.to_frame().effect, repeated.to_frame().effect, atol=1e-12)


@pytest.mark.parametrize("method", CURVES)
def test_each_subgroup_gets_the_curve_of_its_own_rows(method):
    X, grid = table(), {"a": [-4, -0.5, 0.5, 4]}
    frame = getattr(wm.explain(tangled, X), method)("a", grid=grid, by="k").to_frame()
    assert frame.by.unique().tolist() == [0, 1, 2, 3]
    for k, curve in frame.groupby("by"):
        alone = getattr(wm.explain(tangled, X[X.k == k]), method)("a", grid=grid).to_frame()
        np.testing.assert_allclose(curve[["effect", "n_rows"]], alone[["effect", "n_rows"]])


@pytest.mark.parametrize(
    ("values", "sizes"),
    [
        ([*range(1, 101), np.nan], {"≤ 25": 25, "(25, 50]": 25, "(50, 75]": 25, "> 75": 25}),
        ([0] * 90 + [*range(1, 11)], {"≤ 0": 90, "> 0": 10}),
        ([*range(10)] + [99] * 90, {"≤ 9": 10, "> 9": 90}),
    ],
)
def test_a_number_makes_subgroups_at_its_quartiles(values, sizes):
    X = pd.DataFrame({"a": 1.0, "b": values})
    frame = wm.explain(lambda X: X.a, X).partial_dependence("a", by="b").to_frame()
    assert frame.dropna().set_index("by").n_rows.to_dict() == sizes
    assert frame.n_rows.sum() == len(X)


@pytest.mark.parametrize("name", list(DTYPES.index))
def test_any_column_can_make_subgroups(name):
    X = mixed()
    frame = wm.explain(lambda X: X["int"], X).partial_dependence("bool", by=name).to_frame()
    assert np.average(frame.effect, weights=frame.n_rows) == pytest.approx(X["int"].mean())
    assert frame.n_rows[frame.by.isna()].sum() == X[name].isna().sum()


@pytest.mark.parametrize("method", [*CURVES, "joint_dependence"])
def test_results_do_not_depend_on_the_pieces(method, monkeypatch):
    call = getattr(wm.explain(tangled, table().sort_values("k")), method)
    options = {"grid": 4} | ({"by": "k"} if method in CURVES else {})
    whole = call(**options).to_frame()
    monkeypatch.setattr(sample, "PIECE_CELLS", 1)
    monkeypatch.setattr(sample, "PIECE_ROWS", 70)
    pd.testing.assert_frame_equal(call(**options).to_frame(), whole)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("model", "clipped"),
    [
        (HistGradientBoostingClassifier(max_iter=10), False),
        (RandomForestClassifier(10, random_state=0), True),
    ],
)
def test_logits_are_averaged_row_by_row_and_a_forests_zeros_are_clipped(model, clipped, n_classes):
    X = table()
    model.fit(X, pd.qcut(tangled(X), n_classes, labels=False))
    ex, grid = wm.explain(model, X), {"a": [-1.0, 1.0]}
    logs = np.log([np.maximum(model.predict_proba(X.assign(a=a)), 1e-6) for a in grid["a"]]).T
    logits = logs[1:] - logs[:1] if n_classes == 2 else logs - logs.mean(axis=0)
    result = ex.partial_dependence("a", grid=grid, scale="logit")
    np.testing.assert_allclose(result.to_frame().effect, logits.mean(axis=1).ravel(), atol=1e-8)
    lines = ex.ice("a", grid=grid, scale="logit").to_frame()
    np.testing.assert_allclose(lines.effect, logits.ravel(), atol=1e-8)
    assert ("clipped" in repr(result)) == clipped


def test_the_logit_is_not_the_raw_score_under_exponential_loss():
    X = table()
    model = GradientBoostingClassifier(loss="exponential", n_estimators=10).fit(X, tangled(X) > 0)
    ex = wm.explain(model, X)
    raw, logit = (ex.partial_dependence("a", scale=s).to_frame().effect for s in ("raw", "logit"))
    np.testing.assert_allclose(logit, 2 * raw, atol=1e-9)


def test_small_probabilities_of_a_smooth_model_are_not_clipped():
    def model(X):
        return softmax(np.column_stack([8 * X.a, 0 * X.a, -X.b]), axis=1)

    ex = wm.explain(model, table(), task="classification", classes=["p", "q", "r"])
    frame = ex.partial_dependence("a", grid={"a": [-3, 3]}, scale="logit").to_frame()
    assert np.diff(frame.effect[frame.output == "p"]) == pytest.approx(48 * 2 / 3)


def brute_h(model, X, weight):
    def dependence(names):
        means = np.array(
            [np.average(model(X.assign(**row[names])), weights=weight) for _, row in X.iterrows()]
        )
        return means - np.average(means, weights=weight)

    def h(joint, *parts):
        above = np.average((dependence(joint) - sum(map(dependence, parts))) ** 2, weights=weight)
        return above / np.average(dependence(joint) ** 2, weights=weight), above**0.5

    return h


@pytest.mark.parametrize("kind", ["function", "boosting", "forest logit"])
def test_h_equals_its_definition(kind):
    full = table().drop(columns="twin").astype(float)
    X, weight, model, ask, scale = full[:12], np.arange(12) % 3 + 0.5, tangled, tangled, "raw"
    if kind == "boosting":
        model = HistGradientBoostingRegressor(max_iter=8).fit(full, tangled(full))
        ask = model.predict
    elif kind == "forest logit":
        model, scale = (
            RandomForestClassifier(3, random_state=0).fit(full, tangled(full) > 1),
            "logit",
        )

        def ask(X):
            return np.log(np.maximum(model.predict_proba(X), 1e-6)) @ [-1, 1]

    result = wm.explain(model, X, sample_weight=weight).interactions(scale=scale)
    h, frame = brute_h(ask, X, weight), result.to_frame()
    assert list(frame) == ["feature", "other", "output", "h2", "strength"]
    assert len(frame) == 6
    assert frame.strength.is_monotonic_decreasing
    for row in frame[:3].itertuples():
        expected = h([row.feature, row.other], [row.feature], [row.other])
        assert (row.h2, row.strength) == pytest.approx(expected, abs=1e-8)
    for row in result.overall[:2].itertuples():
        expected = h(list(X), [row.feature], list(X.columns.drop(row.feature)))
        assert (row.h2, row.strength) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("kind", ["function", "stumps"])
def test_an_additive_model_has_no_interaction(kind):
    X, model = table(80), lambda X: additive(X) + 1e6
    if kind == "stumps":
        model = HistGradientBoostingClassifier(max_depth=1, max_iter=30).fit(X, additive(X) > 5)
    result = wm.explain(model, X).interactions()
    assert not result.to_frame()[["h2", "strength"]].to_numpy().any()
    assert not result.overall.h2.any()
    assert (result.n_rows, result.notes) == (80, ())


def test_a_sigmoid_makes_an_additive_model_look_interactive():
    result = wm.explain(lambda X: expit(3 * X.a + 3 * X.b), table(80)).interactions()
    assert result.to_frame().h2[0] > 0.02


def test_interactions_say_when_they_sample_rows_or_leave_out_features(monkeypatch):
    monkeypatch.setattr("whatmatters.effects.interactions._MAX_FEATURES", 2)
    monkeypatch.setattr("whatmatters.engines.base.Engine.pair_rows", lambda *_: 50)
    result = wm.explain(lambda X: (X.b + 1) * X.k, table()).interactions()
    assert result.to_frame()[["feature", "other"]].to_numpy().tolist() == [["b", "k"]]
    assert "50 of the 200 rows" in repr(result)
    assert "2 of 5 features" in repr(result)


def test_one_feature_has_no_pairs():
    result = wm.explain(lambda X: X.a, table(30)[["a"]]).interactions()
    assert result.to_frame().empty
    assert result.overall.h2.tolist() == [0]


@pytest.mark.parametrize("method", [*CURVES, "ice", "joint_dependence", "interactions"])
def test_results_pickle_without_the_model_and_name_their_scale(method):
    result = getattr(wm.explain(lambda X: tangled(X), table(20)), method)(scale="raw")
    again = pickle.loads(pickle.dumps(result))
    changed = again.to_frame()
    changed.iloc[:, -1] *= 0
    pd.testing.assert_frame_equal(again.to_frame(), result.to_frame())
    assert "raw scale" in repr(again)
    assert "raw scale" in again._repr_html_()
    assert len(repr(again).splitlines()) < 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "twn"}, "no feature named 'twn'. Did you mean 'twin'"),
        ({"grid": {"twn": [1]}}, "Did you mean 'twin'"),
        ({"by": "twn"}, "Did you mean 'twin'"),
        ({"grid": {"a": []}}, "grid for 'a' is empty"),
        ({"grid": {}}, "grid is empty"),
        ({"grid": 0}, "number of points from 2"),
        ({"grid": []}, "number of points from 2"),
        ({"grid": {"a": 1.0}}, "Give a list"),
        ({"grid": {"a": ["high"]}}, "cannot hold"),
        ({"grid": {"k": [0.5]}}, "cannot hold"),
        ({"scale": "logit"}, "needs class probabilities"),
        ({"scale": "odds"}, "scale must be one of"),
    ],
)
def test_bad_arguments_get_clear_errors(options, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(additive, table()).partial_dependence(**options)


def test_a_pair_needs_two_features():
    with pytest.raises(ValueError, match="two different features"):
        wm.explain(additive, table()).joint_dependence("a", "a")


def test_an_ice_request_too_large_for_memory_is_refused():
    X = np.random.default_rng(0).random((50_000, 2))
    with pytest.raises(ValueError, match=r"too much memory.*smaller grid"):
        wm.explain(LinearRegression().fit(X, X[:, 0]), X).ice(grid=5000)


def test_a_log_scaled_parameter_gets_a_log_axis_and_a_stepped_one_keeps_its_steps():
    optuna = pytest.importorskip("optuna")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(
        lambda t: (
            np.log(t.suggest_float("rate", 1e-5, 1, log=True)) + t.suggest_int("n", 0, 9, step=3)
        ),
        n_trials=40,
    )
    result = wm.analyze(study).partial_dependence()
    assert [curve.axis.log for curve in result[["rate", "n"]].curves.values()] == [True, False]
    assert result["n"].to_frame().value.tolist() == [0, 3, 6, 9]
    assert result["rate"].plot().get_xscale() == "log"


def test_every_column_of_the_credit_table_has_a_curve(data):
    X = pd.read_parquet(data / "credit.parquet")
    y = X.pop("Status")
    model = HistGradientBoostingClassifier(max_iter=10).fit(X, y)
    frame = wm.explain(model, X).partial_dependence(grid=3).to_frame()
    assert frame.feature.nunique() == 13
    for row in frame.itertuples():
        brute = model.predict_proba(altered(X, {X.columns.get_loc(row.feature): row.value}))
        assert row.effect == pytest.approx(brute[:, 1].mean())


def test_centred_logits_sum_to_zero_over_the_nine_occupations(data):
    X = pd.read_parquet(data / "marketing.parquet").dropna(subset="Occupation")
    y = X.pop("Occupation")
    model = HistGradientBoostingClassifier(max_iter=15, max_leaf_nodes=6).fit(X, y)
    frame = wm.explain(model, X[::10]).partial_dependence("Age", scale="logit").to_frame()
    effects = frame.pivot(index="value", columns="output", values="effect")
    assert effects.shape[1] == 9
    np.testing.assert_allclose(effects.sum(axis=1), 0, atol=1e-12)
    assert effects.Retired.idxmax() == effects.index.max()
    assert effects.Student.iloc[:2].min() > effects.Student.iloc[2:].max()


def test_house_age_matters_only_where_occupancy_is_low(data):
    lightgbm = pytest.importorskip("lightgbm")
    X = pd.read_parquet(data / "california.parquet")
    y = X.pop("MedHouseVal")
    model = lightgbm.LGBMRegressor(
        objective="huber", n_estimators=800, num_leaves=6, verbose=-1, n_jobs=1
    )
    ex = wm.explain(model.fit(X, y), X[::20])
    income = ex.partial_dependence("MedInc", grid=8).to_frame().effect
    assert income.is_monotonic_increasing
    assert np.ptp(income) > 2
    grid = {"AveOccup": [1.7, 3.0, 4.0], "HouseAge": [10, 50]}
    rise = np.diff(ex.joint_dependence(*grid, grid=grid).to_frame().effect)[::2]
    assert rise[0] > 0.3
    assert np.abs(rise[1:]).max() < rise[0] / 3


def test_spam_log_odds_rise_with_remove_and_fall_with_edu_and_hp(data):
    X = pd.read_parquet(data / "spambase.parquet").drop(columns="test")
    y = X.pop("spam")
    model = HistGradientBoostingClassifier(max_leaf_nodes=5).fit(X, y)
    signs = {"!": 1, "remove": 1, "edu": -1, "hp": -1}
    signs = {next(c for c in X if c.split("_")[-1] == word): sign for word, sign in signs.items()}
    grid = {name: [0, 1] for name in signs}
    result = wm.explain(model, X[::5]).partial_dependence(list(signs), grid=grid, scale="logit")
    for name, sign in signs.items():
        assert sign * np.diff(result[name].to_frame().effect) > 1
