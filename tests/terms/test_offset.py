"""An offset stays with its row in every method; `positive` chooses the class."""

import pickle

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import BaggingRegressor, RandomForestClassifier, VotingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import make_scorer, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier, XGBRegressor

import whatmatters as wm
from tests.terms.common import CAT, LGBM, TEST, TRAIN, XGB, X, assert_a_drives, kinds, ranking

rng = np.random.default_rng(3)
OFFSET = rng.uniform(1, 4, len(X))
COUNT = rng.poisson(np.exp(OFFSET + 0.5 * X["a"] - 1))
EVENT = rng.random(len(X)) < expit(OFFSET + 2 * X["a"] - 3)


def by_lightgbm(model, y, link):
    model.fit(X[TRAIN], y[TRAIN], init_score=OFFSET[TRAIN])
    return model, y, lambda X, offset: link(model.predict(X, raw_score=True) + offset)


def by_xgboost(model, y):
    booster = model.fit(X[TRAIN], y[TRAIN], base_margin=OFFSET[TRAIN]).get_booster()
    return model, y, lambda X, offset: booster.predict(xgboost.DMatrix(X, base_margin=offset))


def by_catboost(model, y, link):
    model.fit(X[TRAIN], y[TRAIN], baseline=OFFSET[TRAIN])

    def predict(X, offset):
        return link(model.predict(catboost.Pool(X, baseline=offset), "RawFormulaVal"))

    return model, y, predict


MODELS = {
    "lightgbm": lambda: by_lightgbm(LGBMRegressor(objective="poisson", **LGBM), COUNT, np.exp),
    "lightgbm plain": lambda: by_lightgbm(LGBMRegressor(**LGBM), OFFSET + X["a"], lambda z: z),
    "lightgbm classes": lambda: by_lightgbm(LGBMClassifier(**LGBM), EVENT, expit),
    "xgboost": lambda: by_xgboost(XGBRegressor(objective="count:poisson", **XGB), COUNT),
    "xgboost plain": lambda: by_xgboost(XGBRegressor(**XGB), OFFSET + X["a"]),
    "xgboost classes": lambda: by_xgboost(XGBClassifier(**XGB), EVENT),
    "catboost": lambda: by_catboost(
        CatBoostRegressor(loss_function="Poisson", **CAT | {"learning_rate": 0.1}), COUNT, np.exp
    ),
    "catboost classes": lambda: by_catboost(CatBoostClassifier(**CAT), EVENT, expit),
}


@pytest.mark.parametrize("engine", ["trees", "predict"])
@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_the_librarys_own_with_the_offset(name, engine):
    model, y, predict = MODELS[name]()
    ex = wm.explain(model, X[TEST], y[TEST], offset=OFFSET[TEST], engine=engine)
    assert_a_drives(pickle.loads(pickle.dumps(ex)))
    assert "miscalibrated" not in kinds(ex)
    wanted = [predict(X[TEST].assign(a=a), OFFSET[TEST]).mean() for a in (-1.0, 1.0)]
    found = ex.partial_dependence("a", grid={"a": [-1, 1]}).to_frame()["effect"]
    np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.parametrize("name", ["lightgbm", "lightgbm plain", "lightgbm classes", "catboost"])
def test_a_forgotten_offset_is_named(name):
    model, y, _ = MODELS[name]()
    (found,) = (
        f for f in wm.explain(model, X[TEST], y[TEST]).findings() if f.kind == "miscalibrated"
    )
    assert "offset" in found.message + found.advice


def test_every_method_treats_it_as_a_column_that_is_never_shuffled():
    model, y, predict = MODELS["xgboost"]()
    rows, y = X[:150].assign(e=OFFSET[:150]), y[:150]
    ours, names = wm.explain(model, rows, y, offset="e"), ["a", "b", "c"]
    theirs = wm.explain(lambda X: predict(X[names], X["e"]), rows, y, loss="poisson_deviance")
    assert ours.features == tuple(names) and ours.fit.score == pytest.approx(theirs.fit.score)
    for ask in (
        lambda ex: ex.permutation_importance(features=names).to_frame()[["importance", "high"]],
        lambda ex: ex.ice("a", grid=3).to_frame()["effect"],
        lambda ex: ex.accumulated_local_effects("a", grid=4).to_frame()["effect"],
        lambda ex: ex.conditional_expectation("a", grid=4).to_frame()["effect"],
        lambda ex: ex.joint_dependence("a", "b", grid=3).to_frame()["effect"],
        lambda ex: ex.interactions(features=names[:2], scale="response").overall["strength"],
    ):
        np.testing.assert_allclose(ask(ours), ask(theirs), rtol=1e-3, atol=1e-4)
    plain = wm.explain(model, rows[names]).interactions().overall["strength"]
    np.testing.assert_allclose(ours.interactions().overall["strength"], plain, atol=1e-9)
    assert ours.variance_importance().to_frame()["main"][0] > 0.9
    raw, response = ours.shap(), ours.shap(scale="response")
    total = raw.base_values + raw.values.sum(axis=1)
    np.testing.assert_allclose(np.exp(total[:, 0] + rows["e"]), predict(X[:150], rows["e"]), 1e-4)
    np.testing.assert_allclose(response.base_values + response.values.sum(axis=1), np.exp(total))


@pytest.mark.slow
def test_refits_are_given_the_training_rows_offset():
    model = make_pipeline(StandardScaler(), XGBRegressor(objective="count:poisson", **XGB))
    model.fit(X[TRAIN], COUNT[TRAIN], xgbregressor__base_margin=OFFSET[TRAIN])
    given, train = (model, X[TEST], COUNT[TEST]), (X[TRAIN], COUNT[TRAIN], OFFSET[TRAIN])
    ex = wm.explain(*given, offset=OFFSET[TEST], train=train)
    found = ranking(ex).loc["a"]
    assert found["train_importance"] == pytest.approx(found["importance"], rel=0.2)
    dropped = ex.drop_column_importance().to_frame()
    assert dropped["importance"][0] == pytest.approx(found["importance"] / 2, rel=0.2)
    assert ex.noise_probe().to_frame()["importance"][0] == pytest.approx(found["importance"], 0.1)
    without = wm.explain(*given, offset=OFFSET[TEST], train=train[:2])
    assert "train_importance" not in ranking(without)
    with pytest.raises(ValueError, match="offset_train"):
        without.drop_column_importance()


def test_debiased_impurity_gives_a_stand_in_for_the_offset_no_credit():
    rows, y = X.assign(c=OFFSET), 5 * OFFSET + X["a"] + rng.normal(size=len(X))
    model = LGBMRegressor(**LGBM).fit(
        rows[TRAIN], (y + 0.3 * OFFSET)[TRAIN], init_score=5 * OFFSET[TRAIN]
    )
    ex = wm.explain(model, rows[TEST], y[TEST], offset=5 * OFFSET[TEST])
    assert ex.impurity_importance(debiased=True).to_frame()["share"][0] > 0.95


def test_bad_offsets_are_refused():
    forest = RandomForestClassifier(2).fit(X[:50], EVENT[:50])
    with pytest.raises(ValueError, match="no one such score"):
        wm.explain(forest, X, EVENT, offset=OFFSET)
    for offset, message in (OFFSET[:5], "has 5"), ("A", "Did you mean"), (OFFSET * np.inf, "infin"):
        with pytest.raises(ValueError, match=message):
            wm.explain(lambda X: X["a"], X, COUNT, offset=offset)


def test_an_unknown_link_is_asked_for_where_y_speaks_against_adding():
    def rate(X):
        return np.exp(0.5 * X["a"] - 1)

    for loss in None, "absolute_error":
        with pytest.raises(ValueError, match=r"does not say what its link is.*poisson_deviance"):
            wm.explain(rate, X, COUNT, offset=OFFSET, loss=loss)
    assert wm.explain(rate, X, rate(X) + OFFSET, offset=OFFSET).fit.score == pytest.approx(1)
    mixed = VotingRegressor([("rate", PoissonRegressor()), ("line", Ridge())]).fit(X, COUNT)
    with pytest.raises(ValueError, match="no one such score"):
        wm.explain(mixed, X, COUNT, offset=OFFSET)


def test_a_mean_of_rates_has_their_logarithm_as_its_raw_score():
    model = BaggingRegressor(PoissonRegressor(alpha=0), 2, random_state=0)
    model.fit(X[TRAIN], (COUNT / np.exp(OFFSET))[TRAIN])
    train = X[TRAIN], COUNT[TRAIN], OFFSET[TRAIN]
    ex = wm.explain(model, X[TEST], COUNT[TEST], offset=OFFSET[TEST], train=train)
    assert_a_drives(ex)
    found = ex.shap()
    total = found.base_values + found.values.sum(axis=1)
    np.testing.assert_allclose(np.exp(total[:, 0]), model.predict(X[TEST]))
    with pytest.raises(ValueError, match="BaggingRegressor cannot be fitted with an offset"):
        ex.drop_column_importance()


WORDS = np.where(X["a"] + X["a"] * X["b"] + rng.normal(size=len(X)) > 1, "bad", "good")[:300]


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LinearSVC(),
        RandomForestClassifier(5, max_depth=4, random_state=0),
        LGBMClassifier(**LGBM),
        LGBMClassifier(objective="multiclass", num_class=2, **LGBM),
        CatBoostClassifier(**CAT),
    ],
)
def test_the_other_class_mirrors_every_result(model):
    rows = X[:300]
    model.fit(rows, WORDS)
    good, bad = (wm.explain(model, rows, WORDS, positive=label) for label in ("good", "bad"))
    curves = [ex.partial_dependence("a").to_frame() for ex in (good, bad)]
    assert set(curves[1]["output"]) == {"bad"}
    np.testing.assert_allclose(curves[0]["effect"] + curves[1]["effect"], 1)
    pd.testing.assert_frame_equal(ranking(good), ranking(bad), atol=1e-9)
    ours, theirs = bad.shap(), good.shap()
    mirrored = -theirs.values if len(ours.outputs) == 1 else theirs.values[..., ::-1]
    np.testing.assert_allclose(ours.values, mirrored, atol=1e-12)
    raw = bad._source.engine.predict(bad._source.data.table, "raw").T
    np.testing.assert_allclose(ours.base_values + ours.values.sum(axis=1), raw, atol=1e-6)
    strengths = [ex.interactions().overall["strength"] for ex in (good, bad)]
    np.testing.assert_allclose(*strengths, atol=1e-9)
    if good.engine == "trees":
        scores = [ex.impurity_importance(debiased=True).to_frame() for ex in (good, bad)]
        pd.testing.assert_frame_equal(*scores)


@pytest.mark.parametrize(("y", "positive"), [(WORDS, "bad"), (1 * (WORDS == "good"), 0)])
def test_recall_is_of_the_positive_class(y, positive):
    model, rows = LogisticRegression().fit(X[:300], y), X[:300]
    ex = wm.explain(model, rows, y, positive=positive, train=(X[:100] + 1e-6, y[:100]))
    wanted = ranking(wm.explain(model, rows, y), loss=make_scorer(recall_score, pos_label=positive))
    for loss in "recall", make_scorer(recall_score):
        np.testing.assert_allclose(ranking(ex, loss=loss)["importance"], wanted["importance"])
    assert ex.drop_column_importance().to_frame()["verdict"][0] == "matters"


def test_recall_names_its_class_and_positive_must_be_one():
    model = LogisticRegression().fit(X[:300], WORDS)
    assert "'good'" in wm.explain(model, X[:300], WORDS).permutation_importance(loss="recall").unit
    with pytest.raises(ValueError, match="'bad', 'good'"):
        wm.explain(model, X[:300], WORDS, positive="ugly")
    with pytest.raises(ValueError, match="is a number"):
        wm.explain(lambda X: X["a"], X, positive=1)
