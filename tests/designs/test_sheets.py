"""Run sheets as people keep them, the table of effects, and what is said about a design."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import whatmatters as wm
from benchmarks import designs
from tests.designs.runs import (
    cube,
    effects,
    findings,
    frame,
    mattering,
    ranking,
    scattered,
    with_y,
)

CENTRED = frame(designs.centred(designs.fraction(3), 4))


def advice(data):
    found = wm.analyze(data, "y").findings().to_frame()
    return " ".join([*found["message"], *found["advice"]]).casefold()


def minitab(runs, formula):
    order = np.random.default_rng(0).permutation(len(runs))
    sheet = {"StdOrder": order + 1, "RunOrder": np.arange(len(runs)) + 1, "Blocks": 1}
    data = with_y(runs, formula).iloc[order].reset_index(drop=True)
    return pd.DataFrame(sheet).assign(CenterPt=data["A"].abs().astype(int)).join(data)


@pytest.mark.parametrize("runs", [cube(3), CENTRED])
def test_minitabs_own_columns_are_not_factors(runs):
    data = minitab(runs, "5 * A + 3 * B")
    assert wm.analyze(data, "y").features == ("A", "B", "C") and mattering(data) == {"A", "B"}


@pytest.mark.parametrize(
    ("name", "values", "why"),
    [
        (
            "Pattern",
            ["".join("−0+"[int(x) + 1] for x in run) for run in CENTRED.values],
            "run pattern",
        ),
        ("PtType", [1] * 8 + [0] * 4, "point type"),
        ("Space Type", ["Factorial"] * 8 + ["Center"] * 4, "point type"),
        ("Std", [3, 1, 2, 14, 5, 6, 7, 8, 9, 10, 11, 12], "identifier"),
        ("run.order", range(12, 0, -1), "identifier"),
    ],
)
def test_other_programs_own_columns_are_not_factors(name, values, why):
    assert wm.analyze(with_y(CENTRED, "A").assign(**{name: values}), "y").left_out == {name: why}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Pattern", ["dots", "stripes"] * 6),
        ("Run time", np.arange(12) * 5 % 12),
        ("Order", [1, 2] * 6),
    ],
)
def test_a_factor_with_a_similar_name_stays(name, values):
    assert (
        name in wm.analyze(with_y(CENTRED[["A", "B"]], "A").assign(**{name: values}), "y").features
    )


@pytest.mark.parametrize("name", ["#", "No.", "Unnamed: 0", "Run"])
def test_a_counter_of_eight_runs_is_not_a_factor(name):
    data = with_y(cube(3), "A").assign(**{name: range(1, 9)})
    assert wm.analyze(data, "y").left_out == {name: "identifier"}


@pytest.mark.parametrize("copies", [1, 2])
def test_labels_for_the_treatments_are_not_a_factor(copies):
    runs = cube(3).assign(treatment=["(1)", "a", "b", "ab", "c", "ac", "bc", "abc"])
    data = with_y(pd.concat([runs] * copies, ignore_index=True), "5 * A")
    assert list(wm.analyze(data, "y").left_out) == ["treatment"] and mattering(data) == {"A"}


def test_another_response_does_not_hide_the_factors():
    data = with_y(cube(4), "5 * A + 3 * B")
    noise = np.random.default_rng(5).normal(size=(2, 16))
    data = data.assign(cost=data["y"] + 0.1 * noise[0], humidity=noise[1])
    assert wm.analyze(data, "y").left_out == {"cost": "another response"}
    assert mattering(data) == {"A", "B"}
    assert "cost" in wm.analyze(data, "y", features=["A", "cost"]).features


@pytest.mark.parametrize(("name", "options"), [("Blocks", {}), ("day", {"cluster": "day"})])
def test_blocks_are_allowed_for(name, options):
    plain = with_y(cube(4), "A + B")
    data = plain.assign(**{name: 1 + (plain.eval("A * B * C * D") > 0)})
    data["y"] += 30 * data[name]
    ex = wm.analyze(data, "y", **options)
    assert name in ex.left_out and mattering(data, **options) == {"A", "B"}
    found = effects(data, **options)
    assert found["p_value"]["blocks"] < 1e-6 and 0.5 < ex.fit.score < 0.97
    assert found["effect"]["A"] == approx(effects(plain)["effect"]["A"])


def test_a_column_named_block_is_a_feature_where_there_is_no_plan():
    data = with_y(scattered(30).assign(block=[0, 1] * 15), "A + 2 * block")
    assert mattering(data) == {"A", "block"}


@pytest.mark.parametrize(
    "levels",
    [("Low", "High"), ("-", "+"), ("off", "on"), ("80 °C", "120 °C"), (False, True), (3, 7)],
)
def test_an_effect_runs_from_the_low_level_to_the_high(levels):
    data = with_y(cube(3), "5 * A", 0.1)
    row = effects(data.assign(A=np.where(data["A"] > 0, levels[1], levels[0]))).loc["A"]
    assert row["effect"] == approx(10, abs=0.3) and (row["from_level"], row["to_level"]) == levels


def test_categories_without_an_order_run_from_the_worst_to_the_best():
    data = with_y(pd.DataFrame({"A": [0, 9, 4] * 4, "B": [0, 1] * 6}), "A", 0.1)
    row = effects(data.assign(A=["tin", "iron", "lead"] * 4)).loc["A"]
    assert row[["from_level", "to_level", "df"]].tolist() == ["tin", "iron", 2]
    assert row["low"] < 9 < row["high"] < 9.5


def test_with_a_run_lost_the_table_is_that_of_the_regression():
    data = with_y(cube(4)[1:], "3 * A - 2 * A * B")
    found = effects(data)
    products = [data[term.split(" × ")].prod(axis=1) for term in found.index]
    columns = np.column_stack([np.ones(15), *products])
    slopes, (squares,), *_ = np.linalg.lstsq(columns, data["y"])
    errors = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * squares / 4)
    assert len(found) == 10 and found["effect"].tolist() == approx(2 * slopes[1:])
    assert found["high"].tolist() == approx(2 * (slopes + stats.t.isf(0.025, 4) * errors)[1:])
    assert found["p_value"].tolist() == approx(2 * stats.t.sf(abs(slopes / errors), 4)[1:])


def test_many_real_effects_do_not_swamp_the_error():
    found = effects(with_y(cube(3), "5 * A + 4 * B + 3 * C + 4 * A * B", 0.1))
    assert set(found.query("p_value < 0.05").index) == {"A", "B", "C", "A × B"}


def test_lack_of_fit_needs_replicates_and_shows_what_a_quadratic_misses():
    runs = frame(np.tile(designs.factorial(5, 2), (2, 1)))
    assert effects(with_y(runs, "6 * (A > 0.2)"))["p_value"]["lack of fit"] < 0.001
    assert effects(with_y(runs, "6 * A**2"))["p_value"]["lack of fit"] > 0.05
    assert "lack of fit" not in effects(with_y(runs[:10], "6 * A**2")).index


def test_curvature_at_the_centre_is_lack_of_fit_and_may_be_any_factors():
    data = with_y(CENTRED, "20 * A + 4 * C**2", 0.2)
    found = effects(data)
    assert found["p_value"]["lack of fit"] < 0.01 and found["aliases"]["A²"] == ["B²", "C²"]
    assert findings(data, "aliased")["features"].item() == ["A", "B", "C"]
    true = 2 * (4 * data["C"] ** 2).var()
    assert ranking(data).loc["C", "high"] > true and ranking(data).loc["C", "verdict"] == "unclear"


def test_a_larger_table_has_effects_too():
    found = effects(with_y(scattered(400), "2 * A - B * C", 0.1))["effect"]
    assert found[["A", "B × C"]].tolist() == approx([4, -2], abs=0.1)


def test_effects_are_refused_for_classes_and_for_a_users_model():
    with pytest.raises(wm.Unavailable, match="taken to be classes"):
        wm.analyze(scattered(30).eval("y = A > 0"), "y").anova()
    with pytest.raises(wm.Unavailable, match="Use analyze"):
        wm.explain(lambda X: X["A"], scattered(30)).anova()


def test_the_chart_has_a_signed_bar_for_each_effect():
    data = with_y(CENTRED, "5 * A - 3 * B", 0.1).rename(columns={"B": "$x^$"})
    result = wm.analyze(data, "y").anova()
    ax = result.plot(top=2)
    ax.figure.canvas.draw()
    assert [bar.get_width() for bar in ax.patches] == approx([10, -6], abs=0.3)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["A", r"\$x^\$"]
    assert list(result.top(2)) == ["A", "$x^$"]


def test_a_factor_that_is_an_interaction_in_disguise():
    runs = pd.concat([cube(3)] * 4, ignore_index=True).eval("D = A * B")
    data = with_y(runs, "50 + 5 * A + 4 * B + 3 * A * B")
    (finding,) = findings(data, "aliased").itertuples()
    assert finding.severity == "high" and "'D' is aliased with 'A × B'" in finding.message
    assert effects(data)["aliases"]["D"] == ["A × B"]
    curve = wm.analyze(data, "y").partial_dependence("A").to_frame()
    assert np.ptp(curve["effect"]) == approx(10, abs=0.6)


def test_an_aliased_interaction_is_named_and_calls_no_other_factor():
    data = with_y(cube(4).eval("E = A * B * C"), "5 * C + 4 * E + 4 * C * E")
    assert mattering(data) == {"C", "E"}
    assert "'C × E' is aliased with 'A × B'" in findings(data, "aliased")["message"].item()


def test_a_factor_in_two_units_keeps_its_whole_effect():
    data = with_y(frame(designs.composite(2, 5)), "5 * A + 2 * B")
    data.insert(2, "heat", (175 + 5 * data["A"]).round(2))
    assert effects(data)["effect"]["A"] == approx(10, abs=0.8)
    assert findings(data, "aliased")["features"].tolist() == [["A", "heat"]]
    assert wm.analyze(data, "y").permutation_importance()["heat"].table["verdict"][0] == "unclear"


def test_a_full_factorial_has_no_aliases():
    assert findings(with_y(cube(4), "A + A * B"), "aliased").empty


def test_near_twins_are_said_to_matter_together():
    data = with_y(scattered(20).eval("B = A + B / 50"), "2 * A + 2 * B")
    assert not mattering(data) and "matter as a group" in advice(data)


@pytest.mark.parametrize("formula", ["0 * A", "A", "50 * A"])
@pytest.mark.parametrize(
    "runs", [cube(3), frame(designs.L9), cube(5), frame(designs.composite(3, 6))]
)
def test_a_complete_design_is_not_told_to_collect_more_nor_suspected_of_a_leak(runs, formula):
    said = advice(with_y(runs, formula))
    assert not any(words in said for words in ("more rows", "collect", "leak"))


def test_more_rows_are_asked_for_unless_the_fit_is_near_exact():
    assert "collect more" in advice(with_y(scattered(15), "A"))
    assert "collect more" not in advice(with_y(scattered(15), "A + B", 0.01))


@pytest.mark.slow
def test_the_command_on_an_exported_sheet(tmp_path):
    minitab(cube(3), "5 * A + 3 * B").to_csv(tmp_path / "runs.csv", index=False)
    command = [sys.executable, "-m", "whatmatters", "runs.csv", "--target", "y"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert said.stdout.count("matters") >= 2 and "Collect more" not in said.stdout
    assert re.search(r"^A +\+(9|10)\.\d+ .* -1 to 1", said.stdout, re.MULTILINE)
    said = subprocess.run([*command, "--json", "--no-report"], cwd=tmp_path, capture_output=True)
    assert json.loads(said.stdout)["targets"]["y"]["anova"][0]["effect"] == approx(10, abs=1)
