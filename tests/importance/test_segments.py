"""`by=` on permutation importance and SHAP."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import KFold, RepeatedKFold

import whatmatters as wm

METHODS = ["permutation_importance", "shap"]


def model(X):
    return X["a"] * np.where(X["shop"] == "north", 3, 1) + X["b"]


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), rng.permutation(n) + 1000, ["a", "b", "noise"])
    X["shop"] = rng.choice(["north", "south", None], n)
    return X, model(X) + rng.normal(size=n)


def segments(frame, labels):
    for label, own in frame.groupby("by", dropna=False):
        rows = labels.isna() if pd.isna(label) else labels == label
        yield own.set_index("feature"), rows.to_numpy(bool, na_value=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_repeats": "all"},
        {"loss": "r2"},
        {"conditional": True},
        {"groups": {"g": ["a", "b"]}},
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_segments_permutation_importance_is_that_of_its_rows_alone(options, is_weighted):
    X, y = table(120)
    beside = (
        {"sample_weight": 1 + np.arange(120) % 3, "cluster": np.arange(120) // 2}
        if is_weighted
        else {}
    )
    frame = (
        wm.explain(model, X, y, **beside).permutation_importance(by="shop", **options).to_frame()
    )
    assert frame["by"].nunique(dropna=False) == 3
    for own, rows in segments(frame, X["shop"]):
        ex = wm.explain(model, X[rows], y[rows], **{k: v[rows] for k, v in beside.items()})
        plain = ex.permutation_importance(**options).to_frame().set_index("feature")
        columns = ["importance", "low", "high", "std", "p_value", "share"]
        assert_allclose(own[columns], plain.loc[own.index, columns], atol=1e-9)
        assert set(own["n_rows"]) == {rows.sum()}


@pytest.mark.parametrize("keep_values", [True, False])
def test_a_segments_shap_importance_is_the_mean_size_in_its_rows(keep_values):
    X, y = table()
    ex = wm.explain(model, X, y, sample_weight=(weight := 1 + np.arange(300) % 2))
    sizes = ex.shap(background=X[:9]).contributions().abs()
    frame = ex.shap(by="shop", background=X[:9], keep_values=keep_values).to_frame()
    for own, rows in segments(frame, X["shop"]):
        values, share = sizes[rows][own.index], weight[rows] / weight[rows].sum()
        assert_allclose(own["importance"], mean := share @ values)
        margin = 1.96 * np.sqrt(share**2 @ (values - mean) ** 2)
        # Below, Student's quantile is a little larger. Above, the sizes' skew adds more.
        below, above = mean - own["low"], own["high"] - mean
        assert ((margin <= below) & (below <= 1.1 * margin) & (below <= above + 1e-12)).all()
        assert (above <= 2 * margin).all()


@pytest.mark.parametrize("method", METHODS)
def test_the_feature_that_one_segment_leans_on_is_named_and_no_other(method):
    X, y = table()
    result = getattr(wm.explain(model, X, y), method)(by="shop")
    found = result.differences.query("differs and feature != 'shop'")
    assert (
        set(zip(found["feature"], found["by"], strict=True)) == {("a", "north")} and len(found) == 2
    )
    assert "leans on a more where shop is north than where it is" in repr(result)
    assert "No difference between the segments" in repr(result["b"])
    assert len(result.top(1).to_frame()) == 3
    ax = result.plot()
    assert ax.get_yticklabels()[0].get_text() == "a *"
    assert [t.get_text().split()[0] for t in ax.get_legend().texts] == ["north", "south", "missing"]
    plt.close("all")


def test_differences_allow_for_their_number():
    X, y = table(3000)
    result = wm.explain(model, X, y).permutation_importance(by="shop")
    own = result.to_frame().query("feature == 'b'").set_index("by").loc[["north", "south"]]
    pair = result["b"].differences.dropna().iloc[0]
    assert_allclose(
        pair["difference"], own["importance"][pair["by"]] - own["importance"][pair["other"]]
    )
    plain = np.hypot(*(own["high"] - own["low"]))
    wider = stats.norm.ppf(1 - 0.025 / 6) / 1.96  # two features move, in three pairs
    assert_allclose(pair["high"] - pair["low"], plain * wider, rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_labels_give_what_their_column_does(method):
    X, y = table(90)
    ask = getattr(wm.explain(model, X, y), method)
    expected = ask(by="shop").to_frame()["importance"]
    polars = pytest.importorskip("polars")
    for labels in (
        X["shop"],
        X["shop"].tolist(),
        X["shop"].astype("category"),
        polars.from_pandas(X["shop"]),
    ):
        assert_allclose(ask(by=labels).to_frame()["importance"], expected)
    curves = wm.explain(model, X).partial_dependence("a", by="b").to_frame()
    assert ask(by="b").to_frame()["by"].unique().tolist() == curves["by"].unique().tolist()
    for bad, message in [
        ("shops", "Did you mean 'shop'"),
        (["shop", "a"], "one label for each of the 90 rows"),
        (X["shop"].sort_index(), "different pandas indexes"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask(by=bad)


@pytest.mark.parametrize("method", METHODS)
def test_a_segment_of_one_row_gets_no_interval(method):
    X, y = table(60)
    result = getattr(wm.explain(model, X, y), method)(by=["lone"] + ["rest"] * 59)
    frame = result.to_frame().set_index("by")
    assert frame.loc["lone", "high"].isna().all() and frame.loc["rest", "high"].notna().all()
    assert not result.differences["differs"].any() and result.plot()
    plt.close("all")


def test_a_segment_with_one_class_does_not_spoil_the_others_auc():
    X, y = table()
    y = (y > 0) | (X["shop"] == "south")
    ex = wm.explain(lambda X: 1 / (1 + np.exp(-model(X))), X, y, task="classification")
    result = ex.permutation_importance(by="shop", loss="roc_auc")
    frame = result["a"].to_frame().set_index("by")
    assert np.isnan(frame["importance"]["south"]) and frame["low"]["north"] > 0
    assert "Not measured for 'south'" in repr(result)


@pytest.mark.parametrize("method", METHODS)
def test_copies_of_a_row_in_one_cluster_do_not_narrow_an_interval(method):
    X, y = table(90)
    again = np.arange(90).repeat(5)
    ex = wm.explain(model, X.iloc[again], y.iloc[again], cluster=again)
    few, many = (
        getattr(e, method)(by="shop")["b"].to_frame() for e in (wm.explain(model, X, y), ex)
    )
    assert_allclose(many["high"] - many["low"], few["high"] - few["low"], rtol=0.35)


@pytest.mark.parametrize("method", METHODS)
def test_segments_may_be_the_clusters_themselves(method):
    X, y = table()
    shop = X["shop"].fillna("other")
    own, plain = (
        getattr(wm.explain(model, X, y, cluster=c), method)(by=shop) for c in (shop, False)
    )
    pd.testing.assert_frame_equal(own.to_frame(), plain.to_frame())


@pytest.mark.slow
@pytest.mark.parametrize(("n", "recipe"), [(60, None), (900, None), (300, "tunny")])
@pytest.mark.parametrize("method", METHODS)
def test_labels_follow_their_rows_through_analyze(method, n, recipe):
    X, y = table(n)
    data = X.fillna("east").assign(y=y.mask(np.arange(n) % 7 == 0))
    ask = getattr(wm.analyze(data, "y", recipe=recipe), method)
    result = ask(by=data["shop"].to_numpy())
    assert_allclose(result.to_frame()["importance"], ask(by="shop").to_frame()["importance"])
    assert result["a"].to_frame().set_index("by")["importance"].idxmax() == "north"
    if n == 900:
        assert set(result.differences.query("differs")["feature"]) - {"shop"} == {"a"}


def test_new_rows_have_segments_of_their_own():
    X, _ = table(60)
    ex, team = wm.explain(model, X), np.arange(20) % 2
    result = ex.shap(X[:20].assign(team=team), by="team")["a"].to_frame()
    assert_allclose(
        result["importance"], ex.shap(X[:20]).contributions()["a"].abs().groupby(team).mean()
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"n_repeats": "all"}, {"keep_values": False}])
def test_a_dask_frame_has_the_same_segments(options):
    dd = pytest.importorskip("dask.dataframe")
    X, y = (part.sort_index() for part in table(90))
    X["shop"] = X["shop"].fillna("east").astype("category")
    method = "shap" if "keep_values" in options else "permutation_importance"
    pair = (X, y), [dd.from_pandas(part, 3) for part in (X, y)]
    own, far = (getattr(wm.explain(model, *rows), method)(by="shop", **options) for rows in pair)
    assert_allclose(own.to_frame()["importance"], far.to_frame()["importance"], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("cv", [KFold(3), RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)])
def test_segments_over_folds_are_out_of_fold(cv):
    X, y = table(600)
    shop = X["shop"].fillna("east")
    X["shop"] = (shop == "north").astype(int)
    forest = ExtraTreesRegressor(10, min_samples_leaf=3, random_state=0)
    ex = wm.cross_explain(forest, X, y, cv=cv, cluster=False)
    sizes = ex.shap().contributions().abs().groupby(shop).mean()
    for keep_values in True, False:
        frame = ex.shap(by=shop, keep_values=keep_values).to_frame()
        assert_allclose(
            frame.pivot(index="by", columns="feature", values="importance")[list(X)], sizes
        )
    result = ex.permutation_importance(by=shop)
    assert result["a"].to_frame()["n_rows"].tolist() == shop.value_counts().sort_index().tolist()
    found = result.differences.query("differs")
    assert set(zip(found["feature"], found["by"], strict=True)) == {("a", "north")}
    assert ex.shap().waterfall(X.index[5]).get_title().startswith(f"Row {X.index[5]}:")
    plt.close("all")


def test_shuffling_within_the_true_classes_is_refused_and_shap_is_not():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = (X[:, 0] > 0).astype(int)
    ex = wm.explain(lambda X: 1 / (1 + np.exp(-X[:, 0])), X, y, task="classification")
    with pytest.raises(ValueError, match="gives the target away"):
        ex.permutation_importance(by=np.where(y, "yes", "no"))
    assert set(ex.shap(by=y).to_frame()["by"]) == {0, 1}


def test_a_label_for_every_row_is_named_as_the_mistake():
    X = np.random.default_rng(0).normal(size=(50, 2))
    ex = wm.explain(lambda X: X[:, 0], X, X[:, 0])
    with pytest.raises(ValueError, match=r"a label of its own.* many rows share"):
        ex.permutation_importance(by=[f"row {k}" for k in range(50)])


def test_an_option_without_its_name_is_told_by_the_public_method():
    X = np.random.default_rng(0).normal(size=(60, 2))
    ex = wm.cross_explain(ExtraTreesRegressor(3), X, X[:, 0])
    with pytest.raises(TypeError, match=r"^permutation_importance\(\): too many .* features="):
        ex.permutation_importance("x0")
