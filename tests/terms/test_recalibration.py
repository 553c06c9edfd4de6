"""Probabilities that are off in level or slope corrupt neither the ranking nor the grade."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import expit, logit
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from xgboost import XGBClassifier

import whatmatters as wm
from tests.terms.common import CAT, LGBM, TEST, TRAIN, XGB, X, assert_a_drives, kinds, ranking

rng = np.random.default_rng(2)
SCORE = 2.2 * X["a"] + 1.2 * X["b"] - 4.5
RARE = rng.random(len(X)) < expit(SCORE)


def chances(function, y=RARE, **options):
    return wm.explain(function, X, y, task="classification", **options)


def truth(X):
    return 2.2 * X["a"] + 1.2 * X["b"] - 4.5


def resampled():
    if find_spec("imblearn"):
        from imblearn.pipeline import make_pipeline
        from imblearn.under_sampling import RandomUnderSampler

        yield make_pipeline(RandomUnderSampler(random_state=0), LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight="balanced"),
        *resampled(),
        RandomForestClassifier(20, min_samples_leaf=20, class_weight="balanced", random_state=0),
        AdaBoostClassifier(n_estimators=20),
        LGBMClassifier(is_unbalance=True, **LGBM),
        XGBClassifier(scale_pos_weight=15, **XGB),
        CatBoostClassifier(auto_class_weights="Balanced", **CAT),
    ],
)
def test_class_weights_and_resampling(model):
    ex = wm.explain(model.fit(X[TRAIN], RARE[TRAIN]), X[TEST], RARE[TEST])
    assert_a_drives(ex)
    assert ranking(ex)["verdict"]["b"] == "matters"
    (found,) = (finding for finding in ex.findings() if finding.kind == "miscalibrated")
    assert "corrected" in found.message and "recalibrated" in str(ex.fit)


@pytest.mark.parametrize(("level", "slope"), [(3, 1), (-2, 1), (0, 0.2), (0, 6), (4, 3)])
def test_the_result_is_that_of_the_calibrated_model(level, slope):
    y = rng.random(len(X)) < expit(X["a"] + 0.7 * X["b"])
    right = chances(lambda X: expit(X["a"] + 0.7 * X["b"]), y)
    off = chances(lambda X: expit(level + slope * (X["a"] + 0.7 * X["b"])), y)
    assert "miscalibrated" in kinds(off) - kinds(right)
    assert off.fit.score == pytest.approx(right.fit.score, abs=0.003)
    np.testing.assert_allclose(ranking(off)["importance"], ranking(right)["importance"], rtol=0.12)


def test_the_correction_is_logistic_regression_on_the_log_odds():
    said = expit(0.5 * SCORE + 1)
    mended = LogisticRegression(C=1e9, tol=1e-9).fit(logit(said.to_frame()), RARE)
    brier = brier_score_loss(RARE, mended.predict_proba(logit(said.to_frame()))[:, 1])
    ex = chances(lambda X: expit(0.5 * truth(X) + 1))
    assert ex.fit.score == pytest.approx(1 - brier / RARE.var(ddof=0), abs=1e-3)


def test_a_rare_class_does_not_make_a_useful_model_low():
    rows = rng.normal(size=(20_000, 1))
    y = rng.random(len(rows)) < expit(1.3 * rows[:, 0] - 5.5)  # ROC AUC 0.82
    for weights in None, "balanced":
        fit = wm.explain(LogisticRegression(class_weight=weights).fit(rows, y), rows, y).fit
        assert fit.score < 0.1 and fit.grade == "fair"


def test_several_classes():
    scores = np.c_[0 * X["a"], 2 * X["a"] - 3, 2 * X["b"] - 4]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    plain, weighted = (
        wm.explain(LogisticRegression(class_weight=w).fit(X[TRAIN], y[TRAIN]), X[TEST], y[TEST])
        for w in (None, "balanced")
    )
    weighted = pickle.loads(pickle.dumps(weighted))
    assert weighted.fit.score == pytest.approx(plain.fit.score, abs=0.01)
    assert ranking(pickle.loads(pickle.dumps(weighted)))["verdict"]["b"] == "matters"


def test_a_named_loss_is_of_the_probabilities_as_they_are():
    ex = chances(lambda X: expit(truth(X) + 3), loss="brier")
    assert ex.fit.score == pytest.approx(
        1 - np.mean((expit(SCORE + 3) - RARE) ** 2) / RARE.var(ddof=0)
    )
    assert "as they are" in " ".join(finding.message for finding in ex.findings())


def test_a_model_that_is_the_wrong_way_round_is_not_mended():
    assert chances(lambda X: expit(-truth(X))).fit.score < 0


def test_calibrated_models_are_left_alone_on_few_rows():
    for first in range(0, len(X), 80):
        rows = slice(first, first + 80)
        ex = wm.explain(lambda X: expit(truth(X)), X[rows], RARE[rows], task="classification")
        assert ex.fit.measure == "Brier skill"
