"""Rows and helpers for the tests of judging a model on its own terms."""

import numpy as np
import pandas as pd

TRAIN, TEST = slice(2000), slice(2000, None)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3)), columns=["a", "b", "c"])
LGBM = {"n_estimators": 40, "num_leaves": 6, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 25, "max_depth": 2, "n_jobs": 1}
CAT = {"iterations": 30, "depth": 3, "learning_rate": 0.3, "thread_count": 1}
CAT |= {"verbose": False, "allow_writing_files": False}


def ranking(ex, **options):
    return ex.permutation_importance(**options).to_frame().set_index("feature")


def kinds(ex):
    return set(ex.findings().to_frame()["kind"])


def assert_a_drives(ex):
    found = ranking(ex)
    assert found.index[0] == "a" and found["verdict"]["a"] == "matters"
    assert found["share"]["c"] < 0.03 and ex.fit.grade != "low"


def own_loss(ex):
    """The model's loss on its rows, by the explanation's default loss."""
    source = ex._source
    rows, loss = source.data, source.default_loss
    prediction = source.engine.predict(rows.table, loss.scale)[:, None]
    return loss.within(rows.cluster).value(rows.y, rows.weights, prediction)[0]
