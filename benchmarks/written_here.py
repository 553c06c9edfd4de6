"""How many times quicker each piece written here is than the library that offers it."""

import io
import json
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.engines import threads
from whatmatters.models.readers import catboost, xgboost
from whatmatters.statistics.metrics import ranked
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.gaussian_process import GaussianProcess
from whatmatters.surrogate.model import Problem

X = pd.DataFrame(np.random.default_rng(0).random((2000, 8))).add_prefix("x")
Y = (np.sin(6 * X["x0"]) + X["x1"] * X["x2"] + X["x7"].to_numpy()[::-1] / 2).to_numpy()


def surrogate(kind, n_rows):
    problem = Problem(Target("y"), Coding.of(X, Y), 0)
    return kind(problem, Sample(as_table(X[:n_rows]), Y[None, :n_rows]))


def boosting():
    from sklearn.ensemble import HistGradientBoostingRegressor

    theirs = HistGradientBoostingRegressor(max_iter=400, max_depth=4, early_stopping=True)
    return lambda: surrogate(Boosting, 1000), lambda: theirs.fit(X[:1000], Y[:1000])


def gaussian_process():
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    kernel = 1.0 * kernels.Matern(np.ones(8), nu=2.5) + kernels.WhiteKernel()
    theirs = GaussianProcessRegressor(kernel, normalize_y=True)
    return lambda: surrogate(GaussianProcess, 200), lambda: theirs.fit(X[:200], Y[:200])


def xgboost_format():
    from xgboost import XGBRegressor

    model = XGBRegressor(n_estimators=300, n_jobs=1).fit(X, Y)
    return lambda: xgboost.read(model), lambda: json.loads(model.get_booster().save_raw("json"))


def catboost_format():
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(300, verbose=0, thread_count=1, allow_writing_files=False).fit(X, Y)

    def theirs():
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(path := Path(folder, "model.json"), format="json")
            json.loads(path.read_bytes())

    return lambda: catboost.read(model), theirs


def metrics():
    from sklearn.metrics import roc_auc_score

    y, scores = 1.0 * (Y > 0.5), np.random.default_rng(0).random((80, len(Y)))
    auc = ranked(2, "")
    return (
        lambda: auc(y, scores[None], np.ones(len(y)), False),
        lambda: [roc_auc_score(y, column) for column in scores],
    )


def thread_pool():
    pool = joblib.Parallel(2, prefer="threads")
    return (
        lambda: list(threads.run(abs, range(20), 2, "")),
        lambda: pool(map(joblib.delayed(abs), range(20))),
    )


def charts():
    from matplotlib.figure import Figure

    import whatmatters as wm
    from whatmatters.plots.layout import Line, Panel
    from whatmatters.reporting import sections
    from whatmatters.reporting.charts import chart, shared_ruler

    effects = wm.explain(lambda X: X.sum(axis=1), X).partial_dependence("x0", grid=30)
    curve, draw = effects.curves["x0"], sections.environment().get_template("charts.html")

    def theirs():
        effects.plot(Figure().subplots()).figure.savefig(io.StringIO(), format="svg")

    panel = Panel(curve.axis, [Line("y", 0, curve.effect[0, 0])], X["x0"].to_numpy())
    ruler = shared_ruler([panel])
    return lambda: draw.module.curve(chart(panel, ruler, False)), theirs


def main():
    warnings.simplefilter("ignore")
    cases = boosting, gaussian_process, xgboost_format, catboost_format, metrics, charts
    for case in (*cases, thread_pool):
        clock = time.perf_counter if case is thread_pool else time.process_time
        ours, theirs = (
            min(timeit.repeat(call, timer=clock, repeat=3, number=1)) for call in case()
        )
        print(f"{case.__name__.replace('_', ' ')}: {theirs / ours:.1f}x ({1000 * ours:.1f} ms)")


if __name__ == "__main__":
    main()
