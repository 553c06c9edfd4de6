"""Models of libraries that are never required. Each test skips without its library."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import whatmatters as wm
from tests.terms.common import TEST, TRAIN, X, assert_a_drives, kinds, own_loss, ranking

rng = np.random.default_rng(6)
NUMBER = 2 * X["a"] + rng.normal(size=len(X))
FLAG = (2 * X["a"] + rng.logistic(size=len(X)) > 0).astype(int)
CLASS = (np.c_[-2 * X["a"], 0 * X["a"], 2 * X["a"]] + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
YEARS = rng.uniform(1, 30, len(X))
COUNT = rng.poisson(YEARS * np.exp(0.5 * X["a"] - 1))
LIFE, END = 5 * rng.exponential(np.exp(-1.5 * X["a"])), rng.exponential(30, len(X))
OUTCOME = pd.DataFrame({"days": np.minimum(LIFE, END).round(1) + 1, "died": LIFE < END})


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def linear(torch, weights, *after):
    layer = torch.nn.Linear(3, len(weights), bias=False)
    layer.weight.data = torch.tensor([[w, 0.01, 0.0] for w in weights])
    return torch.nn.Sequential(torch.nn.Dropout(0.5), layer, *after)


def chance_of(ex):
    return ex._source.engine.predict(ex._source.data.table, "response").T


@pytest.mark.slow
def test_a_module_gives_numbers_logits_or_probabilities(torch):
    nn, z = torch.nn, (2 * X["a"] + 0.01 * X["b"]).to_numpy()[:, None]
    three = softmax(np.c_[-2 * X["a"], 0 * X["a"], 2 * X["a"]], axis=1)
    for module, y, wanted in [
        (linear(torch, [2]), NUMBER, z),
        (linear(torch, [2]).double(), FLAG, expit(z)),
        (linear(torch, [2], nn.Flatten(0), nn.Sigmoid()), FLAG * 1.0, expit(z)),
        (linear(torch, [-1, 1]), np.array(["no", "yes"])[FLAG], expit(2 * X[["a"]])),
        (linear(torch, [-2, 0, 2]), CLASS, three),
        (linear(torch, [-2, 0, 2], nn.LogSoftmax(1)), CLASS, three),
        (linear(torch, [-2, 0, 2], nn.Softmax(1)), CLASS, three),
        (linear(torch, [2, 2]), np.c_[FLAG, FLAG], expit(np.c_[z, z])),
    ]:
        ex = pickle.loads(pickle.dumps(wm.explain(module, X, y)))
        np.testing.assert_allclose(chance_of(ex), wanted, atol=1e-5)
        assert_a_drives(ex)
        assert module.training and module[0].training


def test_tensors_and_batch_statistics(torch):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(3), linear(torch, [2]))
    rows = torch.tensor(X.to_numpy(), dtype=torch.float32, requires_grad=True)
    y, given = torch.tensor(FLAG.to_numpy())[:, None], {"feature_names": list(X)}
    ex = wm.explain(module, rows[TEST], y[TEST], train=(rows[TRAIN], y[TRAIN]), **given)
    assert_a_drives(ex)
    assert ex.shap(max_rows=5, background=rows[:9]).to_frame()["feature"][0] == "a"
    assert module[0].num_batches_tracked == 0 and not module[0].running_mean.any()
    assert_a_drives(wm.explain(lambda t: module.eval()(t).sigmoid(), rows, y, **given))
    assert_a_drives(wm.explain(module.to(torch.bfloat16), rows, y, **given))


def test_rows_go_to_the_modules_device_and_embeddings_get_integers(torch):
    class Elsewhere(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(3, 1, device="meta")

        def forward(self, rows):
            assert (rows.device.type, rows.dtype) == ("meta", torch.long)
            return torch.ones(len(rows))

    codes = CLASS[:50, None].astype(np.int32)
    assert ranking(wm.explain(Elsewhere(), codes, NUMBER[:50]))["verdict"].tolist() == ["unused"]


@pytest.fixture
def sm():
    return pytest.importorskip("statsmodels.api")


@pytest.mark.slow
def test_statsmodels_results(sm):
    exog, frame = sm.add_constant(X[TRAIN]), X.assign(y=NUMBER, flag=FLAG)[TRAIN]
    binomial = sm.families.Binomial()
    for results, y, loss in [
        (sm.OLS(NUMBER[TRAIN], exog).fit(), NUMBER, "squared_error"),
        (sm.OLS(NUMBER[TRAIN].to_numpy(), exog.to_numpy()).fit(), NUMBER, "squared_error"),
        (sm.formula.ols("y ~ a + I(b**2) + c", frame).fit(), NUMBER, "squared_error"),
        (sm.QuantReg(NUMBER[TRAIN], exog).fit(0.8), NUMBER, "pinball"),
        (sm.Logit(FLAG[TRAIN], exog).fit(disp=0), FLAG, "brier"),
        (sm.formula.probit("flag ~ a + b + c", frame).fit(disp=0), FLAG, "brier"),
        (sm.GLM(FLAG[TRAIN], exog, binomial).fit(), FLAG, "brier"),
        (sm.MNLogit(CLASS[TRAIN], exog).fit(disp=0), CLASS, "brier"),
    ]:
        ex = wm.explain(results, X[TEST], y[TEST])
        rows = X[TEST] if hasattr(results.model, "formula") else sm.add_constant(X[TEST])
        np.testing.assert_allclose(chance_of(ex).squeeze(), results.predict(rows))
        assert ex.permutation_importance().loss == loss
        assert_a_drives(ex)
    assert_a_drives(wm.explain(results, rows[["c", "const", "b", "a"]], y[TEST]))
    with pytest.raises(TypeError, match="fit"):
        wm.explain(sm.OLS(NUMBER, X), X)


def test_a_formula_of_words_predicts_the_first(sm):
    frame = X.assign(y=np.array(["no", "yes"])[FLAG])
    results = sm.formula.glm("y ~ a + b + c", frame, family=sm.families.Binomial()).fit()
    assert_a_drives(wm.explain(results, X, frame["y"]))


@pytest.mark.parametrize("name", ["GLM", "Poisson", "NegativeBinomial"])
def test_statsmodels_exposure(sm, name):
    family = {"family": sm.families.Poisson()} if name == "GLM" else {}
    exog, y = sm.add_constant(X), rng.poisson(COUNT + 0.1)
    results = getattr(sm, name)(y[TRAIN], exog[TRAIN], exposure=YEARS[TRAIN], **family).fit(disp=0)
    ex = wm.explain(results, X[TEST], y[TEST], offset=np.log(YEARS[TEST]))
    wanted = results.predict(exog[TEST], exposure=YEARS[TEST])
    assert own_loss(ex) == pytest.approx(metrics.mean_poisson_deviance(y[TEST], wanted))
    assert "miscalibrated" in kinds(wm.explain(results, X[TEST], y[TEST])) - kinds(ex)


def test_statsmodels_hazards(sm):
    results = sm.PHReg(OUTCOME["days"][:300], X[:300], status=OUTCOME["died"][:300]).fit()
    assert_a_drives(wm.explain(results, X[TEST], OUTCOME[TEST]))


@pytest.mark.slow
def test_glum():
    glum = pytest.importorskip("glum")
    rows, offset = X.assign(kind=pd.Categorical(np.arange(len(X)) % 3)), np.log(YEARS)
    model = glum.GeneralizedLinearRegressor(family=glum.TweedieDistribution(1.2), alpha=1e-4)
    model.fit(rows[TRAIN], COUNT[TRAIN], offset=offset[TRAIN])
    train = rows[TRAIN], COUNT[TRAIN], offset[TRAIN]
    ex = wm.explain(model, rows[TEST], COUNT[TEST], offset=offset[TEST], train=train)
    mean = model.predict(rows[TEST], offset=offset[TEST])
    theirs = model.family_instance.deviance(COUNT[TEST] * 1.0, mean, np.ones(2000)) / 2000
    assert own_loss(ex) == pytest.approx(theirs)
    assert_a_drives(ex)
    assert ex.drop_column_importance().to_frame()["feature"][0] == "a"
    logistic = make_pipeline(
        StandardScaler(), glum.GeneralizedLinearRegressor(family="binomial", alpha=1e-3)
    )
    ex = wm.explain(
        logistic.fit(X[TRAIN], FLAG[TRAIN]), X[TEST], FLAG[TEST], train=(X[TRAIN], FLAG[TRAIN])
    )
    assert ex.fit.measure == "Brier skill"
    assert ex.drop_column_importance().to_frame()["feature"][0] == "a"


@pytest.mark.slow
def test_scikit_survival():
    pytest.importorskip("sksurv")
    from sksurv import ensemble, linear_model, util

    y, old = util.Surv.from_dataframe("died", "days", OUTCOME), slice(300)
    for model in (
        ensemble.RandomSurvivalForest(5, min_samples_leaf=15, random_state=0),
        ensemble.GradientBoostingSurvivalAnalysis(loss="ipcwls", n_estimators=20, max_depth=2),
        make_pipeline(StandardScaler(), linear_model.CoxPHSurvivalAnalysis(alpha=0.1)),
    ):
        ex = wm.explain(model.fit(X[old], y[old]), X[-500:], y[-500:], train=(X[old], y[old]))
        assert 1 - own_loss(ex) == pytest.approx(model.score(X[-500:], y[-500:]))
        assert_a_drives(ex)
    assert ex.drop_column_importance().to_frame()["verdict"][0] == "matters"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CoxPHFitter", "WeibullAFTFitter"])
def test_lifelines(name, tmp_path):
    lifelines, frame = pytest.importorskip("lifelines"), X.join(OUTCOME)
    model = getattr(lifelines, name)().fit(frame[:500], "days", "died")
    for rows in X[TEST], frame[TEST]:
        ex = wm.explain(model, rows, OUTCOME[TEST])
        assert 1 - own_loss(ex) == pytest.approx(model.score(frame[TEST], "concordance_index"))
        assert_a_drives(ex)
    assert "concordance" in ex.report(tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_network_that_fits_neither_way_is_asked_about(torch):
    rare, net = (X["b"] > 1.5).astype(int), linear(torch, [0.2])
    with pytest.raises(ValueError, match=r'logits or numbers.*task="regression"'):
        wm.explain(net, X, rare)
    z = 0.2 * X[["a"]].to_numpy() + 0.01 * X[["b"]].to_numpy()
    for task, wanted in ("classification", expit(z)), ("regression", z):
        np.testing.assert_allclose(
            chance_of(wm.explain(net, X, rare, task=task)), wanted, atol=1e-6
        )


def test_a_networks_classes_are_asked_for_where_sorting_does_not_fit(torch):
    order, net = ["low", "mid", "high"], linear(torch, [-2, 0, 2])
    y = np.array(order)[CLASS]
    with pytest.raises(ValueError, match=r"They fit \['low', 'mid', 'high'\].*classes"):
        wm.explain(net, X, y)
    assert_a_drives(wm.explain(net, X, y, classes=order))


def test_statsmodels_classes_may_be_given_as_their_codes(sm):
    y = pd.Series(pd.Categorical.from_codes(CLASS, ["low", "mid", "high"]))
    results = sm.MNLogit(y, X).fit(disp=0)
    assert wm.explain(results, X, CLASS).fit == wm.explain(results, X, y).fit
    assert wm.explain(results, X)._source.targets[0].classes == ("low", "mid", "high")
    frame = X.assign(flag=FLAG > 0)
    results = sm.formula.glm("flag ~ a", frame, family=sm.families.Binomial()).fit()
    for flags in FLAG, FLAG > 0:
        assert_a_drives(wm.explain(results, X, flags))


@pytest.mark.parametrize("library", ["lifelines", "statsmodels.api"])
def test_a_stratum_acts_through_its_baseline(library):
    module, rows = pytest.importorskip(library), X[["b"]].assign(a=X["a"] > 0, c=X["c"] > 0)[:600]
    frame = rows.join(OUTCOME)
    if library == "lifelines":
        model = module.CoxPHFitter().fit(frame, "days", "died", strata=["a", "c"])
    else:
        model = module.formula.phreg("days ~ b", frame, status="died", strata="a").fit()
        bare = module.PHReg(frame["days"], rows[["b"]], frame["died"], strata=rows["a"]).fit()
        with pytest.raises(ValueError, match=r"does not say whether .* holds its strata"):
            wm.explain(bare, rows, OUTCOME[:600])
    ex = wm.explain(model, rows, OUTCOME[:600])
    assert ranking(ex)["verdict"]["a"] == "matters"
    by_hand = wm.explain(lambda X: X["a"] + X["b"] / 99, rows, OUTCOME[:600], loss="concordance")
    assert ex.fit.score == pytest.approx(by_hand.fit.score, abs=0.05)
