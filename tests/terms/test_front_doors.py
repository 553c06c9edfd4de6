"""The loss, the class, the offset and dummies in `analyze` and in the command."""

import json

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from xgboost import XGBRegressor

import whatmatters as wm
from tests.terms import common
from tests.terms.common import LGBM, XGB, ranking
from whatmatters.cli import main

rng = np.random.default_rng(7)
X = common.X[:600].assign(kind=rng.choice(["p", "q", "r"], 600))
NUMBER = X["a"] + X["kind"].map({"p": 0, "q": 5, "r": 10}) + 0.3 * rng.normal(size=600)
WORDS = np.where(2 * X["a"] + rng.logistic(size=600) > 1, "bad", "good")


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [60, 600])
def test_analyze_takes_a_loss_and_folds_dummies(n_rows):
    table = pd.get_dummies(X.assign(y=NUMBER))[:n_rows]
    ex = wm.analyze(table, "y", features=["a", "kind_q"], loss="absolute_error")
    assert ex.features == ("a", "kind") and ex.fit.measure == "absolute error skill"
    assert ex.permutation_importance().loss == "absolute_error"
    effect = ex.partial_dependence("kind_p").to_frame()["effect"]
    np.testing.assert_allclose(effect - effect[0], [0, 5, 10], atol=0.4)
    with pytest.raises(ValueError, match="for classes"):
        wm.analyze(table, "y", loss="recall")


@pytest.mark.slow
@pytest.mark.parametrize(("y", "positive"), [(WORDS, "bad"), (1 * (WORDS == "good"), 0)])
def test_analyze_takes_the_positive_class(y, positive):
    ex = wm.analyze(X.assign(y=y), "y", positive=positive, loss="recall")
    curve = ex.partial_dependence("a").to_frame()
    assert set(curve["output"]) == {positive} and curve["effect"].iloc[-1] > 0.7
    assert f"recall of '{positive}'" in ex.permutation_importance().unit
    assert ranking(ex)["verdict"]["a"] == "matters"


@pytest.fixture
def command(tmp_path, capsys):
    def run(table, model, *options):
        table.to_csv(tmp_path / "rows.csv", index=False)
        if model is not None:
            path = tmp_path / ("model.txt" if hasattr(model, "booster_") else "model.json")
            getattr(model, "booster_", model).save_model(path)
            options += "--model", str(path)
        with pytest.raises(SystemExit) as stop:
            main([str(tmp_path / "rows.csv"), "-t", "y", "--json", "--no-report", *options])
        said = capsys.readouterr()
        return said.err if stop.value.code else json.loads(said.out)["targets"]["y"]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("drop_first", [False, True])
def test_a_saved_model_of_dummies_takes_them_or_their_column(command, drop_first):
    dummies = pd.get_dummies(X, drop_first=drop_first)
    model = XGBRegressor(**XGB).fit(dummies, NUMBER)
    coded, plain = (command(rows.assign(y=NUMBER), model) for rows in (dummies, X))
    assert coded["importance"][0]["feature"] == "kind" and len(coded["importance"]) == 4
    assert coded["importance"] == plain["importance"] and plain["left_out"] == {}


@pytest.mark.slow
def test_the_commands_offset(command):
    rows, offset = X[["a", "b"]], rng.uniform(1, 4, 600)
    y = rng.poisson(np.exp(offset + 0.5 * X["a"]))
    model = LGBMRegressor(objective="poisson", **LGBM).fit(rows, y, init_score=offset)
    table = rows.assign(y=y, log_years=offset)
    seen, first, *_ = command(table, model)["findings"]
    assert seen["kind"] == "training_rows" and "--offset" in first["advice"]
    found = command(table, model, "--offset", "Log_Years")
    assert found["fit"]["score"] == pytest.approx(
        wm.explain(model, rows, y, offset=offset).fit.score
    )
    assert "--model" in command(table, None, "--offset", "log_years")


@pytest.mark.slow
def test_the_commands_loss_and_class(command):
    rows, y = X[["a", "b"]], 1 * (WORDS == "good")
    model = LGBMClassifier(**LGBM).fit(rows, y)
    found = command(rows.assign(y=y), model, "--loss", "recall", "--positive", "0")
    wanted = ranking(wm.explain(model, rows, y, loss="recall", positive=0))["importance"]
    assert found["importance"][0]["importance"] == pytest.approx(wanted["a"])
    assert command(rows.assign(y=y), None, "--loss", "roc_auc")["fit"]["measure"] == "ROC AUC skill"
    assert "--positive must be" in command(rows.assign(y=WORDS), None, "--positive", "ugly")
