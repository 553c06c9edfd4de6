"""Every supported kind of model, against its own `predict`. Each skips without its library."""

import io
import pickle
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn import ensemble, linear_model, neural_network
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KDTree
from sklearn.pipeline import make_pipeline

import whatmatters as wm
from tests import zoo
from tests.walk import case_of
from whatmatters.data.table import as_table

need = pytest.importorskip
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
OFFSET, SHOP = rng.uniform(0, 2, 400), rng.choice(["west", "east"], 400)
NUMBER = X["a"] + OFFSET + rng.normal(size=400)
COUNT = rng.poisson(np.exp(OFFSET + 0.5 * X["a"])) * (rng.random(400) < 0.9)
RATE = COUNT / np.exp(OFFSET)
FLAG = (2 * X["a"] + OFFSET - 1 + rng.logistic(size=400) > 0).astype(int)
# Neither list of labels is in sorted order.
WORDS = pd.Series(pd.Categorical.from_codes(FLAG, ["yes", "no"], ordered=True))
GRADES = pd.cut(
    2 * X["a"] + rng.logistic(size=400), [-99, -1, 1, 99], labels=["low", "mid", "high"]
)
LIFE = rng.exponential(np.exp(-X["a"] - 2 * (SHOP == "west")))
OUTCOME = pd.DataFrame({"days": LIFE, "died": rng.random(400) < 0.8})
FRAME = X.assign(number=NUMBER, count=COUNT, words=WORDS, grades=GRADES, shop=SHOP).join(OUTCOME)


@dataclass
class Kind:
    model: Any
    y: Any
    predict: Callable  # from rows, and an offset where it takes one, to a column for each output
    X: Any = None
    labels: Any = None  # of those columns, where they are classes
    offset: Any = None
    told: Any = None  # more arguments of `explain`
    state: Callable | None = None  # what must stay as it is; by default the model's pickle


KINDS = {}


def kind(*names):
    def add(make):
        for name in names or [None]:
            key = make.__name__ + (f" {name}" if name else "")
            KINDS[key] = partial(make, name) if name else make

    return add


def margins(model, rows):
    return model.predict(need("xgboost").DMatrix(rows), output_margin=True)


# The manual's special cases, where the usual call does not give the response.
SPECIAL = {
    "xgb_logitraw": lambda model, X: expit(model.predict(X, output_margin=True)),
    "wrap_scaled_logitraw_xgb": lambda model, X: expit(model.predict(X, output_margin=True)),
    "xgb_booster_softmax": lambda model, X: softmax(margins(model, X), axis=1),
    "lgb_custom_classifier": lambda model, X: model.predict(X, raw_score=True) > 0,
    "cat_uncertainty": lambda model, X: model.predict(X)[:, 0],
    "cat_base_class": lambda model, X: model.predict(X, "Probability"),
}


def of_the_zoo(name):
    case, ask = case_of(name), SPECIAL.get(name, own_answer)

    def predict(rows):
        return ask(case.model, rows[rows.columns[::-1]] if name.endswith("reversed") else rows)

    labels = None if name in SPECIAL else getattr(case.model, "classes_", None)
    return Kind(case.model, case.y, predict, case.X, labels)


def own_answer(model, rows):
    """What a user would call: the probabilities if there are any, and else the prediction."""
    if hasattr(model, "inplace_predict"):
        return model.predict(need("xgboost").DMatrix(rows, enable_categorical=True))
    if isinstance(model, ensemble.IsolationForest):
        return model.score_samples(rows)
    if hasattr(model, "predict_proba"):
        found = model.predict_proba(rows)
        if isinstance(found, list):
            return np.hstack([each[:, 1:] if each.shape[1] == 2 else each for each in found])
        return found
    found = model.predict(rows)
    if len(getattr(model, "classes_", ())) and np.ndim(found) == 1:
        return 1.0 * (found[:, None] == model.classes_)
    return found


KINDS |= {name: partial(of_the_zoo, name) for name in zoo.CASES}


@kind("network", "glm", "forest", "boosting", "bagging", "vote", "stack", "function")
def rates(name):
    glm = linear_model.PoissonRegressor(alpha=0)
    boosting = ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=5)
    model = {
        "network": neural_network.MLPRegressor("poisson", (4,), max_iter=30, random_state=0),
        "forest": ensemble.RandomForestRegressor(3, criterion="poisson", min_samples_leaf=20),
        "boosting": boosting,
        "bagging": ensemble.BaggingRegressor(glm, 2, random_state=0),
        "vote": ensemble.VotingRegressor([("glm", glm), ("boosting", boosting)]),
        "stack": ensemble.StackingRegressor([("boosting", boosting)], clone(glm), cv=2),
    }.get(name, glm)
    model.fit(X, RATE, sample_weight=np.exp(OFFSET))
    given, told = (
        (model.predict, {"loss": "poisson_deviance"}) if name == "function" else (model, {})
    )
    return Kind(given, COUNT, lambda X, o: model.predict(X) * np.exp(o), offset=OFFSET, told=told)


@kind("numbers", "counts", "words")
def lightgbm(name):
    library, small = need("lightgbm"), {"n_estimators": 5, "verbose": -1, "n_jobs": 1}
    model, y, link = {
        "numbers": (library.LGBMRegressor(**small), NUMBER, np.positive),
        "counts": (library.LGBMRegressor(objective="poisson", **small), COUNT, np.exp),
        "words": (library.LGBMClassifier(**small), WORDS, expit),
    }[name]
    model.fit(X, y, init_score=OFFSET)

    def predict(X, offset):
        return link(model.predict(X, raw_score=True) + offset)

    return Kind(model, y, predict, labels=["yes"] if name == "words" else None, offset=OFFSET)


@kind("reg:squarederror", "count:poisson")
def xgboost(name):
    model = need("xgboost").XGBRegressor(objective=name, n_estimators=5, n_jobs=1)
    model.fit(X, COUNT, base_margin=OFFSET)
    return Kind(model, COUNT, lambda X, o: model.predict(X, base_margin=o), offset=OFFSET)


@kind("RMSE", "Poisson")
def catboost(name):
    library = need("catboost")
    model = library.CatBoostRegressor(5, 0.05, loss_function=name, allow_writing_files=False)
    model.fit(X, COUNT, baseline=OFFSET, verbose=False)
    return Kind(
        model, COUNT, lambda X, o: model.predict(library.Pool(X, baseline=o)), offset=OFFSET
    )


@kind("rmse", "rmse_log", "poisson_deviance", "tweedie_deviance", "log_loss")
def explainable(name):
    library, y = need("interpret.glassbox"), WORDS.astype(str) if name == "log_loss" else COUNT + 1
    make = getattr(
        library, f"ExplainableBoosting{'Classifier' if name == 'log_loss' else 'Regressor'}"
    )
    model = make(objective=name, interactions=0, outer_bags=1, max_rounds=20, n_jobs=1)
    model.fit(X, y, init_score=OFFSET)
    ask, labels = getattr(model, "predict_proba", model.predict), getattr(model, "classes_", None)
    return Kind(model, y, lambda X, o: ask(X, init_score=o), labels=labels, offset=OFFSET)


@kind("poisson", "normal", "binomial")
def glum(name):
    y = FLAG if name == "binomial" else COUNT
    model = (
        need("glum").GeneralizedLinearRegressor(family=name, alpha=1e-3).fit(X, y, offset=OFFSET)
    )
    return Kind(model, y, lambda X, o: model.predict(X, offset=o), offset=OFFSET)


@kind("GLM", "GEE", "GEE binomial", "Poisson", "NegativeBinomial", "ZeroInflatedPoisson", "Probit")
def statsmodels(name):
    sm, y = need("statsmodels.api"), FLAG if name in ("GEE binomial", "Probit") else COUNT
    family = sm.families.Binomial() if y is FLAG else sm.families.Poisson()
    options = {"GLM": {"family": family}, "GEE": {"family": family, "groups": np.arange(400) // 4}}
    model = getattr(sm, name[:3] if "GEE" in name else name)
    results = model(y, X.assign(one=1), offset=OFFSET, **options.get(name[:3], {})).fit()

    def predict(X, offset):
        return results.predict(X.assign(one=1), offset=offset)

    return Kind(results, y, predict, offset=OFFSET, state=lambda: results.params.tolist())


@kind("ordered", "ordered formula", "nominal", "nominal formula", "binomial formula")
def statsmodels_classes(name):
    sm, ordered = need("statsmodels.api"), need("statsmodels.miscmodels.ordinal_model").OrderedModel
    results = {
        "ordered": lambda: ordered(GRADES, X),
        "ordered formula": lambda: ordered.from_formula("grades ~ a + b", FRAME),
        "nominal": lambda: sm.MNLogit(GRADES, X),
        "nominal formula": lambda: sm.formula.mnlogit(
            "y ~ a + b", X.assign(y=9 - GRADES.cat.codes)
        ),
        "binomial formula": lambda: sm.formula.glm(
            "words ~ a", FRAME, family=sm.families.Binomial()
        ),
    }[name]().fit()
    y, labels = {
        "nominal formula": (9 - GRADES.cat.codes, [7, 8, 9]),
        "binomial formula": (WORDS, ["yes"]),
    }.get(name, (GRADES, GRADES.cat.categories))
    return Kind(results, y, results.predict, labels=labels, state=lambda: str(results.params))


@kind("plain", "stratified")
def statsmodels_hazards(name):
    strata = {"strata": "shop"} if name == "stratified" else {}
    results = need("statsmodels.api").formula.phreg("days ~ a", FRAME, "died", **strata).fit()

    def predict(X):
        def ask(**options):
            return results.predict(exog=X, **options).predicted_values

        if not strata:
            return ask(pred_type="lhr")
        hazard = partial(ask, strata=X["shop"].to_numpy(), pred_type="cumhaz")
        return np.log(np.mean([hazard(endog=np.full(len(X), time)) for time in LIFE], axis=0))

    return Kind(results, OUTCOME, predict, FRAME[["a", "shop"]], state=results.params.tolist)


@kind("cox", "stratified", "stratified spline", "weibull")
def lifelines(name):
    library, rows = need("lifelines"), FRAME[["a", "shop"]]
    spline = (
        {"baseline_estimation_method": "spline", "n_baseline_knots": 2} if "spline" in name else {}
    )
    model = library.WeibullAFTFitter() if name == "weibull" else library.CoxPHFitter(**spline)
    strata = {"strata": "shop"} if "stratified" in name else {}
    model.fit(rows.join(OUTCOME), "days", "died", formula="a", **strata)
    ask = {
        "cox": lambda X: model.predict_partial_hazard(X),
        "stratified": lambda X: model.predict_cumulative_hazard(X).mean(),
    }.get(name, model.predict_median)
    return Kind(model, OUTCOME, lambda X: ask(X)[X.index], rows, state=model.params_.tolist)


@kind()
def scikit_survival():
    y = need("sksurv.util").Surv.from_dataframe("died", "days", OUTCOME)
    model = need("sksurv.linear_model").CoxPHSurvivalAnalysis().fit(X, y)
    return Kind(model, y, model.predict)


def shares(scores):
    return scores / scores.sum(axis=1, keepdims=True)


ONE_HOT, SORTED = pd.get_dummies(GRADES), ["high", "low", "mid"]
HALVED = np.eye(3)[FLAG * rng.integers(1, 3, 400)]  # the second class, parted at random
rowwise = partial(softmax, axis=1)
NETWORKS = {  # the weights of a, the bias, a last layer, y, the link, the classes
    "numbers": ([1], 1, None, NUMBER, np.positive, None),
    "logit": ([2], 0, None, FLAG, expit, [1]),
    "logit of words": ([-2], 0, None, WORDS, expit, ["yes"]),
    "squared error": ([0.28], 0.5, None, FLAG, np.positive, None),
    "logits": ([2, -2, 0], 0, None, GRADES, rowwise, SORTED),
    "one-hot": ([-2, 0, 2], 0, None, ONE_HOT, rowwise, list(ONE_HOT)),
    "one-hot array": ([-1, 1], 0, None, np.eye(2)[FLAG], rowwise, [0, 1]),
    "one-hot squared error": ([-0.28, 0.28], 0.5, None, np.eye(2)[FLAG], np.positive, None),
    "one-hot sigmoids": ([-2, 1, 1], [0, -1.4, -1.4], None, HALVED, expit, None),
    "sigmoids": ([-1, 3], 0, "Sigmoid", FLAG, shares, [0, 1]),
    "two labels": ([2, 1], 0, None, np.c_[FLAG, NUMBER > 1], expit, None),
}


@kind(*NETWORKS, "forward", "closure")
def network(name):
    torch = need("torch")
    weights, bias, last, y, link, labels = NETWORKS.get(name, NETWORKS["logit"])
    layer = torch.nn.Linear(2, len(weights))
    layer.weight.data = torch.tensor([[weight, 0.01] for weight in weights])
    layer.bias.data = torch.zeros(len(weights)) + torch.tensor(bias)
    layers = [torch.nn.BatchNorm1d(2), torch.nn.Dropout(), layer]
    net = torch.nn.Sequential(*layers, *[getattr(torch.nn, last)()] if last else ())
    judge = pickle.loads(pickle.dumps(net)).eval()

    def call(module, X):
        return module(torch.tensor(X.to_numpy("f4"))).detach().numpy()

    def state():
        return [part.training for part in net.modules()], str(net.state_dict())

    if name == "logit":
        return Kind(
            net, y, lambda X, o: expit(call(judge, X)[:, 0] + o), None, [1], OFFSET, {}, state
        )
    model = {"forward": net.forward, "closure": lambda X: expit(call(net, X))}.get(name, net)
    told = {"task": "classification"} if name == "closure" else {}
    return Kind(model, y, lambda X: link(call(judge, X)), None, labels, None, told, state)


@kind("series", "list", "frame", "function")
def texts(name):
    rows = pd.Series([f"{shop} is {grade}" for shop, grade in zip(SHOP, GRADES, strict=True)])
    model = make_pipeline(TfidfVectorizer(), linear_model.LogisticRegression()).fit(rows, WORDS)
    given = {"list": rows.tolist(), "frame": rows.to_frame("text")}.get(name, rows)
    own = model.predict_proba if name == "function" else model
    return Kind(own, WORDS, lambda X: model.predict_proba(X["text"]), given, model.classes_)


def contents(model):
    """Its pickle, less functions, and less search trees, which count the calls that they get."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part):
            return "left out" if isinstance(part, FunctionType | KDTree) else None

    Pickler(file := io.BytesIO()).dump(model)
    return file.getvalue()


def by_our_outputs(found, kind, outputs):
    """The model's own columns, in the order of the labels that we give ours."""
    found = np.reshape(np.asarray(found, float), (len(found), -1))
    labels = [] if kind.labels is None else list(kind.labels)
    if len(labels) == found.shape[1] and all(np.ndim(label) == 0 for label in labels):
        if set(outputs) <= set(labels):
            return found[:, [labels.index(output) for output in outputs]]
        assert len(outputs) == len(labels) > 1  # several targets
    return found[:, 1:] if found.shape[1] == 2 * len(outputs) == 2 else found


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_predictions_and_a_curve_are_the_models_own_and_it_is_unchanged(name):
    with warnings.catch_warnings(action="ignore"):
        kind = KINDS[name]()
    given = X if kind.X is None else kind.X
    rows, offset = as_table(given), () if kind.offset is None else (kind.offset,)
    weight, state = np.arange(len(rows)) % 4 / 2, kind.state or partial(contents, kind.model)
    own, before = kind.predict(rows.native, *offset), state()

    options = {"offset": kind.offset, "sample_weight": weight, "dummies": False} | (kind.told or {})
    ex = wm.explain(kind.model, given, kind.y, n_jobs=1, **options)
    engine, counts = ex._source.engine, weight > 0
    outputs = engine.predictor.outputs("response")
    own = by_our_outputs(own, kind, outputs)
    close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5 * np.ptp(own))
    close(engine.predict(ex._source.data.table, "response").T, own[counts])

    # The curve's one point is the first feature's value in some row.
    row = np.flatnonzero(
        counts & rows.column(0).notna() & ~rows.column(0).isin([0, np.inf, -np.inf])
    )[-1]
    moved = rows.take(np.arange(len(rows)), {0: np.full(len(rows), row)})
    wanted = by_our_outputs(kind.predict(moved.native, *offset), kind, outputs)
    curve = ex.partial_dependence(rows.names[0], grid={rows.names[0]: [rows.column(0)[row]]})
    assert curve.to_frame()["output"].tolist() == list(outputs)
    close(curve.to_frame()["effect"], np.average(wanted, axis=0, weights=weight))
    assert state() == before
