"""Tables of trials, which declare no ranges or directions; and the result itself."""

import numpy as np
import optuna
import pandas as pd
import pytest

import whatmatters as wm
from tests.advice.studies import advice, holds, run
from whatmatters.data.objectives import direction_by_name


def table(name, sign=1):
    rng = np.random.default_rng(0)
    rate, layers = 10 ** rng.uniform(-5, -1, 60), rng.integers(1, 10, 60)
    value = sign * ((np.log10(rate) + 3) ** 2 + (layers - 4) ** 2 / 5)
    colour = rng.choice(["red", "<b>$blue$\x1b"], 60)
    return pd.DataFrame({"in:rate": rate, "in:layers": layers, "in:colour": colour, name: value})


@pytest.mark.parametrize(("name", "sign"), [("out:val_loss", 1), ("out:Accuracy", -1)])
def test_scales_steps_and_direction_come_from_the_table(name, sign):
    result = wm.advise(table(name, sign))
    space = result.distributions()
    assert space["rate"].log and 1e-4 < space["rate"].low < 1e-3 < space["rate"].high < 1e-2
    assert isinstance(space["layers"], optuna.distributions.IntDistribution)
    assert 2 < space["layers"].low <= 4 <= space["layers"].high < 6
    assert len(space["colour"].choices) == 1 and "from its name" in repr(result)


def test_without_a_direction_only_the_inert_is_decided():
    result = wm.advise(table("out:y"))
    assert list(result.to_frame()["action"]) == ["keep", "keep", "freeze"]
    assert list(result.best["y"]) == list(table("y")["y"].agg(["min", "max"]))
    assert holds(advice(table("out:y", -1), direction="maximize"), "rate", 1e-3, within=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_optimisers_trend_gives_the_direction(sign, tmp_path):
    direction = "minimize" if sign > 0 else "maximize"
    sampler = optuna.samplers.TPESampler
    study = run(
        lambda t, x, y: sign * abs(x - 0.3) + sign * y, "x y", 60, 0, sampler, direction=direction
    )
    study.trials_dataframe()[::-1].to_csv(tmp_path / "trials.csv")
    assert wm.advise(tmp_path / "trials.csv").directions == {"value": direction}


def test_a_grids_trend_does_not():
    x, y = np.mgrid[:8, :8].reshape(2, -1)
    grid = pd.DataFrame({"in:x": x, "in:y": y, "out:z": 5 * x + y})
    assert wm.advise(grid).directions == {"z": None}


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"direction must be one of.*'up'"):
        wm.advise(table("out:y"), direction="up")
    with pytest.raises(ValueError, match="one word for each"):
        wm.advise(table("out:y"), direction=["minimize"] * 2)
    with pytest.raises(ValueError, match="has finished yet"):
        wm.advise(optuna.create_study())
    with pytest.raises(ValueError, match="no parameters"):
        wm.advise(run(lambda trial: 1.0, "", 3))
    with pytest.raises(ValueError, match="is not a study"):
        wm.advise(pd.DataFrame({"a": [1], "b": [2]}))


def test_the_advice_is_repeatable_and_leaves_the_table_alone():
    trials = table("out:loss")
    pd.testing.assert_frame_equal(advice(trials), advice(trials))
    pd.testing.assert_frame_equal(trials, table("out:loss"))


def test_the_users_text_stays_text():
    result = wm.advise(table("out:y").rename(columns={"in:rate": "in:<i>$\\rate$\x1b"})[:8])
    assert "\x1b" not in repr(result) and "<i>" not in result._repr_html_()
    ax = result.plot()
    ax.figure.canvas.draw()
    assert len(ax.get_yticklabels()) == 3


@pytest.mark.parametrize(("sign", "direction"), [(1, "minimize"), (-1, "maximize")])
def test_a_penalty_gives_the_direction(sign, direction):
    trials = table("out:y", sign)
    trials.loc[trials["in:layers"] == 9, "out:y"] = sign * 1e9
    assert wm.advise(trials).directions == {"y": direction}


def test_a_grid_whose_last_value_is_best_is_to_be_widened():
    C, depth = (x.ravel() for x in np.meshgrid([0.01, 0.1, 1, 10], [2, 4, 6, 8, 10]))
    error = 1 / (1 + 10 * C) + (depth - 6) ** 2 / 100
    found = advice(pd.DataFrame({"in:C": C, "in:depth": depth, "out:error": error}))
    assert list(found["action"]) == ["widen", "narrow"] and holds(found, "depth", 6, within=4)


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("minimize", "val_brier_score,FID_score,eval/crps_score,Loss/val,rmse-mean,Mass (kg)"),
        ("minimize", "latency_ms,cost per unit,false_negative_cost,neg_accuracy,error_rate"),
        ("maximize", "f1_score,val_neg_log_loss,episode_reward_mean,precision_at_10,acc_top1"),
        (None, "score,anomaly_score,rank_test_score,std_accuracy,accuracy_drop,cost_savings"),
        (None, "1-auc,one_minus_auc,-loss,error_reduction,yield_stress,focal_loss_gamma"),
    ],
)
def test_a_name_gives_a_direction_only_if_it_is_a_known_measures(direction, names):
    names = names.split(",")
    assert {name: direction_by_name(name) for name in names} == dict.fromkeys(names, direction)


@pytest.mark.parametrize("kind", ["frame", "lazy", "arrow"])
def test_a_table_of_any_library(kind):
    frame = pytest.importorskip("polars").from_pandas(table("out:loss"))
    given = {"frame": frame, "lazy": frame.lazy(), "arrow": frame.to_arrow()}[kind]
    pd.testing.assert_frame_equal(advice(given), advice(table("out:loss")))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("others", [[2, 8, 32], ["l1", "l2"], [True, False], [0.5, 2.0]])
def test_none_is_a_choice_and_an_unused_parameter_is_not(others, saved, tmp_path):
    def objective(trial, x):
        limit = trial.suggest_categorical("limit", [None, *others])
        if trial.suggest_categorical("kind", ["a", "b"]) == "b":
            trial.suggest_categorical("extra", [1, 2])
        return x + 5 * (limit is not None)

    source = run(objective, "x", 60).trials_dataframe()
    if saved:
        source.to_csv(source := tmp_path / "trials.csv")
    result = wm.advise(source, direction="minimize")
    assert result.distributions()["limit"].choices == (None,)
    assert list(map(repr, result.searched["limit"].choices)) == [*map(repr, sorted(others)), "None"]
    assert result.study.conditional == ["extra"]


def test_none_beside_a_range_is_a_parameter_of_its_own():
    trials = table("out:loss")
    trials.loc[::3, ["in:rate", "out:loss"]] = np.nan, -9
    space = wm.advise(trials).distributions()
    assert space["rate is None"].choices == (True,) and space["rate"].single()
