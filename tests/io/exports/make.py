"""Run small searches with other tools, and save what each of them exports.

Needs mlflow, ray[tune], ax-platform and hyperopt. Run ``python make.py`` or ``python make.py ax``.
"""

import json
import math
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
HERE = Path(__file__).parent
PRIVATE = "artifact_uri|tags.mlflow.(user|source.(name|git.*))|hostname|node_ip|logdir"


def save(frame, name, index=False):
    private = frame.columns[frame.columns.str.fullmatch(PRIVATE)]
    frame.assign(**dict.fromkeys(private, "removed")).to_csv(HERE / name, index=index)


def snapshot(client, name):
    """Without the generation strategy, which is most of its size."""
    client.save_to_json_file(str(path := HERE / name))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"generation_strategy": None}))


def loss_at(rate, depth):
    return 0.1 + 0.05 * (math.log10(rate) + 3) ** 2 + (0 if depth is None else 1 / depth)


def mlflow(scratch):
    import mlflow
    from sklearn.model_selection import GridSearchCV
    from sklearn.tree import DecisionTreeRegressor

    mlflow.set_tracking_uri(f"sqlite:///{scratch}/runs.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("trees", f"{scratch}/artifacts"))
    mlflow.sklearn.autolog(max_tuning_runs=None, log_models=False, log_datasets=False)
    X = np.random.default_rng(0).normal(size=(300, 2))
    grid = {"max_depth": [1, 2, 3, None], "min_samples_leaf": [1, 2, 3, 4]}
    GridSearchCV(DecisionTreeRegressor(random_state=0), grid, cv=2).fit(X, X.sum(axis=1))
    save(mlflow.search_runs(), "mlflow.csv")


def ray(scratch):
    import ray
    from ray import tune

    def train(config):
        if config["model"]["depth"] == 2 and config["rate"] > 0.01:
            raise ArithmeticError("diverged")
        loss = loss_at(config["rate"], config["model"]["depth"])
        tune.report({"train_loss": 0.9 * loss, "val_brier_score": loss})

    # Told of no cluster, Ray asks the clouds' metadata servers, even with its statistics off.
    os.environ["HOME"] = scratch
    Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    np.random.seed(0)  # noqa: NPY002
    ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=scratch)
    space = {"rate": tune.loguniform(1e-5, 1e-1), "model": {"depth": tune.choice([2, 4, None])}}
    tuner = tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(num_samples=24, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=scratch, verbose=0),
    )
    save(tuner.fit().get_dataframe(), "ray.csv", index=True)
    ray.shutdown()


def ax(scratch):
    from ax.api.client import Client
    from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
    from ax.service.ax_client import AxClient, ObjectiveProperties

    client = Client(random_seed=0)
    client.configure_experiment(
        [
            RangeParameterConfig("rate", (1e-5, 1e-1), "float", scaling="log"),
            RangeParameterConfig("depth", (1, 8), "int"),
            ChoiceParameterConfig("kind", ["a", "b"], "str", is_ordered=False),
        ],
        name="net",
    )
    client.configure_optimization("-hartmann", outcome_constraints=["size <= 60"])
    client.configure_generation_strategy(method="random_search")
    for k in range(14):
        ((index, given),) = client.get_next_trials(1).items()
        if k == 3:
            client.mark_trial_failed(index)
        elif k < 13:
            found = {"hartmann": loss_at(given["rate"], given["depth"])}
            client.complete_trial(index, found | {"size": 10.0 * given["depth"]})
    save(client.summarize(), "ax.csv")
    snapshot(client, "ax.json")

    older = AxClient(random_seed=0, verbose_logging=False)
    older.create_experiment(
        [{"name": name, "type": "range", "bounds": [0.0, 1.0]} for name in "xy"],
        objectives={"gain": ObjectiveProperties(False), "wear": ObjectiveProperties(True)},
    )
    for k in range(16):
        given, index = older.get_next_trial()
        older.complete_trial(index, {"gain": given["x"] + given["y"], "wear": given["x"] ** 2})
        if k == 3:
            snapshot(older, "ax_client.json")
    save(older.get_trials_data_frame(), "ax_client.csv")


def hyperopt(scratch):
    from hyperopt import Trials, fmin, hp, rand

    def objective(params):
        if params["rate"] > 0.05:
            return {"status": "fail", "params": params}
        loss = loss_at(params["rate"], params["depth"])
        return {"loss": loss, "status": "ok", "params": params, "train_time": 0.02 / params["rate"]}

    space = {"rate": hp.loguniform("rate", math.log(1e-5), math.log(1e-1))}
    space["depth"], trials = hp.choice("depth", [2, 4, None]), Trials()
    fmin(objective, space, rand.suggest, 24, trials=trials, rstate=np.random.default_rng(0))
    save(pd.DataFrame(trials.results), "hyperopt_results.csv")
    save(pd.DataFrame(trials.trials), "hyperopt_trials.csv")


if __name__ == "__main__":
    for tool in sys.argv[1:] or ["mlflow", "ray", "ax", "hyperopt"]:
        with tempfile.TemporaryDirectory() as scratch:
            globals()[tool](scratch)
