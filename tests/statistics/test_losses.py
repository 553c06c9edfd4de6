import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import whatmatters as wm
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.metrics import Metric

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def problem(kind, n=90):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * n, 3))
    z = X[:, :2] + rng.normal(size=(2 * n, 2))
    model, y = {
        "numbers": (KNeighborsRegressor(), np.exp(z[:, 0] / 2)),
        "two numbers": (KNeighborsRegressor(), np.exp(z / [2, 1])),
        "two classes": (LogisticRegression(), (z[:, 0] > 0.5) * 1),
        "1 and 2, tied": (KNeighborsClassifier(), 1 + (z[:, 0] > 0.5)),
        "three classes": (LogisticRegression(), np.digitize(z[:, 0], [-1, 0.3]) * 3),
        "words, tied": (KNeighborsClassifier(), np.array([*"dacb"])[(z > 0.4) @ [1, 2]]),
        "no probabilities": (RidgeClassifier(), (z[:, 0] > 0) * 1),
        "two labels": (KNeighborsClassifier(), (z > 0) * 1),
    }[kind]
    return model.fit(X[n:], y[n:]), X[:n], y[:n]


def loss_of(name, model, X, y):
    part = wm.explain(model, X, y, engine="predict")._source.folds[0]
    loss = as_loss(name, part.engine.predictor, part.data)
    return loss, part.data.y, part.engine.predict(part.data.table, loss.scale)[:, None]


KINDS = ["numbers", "two numbers", "two classes", "1 and 2, tied", "three classes", "words, tied"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", [*KINDS, "no probabilities", "two labels"])
@pytest.mark.slow
def test_every_scorer_name_has_scikit_learns_value(kind, weighted):
    model, X, y = problem(kind)
    weight = np.random.default_rng(1).integers(0, 4, len(y)) / 2 if weighted else np.ones(len(y))
    compared = 0
    for name in metrics.get_scorer_names():
        scorer = metrics.get_scorer(name)
        if "numbers" in kind and "cluster" in scorer._score_func.__module__:
            continue
        try:
            score = scorer(model, X, y, **({"sample_weight": weight} if weighted else {}))
        except (ValueError, TypeError, AttributeError):
            continue
        loss, truth, prediction = loss_of(name, model, X, y)
        expected = -score if name.startswith("neg_") else 1 - score
        assert loss.value(truth, weight, prediction)[0] == pytest.approx(expected, 1e-9), name
        compared += 1
    assert compared >= 9


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *[("two numbers", name) for name in ("r2", "explained_variance")],
        ("numbers", "neg_root_mean_squared_error"),
        ("numbers", "d2_absolute_error_score"),
        *[("1 and 2, tied", name) for name in ("f1", "roc_auc", "average_precision")],
        *[("words, tied", name) for name in ("f1_weighted", "jaccard_macro", "precision_micro")],
        *[("words, tied", name) for name in ("matthews_corrcoef", "balanced_accuracy")],
        *[("words, tied", f"roc_auc_{name}") for name in ("ovo", "ovr_weighted", "ovo_weighted")],
        ("three classes", "d2_log_loss_score"),
    ],
)
def test_a_rows_influence_is_the_slope_of_the_metric_in_its_weight(kind, name, monkeypatch):
    monkeypatch.setattr("whatmatters.statistics.metrics.MAX_LEVERAGE", 0)
    loss, y, prediction = loss_of(name, *problem(kind))
    weight = np.random.default_rng(1).uniform(0.5, 2, y.shape[1])
    assert isinstance(loss, Metric)
    value = loss.value(y, weight, prediction)[0]
    nudged = [loss.value(y, weight + step, prediction)[0] for step in 1e-6 * np.eye(len(weight))]
    slopes = (np.array(nudged) - value) / 1e-6 * weight.sum()
    np.testing.assert_allclose(
        loss.measure(y, prediction, weight, True)[0] - value, slopes, atol=1e-4
    )


@pytest.mark.parametrize(
    ("kind", "function", "name"),
    [
        ("numbers", lambda y, p: np.abs(y - p), "absolute_error"),
        ("two numbers", lambda y, p: ((y - p) ** 2).mean(axis=1), "squared_error"),
        ("1 and 2, tied", lambda y, p: ((y == 2) - p) ** 2, "brier"),
        ("words, tied", lambda y, p: (((y[:, None] == [*"abcd"]) - p) ** 2).sum(axis=1), "brier"),
        ("no probabilities", lambda y, p: y != p, None),
        ("two classes", metrics.make_scorer(metrics.fbeta_score, beta=1), "f1"),
    ],
)
def test_a_function_gives_what_its_name_gives(kind, function, name):
    ex = wm.explain(*problem(kind))
    ours, named = (ex.permutation_importance(loss=loss).to_frame() for loss in (function, name))
    np.testing.assert_allclose(ours["importance"], named["importance"], atol=1e-12)


def test_the_jackknife_agrees_with_the_influence_values():
    ex = wm.explain(*problem("two classes", 1000))
    scorer = metrics.make_scorer(metrics.roc_auc_score, response_method="decision_function")
    slow, fast = (ex.permutation_importance(loss=loss).to_frame() for loss in (scorer, "roc_auc"))
    ratio = (slow["high"] - slow["low"]) / (fast["high"] - fast["low"])
    assert ratio.between(0.7, 1.8).all()


@pytest.mark.parametrize(
    ("kind", "loss", "message"),
    [
        ("numbers", "squared_eror", "Did you mean 'squared_error'"),
        ("numbers", "roc_auc", "loss for classes"),
        ("numbers", "accuracy", "loss for classes"),
        ("numbers", "log_loss", "loss for classes"),
        ("two classes", "squared_error", "loss for numbers"),
        ("three classes", "roc_auc", "roc_auc_ovr"),
        ("three classes", "f1", "f1_macro"),
        ("no probabilities", "brier", "needs probabilities"),
        ("numbers", metrics.mean_squared_error, "one number a row"),
        ("numbers", lambda y, p: np.log(y - p), "not finite"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused(kind, loss, message):
    with pytest.raises(ValueError, match=message):
        wm.explain(*problem(kind)).permutation_importance(loss=loss)
