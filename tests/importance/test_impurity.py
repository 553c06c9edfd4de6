import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whatmatters as wm
from tests import zoo


def draw(n_classes=0, n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    y = 2 * X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows)
    return X, np.digitize(y, [0, 2][: n_classes - 1]) if n_classes else y


def by_name(result, column="importance"):
    return result.to_frame().set_index("feature")[column].sort_index()


def by_class(result):
    return result.to_frame().pivot(index="output", columns="feature", values="importance")


def unscaled(trees):
    return np.mean([t.tree_.compute_feature_importances(normalize=False) for t in trees], axis=0)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_forest_gives_the_mean_of_scikit_learns_unscaled_trees(n_classes):
    X, y = draw(n_classes)
    model = (RandomForestClassifier if n_classes else RandomForestRegressor)(5, random_state=0).fit(
        X, y
    )
    result, expected = wm.explain(model, X).impurity_importance(), unscaled(model.estimators_)
    np.testing.assert_allclose(by_name(result), expected)
    np.testing.assert_allclose(by_name(result, "share"), expected / expected.sum())
    np.testing.assert_allclose(
        by_name(result, "relative"), 100 * (expected / expected.max()) ** 0.5
    )


def test_boosters_give_their_own_gains():
    X, y = draw(3)
    xgb = xgboost.XGBClassifier(n_estimators=5, gamma=1, importance_type="total_gain").fit(X, y)
    lgb = lightgbm.LGBMClassifier(n_estimators=5, importance_type="gain", verbose=-1, n_jobs=1).fit(
        X, y
    )
    for model in (xgb, lgb, GradientBoostingClassifier(n_estimators=5).fit(X, y)):
        own = model.feature_importances_
        shares = by_name(wm.explain(model, X).impurity_importance(), "share")
        np.testing.assert_allclose(shares, own / own.sum(), rtol=1e-5)


def test_catboost_gives_its_own_importance():
    catboost, (X, y) = pytest.importorskip("catboost"), draw()
    model = catboost.CatBoostRegressor(9, verbose=0, allow_writing_files=False).fit(X, y)
    shares = by_name(wm.explain(model, X).impurity_importance(), "share")
    np.testing.assert_allclose(100 * shares, model.feature_importances_, rtol=1e-6)


def test_a_boosters_class_is_the_mean_of_its_own_trees():
    X, y = draw(3)
    model = GradientBoostingClassifier(n_estimators=5).fit(X, y)
    ex = wm.explain(model, X)
    classes = by_class(ex.impurity_importance(per_class=True))
    np.testing.assert_allclose(classes, [unscaled(trees) for trees in model.estimators_.T])
    np.testing.assert_allclose(classes.mean(), by_name(ex.impurity_importance()))


def test_a_forests_class_is_the_drop_in_its_own_variance():
    X, y = draw(3)
    ex = wm.explain(RandomForestClassifier(4, bootstrap=False, random_state=0).fit(X, y), X)
    classes, p = by_class(ex.impurity_importance(per_class=True)), np.bincount(y) / len(y)
    np.testing.assert_allclose(classes.sum(axis=1), p * (1 - p))  # the leaves are pure
    np.testing.assert_allclose(classes.sum(), by_name(ex.impurity_importance()))


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("per_class", [False, True])
def test_debiased_on_the_training_rows_is_the_plain_figure(n_classes, per_class):
    X, y = draw(n_classes)
    X[::7, 1], weight = np.nan, 1 + np.arange(len(y)) % 3
    kind = RandomForestClassifier if n_classes else RandomForestRegressor
    model = kind(3, bootstrap=False, max_features=2, max_depth=5, random_state=0).fit(X, y, weight)
    ex = wm.explain(model, X, y, sample_weight=weight)
    plain, debiased = (
        ex.impurity_importance(per_class=per_class, debiased=d) for d in (False, True)
    )
    pd.testing.assert_frame_equal(plain.to_frame(), debiased.to_frame())


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(10, random_state=0),
        HistGradientBoostingClassifier(max_iter=30),
        xgboost.XGBClassifier(n_estimators=30),
    ],
    ids=["forest", "histogram", "xgboost"],
)
def test_debiased_noise_averages_zero(model):
    model.fit(*draw(2))
    runs = [wm.explain(model, *draw(2, seed=seed)) for seed in range(1, 31)]
    scores = pd.DataFrame([by_name(ex.impurity_importance(debiased=True)) for ex in runs])
    assert abs(scores["x3"].mean()) < 3 * scores["x3"].sem() < 0.02 * scores["x0"].mean()
    assert by_name(runs[0].impurity_importance(), "share")["x3"] > 0.03


def test_one_hot_columns_are_summed_back():
    X, y = draw()
    X = pd.DataFrame({"kind": np.digitize(X[:, 0], [-1, 1]).astype(str), "size": X[:, 1]})
    hot = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(hot, RandomForestRegressor(3)).fit(X, y)
    inner = unscaled(model[-1].estimators_)
    result = wm.explain(model, X).impurity_importance()
    np.testing.assert_allclose(by_name(result), [inner[:3].sum(), inner[3]])


@pytest.mark.parametrize("name", zoo.TREES[::3])
@pytest.mark.slow
def test_shares_sum_to_one_wherever_there_are_trees(name):
    try:
        case = zoo.CASES[name]()
    except zoo.Unavailable as reason:
        pytest.skip(str(reason))
    ex = wm.explain(case.model, case.X, case.y)
    if ex.engine != "trees":
        with pytest.raises(ValueError, match="needs the model's trees"):
            ex.impurity_importance()
        return
    for debiased in (False, True):
        table = ex.impurity_importance(per_class=True, debiased=debiased).to_frame()
        n_outputs = len(table) // table["feature"].nunique()
        assert round(table["share"].sum(), 9) in range(n_outputs + 1)
        assert table["share"].sum() == pytest.approx((table["relative"] == 100).sum())
        assert np.isfinite(table["importance"]).all()


def test_debiased_needs_y():
    X, y = draw()
    with pytest.raises(ValueError, match="Pass y"):
        wm.explain(RandomForestRegressor(2).fit(X, y), X).impurity_importance(debiased=True)


@pytest.mark.parametrize("recipe", [None, "tunny"])
@pytest.mark.parametrize("debiased", [False, True])
def test_a_table_uses_trees_even_where_a_gaussian_process_stands_in(recipe, debiased):
    X = pd.DataFrame(np.random.default_rng(0).random((80, 3)), columns=["a", "b", "c"])
    ex = wm.analyze(X.assign(y=3 * X["b"] + X["c"] ** 2), "y", recipe=recipe)
    result = ex.impurity_importance(debiased=debiased)
    assert result.to_frame()["feature"].tolist() == ["b", "c", "a"]
    assert ("boosted" in repr(result)) == (recipe is None)


def test_titanic_noise_ranks_third_until_it_is_debiased(data):
    table = pd.read_csv(data / "titanic.csv")
    X = table[["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare"]].assign(
        Sex=1 * (table["Sex"] == "female"),
        Age=table["Age"].fillna(table["Age"].median()),
        noise=np.random.RandomState(0).normal(size=891),
    )
    y = table["Survived"]
    train, test, seen, unseen = train_test_split(X, y, stratify=y, random_state=0)
    ex = wm.explain(RandomForestClassifier(300, random_state=0).fit(train, seen), test, unseen)
    plain = by_name(ex.impurity_importance(), "share")[["Sex", "Fare", "noise", "Age", "Pclass"]]
    np.testing.assert_allclose(plain, [0.257, 0.208, 0.193, 0.173, 0.090], atol=0.001)
    debiased = by_name(ex.impurity_importance(debiased=True))
    print(debiased, debiased / debiased.sum())
    assert abs(debiased["noise"]) < 0.25 * debiased["Pclass"]


def test_california_has_the_ranking_of_esl(data):
    X = pd.read_parquet(data / "california.parquet")
    y = X.pop("MedHouseVal")
    model = lightgbm.LGBMRegressor(
        objective="huber", n_estimators=800, num_leaves=6, verbose=-1, n_jobs=1
    )
    relative = by_name(wm.explain(model.fit(X, y), X[:100]).impurity_importance(), "relative")
    print(relative)
    assert relative["MedInc"] == 100
    assert set(relative.nlargest(4).index[1:]) == {"Longitude", "Latitude", "AveOccup"}
    assert relative.nlargest(4)[1:].between(35, 65).all()


def test_spam_has_the_ranking_of_esl(data):
    X = pd.read_parquet(data / "spambase.parquet").query("test == 0").drop(columns="test")
    y = X.pop("spam")
    model = HistGradientBoostingClassifier(max_iter=300, max_leaf_nodes=5, early_stopping=False)
    table = wm.explain(model.fit(X, y), X[:100]).impurity_importance().to_frame()
    print(table.head(6))
    assert set(table["feature"][:4]) == {
        "char_freq_!",
        "char_freq_$",
        "word_freq_hp",
        "word_freq_remove",
    }


def test_gains_from_training_say_that_noise_scores():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = RandomForestRegressor(5, random_state=0).fit(X[:100], X[:100, 0])
    ex = wm.explain(model, X[100:], X[100:, 0])
    assert "noise" in repr(ex.impurity_importance())
    assert "noise" not in repr(ex.impurity_importance(debiased=True))
