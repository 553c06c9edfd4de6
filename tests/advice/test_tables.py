"""Tables of trials, which declare no ranges or directions; and the result itself."""

import numpy as np
import optuna
import pandas as pd
import pytest

import whatmatters as wm
from tests.advice.studies import advice, holds, run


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
