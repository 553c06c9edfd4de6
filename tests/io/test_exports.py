"""Files that the real tools wrote. exports/make.py has the searches behind them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm

FOLDER = Path(__file__).parent / "exports"


@pytest.fixture(params=["file", "frame"])
def table(request):
    def table(name):
        if request.param == "file":
            return FOLDER / name
        return pd.read_csv(FOLDER / name, keep_default_na=False, na_values=[""])

    return table


def test_mlflows_log_of_a_grid_search(table):
    advice = wm.advise(table("mlflow.csv"))
    assert advice.directions == {"mean_test_score": "maximize"}
    assert advice.study.endings.value_counts().to_dict() == {"complete": 16, "parent": 1}
    assert advice.searched["max_depth"].choices == (1, 2, 3, None)
    assert advice.space["max_depth"].choices == (None,)
    best = pd.read_csv(FOLDER / "mlflow.csv")["metrics.best_cv_score"].max()
    assert advice.best["mean_test_score"][0] == pytest.approx(best)
    assert set(wm.analyze(advice.study).features) == {"max_depth", "min_samples_leaf"}


def test_the_same_log_in_the_layout_of_mlflows_page():
    runs = pd.read_csv(FOLDER / "mlflow.csv", keep_default_na=False, dtype=str)
    page = {"Run ID": runs["run_id"], "Source Type": "LOCAL", "Status": runs["status"]}
    for part in "params.", "metrics.", "tags.estimator":
        page |= {
            name.partition(".")[2]: runs[name] for name in sorted(runs) if name.startswith(part)
        }
    found, marked = wm.read_study(pd.DataFrame(page)), wm.read_study(runs)
    assert found.parameters == sorted(marked.parameters) and found.directions == ["maximize"]
    assert found.objectives == marked.objectives and list(found.endings) == list(marked.endings)


@pytest.mark.parametrize(
    ("name", "depth", "best", "objective"),
    [
        ("ray.csv", "model/depth", None, "val_brier_score"),
        ("hyperopt_results.csv", "depth", None, "loss"),
        ("hyperopt_trials.csv", "depth", "choice 2", "loss"),
    ],
)
def test_the_advice_holds_the_true_optimum(table, name, depth, best, objective):
    advice = wm.advise(table(name))
    assert advice.directions == {objective: "minimize"} and set(advice.space) == {"rate", depth}
    assert advice.space[depth].choices == (best,)
    assert 1e-4 < advice.space["rate"].low < 1e-3 < advice.space["rate"].high < 1e-2


def test_axs_snapshot_declares_what_its_summary_leaves_open(table):
    snapshot, summary = wm.read_study(FOLDER / "ax.json"), wm.read_study(table("ax.csv"))
    assert snapshot.parameters == summary.parameters == ["rate", "depth", "kind"]
    assert list(snapshot.endings) == list(summary.endings)
    assert snapshot.endings.value_counts().to_dict() == {"complete": 12, "failed": 1, "running": 1}
    pd.testing.assert_frame_equal(
        snapshot.results[["hartmann", "size"]], summary.results.sort_index(axis=1)
    )
    assert (snapshot.objectives, snapshot.directions) == (["hartmann"], ["minimize"])
    assert snapshot.distributions["rate"].log and snapshot.distributions["depth"].integer
    np.testing.assert_allclose(
        snapshot.constraints["constraint_size"], summary.results["size"] - 60
    )
    advice = wm.advise(summary)
    assert advice.directions["hartmann"] is None and "direction=" in repr(advice)


def test_axs_older_client(table):
    snapshot = wm.read_study(FOLDER / "ax_client.json")
    assert (snapshot.objectives, snapshot.directions) == (
        ["gain", "wear"],
        ["maximize", "minimize"],
    )
    summary = wm.read_study(table("ax_client.csv"))
    assert (summary.parameters, sorted(summary.objectives)) == (["x", "y"], ["gain", "wear"])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("size, -hartmann", {"size": ("maximize", 40), "hartmann": ("minimize", 0.35)}),
        ("0.5*size - 2*hartmann", {"0.5*size - 2*hartmann": ("maximize", 19.3)}),
        ("-size - hartmann", {"size + hartmann": ("minimize", 40.35)}),
    ],
)
def test_axs_expressions(tmp_path, expression, expected):
    experiment = json.loads((FOLDER / "ax.json").read_text())["experiment"]
    experiment["optimization_config"]["objective"]["expression"] = expression
    (path := tmp_path / "experiment.json").write_text(json.dumps(experiment))
    study = wm.read_study(path)
    pairs = zip(study.objectives, study.directions, strict=True)
    assert {name: (way, round(study.trials[name][0], 9)) for name, way in pairs} == expected


@pytest.mark.parametrize("text", ['[{"a": 1}]', '{"a": 1}\n{"a": 2}', '{"experiment": {"__type'])
def test_other_json_is_refused_as_json(tmp_path, text):
    (tmp_path / "runs.json").write_text(text)
    with pytest.raises(ValueError, match="is JSON, but"):
        wm.analyze(tmp_path / "runs.json", "a")
