"""The default loss suits the model's objective, and equals its library's own metric."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostRanker, CatBoostRegressor
from lightgbm import LGBMRanker, LGBMRegressor
from sklearn import ensemble, linear_model, metrics
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRanker, XGBRegressor

import whatmatters as wm
from tests.terms.common import CAT, LGBM, TEST, TRAIN, XGB, X, assert_a_drives, own_loss, ranking

rng = np.random.default_rng(1)
AMOUNT = rng.gamma(8, np.exp(0.7 * X["a"]))
LIFE, END = 5 * rng.exponential(np.exp(-1.5 * X["a"])), rng.exponential(30, len(X))
TIME, EVENT = np.minimum(LIFE, END), LIFE < END
SIGNED = np.where(EVENT, TIME, -TIME)
GRADE = np.digitize(X["a"] + 0.3 * rng.normal(size=len(X)), [0, 0.7, 1.4])
QUERY = np.arange(len(X)) // 20


def hist(loss, **options):
    return ensemble.HistGradientBoostingRegressor(loss=loss, max_iter=30, max_depth=2, **options)


POISSON, GAMMA = ("poisson_deviance", {"power": 1}), ("gamma_deviance", {"power": 2})
TWEEDIE, PINBALL = ("tweedie_deviance", {"power": 1.3}), ("pinball", {"alpha": 0.8})
AMOUNTS = [
    (XGBRegressor(objective="count:poisson", **XGB), *POISSON),
    (XGBRegressor(objective="reg:gamma", **XGB), *GAMMA),
    (XGBRegressor(objective="reg:tweedie", tweedie_variance_power=1.3, **XGB), *TWEEDIE),
    (XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.8, **XGB), *PINBALL),
    (LGBMRegressor(objective="poisson", **LGBM), *POISSON),
    (LGBMRegressor(objective="gamma", **LGBM), *GAMMA),
    (LGBMRegressor(objective="tweedie", tweedie_variance_power=1.3, **LGBM), *TWEEDIE),
    (LGBMRegressor(objective="quantile", alpha=0.8, **LGBM), *PINBALL),
    (CatBoostRegressor(loss_function="Tweedie:variance_power=1.3", **CAT), *TWEEDIE),
    (CatBoostRegressor(loss_function="Quantile:alpha=0.8", **CAT), *PINBALL),
    (hist("poisson"), *POISSON),
    (hist("quantile", quantile=0.8), *PINBALL),
    (ensemble.GradientBoostingRegressor(loss="quantile", alpha=0.8, n_estimators=30), *PINBALL),
    (make_pipeline(StandardScaler(), linear_model.TweedieRegressor(power=1.3)), *TWEEDIE),
    (GridSearchCV(linear_model.GammaRegressor(), {"alpha": [0]}, cv=2), *GAMMA),
]


@pytest.mark.parametrize(("model", "name", "options"), AMOUNTS)
def test_amounts_and_quantiles_get_their_own_loss_and_score(model, name, options):
    prediction = model.fit(X[TRAIN], AMOUNT[TRAIN]).predict(X[TEST])
    loss, score = (
        (metrics.mean_pinball_loss, metrics.d2_pinball_score)
        if name == "pinball"
        else (metrics.mean_tweedie_deviance, metrics.d2_tweedie_score)
    )
    forms = [model]
    if isinstance(model, LGBMRegressor):
        forms.append(lightgbm.Booster(model_str=model.booster_.model_to_string()))
    if isinstance(model, XGBRegressor):
        forms.append(xgboost.Booster(model_file=model.get_booster().save_raw()))
    for form in forms:
        ex = wm.explain(form, X[TEST], AMOUNT[TEST])
        assert ex.permutation_importance().loss == name
        assert own_loss(ex) == pytest.approx(loss(AMOUNT[TEST], prediction, **options), rel=1e-4)
        assert ex.fit.score == pytest.approx(score(AMOUNT[TEST], prediction, **options), abs=1e-4)
        assert_a_drives(ex)


def test_a_deviance_gives_way_where_y_is_outside_its_range():
    model = linear_model.GammaRegressor().fit(X, AMOUNT)
    assert wm.explain(model, X, AMOUNT - AMOUNT.min()).fit.measure == "R²"


def test_several_quantiles_of_a_spread():
    y = np.exp(X["a"]) * rng.normal(size=len(X))
    model = XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], **XGB)
    ex = wm.explain(model.fit(X[TRAIN], y[TRAIN]), X[TEST], y[TEST])
    assert ranking(ex)["verdict"]["a"] == "matters"


def fit_aft():
    rows = xgboost.DMatrix(
        X[TRAIN], label_lower_bound=TIME[TRAIN], label_upper_bound=BOUNDS["upper"][TRAIN]
    )
    return xgboost.train({"objective": "survival:aft", "max_depth": 2, "nthread": 1}, rows, 25)


BOUNDS = pd.DataFrame({"lower": TIME, "upper": np.where(EVENT, TIME, np.inf)})
SURVIVAL = {
    "cox": lambda: XGBRegressor(objective="survival:cox", **XGB).fit(X[TRAIN], SIGNED[TRAIN]),
    "aft": fit_aft,
    "catboost": lambda: CatBoostRegressor(loss_function="Cox", **CAT).fit(X[:500], SIGNED[:500]),
    "catboost aft": lambda: CatBoostRegressor(loss_function="SurvivalAft", **CAT).fit(
        X[TRAIN], BOUNDS[TRAIN].replace(np.inf, -1)
    ),
}


@pytest.mark.parametrize("name", SURVIVAL)
def test_survival_is_judged_by_concordance_however_y_is_written(name):
    model = SURVIVAL[name]()
    records = np.rec.fromarrays([EVENT, TIME], names="status,days")
    forms = SIGNED, records, np.c_[TIME, EVENT], np.c_[EVENT, TIME], BOUNDS
    first, *others = (wm.explain(model, X[TEST], y[TEST]) for y in forms)
    assert_a_drives(first)
    assert first.engine == "trees" and first.fit.measure == "concordance skill"
    gains = first.impurity_importance(debiased=True).to_frame().set_index("feature")["importance"]
    assert gains["a"] > 20 * gains[["b", "c"]].abs().max()
    assert {ex.fit.score for ex in others} == {first.fit.score}
    with pytest.raises(ValueError, match="time and event"):
        wm.explain(model, X, np.c_[TIME, TIME + 1])


@pytest.mark.slow
def test_cross_checks_look_past_the_censoring():
    ex = wm.explain(SURVIVAL["cox"](), X[-200:], SIGNED[-200:])
    assert ex.cross_checks().to_frame().set_index("feature")["spearman"]["a"] > 0.5


def test_a_function_with_times_and_events_gives_a_risk():
    assert_a_drives(wm.explain(lambda X: X["a"], X, np.c_[TIME, EVENT], loss="concordance"))


def lightgbm_ranker(**options):
    model = LGBMRanker(**LGBM, **options).fit(X[TRAIN], GRADE[TRAIN], group=[20] * 100)
    scores = model.predict(X[TEST]) + 0.0
    rows = lightgbm.Dataset(X[TEST], GRADE[TEST], group=[20] * 100, init_score=scores)
    settings = {"objective": "lambdarank", "eval_at": [20], "verbose": -1, **options}
    return model, lightgbm.Booster(settings, rows).eval_train()[0][2]


def xgboost_ranker():
    model = XGBRanker(**XGB, eval_metric="ndcg").fit(X[TRAIN], GRADE[TRAIN], qid=QUERY[TRAIN])
    said = model.get_booster().eval(xgboost.DMatrix(X[TEST], GRADE[TEST], qid=QUERY[TEST]))
    return model, float(said.rpartition(":")[2])


def catboost_ranker():
    model = CatBoostRanker(**CAT).fit(X[TRAIN], GRADE[TRAIN], group_id=QUERY[TRAIN])
    given = GRADE[TEST], model.predict(X[TEST]), "NDCG"
    return model, catboost.utils.eval_metric(*given, group_id=QUERY[TEST])[0]


@pytest.mark.parametrize(
    "make",
    [
        lightgbm_ranker,
        lambda: lightgbm_ranker(label_gain=[0, 5, 6, 7]),
        xgboost_ranker,
        catboost_ranker,
    ],
)
def test_a_ranker_is_judged_by_its_librarys_ndcg(make):
    import catboost.utils  # noqa: F401

    model, theirs = make()
    rows = X.assign(query=QUERY)
    ex = wm.explain(
        model, rows[TEST], GRADE[TEST], cluster="query", train=(rows[TRAIN], GRADE[TRAIN])
    )
    assert ex.features == ("a", "b", "c") and ex.engine == "trees"
    assert 1 - own_loss(ex) == pytest.approx(theirs, abs=2e-3)  # they break ties by the rows' order
    assert_a_drives(ex)
    alone = wm.explain(model, X[TEST], GRADE[TEST])
    assert alone.permutation_importance().loss == "concordance"
    assert_a_drives(alone)


@pytest.mark.parametrize(("r2", "grade"), [(0.35, "low"), (0.65, "fair"), (0.9, "good")])
def test_a_regression_has_one_grade_in_every_loss(r2, grade):
    y = 20 + X["a"] + np.sqrt(1 / r2 - 1) * X["b"]
    losses = [None, "absolute_error", "pinball", "poisson_deviance", "gamma_deviance"]
    losses += ["concordance", "neg_root_mean_squared_error", lambda y, p: abs(y - p) ** 1.5]
    assert {wm.explain(lambda X: 20 + X["a"], X, y, loss=k).fit.grade for k in losses} == {grade}


@pytest.mark.parametrize(("slope", "grade"), [(0.4, "low"), (1.2, "fair"), (3, "good")])
def test_a_classifier_has_one_grade_in_every_loss(slope, grade):
    y = slope * X["a"] + rng.logistic(size=len(X)) > 0
    model = linear_model.LogisticRegression().fit(X, y)
    losses = None, "log_loss", "roc_auc", "average_precision", "accuracy", "f1", "recall"
    assert {wm.explain(model, X, y, loss=loss).fit.grade for loss in losses} == {grade}


@pytest.mark.slow
def test_one_loss_serves_the_whole_explanation(tmp_path):
    model = hist("squared_error").fit(X[TRAIN], AMOUNT[TRAIN])
    ex = wm.explain(model, X[TEST], AMOUNT[TEST], loss="absolute_error")
    named = wm.explain(model, X[TEST], AMOUNT[TEST]).permutation_importance(loss="absolute_error")
    pd.testing.assert_frame_equal(ex.permutation_importance().to_frame(), named.to_frame())
    assert ex.compare(measures="permutation").measures["permutation"].unit == named.unit
    assert "absolute error skill" in ex.report(tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_wrong_loss_is_refused_at_once():
    for loss, message in ("pinbal", "'pinball'"), ("ndcg", "cluster="), ("recall", "for classes"):
        with pytest.raises(ValueError, match=message):
            wm.explain(lambda X: X["a"], X, AMOUNT, loss=loss)


WRAPPERS = {
    "bagging": lambda member: ensemble.BaggingRegressor(member, 2, max_features=2),
    "vote": lambda member: ensemble.VotingRegressor([("p", member), ("q", make_pipeline(member))]),
    "stack": lambda member: ensemble.StackingRegressor([("p", Ridge())], member, cv=2),
    "adaboost": lambda member: ensemble.AdaBoostRegressor(member, n_estimators=2),
    "elimination": RFE,
    "nested": lambda member: ensemble.BaggingRegressor(
        ensemble.VotingRegressor([("p", member)]), 2
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("member", "loss"),
    [
        (ensemble.GradientBoostingRegressor(loss="quantile", alpha=0.9, n_estimators=2), "pinball"),
        (LGBMRegressor(objective="poisson", n_estimators=2, verbose=-1), "poisson_deviance"),
    ],
)
def test_a_wrapper_keeps_its_members_objective(wrapper, member, loss):
    rows, y = X[:200], np.exp(X["a"][:200])
    ex = wm.explain(WRAPPERS[wrapper](member).fit(rows, y), rows, y)
    assert ex.permutation_importance().loss == loss
    assert ex._source.engine.predictor.objective.quantiles == (0.9,) * (loss == "pinball")
