"""The section for a model's reviewer, on models whose faults are known."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import whatmatters as wm
from tests.reporting.looks import table_of, text_of


def rows(seed=0, n_rows=1200):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (n_rows, 4)), columns=["age", "debt", "income", "idle"])
    X["town"] = rng.choice(["Ely", "Bath", "York"], n_rows)
    X.loc[::10, "income"] = np.nan
    return rng, X


def model(X):
    return -4 * X["age"] ** 2 + 2 * X["debt"] + X["income"].fillna(3) + (X["town"] == "Ely")


def reviewed(ex, tmp_path):
    text = text_of(ex.report(tmp_path / "page.html"))
    return text.partition("For a reviewer Model")[2].partition("Settings")[0]


def test_a_reviewer_is_told_where_a_model_fails_turns_and_meets_gaps(tmp_path):
    rng, X = rows()
    errors = rng.normal(size=len(X)) * np.where(X["town"] == "York", 2, 0.5)
    ex = wm.explain(model, X, model(X) + errors)
    text = reviewed(ex, tmp_path)
    ends = re.search(r"The R² is \S+ \((\S+) to (\S+)\)", text).groups()
    assert [*map(float, ends)] == pytest.approx([ex.fit.low, ex.fit.high], abs=0.006)
    ((where, times),) = re.findall(
        r"Where (\w+ is \w+) \(\S+ rows\), the loss is (\S+) times", text
    )
    ratio = np.mean(errors[X["town"] == "York"] ** 2) / np.mean(errors**2)
    assert where == "town is York" and float(times) == pytest.approx(ratio, abs=0.051)
    ((name, peak),) = re.findall(r"Along (\w+), .*?, then \S+ at (\S+), then", text)
    assert name == "age" and abs(float(peak)) < 0.07
    gap, usual = re.search(r"income is missing, .*? is (\S+), against (\S+) ", text).groups()
    assert float(gap) - float(usual) == pytest.approx(3 - X["income"].mean(), abs=0.11)
    assert "No prediction needs 'idle'" in text


def test_even_errors_give_no_failing_segment(tmp_path):
    for seed in range(5):
        rng, X = rows(seed)
        text = reviewed(wm.explain(model, X, model(X) + rng.normal(size=len(X))), tmp_path)
        assert "No segment of a leading feature stands out" in text


def test_two_classes_get_their_base_rate_and_auc(tmp_path):
    rng, X = rows()
    y = (rng.random(len(X)) < expit(model(X))).astype(int)
    text = reviewed(wm.explain(lambda X: expit(model(X)), X, y, task="classification"), tmp_path)
    assert f"The base rate of 1 is {y.mean():.1%}" in text
    auc, low, high = map(float, re.search(r"AUC is (\S+) \((\S+) to (\S+)\)", text).groups())
    assert auc == pytest.approx(roc_auc_score(y, model(X)), abs=0.005) and low < auc < high


def test_the_shap_download_names_each_row_and_its_value(tmp_path):
    _, X = rows(n_rows=400)
    X.index += 1000
    ex = wm.analyze(X.assign(y=model(X)), "y")
    table = table_of(ex.report(tmp_path / "page.html"), "y-shap.csv").query("feature == 'debt'")
    np.testing.assert_allclose(table["value"].astype(float), X.loc[table["row"], "debt"])
    assert np.corrcoef(table["value"].astype(float), table["shap"])[0, 1] > 0.95
