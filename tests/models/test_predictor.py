import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from tests import walk, zoo
from tests.walk import case_of
from whatmatters.data.table import as_table
from whatmatters.models.adapters.adapt import as_predictor

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b c", "d"])
WORDS = np.array(["high", "low", "mid"])[np.arange(60) % 3]
FLAG = (X["a"] > 0).to_numpy(int)


def ask(model, rows=X, **options):
    return as_predictor(model, as_table(rows), **options)


def chance(rows):
    return expit(rows["a"].to_numpy())


@pytest.mark.parametrize("name", zoo.CASES)
@pytest.mark.slow
def test_the_scales_are_the_models_own_predictions(name):
    case = case_of(name)
    model, predictor = case.model, ask(case.model, case.X)
    found = predictor.answers(case.X)
    for scale, values in found.items():
        np.testing.assert_array_equal(values, predictor.scales[scale](case.X))
        assert values.shape == (len(predictor.outputs(scale)), len(case.y))
    not_predict = ("booster", "reversed", "isolation", "uncertainty", "base_class", "custom_class")
    if any(word in name for word in (*not_predict, "two_classes")):
        return
    theirs = np.asarray(model.predict(case.X)).reshape(len(case.y), -1).T
    if predictor.is_classifier:
        pairs = zip(predictor.targets, found["label"].astype(int), strict=True)
        ours = [[target.classes[k] for k in label] for target, label in pairs]
        assert ours == theirs.tolist()
        assert {type(c) for t in predictor.targets for c in t.classes} <= {str, int, bool, float}
    else:
        np.testing.assert_allclose(found["response"], theirs, rtol=1e-9)


@pytest.mark.parametrize("name", ["sk_forest", "hgb_multiclass", "xgb_categorical", "cat_binary"])
def test_reading_a_model_does_not_change_it(name):
    case = case_of(name)
    before = pickle.dumps(case.model)
    walk.read(case.model, case.X)[1].encode(case.X)
    assert pickle.dumps(case.model) == before


def test_a_forest_is_called_once_for_all_its_scales_and_never_to_be_described(monkeypatch):
    model = make_pipeline(StandardScaler(), RandomForestClassifier(3)).fit(X, WORDS)
    calls, real = [], RandomForestClassifier.predict_proba
    monkeypatch.setattr(
        RandomForestClassifier, "predict_proba", lambda *args: calls.append(1) or real(*args)
    )
    predictor = ask(model)
    assert not calls
    assert set(predictor.answers(X)) == {"response", "raw", "label"}
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "response", "raw"),
    [
        ("sk_gb_binary", ("yes",), ("yes",)),
        ("lgb_softmax_two_classes", ("yes",), ("no", "yes")),
        ("xgb_softprob_two_classes", (1,), (0, 1)),
        ("xgb_booster_softmax", (0, 1, 2), (0, 1, 2)),
        ("cat_class_names", ("mid", "low", "high"), None),
        ("cat_uncertainty", ("y",), None),
        ("cat_quantiles", ("y (quantile 0.2)", "y (quantile 0.8)"), None),
        ("xgb_close_quantiles", tuple(f"y (quantile {q})" for q in (0.45, 0.5, 0.55)), None),
        ("sk_forest_multioutput", ("y_0", "y_1"), None),
        ("sk_forest_multioutput_classes", ("y_0=1", "y_1=0", "y_1=1", "y_1=2"), None),
    ],
)
def test_outputs_are_labelled_on_each_scale(name, response, raw):
    predictor = ask(case_of(name).model, case_of(name).X)
    assert predictor.outputs("response") == response
    assert predictor.outputs("raw") == (raw or response)


def test_targets_take_the_names_of_y():
    predictor = ask(LinearRegression().fit(X, X[["a", "d"]]), names=["u", "v"])
    assert predictor.outputs("response") == ("u", "v")


def test_a_pipeline_never_changes_a_scale():
    for model, y in (LogisticRegression(), FLAG), (PoissonRegressor(), np.exp(X["a"])):
        piped = make_pipeline(StandardScaler(), model).fit(X, y)
        sums = piped[0].transform(X) @ model.coef_.ravel() + model.intercept_
        np.testing.assert_allclose(ask(piped).scales["raw"](X), [sums])


def test_margins_are_never_passed_off_as_probabilities():
    case = case_of("xgb_logitraw")
    margin = case.model.predict(case.X, output_margin=True).astype(float)
    np.testing.assert_allclose(ask(case.model, case.X).scales["response"](case.X), [expit(margin)])
    for name in ("lgb_custom_classifier", "xgb_hinge", "wrap_voting_hard"):
        case = case_of(name)
        predictor = ask(case.model, case.X)
        assert not predictor.has_probabilities
        assert set(predictor.scales["response"](case.X).ravel()) == {0, 1}


def test_a_classifier_without_probabilities_gives_its_votes():
    model = SVC(decision_function_shape="ovo").fit(X, np.arange(60) % 4)
    found = ask(model).answers(X)
    np.testing.assert_array_equal(found["response"], np.eye(4)[model.predict(X)].T)
    np.testing.assert_array_equal(found["raw"], found["response"])


def test_a_chain_of_classifiers_gives_one_probability_a_label():
    model = ClassifierChain(LogisticRegression()).fit(X, np.c_[FLAG, 1 - FLAG])
    np.testing.assert_array_equal(ask(model).scales["response"](X), model.predict_proba(X).T)


def test_an_isolation_forest_gives_its_score_or_on_request_its_verdict():
    case = case_of("sk_isolation")
    score = ask(case.model, case.X).scales["response"](case.X)
    np.testing.assert_array_equal(score[0], case.model.score_samples(case.X))
    predictor, trees = walk.read(case.model, case.X, task="classification")
    assert predictor.targets[0].classes == (-1, 1)
    walk.assert_reproduces(predictor, trees, case.X)


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        ("xgb_booster_binary", {"classes": ["b", "a"]}, ("b", "a")),
        ("xgb_booster_binary", {"classes": [1, 0]}, (1, 0)),
        ("xgb_booster_binary", {"task": "regression"}, None),
        ("xgb_reg_logistic", {"task": "classification"}, (0, 1)),
        ("xgb_softmax", {"classes": ["u", "v", "w"]}, ("u", "v", "w")),
        ("sk_gb_binary", {"classes": ["yes", "no"]}, ("no", "yes")),
    ],
)
def test_task_and_classes_settle_what_the_model_leaves_open(name, options, classes):
    case = case_of(name)
    predictor, trees = walk.read(case.model, case.X, **options)
    assert predictor.targets[0].classes == classes
    walk.assert_reproduces(predictor, trees, case.X, 5e-6)


@pytest.mark.parametrize(
    ("function", "options", "classes"),
    [
        (chance, {}, None),
        (chance, {"task": "classification"}, (0, 1)),
        (chance, {"classes": np.array(["no", "yes"])}, ("no", "yes")),
        (chance, {"task": "classification", "y": ["yes", "no"]}, ("no", "yes")),
        (lambda X: np.c_[1 - chance(X), chance(X)], {}, (0, 1)),
        (lambda X: chance(X)[:, None].tolist(), {"classes": [-1, 1]}, (-1, 1)),
    ],
)
def test_a_function_may_give_probabilities(function, options, classes):
    predictor = ask(function, **options)
    assert predictor.targets[0].classes == classes
    np.testing.assert_array_equal(predictor.scales["response"](X), [chance(X)])
    if classes:
        np.testing.assert_array_equal(predictor.scales["label"](X), [FLAG])


@pytest.mark.parametrize("classes", [("u", "v"), (-1.0, 1.0), (1, 0), (False, True)])
def test_a_function_may_give_labels(classes):
    predictor = ask(lambda X: np.array(classes)[(X["a"] > 0).to_numpy(int)], classes=classes)
    assert not predictor.has_probabilities
    np.testing.assert_array_equal(predictor.scales["label"](X), [FLAG])


def test_a_function_of_words_takes_its_classes_from_y():
    predictor = ask(lambda X: np.where(X["a"] > 0, "mid", "low"), y=WORDS)
    np.testing.assert_array_equal(predictor.scales["label"](X), [1 + FLAG])


def test_a_bound_predict_proba_brings_its_classes():
    model = LogisticRegression().fit(X, WORDS)
    assert ask(model.predict_proba).outputs("response") == ("high", "low", "mid")


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda X: np.zeros(3), {}, r"For 60 rows it gave the shape \(3,\)"),
        (lambda X: np.zeros((len(X), 2, 2)), {}, "gave the shape"),
        (lambda X: None, {}, r"gave the shape \(\)"),
        (lambda X: ["u"] * len(X), {}, "Pass its labels as classes="),
        (lambda X: X["a"], {"task": "classification"}, "neither probabilities nor"),
        (chance, {"classes": "abc"}, "probabilities of 2 classes, but classes names 3"),
        (chance, {"classes": [1, 1]}, "different labels"),
        (chance, {"classes": [0, 1], "task": "regression"}, "no meaning"),
        (chance, {"task": "ranking"}, "task must be one of"),
        (LogisticRegression().fit(X, WORDS), {"task": "regression"}, "predicts classes"),
        (LogisticRegression().fit(X, WORDS), {"classes": [0, 1]}, "classes names 2 labels"),
    ],
)
def test_an_answer_or_option_that_makes_no_sense_gets_a_clear_error(model, options, message):
    with pytest.raises(ValueError, match=message):
        ask(model, **options)


@pytest.mark.parametrize("model", [None, "model.json", RandomForestRegressor, StandardScaler()])
def test_what_is_no_model_gets_a_type_error(model):
    with pytest.raises(TypeError, match="must be a fitted estimator"):
        ask(model)


@pytest.mark.parametrize(
    "make",
    [
        RandomForestClassifier,
        lambda: make_pipeline(StandardScaler(), LinearRegression()),
        lambda: GridSearchCV(RandomForestRegressor(), {}),
        lambda: FixedThresholdClassifier(LogisticRegression()),
        lambda: pytest.importorskip("xgboost").XGBClassifier(),
        lambda: pytest.importorskip("lightgbm").LGBMRegressor(),
        lambda: pytest.importorskip("catboost").CatBoostClassifier(),
    ],
)
def test_an_unfitted_model_gets_a_clear_error(make):
    with pytest.raises(ValueError, match="is not fitted"):
        ask(make())


def fitted(kind):
    y = X["a"] + 2 * X["b c"]
    if kind == "forest":
        return RandomForestRegressor(3).fit(X, y)
    if kind == "catboost":
        return zoo._cr()().fit(X, y)
    if kind.startswith("xgboost"):
        model = zoo._xr()().fit(X, y)
        return model.get_booster() if kind.endswith("booster") else model
    if kind == "search":
        return GridSearchCV(make_pipeline(zoo._lr()()), {}, cv=2).fit(X, y)
    model = zoo._lr()().fit(X, y)
    return model.booster_ if kind.endswith("booster") else model


KINDS = [
    "forest",
    "xgboost",
    "xgboost booster",
    "lightgbm",
    "lightgbm booster",
    "search",
    "catboost",
]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", KINDS)
def test_columns_are_matched_by_name_and_an_array_by_position(kind):
    model = fitted(kind)
    expected = ask(model).scales["response"](X)
    turned = X[["d", "a", "b c"]]
    for rows in (turned, X.to_numpy(), pytest.importorskip("polars").from_pandas(turned)):
        predictor, trees = walk.read(model, rows)
        np.testing.assert_array_equal(predictor.scales["response"](rows), expected)
        walk.assert_reproduces(predictor, trees, rows, 5e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_wrong_columns_get_a_clear_error(kind):
    model = fitted(kind)
    with pytest.raises(ValueError, match="X lacks 'd' and also has 'e'"):
        ask(model, X.rename(columns={"d": "e"}))
    with pytest.raises(ValueError, match="X has 2 columns, but the model was fitted on 3"):
        ask(model, X.to_numpy()[:, :2])


@pytest.mark.parametrize("library", [zoo._xr, zoo._lr, zoo._cr])
def test_numbered_columns_are_matched_by_their_numbers(library):
    rows = pd.DataFrame(X.to_numpy())
    model = library()().fit(rows, X["a"])
    turned = rows[[2, 0, 1]]
    np.testing.assert_array_equal(ask(model, turned).scales["raw"](turned), [model.predict(rows)])


def test_a_subclass_of_a_catboost_regressor_is_a_regressor():
    class Own(pytest.importorskip("catboost").CatBoostRegressor):
        pass

    model = Own(iterations=2, verbose=False, allow_writing_files=False).fit(X, X["a"])
    assert not ask(model).is_classifier
    assert not ask(model.predict).is_classifier


def test_a_column_transformer_needs_only_the_columns_that_it_uses():
    encoder = make_column_transformer((StandardScaler(), ["d", "a"]))
    model = make_pipeline(encoder, RandomForestRegressor(3)).fit(X, X["d"])
    rows = X[["d", "a"]].assign(extra="text")[["extra", "d", "a"]]
    predictor, trees = walk.read(model, rows)
    assert trees.source.tolist() == [1, 2]
    np.testing.assert_array_equal(predictor.scales["response"](rows), [model.predict(X)])
    with pytest.raises(ValueError, match="X lacks 'a'"):
        ask(model, X[["d"]])
