import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.optimize import approx_fprime
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.model_selection import KFold, cross_val_score
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm
from whatmatters.errors import TooFewRows
from whatmatters.screening.columns import guess_task
from whatmatters.statistics.kriging import Process


def analyze(data, target="y", **options):
    return wm.analyze(data, target, n_jobs=1, **options)


def mixed(n=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n),
            "colour": rng.choice(["red", "green", "blue"], n),
            "flag": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 100, n), "D"),
            "gappy": np.where(rng.random(n) < 0.3, np.nan, rng.random(n)),
            "inert": rng.random(n),
        }
    )
    steps = 2 * (frame["colour"] == "red") + 2 * frame["flag"] + 2 * frame["gappy"].isna()
    late = 2 * (frame["day"] > "2020-02-20")
    return frame.assign(y=frame["size"] + steps + late + 0.2 * rng.normal(size=n))


def verdicts(ex):
    return ex.permutation_importance().to_frame().set_index("feature")["verdict"]


def importance(ex):
    return ex.permutation_importance().to_frame().set_index("feature")["importance"].sort_index()


@pytest.mark.parametrize("n", [300, 1200])
def test_strings_flags_dates_and_gaps_are_all_learnt(n):
    frame = mixed(n)
    before = frame.copy()
    ex = analyze(frame)
    found = verdicts(ex)
    assert ex.fit.score > 0.9
    assert set(found.index[found == "matters"]) == {"size", "colour", "flag", "day", "gappy"}
    assert ex._source.data.table.native.astype(object).equals(frame.iloc[:, :-1].astype(object))
    assert frame.equals(before)


def test_every_kind_of_table_gives_the_same_answer(tmp_path):
    frame = mixed(120)
    frame.to_parquet(tmp_path / "t.parquet")
    expected = importance(analyze(frame))
    arrow_backed = frame.convert_dtypes(dtype_backend="pyarrow")
    tables = pl.from_pandas(frame), pa.table(frame), frame.astype(object), frame.convert_dtypes()
    for data in (*tables, arrow_backed, tmp_path / "t.parquet", frame.set_axis([7] * 120)):
        np.testing.assert_allclose(importance(analyze(data)), expected, atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda k: [decimal.Decimal(int(i)) / 8 for i in k],
        lambda k: [datetime.date(2020, 1, 1) + datetime.timedelta(int(i)) for i in k],
        lambda k: pd.to_datetime(k, unit="D", utc=True).tz_convert("Asia/Tokyo"),
        lambda k: pd.to_timedelta(k, "s"),
        lambda k: pd.to_datetime(k, unit="D").to_period("D"),
        lambda k: pd.to_datetime(k, unit="D").strftime("%Y-%m-%d"),
        lambda k: [" ", *(f"{i / 8}" for i in k[1:])],
        lambda k: pd.Categorical(k // 50, ordered=True),
        lambda k: [(1, "a", None, 2.5)[i // 125] for i in k],
        lambda k: np.where(k > 490, np.inf, k),
        lambda k: k * 1e-300,
        lambda k: k * 1e300,
    ],
)
def test_unusual_columns_are_learnt(convert):
    k = np.random.default_rng(0).integers(0, 500, 100)
    assert analyze(pd.DataFrame({"x": convert(k), "y": k / 7})).fit.score > 0.7


def test_identifiers_text_and_constants_are_left_out_and_features_are_not():
    rng, n = np.random.default_rng(0), 200
    frame = pd.DataFrame(
        {
            "row": np.arange(n) + 1,
            "customerId": rng.choice(10**6, n, replace=False),
            "code": [f"c{i}" for i in range(n)],
            "remark": [f"remark number {i} is long" for i in range(n)],
            "same": 3,
            "empty": None,
            "lists": [[i] for i in range(n)],
            "unique float": np.sort(rng.random(n)),
            "factorial": np.repeat(np.arange(10), 20),
            "paid": rng.choice(10**6, n, replace=False),
            "shuffled levels": rng.permutation(n),
            "record no.": rng.permutation(n),
            "serial": np.arange(n) + 1001,
            "year": np.arange(n) + 1800,
            "only or gap": rng.choice([1, np.nan], n),
            "y": rng.random(n),
        }
    )
    assert analyze(frame).left_out == {
        **dict.fromkeys(["row", "customerId", "code", "record no.", "serial"], "identifier"),
        **dict.fromkeys(["same", "empty"], "constant"),
        "remark": "free text",
        "lists": "not single values",
    }
    named = ("row", "code", "same", "empty")
    ex = analyze(frame, features=named)
    assert ex.features == named and not ex.left_out
    assert ex.fit.score < 0.05


def test_rows_are_counted_by_the_reason_for_leaving_them_out():
    frame = mixed(60)
    frame.loc[:4, "y"] = [np.nan, np.nan, np.nan, np.inf, -np.inf]
    fit = analyze(frame).fit
    assert (fit.n_rows, fit.dropped) == (55, {"missing target": 3, "infinite target": 2})


@pytest.mark.parametrize(
    ("values", "task"),
    [
        ([0.0, 1.0] * 50, "classification"),
        (["a", "b", "c"] * 50, "classification"),
        ([0] * 50 + [1] * 50 + [2], "classification"),
        (list(range(10)) * 20, "classification"),
        (np.random.default_rng(0).poisson(2, 300), "regression"),
        ([10, 20, 40] * 50, "regression"),
        (list(range(30)) * 20, "regression"),
    ],
)
def test_the_task_is_guessed(values, task):
    assert guess_task(pd.Series(values)) == task


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 1.0}, {}, "'y' is constant"),
        ({}, {"target": "sise"}, "Did you mean 'size'"),
        ({}, {"target": None}, "Name the column"),
        ({}, {"target": "day"}, "must be numbers or classes"),
        ({}, {"target": "colour", "task": "regression"}, "needs numbers"),
        ({}, {"task": "classification"}, "too many to be classes"),
        ({}, {"task": "ranking"}, "task must be"),
        ({}, {"recipe": "tuna"}, "recipe must be"),
        ({}, {"features": ["y", "size"]}, "is the target"),
        ({}, {"features": ["color"]}, "Did you mean 'colour'"),
        ({}, {"features": []}, "features is empty"),
        ({}, {"cluster": [1, 2]}, "has 2"),
        ({}, {"cluster": pd.Series(range(40), range(1, 41))}, "different pandas indexes"),
        ({}, {"feasible_only": True}, "is for a study"),
    ],
)
def test_bad_input_gets_a_clear_error(change, options, message):
    with pytest.raises(ValueError, match=message):
        analyze(mixed(40).assign(**change), **options)


def test_nothing_to_learn_from_is_refused():
    with pytest.raises(TooFewRows, match="9 can be used"):
        analyze(mixed(9))
    with pytest.raises(ValueError, match=r"No column is left.*'a': constant"):
        analyze(pd.DataFrame({"a": 1, "y": np.arange(20.0)}))
    with pytest.raises(TypeError, match="use explain"):
        analyze(DecisionTreeRegressor())


def test_the_target_may_be_typed_in_another_case():
    assert analyze(mixed(40), "SIZE")._source.engine.predictor.outputs("response") == ("size",)


@pytest.mark.parametrize("common", [["a"], ["a", "b"]])
def test_a_class_of_one_row_is_survived(common):
    frame = mixed(100).assign(y=lambda f: np.where(f["flag"], common[0], common[-1]))
    frame.loc[0, "y"] = "rare"
    ex = analyze(frame)
    assert ex._source.engine.predictor.targets[0].classes == (*common, "rare")
    assert np.isfinite(ex.permutation_importance(loss="log_loss").to_frame()["importance"]).all()
    assert (ex.fit.score > 0.9) == (len(common) == 2)


def test_many_levels_are_learnt_and_do_not_leak():
    rng, n = np.random.default_rng(0), 3000
    shop, other = rng.integers(0, 300, (2, n))
    frame = pd.DataFrame({"shop": shop.astype(str), "other": other.astype(str)})
    ex = analyze(frame.assign(y=rng.normal(size=300)[shop] + 0.3 * rng.normal(size=n)))
    assert ex.fit.score > 0.8
    assert verdicts(ex).eq("matters").to_dict() == {"shop": True, "other": False}
    assert -0.02 < analyze(frame.assign(y=rng.normal(size=n))).fit.score < 0.005


def test_folds_judge_every_row_once_and_keep_clusters_and_copies_together():
    frame = mixed(100).assign(site=np.arange(100) // 4)
    frame = pd.concat([frame, frame.head(8).assign(site=99)])
    ex = analyze(frame, cluster="site")
    assert ex.left_out == {"site": "cluster"} and len(ex._source.folds) == 5
    sites = frame.groupby("size")["site"].min()
    for part in ex._source.folds:
        held, seen = (set(sites[s.table.native["size"]]) for s in (part.data, part.learner.train))
        assert not held & seen and len(part.data) + len(part.learner.train) == len(frame)
    judged = np.concatenate([part.data.y[0] for part in ex._source.folds])
    assert sorted(judged) == sorted(frame["y"])


@pytest.mark.parametrize("classes", [False, True])
def test_copied_rows_of_noise_show_no_skill(classes):
    noise = np.random.default_rng(1).normal(size=100)
    ex = analyze(pd.concat([mixed(100).assign(y=noise > 0 if classes else noise)] * 4))
    assert ex.fit.score < 0.05 and "matters" not in set(verdicts(ex))


def test_rows_that_repeat_by_chance_are_not_held_out_together():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 5, (2, 1200))
    y = rng.normal(size=(5, 5))[a, b] + 0.1 * rng.normal(size=1200)
    assert analyze(pd.DataFrame({"a": a, "b": b, "y": y})).fit.score > 0.95


@pytest.mark.parametrize("n", [80, 1100])
def test_a_folds_model_does_not_move_with_the_truth_of_its_own_rows(n):
    u = np.random.default_rng(0).random((n, 2))
    frame = pd.DataFrame({"a": u[:, 0], "b": u[:, 1], "y": np.sin(4 * u[:, 0]) + u[:, 1]})
    first = analyze(frame)._source.folds[0]
    own = frame["a"].isin(first.data.column(0))
    second = analyze(frame.assign(y=frame["y"] + 1e-3 * own))._source.folds[0]
    assert (second.data.y > first.data.y).all()
    before, after = (part.engine.predict(part.data.table, "raw") for part in (first, second))
    np.testing.assert_array_equal(before, after)


def test_a_feature_that_is_constant_in_each_of_a_few_clusters_has_donors():
    site = np.arange(120) // 20
    frame = pd.DataFrame({"height": site**2, "y": site + np.random.default_rng(0).random(120)})
    assert verdicts(analyze(frame, cluster=site))["height"] != "unused"


@pytest.mark.parametrize("n", [60, 1100])
def test_offset_scale_sign_row_order_and_labels_change_nothing(n):
    frame = mixed(n)
    labels = frame["colour"].map({"red": "a", "green": "z", "blue": "m"})
    other = frame.assign(y=1e4 - 50 * frame["y"], colour=labels).sample(frac=1, random_state=0)
    np.testing.assert_allclose(
        importance(analyze(other)) / 2500, importance(analyze(frame)), atol=1e-6
    )


def test_threads_change_nothing():
    frame = mixed(2000).assign(y=lambda f: f["y"] > 3)
    assert importance(wm.analyze(frame, "y", n_jobs=2)).equals(importance(analyze(frame)))


def test_smooth_data_get_the_process_and_steps_get_trees():
    u = pd.DataFrame(np.random.default_rng(0).random((150, 3)), columns=["a", "b", "c"])
    smooth = analyze(u.assign(y=np.sin(4 * u["a"]) * u["b"]))
    assert smooth.engine == "stages" and smooth.fit.score > 0.999
    assert smooth.impurity_importance().to_frame()["feature"].iloc[-1] == "c"
    assert analyze(u.assign(y=3.0 * (u["a"] > 0.5) + (u["b"] > 0.3))).engine == "trees"


def test_the_process_is_scikit_learns_with_the_same_settings():
    rng = np.random.default_rng(0)
    u, new = rng.random((2, 60, 2))
    y = np.sin(5 * u[:, 0]) + u[:, 1] + 0.05 * rng.normal(size=60)
    model = analyze(pd.DataFrame(u).assign(y=y))._source.engine.predictor.model
    kernel = Matern(model.length_scales * np.ptp(u, axis=0), nu=2.5)
    noise = np.exp(model.process.settings[-1])
    peer = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None, normalize_y=True)
    np.testing.assert_allclose(
        model.predict(pd.DataFrame(new))[0], peer.fit(u, y).predict(new), atol=1e-5
    )


def test_the_likelihoods_gradient_is_its_slope():
    rng = np.random.default_rng(0)
    given = rng.random((30, 4)), np.array([0, 1, 1, 2]), rng.normal(size=30)
    settings = np.array([-1, 0.3, 0.8, -2])
    slope = approx_fprime(settings, lambda s: Process(*given, s).objective()[0], 1e-6)
    np.testing.assert_allclose(Process(*given, settings).objective()[1], slope, rtol=1e-3)


def test_the_first_boosted_tree_splits_as_scikit_learns_does():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 20, (1500, 3)).astype(float))
    X[1] = X[1].mask(rng.random(1500) < 0.2)
    y = 6 * (X[1].fillna(0) > 7) + 2 * (X[2] > 12) + 0.1 * rng.normal(size=1500)
    model = analyze(X.assign(y=y))._source.engine.trees
    trees = model.trees
    peer = DecisionTreeRegressor(max_depth=2).fit(X, y).tree_
    ours, theirs = (
        [0, left[0], right[0]]
        for left, right in [(trees.left, trees.right), (peer.children_left, peer.children_right)]
    )
    assert model.source[trees.feature[ours]].tolist() == peer.feature[theirs].tolist()
    assert trees.threshold[ours] == pytest.approx(peer.threshold[theirs] + 1e-6, abs=1e-12)
    assert trees.growth().cover[ours].tolist() == peer.n_node_samples[theirs].tolist()
    assert trees.missing_left[0]


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_the_trees_engine_reproduces_the_boosted_model(n_classes):
    frame = mixed(1100).assign(shop=lambda f: (f["y"] * 3).round().astype(str))
    if n_classes:
        frame["y"] = pd.qcut(frame["y"], n_classes, labels=list("wxyz")[:n_classes])
    whole = analyze(frame)._source.stand_in("impurity")
    assert whole.engine.name == "trees"
    for scale, ask in whole.engine.predictor.scales.items():
        table = whole.data.table
        np.testing.assert_allclose(whole.engine.predict(table, scale), ask(table.native), atol=1e-9)


def test_boosting_predicts_as_well_as_scikit_learns(data):
    frame = pd.read_parquet(data / "california.parquet").sample(6500, random_state=0)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    folds = KFold(5, shuffle=True, random_state=0)
    peer = cross_val_score(HistGradientBoostingRegressor(random_state=0), X, y, cv=folds).mean()
    assert analyze(frame, y.name).fit.score > peer - 0.015


def test_titanic(data):
    ex = analyze(data / "titanic.csv", "Survived")
    assert set(ex.left_out) == {"PassengerId", "Name", "Ticket", "Cabin"}
    assert ex.fit.grade == "good" and verdicts(ex).index[:3].tolist() == ["Sex", "Pclass", "Age"]


@pytest.mark.parametrize("by", [None, "side"])
@pytest.mark.parametrize(
    "method", ["partial_dependence", "accumulated_local_effects", "conditional_expectation"]
)
def test_every_curve_has_a_band_that_narrows_with_the_noise(method, by):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(1100), "side": rng.choice(["l", "r"], 1100)})
    widths = []
    for noise in 0.1, 1:
        ex = analyze(frame.assign(y=3 * frame["a"] + noise * rng.normal(size=1100)))
        curve = getattr(ex, method)("a", by=by).to_frame()
        assert (curve["low"] < curve["effect"]).all() and (curve["effect"] < curve["high"]).all()
        widths.append((curve["high"] - curve["low"]).median())
    assert widths[0] < widths[1] / 2


def test_a_band_holds_the_error_of_the_class_rate_which_stratified_folds_hide():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.integers(2, size=1000), "b": rng.normal(size=1000)})
    frame["y"] = rng.random(1000) < 0.3 + 0.3 * frame["a"]
    curve = wm.analyze(frame, "y").partial_dependence("b").to_frame()
    of_rate = 1.96 * frame["y"].std() / 1000**0.5
    assert (curve["high"] - curve["effect"]).min() > 0.85 * of_rate


def test_values_in_place_of_the_targets_name_get_a_clear_error():
    frame = mixed(40)
    with pytest.raises(TypeError, match="name of a column"):
        wm.analyze(frame, frame["size"])
