"""Other tools' tables of runs."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import whatmatters as wm

RNG = np.random.default_rng(0)
N = 40
RATE, BATCH = 10 ** RNG.uniform(-5, -1, N), RNG.choice([16, 32, 64], N)
LOSS = 0.2 + (np.log10(RATE) + 3) ** 2
SETTINGS = {"batch_size": BATCH, "lr": RATE, "weight_decay": RNG.random(N)}
RESULTS = {"epoch": 9 + LOSS // 1, "train_loss": LOSS * 0.9, "val_loss": LOSS}
IDS = [f"{k:05x}a" for k in range(N)]


def prefixed(prefix, columns):
    return {prefix + name: column for name, column in columns.items()}


def rows(columns):
    return pd.DataFrame(columns).to_dict("records")


RAY = {"timestamp": 1.7e9 + np.arange(N), "done": True, "training_iteration": 10, "trial_id": IDS}
RAY |= {"time_this_iter_s": LOSS, "time_total_s": 9 * LOSS, "pid": np.arange(N), "hostname": "h"}
RAY |= {"time_since_restore": LOSS, "iterations_since_restore": 10, "node_ip": "10.0.0.1"}
WEB = {"Name": IDS, "State": "finished", "Notes": "-", "User": "u", "Tags": None}
WEB |= {"Created": "2026-01-02T03:04:05.000Z", "Runtime": 60 * LOSS, "Sweep": "abc"}
EXPORTS = {
    "Ray Tune": RESULTS | RAY | prefixed("config/", SETTINGS) | {"logdir": IDS},
    "MLflow": {"run_id": IDS, "experiment_id": 1, "status": "FINISHED", "artifact_uri": IDS}
    | prefixed("metrics.", RESULTS)
    | {f"params.{name}": column.astype(str) for name, column in SETTINGS.items()}
    | {"tags.mlflow.runName": IDS},
    "MLflow's page": {"Start Time": "2026-01-02 03:04:05", "Duration": "1.2min", "Run ID": IDS}
    | {"Name": IDS, "Source Type": "LOCAL", "Source Name": "a.py", "Status": "FINISHED"}
    | SETTINGS
    | RESULTS,
    "W&B's page": WEB | SETTINGS | RESULTS,
    "W&B's API": {"summary": rows(RESULTS | {"_runtime": LOSS}), "config": rows(SETTINGS)},
    "W&B's API, flattened": prefixed("config.", SETTINGS) | prefixed("summary.", RESULTS),
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("tool", EXPORTS)
def test_only_the_settings_are_parameters(tool, saved, tmp_path):
    source = pd.DataFrame(EXPORTS[tool])
    if saved:
        source.to_csv(source := tmp_path / "runs.csv")
    study = wm.read_study(source)
    assert study.parameters == list(SETTINGS) and study.objectives == ["val_loss"]
    assert {"train_loss", "epoch"} <= set(study.attributes) and set(study.endings) == {"complete"}
    np.testing.assert_allclose(study.inputs["lr"], RATE)


@pytest.mark.parametrize("target", [None, "val_loss", "metrics.val_loss", "metrics.train_loss"])
def test_the_real_driver_matters(target):
    found = wm.analyze(pd.DataFrame(EXPORTS["MLflow"]), target).permutation_importance().to_frame()
    assert len(found) == 3 and (found["feature"][0], found["verdict"][0]) == ("lr", "matters")


def test_the_advice_needs_no_option():
    found = wm.advise(pd.DataFrame(EXPORTS["W&B's page"])).to_frame()
    assert list(found["action"]) == ["freeze", "narrow", "freeze"]
    assert 1e-4 < found["low"][1] < 1e-3 < found["high"][1] < 1e-2


def test_runs_that_did_not_finish_and_the_parent_run_are_no_results():
    runs = pd.DataFrame(EXPORTS["MLflow"] | {"tags.mlflow.parentRunId": IDS[0]})
    runs.loc[1:4, "status"] = ["FAILED", "KILLED", "RUNNING", "FINISHED"]
    runs.loc[4, "metrics.val_loss"] = np.nan
    endings = ["parent", "failed", "killed", "running", "failed", "complete"]
    assert list(wm.read_study(runs).endings[:6]) == endings


def test_results_without_telling_names_are_found_by_their_place():
    study = wm.read_study(pd.DataFrame(WEB | SETTINGS | {"fid": LOSS, "kid": 2 * LOSS}))
    assert study.objectives == ["fid", "kid"] and "'fid' and 'kid'" in study.assumed


@pytest.fixture(scope="module")
def search():
    X = RNG.normal(size=(120, 2))
    grid = [
        {"max_depth": [1, 2, 3, None], "min_samples_leaf": [1, 2, 3], "splitter": ["best"]},
        {"splitter": ["random"], "min_samples_leaf": [1, 2, -1]},
    ]
    made = GridSearchCV(DecisionTreeRegressor(random_state=0), grid, cv=2, return_train_score=True)
    with pytest.warns(Warning):
        return made.fit(X, X[:, 0])


@pytest.mark.parametrize("saved", [False, True])
def test_a_grid_search_with_none_an_unused_parameter_and_a_failure(search, saved, tmp_path):
    source = search.cv_results_
    if saved:
        pd.DataFrame(source).to_csv(source := tmp_path / "cv_results.csv", index=False)
    study = wm.read_study(source)
    assert study.parameters == ["max_depth", "min_samples_leaf", "splitter"]
    assert (study.objectives, study.directions) == (["mean_test_score"], ["maximize"])
    assert study.inputs["max_depth"].value_counts().to_dict() == dict.fromkeys([*"123", "None"], 3)
    assert study.conditional == ["max_depth"] and list(study.endings).count("failed") == 1
    assert wm.advise(source).best["number"][0] == search.best_index_


@pytest.mark.parametrize(
    "headings",
    [["Name", "State", "Created", "price"], ["config", "summary", "y"], ["param_a", "b"]],
)
def test_a_plain_table_with_like_headings_stays_plain(headings):
    with pytest.raises(ValueError, match="is not a study"):
        wm.read_study(pd.DataFrame(RNG.random((12, len(headings))), columns=headings))


@pytest.mark.parametrize("page", ["W&B's page", "MLflow's page"])
@pytest.mark.parametrize(
    ("settings", "results"),
    [
        ("dropout eval_steps learning_rate", "val_loss"),
        ("alpha eval_steps", "val_loss"),
        ("alpha focal_loss_gamma lr", "val_loss"),
        ("aux_loss beta lr", "val_loss"),
        ("alpha eval_temperature lr", "val_loss"),
        ("alpha eval_step lr warmup_step", "loss"),
        ("alpha train_noise", "accuracy grad_norm loss"),
        ("alpha test_size", "val_loss"),
        ("alpha beta", "f1 grad_norm loss"),
        ("learning_rate dropout", "val_loss"),
        ("alpha zeta", "n_steps sharpness val_loss"),
    ],
)
def test_a_name_alone_does_not_make_a_setting_a_result(page, settings, results):
    rng, settings, results = np.random.default_rng(1), settings.split(), results.split()
    record = {k: x for k, x in EXPORTS[page].items() if k not in SETTINGS | RESULTS}
    own = {n: rng.integers(1, 500, N) if "step" in n else rng.random(N) for n in settings + results}
    assert wm.read_study(pd.DataFrame(record | own | {"team": IDS})).parameters == settings


def test_a_search_is_known_by_its_ranks_and_its_parent_by_its_results():
    scores = {"mean_test_score": -LOSS, "rank_test_score": LOSS.argsort().argsort() + 1}
    runs = prefixed("params.", SETTINGS) | prefixed("metrics.", scores | {"std_test_score": RATE})
    parent = {"metrics.best_cv_score": [-0.2], "params.cv": 5}
    table = pd.concat(map(pd.DataFrame, [runs, parent])).assign(status="FINISHED")
    study = wm.read_study(table)
    assert wm.advise(study).directions == {"mean_test_score": "maximize"}
    assert study.parameters == list(SETTINGS) and study.endings.iloc[-1] == "parent"


def test_a_result_that_few_runs_have_is_no_objective():
    few = {"metrics.test_loss": np.where(np.arange(N) < 3, LOSS, np.nan)}
    assert wm.read_study(pd.DataFrame(EXPORTS["MLflow"] | few)).objectives == ["val_loss"]


@pytest.mark.parametrize("column", ["params", "hyperparameters", "trial_config"])
@pytest.mark.parametrize("spell", [dict, str, json.dumps])
def test_settings_in_one_cell_are_the_parameters(column, spell, tmp_path):
    given = [{"lr": rate, "net": {"bias": k % 2 > 0}} for k, rate in enumerate(RATE)]
    log = {"loss": LOSS, column: map(spell, given), "iteration": range(N), "estimators": BATCH}
    source = pd.DataFrame(log | {"train_time": 1 / RATE})
    if spell is not dict:
        source.to_csv(source := tmp_path / "trials.csv", index=False)
    study = wm.read_study(source)
    assert (study.parameters, study.objectives) == (["lr", "net.bias"], ["loss"])
    np.testing.assert_allclose(study.inputs["lr"], RATE)
    assert list(wm.analyze(source, "loss").features) == study.parameters


def test_a_call_in_a_cell_stays_text(tmp_path):
    cell = f"{{'a': open({str(tmp_path / 'ran')!r}, 'w'), 'b': <function f at 0x1>, 'c': -inf}}"
    (row,) = wm.read_study(pd.DataFrame({"loss": [1.0], "params": [cell]})).inputs.to_numpy()
    assert row[0].startswith("open(") and list(row[1:]) == ["<function f at 0x1>", -np.inf]
    assert not (tmp_path / "ran").exists()


def test_in_axs_summary_a_column_that_follows_from_the_settings_is_a_result():
    record = {"trial_index": range(N), "arm_name": IDS, "trial_status": "COMPLETED"}
    study = wm.read_study(pd.DataFrame(record | {"loss": LOSS, "size": 2 * LOSS} | SETTINGS))
    assert (study.parameters, study.objectives) == (list(SETTINGS), ["loss", "size"])
