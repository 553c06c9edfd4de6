"""Dummy columns are one feature, and no row is ever in two levels."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from xgboost import XGBRegressor

import whatmatters as wm
from tests.terms import common
from tests.terms.common import CAT, LGBM, XGB, ranking

rng = np.random.default_rng(4)
PLAIN = common.X[:600].assign(kind=pd.Categorical(rng.choice(["p", "q", "r"], 600)))
y = PLAIN["a"] + 5 * PLAIN["kind"].cat.codes + 0.1 * rng.normal(size=600)
X = pd.get_dummies(PLAIN, dtype=float)


def features_of(**columns):
    return wm.explain(lambda X: X.iloc[:, 0], pd.DataFrame(columns)).features


@pytest.mark.parametrize("options", [{"dtype": float}, {"drop_first": True}, {"dtype": "Int8"}])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(10, min_samples_leaf=5, random_state=0),
        make_pipeline(StandardScaler(), LinearRegression()),
        LGBMRegressor(**LGBM),
        XGBRegressor(**XGB),
        CatBoostRegressor(**CAT),
    ],
)
def test_level_effects_are_the_true_ones(model, options):
    rows = pd.get_dummies(PLAIN, **options)
    ex = wm.explain(model.fit(rows, y), rows, y)
    assert ex.features == ("a", "b", "c", "kind") and ranking(ex).index[0] == "kind"
    assert ex.engine == wm.explain(model, rows, dummies=False).engine
    curve = ex.partial_dependence("kind_q").to_frame()
    assert list(curve["value"])[1:] == ["q", "r"]
    np.testing.assert_allclose(curve["effect"], [0, 5, 10], atol=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("last", [XGBRegressor(**XGB), LinearRegression()])
def test_every_method_agrees_with_a_model_that_makes_its_own_dummies(last):
    target = y + 3 * PLAIN["b"] * (PLAIN["kind"] == "q")
    model = make_pipeline(FunctionTransformer(pd.get_dummies, kw_args={"dtype": float}), last)
    old, new = slice(400), slice(400, None)
    model.fit(PLAIN[old], target[old])
    theirs = wm.explain(model, PLAIN[new], target[new], train=(PLAIN[old], target[old]))
    ours = wm.explain(last, X[new], target[new], train=(X[old], target[old]))
    ours = pickle.loads(pickle.dumps(ours))
    for ask in (
        lambda ex: ranking(ex)[["importance", "low", "train_importance"]],
        lambda ex: ex.ice("kind").to_frame()["effect"],
        lambda ex: ex.partial_dependence("b", by="kind", grid=4).to_frame()["effect"],
        lambda ex: ex.accumulated_local_effects("kind").to_frame()["effect"],
        lambda ex: ex.joint_dependence("b", "kind", grid=4).to_frame()["effect"],
        lambda ex: ex.interactions().to_frame()["strength"],
        lambda ex: ex.interactions().overall["strength"],
        lambda ex: ex.variance_importance(n_points=256).to_frame()["total"],
        lambda ex: ex.shap(method="interventional").values,
        lambda ex: ex.shap(method="interventional", interactions=True).interaction_values,
        lambda ex: ex.drop_column_importance(features="kind").to_frame()["importance"],
    ):
        np.testing.assert_allclose(ask(ours), ask(theirs), rtol=1e-4, atol=1e-4)
    given = ours.shap(background=X[:20], features="kind_p")
    np.testing.assert_allclose(given.values, theirs.shap(background=PLAIN[:20]).values, atol=1e-4)
    assert ours.noise_probe().to_frame()["feature"][0] == "kind"


def test_impurity_and_path_shap_sum_to_the_feature():
    model = RandomForestRegressor(5, max_depth=4, random_state=0).fit(X, y)
    ex, apart = wm.explain(model, X, y), wm.explain(model, X, y, dummies=False)
    each = apart.impurity_importance().to_frame().set_index("feature")["importance"]
    together = ex.impurity_importance(features="kind_r").to_frame()["importance"]
    assert together.tolist() == pytest.approx([each.filter(like="kind").sum()])
    values = ex.shap()
    np.testing.assert_allclose(values.base_values + values.values.sum(1)[:, 0], model.predict(X))


@pytest.mark.slow
def test_the_model_only_ever_sees_one_level_a_row(tmp_path):
    def model(rows):
        assert (rows.dtypes == X.dtypes).all() and (rows.iloc[:, 3:].sum(axis=1) == 1).all()
        return rows["a"] + 5 * rows["kind_q"] + 10 * rows["kind_r"]

    ex = wm.explain(model, X, y)
    assert len(ex.compare().to_frame()) == 4
    assert "kind_q" not in ex.report(tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("form", [pl.from_pandas, pa.Table.from_pandas, np.asarray])
def test_other_kinds_of_table(form):
    rows = form(X)

    def model(given):
        assert type(given) is type(rows)
        return np.asarray(given) @ [1, 0, 0, 0, 5, 10]

    found = ranking(wm.explain(model, rows, y, feature_names=list(X)))
    pd.testing.assert_frame_equal(found, ranking(wm.explain(lambda X: model(form(X)), X, y)))


@pytest.mark.slow
def test_dask_with_an_offset_and_a_late_row_in_two_levels():
    rows = pd.concat([X.assign(e=X["b"], y=y + X["b"], to_x=X["kind_p"], to_y=X["kind_q"])] * 4)
    rows = rows.reset_index(drop=True)
    rows.loc[1203, ["to_x", "to_y"]] = 1.0
    model = LGBMRegressor(**LGBM).fit(rows.drop(columns=["e", "y"]), rows["y"] - rows["e"])
    near, far = (
        wm.explain(model, frame.drop(columns="y"), frame["y"], offset="e")
        for frame in (rows, dd.from_pandas(rows, 3))
    )
    assert far.features == near.features == ("a", "b", "c", "kind", "to_x", "to_y")
    assert far.fit.score == pytest.approx(near.fit.score) and near.fit.score > 0.99
    assert ranking(far)["importance"]["kind"] == pytest.approx(
        ranking(near)["importance"]["kind"], 0.1
    )
    pd.testing.assert_frame_equal(*(ex.partial_dependence("kind").to_frame() for ex in (near, far)))


def test_flags_that_only_look_like_dummies_stay_apart():
    common_flags = rng.random((2, 600)) < 0.4
    assert features_of(has_pool=common_flags[0], has_yard=common_flags[1]) == (
        "has_pool",
        "has_yard",
    )
    rare = np.arange(600) % 100  # they never meet, as chance would have it
    assert features_of(has_pool=rare == 1, has_yard=rare == 2) == ("has_pool", "has_yard")
    assert features_of(x_1=X["kind_p"] * 2, x_2=X["kind_q"]) == ("x_1", "x_2")
    assert features_of(**X, kind_checked=common_flags[0])[3:] == ("kind", "kind_checked")
    two = X.assign(kind_p=1.0)
    assert "kind" not in wm.explain(lambda X: X["a"], X, train=(two, y)).features[3:4]


@pytest.mark.parametrize(
    ("names", "feature", "levels"),
    [
        (["home_type_a_b", "home_type_c", "home_type_d"], "home_type", ["a_b", "c", "d"]),
        (["size_0.25", "size_0.5", "size_0.75"], "size", ["0.25", "0.5", "0.75"]),
        (["C(k)[T.a]", "C(k)[T.b]", "C(k)[T.c]"], "C(k)", ["a", "b", "c"]),
        (["cat__k=a", "cat__k=b", "cat__k=c"], "cat__k", ["a", "b", "c"]),
        (["a_1", "a_2", "a_3"], "a_*", ["1", "2", "3"]),
    ],
)
def test_names(names, feature, levels):
    rows = X.set_axis(["a", "home_size", "c", *names], axis=1)
    ex = wm.explain(lambda X: X[names[0]], rows)
    assert ex.partial_dependence(feature).to_frame()["value"].tolist() == levels


def test_feature_names():
    for rows in X.iloc[:, :3], X.to_numpy()[:, :3]:
        model = LinearRegression().fit(rows, y)
        given = {"train": (rows[:300], y[:300]), "feature_names": ["u", "v", "w"]}
        ex = wm.explain(model, rows[300:], y[300:], **given)
        assert ex.drop_column_importance().to_frame()["feature"][0] == "u"
        assert ex.shap(background=rows[:5]).to_frame()["feature"][0] == "u"
    with pytest.raises(ValueError, match="2 names, but X has 3"):
        wm.explain(model, rows, feature_names=["u", "v"])
