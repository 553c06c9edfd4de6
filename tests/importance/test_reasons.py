"""SHAP values of single rows: new ones, and X's own by their labels."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

import whatmatters as wm
from whatmatters.text import number, percent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def table(n=200, missing=False):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n, 3)), rng.permutation(n) + 1000, list("abc"))
    X["count"] = rng.integers(9, size=n)
    y = X["a"] * X["b"] * (X["c"] > 0) + X["count"] / 3 + X["a"]
    if missing:
        X.loc[X.index[::7], "a"] = np.nan
    return X, y


def booster(name, **options):
    library = pytest.importorskip(name)
    if name == "catboost":
        return library.CatBoostRegressor(20, verbose=0, allow_writing_files=False, **options)
    if name == "lightgbm":
        return library.LGBMRegressor(n_estimators=20, verbose=-1, min_child_samples=5, **options)
    return library.XGBRegressor(n_estimators=20, **options)


@cache
def fitted(name):
    X, y = table(missing=name not in ("boosting", "linear"))
    if name == "classes":
        model, y = ensemble.RandomForestClassifier(5, random_state=0), pd.qcut(y, 3, labels=False)
    else:
        model = {
            "forest": lambda: ensemble.RandomForestRegressor(5, random_state=0),
            "boosting": lambda: ensemble.GradientBoostingRegressor(n_estimators=10),
            "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=10),
            "linear": LinearRegression,
        }.get(name, lambda: booster(name))()
    ex = wm.explain(model.fit(X, y), X)
    return model, X, ex, ex.shap()


FORMS = {
    "frame": lambda X, i: X.iloc[[i]],
    "other order, more columns": lambda X, i: X.iloc[[i], ::-1].assign(extra="text"),
    "series": lambda X, i: X.iloc[i],
    "dict": lambda X, i: X.iloc[i, ::-1].to_dict(),
    "records": lambda X, i: X.iloc[[i]].to_dict("records"),
    "array": lambda X, i: X.to_numpy()[[i]],
    "flat array": lambda X, i: X.to_numpy()[i],
    "list": lambda X, i: X.iloc[i].tolist(),
    "polars": lambda X, i: pytest.importorskip("polars").from_pandas(X.iloc[[i], ::-1]),
}
MODELS = ["forest", "classes", "boosting", "histogram", "xgboost", "lightgbm", "catboost", "linear"]


@pytest.mark.parametrize("name", MODELS)
def test_a_row_in_any_form_gets_the_values_that_it_has_in_X(name):
    _, X, ex, whole = fitted(name)
    for form in FORMS.values():
        for i in 0, 5:  # the first has a missing value, where the model takes one
            result = ex.shap(form(X, i))
            assert_allclose(result.values[0], whole.values[i], atol=1e-12)
            assert_allclose(result.base_values, whole.base_values)
    assert_allclose(ex.shap(X[3:70]).values, whole.values[3:70], atol=1e-12)


def test_a_fraction_in_a_column_of_whole_numbers_is_not_rounded():
    model, X, ex, _ = fitted("linear")
    result = ex.shap({**X.iloc[0], "count": 2.5})
    expected = model.predict(X[:1].assign(count=2.5))
    assert_allclose(result.base_values + result.values.sum(axis=1)[0], expected)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_new_row_takes_the_categories_of_X(name):
    X, y = table()
    X["kind"] = pd.Categorical(np.array(list("pqr"))[X["count"] % 3], list("rqp"))
    options = {"enable_categorical": True} if name == "xgboost" else {}
    ex = wm.explain(booster(name, **options).fit(X, y + 3 * (X["kind"] == "p")), X)
    whole = ex.shap().values
    for i in range(6):
        row = X.iloc[[i]].astype({"kind": str})
        own_levels = [
            row.astype({"kind": kind}) for kind in ("category", pd.CategoricalDtype(list("pqr")))
        ]
        for given in row, X.iloc[i], *own_levels:
            assert_allclose(ex.shap(given).values[0], whole[i], atol=1e-12)
    with pytest.raises(ValueError, match="level 'new' in 'kind'"):
        ex.shap(row.assign(kind="new"))


def test_a_new_row_may_have_dummies_or_their_level():
    X, y = table()
    kind = pd.Series(np.array(list("pqr"))[X["count"] % 3], X.index, name="kind")
    coded = pd.get_dummies(X.join(kind))
    ex = wm.explain(ensemble.ExtraTreesRegressor(3).fit(coded, y), coded)
    for row in coded.iloc[4], coded.iloc[[4], ::-1], X.join(kind).iloc[4], coded.to_numpy(float)[4]:
        result = ex.shap(row)
        assert_allclose(result.values[0], ex.shap().values[4], atol=1e-12)
        assert result.reasons(9).set_index("feature")["value"]["kind"] == kind.iloc[4]


def test_feature_names_reach_new_rows():
    X, y = table()
    model = ensemble.ExtraTreesRegressor(3).fit(X.to_numpy(), y)
    ex = wm.explain(model, X.to_numpy(), feature_names=list(X))
    for form in FORMS.values():
        frame = ex.shap(form(X, 2)).contributions()
        assert list(frame) == list(X)
        assert_allclose(frame.iloc[0], ex.shap().values[2, :, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="b"), "no column 'b'"),
        (lambda X: X.to_numpy()[:, :2], "has 2 columns, but X has 4"),
        (lambda X: X.assign(b="tall"), "'b' has the type"),
        (lambda X: X[:0], "empty"),
        (lambda X: X.assign(b=np.nan), "NaN"),
        (lambda X: X.assign(b=np.inf), "infinity"),
    ],
)
def test_rows_that_do_not_fit_are_refused(change, message):
    _, X, ex, _ = fitted("boosting")
    with pytest.raises(ValueError, match=message):
        ex.shap(change(X[:2]))


def test_a_result_keeps_its_rows_and_threads_do_not_mix_them():
    _, X, ex, whole = fitted("forest")
    row = X.to_numpy()[[1]]
    result = ex.shap(row)
    row[:] = 0
    assert result.reasons(9).set_index("feature")["value"]["b"] == X["b"].iloc[1]
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda row: ex.shap(row).values[0], X.to_numpy()[:, None]))
    assert_allclose(values, whole.values, atol=1e-12)


def test_reasons_are_the_largest_contributions_under_the_rows_labels():
    _, X, ex, whole = fitted("forest")
    values = whole.contributions()
    assert values.index.equals(X.index) and np.array_equal(values, whole.values[..., 0])
    reasons = ex.shap(max_rows=20).reasons(top=2)
    assert list(reasons) == ["row", "rank", "feature", "value", "contribution"]
    assert reasons["rank"].tolist() == [1, 2] * 20
    for row, rank, feature, value, contribution in reasons.itertuples(index=False):
        assert feature == values.loc[row].abs().nlargest(2).index[rank - 1]
        assert_allclose([value, contribution], [X.loc[row, feature], values.loc[row, feature]])


def test_the_reasons_of_several_classes_are_for_the_predicted_one():
    model, X, _, whole = fitted("classes")
    sure = np.sort(model.predict_proba(X))[:, -1] > 0.5
    assert np.array_equal(whole.reasons(1)["output"][sure], model.predict(X)[sure])
    assert np.array_equal(whole.contributions()[2], whole.values[..., 2])
    assert set(whole.reasons(output=1)["output"]) == {1}


def title_of(result, *row, **options):
    return result.waterfall(*row, **options).get_title()


def test_a_waterfall_is_of_the_row_with_that_label_or_is_refused():
    model, X, ex, _ = fitted("boosting")
    result = ex.shap(max_rows=10)
    for label in result.labels[:3]:
        expected = f"Row {label}: prediction {number(model.predict(X.loc[[label]])[0], 4)}\n"
        assert title_of(result, label).startswith(expected)
        assert title_of(pickle.loads(pickle.dumps(result)), label).startswith(expected)
    for label in X.index.difference(result.labels)[0], 5, "a":
        with pytest.raises(ValueError, match="No row with the label"):
            result.waterfall(label)
    assert title_of(ex.shap(X.iloc[7])).startswith(f"Row {X.index[7]}:")


def test_a_repeated_label_must_be_told_apart():
    model, X, *_ = fitted("linear")
    result = wm.explain(model, X[:3].set_axis(pd.Index(list("pqp"), name="shop"))).shap()
    with pytest.raises(ValueError, match=r"2 rows have the label 'p'.*position=: 0 and 2"):
        result.waterfall("p")
    assert number(model.predict(X[2:3])[0], 4) in title_of(result, position=2)
    assert title_of(result, 1) == title_of(result, "q") and title_of(result, 1).startswith("shop q")


@pytest.mark.slow
@pytest.mark.parametrize(("n", "recipe"), [(40, None), (150, None), (150, "tunny")])
def test_rows_keep_their_labels_where_analyze_drops_some(n, recipe):
    X, y = table(n)
    data = X.assign(y=y.mask(np.arange(n) % 5 == 0))
    ex = wm.analyze(data, "y", recipe=recipe)
    result = ex.shap()
    for row, _, feature, value, _ in result.reasons(2).itertuples(index=False):
        assert value == data.loc[row, feature]
    with pytest.raises(ValueError, match="No row with the label"):
        result.waterfall(data.index[0])
    assert_allclose(ex.shap(data.loc[result.labels]).values, result.values, atol=1e-9)
    lines = ex.ice("a").to_frame()
    assert set(lines["row"]) == set(np.flatnonzero(data["y"].notna()))
    assert np.array_equal(ex.ice("a").to_frame(labels=True)["row"], data.index[lines["row"]])


def test_a_waterfall_speaks_of_log_odds_and_probability_in_plain_numbers():
    X, y = table()
    model = LogisticRegression().fit(X, y > 1)
    for positive in 0, 1:
        ax = wm.explain(model, X, positive=bool(positive)).shap(X[:1]).waterfall()
        assert ax.get_xlabel() == f"log-odds of class {bool(positive)}"
        assert (
            f"probability {percent(model.predict_proba(X[:1])[0, positive], 3)} (log-odds"
            in ax.get_title()
        )
    ax = wm.explain(lambda X: 57_000 * X[:, 0], np.array([[0.0], [2.0]])).shap().waterfall(1)
    assert [text.get_text() for text in ax.texts] == ["+57,000"]
    assert ax.get_title() == "Row 1: prediction 114,000\nfrom the base prediction 57,000"


def test_a_waterfall_adds_the_offset_or_says_that_it_lacks_it():
    X, y = table()
    model = PoissonRegressor().fit(X, np.abs(y))
    ex = wm.explain(model, X, offset=np.full(len(X), np.log(3)))
    assert f": prediction {number(3 * model.predict(X[:1])[0], 4)} (logarithm" in title_of(
        ex.shap()
    )
    assert "at an offset of 0" in title_of(ex.shap(X[:1]))
    assert_allclose(ex.shap(X[:1]).values[0], ex.shap().values[0])


@pytest.mark.parametrize("engine", ["auto", "predict"])
@pytest.mark.parametrize("name", ["boosting", "linear"])
def test_a_groups_columns_become_known_together(name, engine):
    model, X, *_ = fitted(name)
    players, background, row = [["a", "c"], ["b"], ["count"]], X[:20], X.iloc[30]
    expected = np.zeros(3)
    for order in permutations(range(3)):
        rows = background.astype(float)
        for k in order:
            before = model.predict(rows).mean()
            rows = rows.assign(**row[players[k]])
            expected[k] += (model.predict(rows).mean() - before) / 6
    ex = wm.explain(model, X, engine=engine)
    result = ex.shap(row, groups={"both": ["c", "a"]}, background=background, interactions=True)
    assert result.features == ("both", "b", "count") and result.groups == {"both": ["a", "c"]}
    assert_allclose(result.values[0, :, 0], expected, atol=1e-9)
    assert_allclose(result.interaction_values.sum(axis=2), result.values, atol=1e-9)
    assert result.reasons().set_index("feature")["value"]["both"] == (row["a"], row["c"])
    assert result.waterfall().patches and result.beeswarm().lines


def test_path_values_of_groups_add_up_and_groups_may_not_overlap():
    model, X, ex, _ = fitted("boosting")
    result = ex.shap(groups={"all": list(X)})
    assert_allclose(result.base_values + result.values[:, 0, 0], model.predict(X))
    assert list(ex.shap(groups={"g": ["a", "b"]}, features="a")) == ["g"]
    with pytest.raises(ValueError, match="'b' is in two groups"):
        ex.shap(groups={"g": ["a", "b"], "h": ["b", "c"]})


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
def test_a_direction_lists_the_largest_contributions_of_that_sign(direction, sign):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 4)), columns=[*"abcd"])
    values = wm.explain(lambda X: X @ [1, 2, 3, 0], X).shap()
    every = values.reasons(4).query("contribution * @sign > 0").groupby("row").head(2)
    expected = every.assign(rank=every.groupby("row").cumcount() + 1).reset_index(drop=True)
    pd.testing.assert_frame_equal(values.reasons(2, direction=direction), expected)
    assert expected["row"].nunique() < len(X)
    with pytest.raises(ValueError, match="direction must be one of 'up', 'down'"):
        values.reasons(direction="positive")


def test_a_row_without_a_reason_of_that_sign_gives_an_empty_table():
    X = np.arange(10.0)[:, None]
    reasons = wm.explain(lambda X: X[:, 0], X).shap(X[:1]).reasons(direction="up")
    assert reasons.empty and "contribution" in reasons


@pytest.mark.parametrize("front", [wm.explain, wm.cross_explain])
def test_new_rows_get_their_curves_on_the_explanations_grids(front):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=80), "kind": rng.choice([*"pqr"], 80)}, range(100, 180))
    X = pd.get_dummies(X)
    y = X["a"] * X["kind_q"]
    ex = front(ensemble.GradientBoostingRegressor(n_estimators=20).fit(X, y), X, y)
    every = ex.ice().to_frame(labels=True)
    for rows, labels in (X.loc[[107, 103], ::-1], [107, 103]), (X.loc[105], [105]):
        found = ex.ice(rows=rows).to_frame(labels=True)
        for label in labels:
            new, old = (frame[frame["row"] == label] for frame in (found, every))
            assert new["value"].tolist() == old["value"].tolist()
            assert_allclose(new["effect"], old["effect"])
    assert ex.ice("a", rows=X.iloc[0].to_dict()).plot().has_data()
    with pytest.raises(ValueError, match="rows has no column"):
        ex.ice("a", rows=X[["a"]])
