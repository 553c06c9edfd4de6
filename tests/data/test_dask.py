"""The same answers from a Dask frame, on a real cluster of two worker processes."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from lightgbm import LGBMRegressor
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import whatmatters as wm

pytestmark = pytest.mark.slow


def houses(n_rows, seed=0):
    """Sorted by the strongest feature, so that donors from one partition would hide it."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["size", "age", "noise"])
    frame["town"] = pd.Categorical(rng.choice(["a", "b", "c"], n_rows))
    frame["y"] = 3 * frame["size"] + frame["age"] * (frame["town"] == "a") + rng.normal(size=n_rows)
    frame.loc[rng.random(n_rows) < 0.05, "age"] = np.nan
    return frame.sort_values("size", ignore_index=True)


FEATURES = ["size", "age", "noise", "town"]
CALLS = {
    "partial_dependence": {"by": "town"},
    "accumulated_local_effects": {},
    "conditional_expectation": {},
    "joint_dependence": {"feature": "age", "other": "town"},
    "ice": {"features": "age", "grid": 3},
    "interactions": {},
    "shap": {"keep_values": False},
    "impurity_importance": {"debiased": True},
    "variance_importance": {},
    "cross_checks": {},
    "feature_groups": {},
}


@pytest.fixture(scope="module")
def model():
    frame = houses(3000, seed=1)
    return LGBMRegressor(n_estimators=30, n_jobs=1, verbose=-1).fit(frame[FEATURES], frame["y"])


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    frame, folder = houses(24_000), tmp_path_factory.mktemp("parquet")
    frame["weight"], frame["street"] = 1.0 + frame.index % 3, (frame.index % 500).astype(str)
    for i in range(6):
        frame[4000 * i : 4000 * (i + 1)].to_parquet(folder / f"{i}.parquet")
    return frame, dd.read_parquet(folder)


def both(model, frames, **columns):
    return [
        wm.explain(model, f[FEATURES], f["y"], **{k: f[name] for k, name in columns.items()})
        for f in frames
    ]


@pytest.mark.parametrize("method", ["partial_dependence", "shap"])
def test_a_stack_gives_the_same_on_the_workers(client, frames, method):
    members = [("line", Ridge()), ("trees", LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1))]
    steps = make_column_transformer((OneHotEncoder(), ["town"]), remainder=SimpleImputer())
    stack = make_pipeline(steps, StackingRegressor(members, cv=2))
    local, spread = both(stack.fit(houses(500)[FEATURES], houses(500)["y"]), frames)
    assert spread.engine == "stages"
    options = CALLS[method] | ({"background": houses(9)[FEATURES]} if method == "shap" else {})
    assert_frame_equal(*(getattr(ex, method)(**options).to_frame() for ex in (local, spread)))


@pytest.mark.parametrize("method", CALLS)
def test_results_without_donors_equal_those_on_one_machine(client, model, frames, method):
    here, there = both(model, frames, sample_weight="weight")
    assert there.engine == "trees"
    assert there.fit.score == pytest.approx(here.fit.score)
    ours, theirs = (getattr(ex, method)(**CALLS[method]).to_frame() for ex in (there, here))
    assert_frame_equal(ours, theirs)


def test_the_report_covers_all_the_rows(client, model, frames, tmp_path):
    here, there = both(model, frames)
    there.report(tmp_path / "report.html")
    assert "24,000 rows that are assumed" in (tmp_path / "report.html").read_text()
    assert list(there.findings().to_frame()["kind"]) == list(here.findings().to_frame()["kind"])


@pytest.mark.parametrize("columns", [{}, {"sample_weight": "weight", "cluster": "street"}])
@pytest.mark.parametrize("loss", [None, "r2"])
def test_importance_agrees_within_its_interval(client, model, frames, columns, loss):
    here, there = (
        ex.permutation_importance(loss=loss).to_frame().set_index("feature").sort_index()
        for ex in both(model, frames, **columns)
    )
    assert there["importance"].between(here["low"], here["high"]).all()
    np.testing.assert_allclose(there["high"] - there["low"], here["high"] - here["low"], rtol=0.3)


class Watched:
    """A model that leaves a file whenever a process receives it, and can kill one worker."""

    def __init__(self, folder, deadly=False):
        self.folder, self.deadly, self.home = folder, deadly, os.getpid()

    def __setstate__(self, state):
        vars(self).update(state)
        if os.getpid() != self.home:
            with open(self.folder / f"received-{os.getpid()}", "a") as log:
                log.write("x")

    def __call__(self, X):
        if self.deadly and os.getpid() != self.home and not (self.folder / "killed").exists():
            (self.folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 3 * X["size"] + X["age"].fillna(0)


def test_the_model_reaches_each_worker_once_a_call(client, frames, tmp_path):
    ex = wm.explain(Watched(tmp_path), frames[1][FEATURES])
    ex.partial_dependence("size", grid=3)
    assert {log.read_text() for log in tmp_path.glob("received-*")} == {"x"}


def test_killing_a_worker_midway_changes_nothing(client, frames, tmp_path):
    X, y = frames[1][FEATURES], frames[1]["y"]
    calm = wm.explain(Watched(tmp_path), X, y).permutation_importance().to_frame()
    shaken = wm.explain(Watched(tmp_path, deadly=True), X, y).permutation_importance().to_frame()
    assert (tmp_path / "killed").exists()
    assert_frame_equal(shaken, calm, check_exact=True)


def test_y_must_be_partitioned_like_the_rows(client, model, frames):
    with pytest.raises(ValueError, match="y must be a Dask series with the same partitions"):
        wm.explain(model, frames[1][FEATURES], frames[0]["y"])


def test_donors_come_evenly_from_the_whole_of_a_sorted_table(client):
    x = np.linspace(-1, 1, 4000)
    frame = dd.from_pandas(pd.DataFrame({"x": x, "y": x}), npartitions=20)
    errors = []
    for seed in range(6):
        ex = wm.explain(lambda X: X["x"], frame[["x"]], frame["y"], random_state=seed)
        errors.append(ex.permutation_importance(n_repeats=1).to_frame()["importance"][0] - 2 / 3)
    # One shuffle's own error is (2 / 3) / sqrt(rows).
    assert np.sqrt(np.mean(np.square(errors))) < 1.6 * (2 / 3) / np.sqrt(len(x))


def test_rows_of_weight_0_are_absent_from_the_partitions_too(client, model, frames):
    weighted = [frame.assign(weight=1.0 * (frame["weight"] > 1)) for frame in frames]
    here, there = both(model, weighted, sample_weight="weight")
    assert there.fit.n_rows == here.fit.n_rows == 16_000
    assert_frame_equal(*(ex.partial_dependence().to_frame() for ex in (here, there)))
    assert np.array_equal(*(ex.shap(max_rows=50).rows for ex in (here, there)))
