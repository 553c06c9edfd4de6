"""The best settings of a plain table."""

import json
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from benchmarks.settings import CURVATURES, measure
from tests.reporting.looks import text_of
from whatmatters.cli import main


@pytest.fixture
def composite():
    """Montgomery, Design and Analysis of Experiments, example 11.2."""
    return pd.DataFrame({
        "time": [80, 80, 90, 90, 85, 85, 85, 85, 85, 92.07, 77.93, 85, 85],
        "temp": [170, 180, 170, 180, 175, 175, 175, 175, 175, 175, 175, 182.07, 167.93],
        "yield": [76.5, 77, 78, 79.5, 79.9, 80.3, 80, 79.7, 79.8, 78.4, 75.6, 78.5, 77],
        "viscosity": [62, 60, 66, 59, 72, 69, 68, 70, 71, 68, 71, 58, 57],
        "weight": [2940, 3470, 3680, 3890, 3480, 3200, 3410, 3290, 3500, 3360, 3020, 3630, 3150],
    })  # fmt: skip


def first(table, features=None, **goals):
    return wm.advise(table, direction=goals, features=features).recommended.iloc[0]


def test_the_textbooks_optimum_by_the_model_of_analyze(composite):
    advice = wm.advise(composite, direction={"YIELD": "maximize"})
    rows, before = advice.recommended, composite.copy()
    assert list(rows) == ["time", "temp", "yield", "yield_low", "yield_high"]
    assert (rows["time"][0], rows["temp"][0]) == pytest.approx((86.95, 176.53), abs=0.25)
    assert rows["yield"].is_monotonic_decreasing
    same = wm.analyze(composite, "yield").predict(rows[["time", "temp"]])
    np.testing.assert_allclose(rows["yield"], same["prediction"])
    assert (rows["yield_low"] < same["low"] + 0.02).all() and not same["extrapolated"].any()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(advice)).recommended, rows)
    pd.testing.assert_frame_equal(composite, before)


def test_specifications_hold_in_every_row_and_the_binding_one_is_named(composite):
    goals = {"yield": "maximize", "viscosity": (62, 68), "weight": (None, 3400)}
    advice = wm.advise(composite, direction=goals)
    rows = advice.recommended
    assert rows["viscosity"].between(62, 68).all() and (rows["weight"] <= 3400).all()
    grid = pd.DataFrame(product(np.arange(78, 92, 0.1), np.arange(168, 182, 0.1)))
    at = {
        name: wm.analyze(composite[["time", "temp", name]], name).predict(grid.to_numpy())
        for name in goals
    }
    allowed = at["viscosity"]["prediction"].between(62, 68) & (at["weight"]["prediction"] <= 3400)
    most = at["yield"]["prediction"][allowed & ~at["yield"]["extrapolated"]].max()
    assert rows["yield"][0] == pytest.approx(most, abs=0.05)
    assert "limit on viscosity" in repr(advice)


def test_a_value_is_hit_before_anything_is_maximised(composite):
    assert first(composite, viscosity=65)["viscosity"] == pytest.approx(65, abs=0.02)
    both = first(composite, viscosity=65, **{"yield": "maximize"})
    assert both["viscosity"] == pytest.approx(65, abs=0.05) and both["yield"] > 79.8


def test_specifications_alone_are_met_with_room(composite):
    assert first(composite, viscosity=(60, 66))["viscosity"] == pytest.approx(63, abs=1)


@pytest.mark.parametrize("goal", [(90, None), 90])
def test_it_says_when_nothing_meets_the_specifications(composite, goal):
    advice = wm.advise(composite, direction={"viscosity": goal})
    assert repr(advice).splitlines()[1].startswith("No setting")
    assert advice.recommended["viscosity"][0] == pytest.approx(70, abs=0.5)


def test_a_slope_leads_to_the_edge_of_the_runs_and_no_further(composite):
    noise = np.random.default_rng(0).normal(0, 0.1, 13)
    runs = composite[["time", "temp"]]
    best = first(runs.assign(y=runs.sum(axis=1) + noise), y="maximize")
    assert (best["time"], best["temp"]) == pytest.approx((90, 180), abs=1)
    assert np.hypot(best["time"] - 85, best["temp"] - 175) < 7.2


def test_coded_levels_are_amounts_and_words_are_choices():
    runs = pd.DataFrame(product([-1, 0, 1], [-1, 0, 1], ["oak", "ash"]), columns=["a", "b", "wood"])
    noise = np.random.default_rng(0).normal(0, 0.02, len(runs))
    runs["y"] = (runs["a"] - 0.4) ** 2 + (runs["b"] + 0.3) ** 2 + (runs["wood"] == "oak") + noise
    best = first(runs, y="minimize")
    assert (best["a"], best["b"]) == pytest.approx((0.4, -0.3), abs=0.05) and best["wood"] == "ash"


def test_columns_keep_names_that_a_study_would_not_allow(composite):
    runs = composite.rename(columns={"time": "state", "temp": "number"})
    advice = wm.advise(runs, direction={"yield": "maximize"})
    assert list(advice.recommended)[:2] == ["state", "number"] and "Use state = 8" in repr(advice)


def test_eight_runs_give_a_corner():
    runs = pd.DataFrame(product([160, 180], [20, 40], [0, 1]), columns=["heat", "dose", "lid"])
    runs["y"] = runs.eval("heat - dose / 2 + 6 * lid") + np.random.default_rng(0).normal(0, 0.3, 8)
    assert first(runs, y="maximize")[:3].tolist() == pytest.approx([180, 20, 1])


def test_a_mixture_still_adds_up():
    corners, halves = np.eye(3), (1 - np.eye(3)) / 2
    shares = np.vstack([corners, halves, corners / 2 + 1 / 6, np.full((3, 3), 1 / 3)])
    y = np.square(shares - [0.5, 0.3, 0.2]).sum(axis=1) + np.random.default_rng(0).normal(
        0, 0.003, 12
    )
    rows = wm.advise(
        pd.DataFrame(100 * shares, columns=[*"abc"]).assign(y=y), direction={"y": "minimize"}
    ).recommended
    np.testing.assert_allclose(rows[[*"abc"]].sum(axis=1), 100)
    assert rows.loc[0, [*"abc"]].tolist() == pytest.approx([50, 30, 20], abs=1.5)


def test_columns_that_go_together_are_not_pulled_apart():
    rng = np.random.default_rng(0)
    a = rng.random(400)
    table = pd.DataFrame({"a": a, "b": a + rng.normal(0, 0.05, 400), "n": rng.integers(1, 9, 400)})
    table["y"] = table.eval("5 * (a - b) - (n - 3) ** 2 / 9") + rng.normal(0, 0.05, 400)
    table.loc[:4, "y"], table.loc[5:9, "b"] = np.nan, np.nan
    best = wm.advise(table, direction={"y": "maximize"}).recommended
    assert 0.04 < best["a"][0] - best["b"][0] < 0.25 and best["n"].dtype.kind == "i"
    assert best["n"][0] == 3


def test_noise_is_said_to_be_noise(composite):
    table = composite[["time", "temp"]].assign(y=np.random.default_rng(1).normal(size=13))
    advice = wm.advise(table, direction={"y": "maximize"})
    assert "No setting has an established effect" in repr(advice)
    assert advice.recommended["y_low"][0] < 0


@pytest.mark.slow
def test_it_loses_no_more_than_the_stationary_point_and_its_intervals_hold():
    runs = pd.DataFrame([measure(2, CURVATURES[seed % 3], seed) for seed in range(100, 190)])
    assert runs["our loss"].mean() <= runs["stationary point's"].mean()
    assert runs["covered"].mean() >= 0.9


@pytest.mark.parametrize(
    ("direction", "message"),
    [
        (None, "not a study.*direction="),
        ("maximize", "not a study"),
        ({"yeld": "maximize"}, "yield"),
        ({"yield": (3, 1)}, r"got \(3, 1\)"),
        ({"yield": (None, None)}, "limits"),
        ({"who": "maximize"}, "'who' has none"),
    ],
)
def test_mistakes_are_named(composite, direction, message):
    with pytest.raises(ValueError, match=message):
        wm.advise(composite.assign(who=[*"abababababab", "a"]), direction=direction)


def test_the_command_and_the_page_open_with_the_settings(composite, tmp_path, capsys):
    composite.to_csv(path := tmp_path / "runs.csv", index=False)
    page = tmp_path / "page.html"

    def command(*more):
        with pytest.raises(SystemExit) as stop:
            main([str(path), *more])
        assert not stop.value.code
        return capsys.readouterr().out

    said = command("--target", "yield", "--direction", "maximise", "--output", str(page))
    assert (sentence := said.splitlines()[1]).startswith("Use time = 86.")
    text = text_of(page)
    assert text.index(sentence) < text.index("Good fit") < text.index("The response surface")
    assert page.read_text("utf-8").count('class="level"') > 3
    goals = "yield=maximize", "viscosity=62..68", "weight=..3400"
    found = json.loads(command("--json", "--no-report", *(f"--direction={goal}" for goal in goals)))
    assert 62 <= found["recommended"][0]["viscosity"] <= 68
