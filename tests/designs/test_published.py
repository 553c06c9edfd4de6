"""Worked examples of Montgomery, Design and Analysis of Experiments, with its figures."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import whatmatters as wm
from tests.designs.runs import cube, effects, frame, mattering
from whatmatters.designs.model import pseudo_standard_error

FILTRATION = cube(4).assign(y=[45, 71, 48, 65, 68, 60, 80, 65, 43, 100, 45, 104, 75, 86, 70, 96])


def t_ratio(row, df):
    from scipy import stats

    return 2 * stats.t.isf(0.025, df) * row["effect"] / (row["high"] - row["low"])


def f_ratio(row, df):
    from scipy import stats

    return stats.f.isf(row["p_value"], row["df"], df)


@pytest.mark.parametrize("seed", range(3))
def test_filtration_rate_an_unreplicated_factorial(seed):
    assert mattering(FILTRATION, random_state=seed) == {"A", "C", "D"}
    found = effects(FILTRATION)
    published = {"A": 21.625, "C": 9.875, "D": 14.625, "A × C": -18.125, "A × D": 16.625}
    assert found.query("p_value < 0.05")["effect"].to_dict() == approx(published)
    assert found["effect"][["B", "A × B", "B × C"]].tolist() == approx([3.125, 0.125, 2.375])


def test_lenths_error_for_the_filtration_rate():
    words = [list(word) for size in range(1, 5) for word in combinations("ABCD", size)]
    sizes = [abs(FILTRATION[word].prod(axis=1) @ FILTRATION["y"]) / 8 for word in words]
    assert pseudo_standard_error(np.array(sizes)) == approx(2.625)


def test_plasma_etch_a_replicated_factorial():
    y = [550, 669, 633, 642, 1037, 749, 1075, 729, 604, 650, 601, 635, 1052, 868, 1063, 860]
    data = pd.concat([cube(3)] * 2).assign(y=y)
    assert mattering(data) == {"A", "C"}
    found = effects(data)
    published = {"A": -101.625, "C": 306.125, "A × C": -153.625}
    assert found.query("p_value < 0.05")["effect"].to_dict() == approx(published)
    # What the second-order model leaves is the book's A x B x C, against its pure error.
    assert found.loc["lack of fit", "df"] == 1
    assert f_ratio(found.loc["lack of fit"], 8) == approx(4 * 5.625**2 / (18020.5 / 8))


def test_chemical_yield_a_central_composite_in_natural_units():
    star = 2**0.5 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    coded = np.vstack([[[-1, -1], [-1, 1], [1, -1], [1, 1]], np.zeros((5, 2)), star])
    y = [76.5, 77.0, 78.0, 79.5, 79.9, 80.3, 80.0, 79.7, 79.8, 78.4, 75.6, 78.5, 77.0]
    data = frame((5 * coded + [85, 175]).round(2), ["time", "heat"]).assign(y=y)
    assert mattering(data) == {"time", "heat"}
    found = effects(data)
    published = {
        "time": 0.995,
        "heat": 0.515,
        "time²": -1.376,
        "heat²": -1.001,
        "time × heat": 0.25,
    }
    assert (found["effect"].dropna() / 2).to_dict() == approx(published, abs=6e-4)
    assert found.loc["time", ["from_level", "to_level"]].tolist() == [80, 90]
    assert found.loc["lack of fit", ["df", "p_value"]].tolist() == approx([3, 0.29], abs=0.005)


def test_battery_life_a_factorial_in_categories():
    life = [130, 155, 74, 180, 34, 40, 80, 75, 20, 70, 82, 58, 150, 188, 159, 126, 136, 122]
    life += [106, 115, 25, 70, 58, 45, 138, 110, 168, 160, 174, 120, 150, 139, 96, 104, 82, 60]
    heat = np.tile(np.repeat(["15 °F", "70 °F", "125 °F"], 4), 3)
    data = pd.DataFrame({"material": np.repeat(list("pqr"), 12), "heat": heat, "y": life})
    assert mattering(data) == {"material", "heat"}
    found = effects(data)
    ratios = {term: f_ratio(row, 27) for term, row in found.iterrows()}
    assert ratios == approx({"material": 7.91, "heat": 28.97, "material × heat": 3.56}, abs=0.005)
    assert found.loc["heat", ["from_level", "to_level"]].tolist() == ["15 °F", "125 °F"]


def test_vascular_grafts_in_randomised_blocks():
    y = [90.3, 89.2, 98.2, 93.9, 87.4, 97.9, 92.5, 89.5, 90.6, 94.7, 87.0, 95.8]
    y += [85.5, 90.8, 89.6, 86.2, 88.0, 93.4, 82.5, 89.5, 85.6, 87.4, 78.9, 90.7]
    pressure = pd.Categorical(np.repeat([8500, 8700, 8900, 9100], 6))
    data = pd.DataFrame({"pressure": pressure, "Block": np.tile(range(1, 7), 4), "y": y})
    assert mattering(data) == {"pressure"}
    found = effects(data)
    assert found["p_value"].to_dict() == approx({"pressure": 0.0019, "blocks": 0.0055}, abs=5e-5)
    assert f_ratio(found.loc["pressure"], 15) == approx(8.11, abs=0.005)


def test_circuit_yield_a_half_fraction_with_no_error_left():
    y = [8, 9, 34, 52, 16, 22, 45, 60, 6, 10, 30, 50, 15, 21, 44, 63]
    data = cube(4).eval("E = A * B * C * D").assign(y=y)
    assert mattering(data) == {"A", "B", "C"}
    result = wm.analyze(data, "y").anova()
    found = result.to_frame().set_index("term")
    assert result.by_lenth and result.error_df == 5 and len(found) == 15
    published = {"A": 11.125, "B": 33.875, "C": 10.875, "A × B": 6.875}
    assert found.query("p_value < 0.05")["effect"].to_dict() == approx(published)
    assert t_ratio(found.loc["A"], 5) == approx(11.125 / 0.9375)


def test_injection_moulding_a_quarter_fraction():
    y = [6, 10, 32, 60, 4, 15, 26, 60, 8, 12, 34, 60, 16, 5, 37, 52]
    data = cube(4).eval("E = A * B * C").eval("F = B * C * D").assign(y=y)
    assert mattering(data) == {"A", "B"}
    found = effects(data)
    assert found["effect"][:3].to_dict() == approx({"B": 35.625, "A": 13.875, "A × B": 11.875})
    assert found["aliases"]["A × B"] == ["C × E"]
    assert found["aliases"]["A × E"] == ["B × C", "D × F"]


def test_viscosity_an_unplanned_table():
    heat = [80, 93, 100, 82, 90, 99, 81, 96, 94, 93, 97, 95, 100, 85, 86, 87]
    feed = [8, 9, 10, 12, 11, 8, 8, 10, 12, 11, 13, 11, 8, 12, 9, 12]
    y = [256, 340, 426, 293, 330, 368, 250, 409, 364, 379, 440, 364, 404, 317, 309, 328]
    data = pd.DataFrame({"heat": heat, "feed": feed, "y": np.add(y, 2000)})
    assert mattering(data) == {"heat", "feed"}
    assert t_ratio(effects(data).loc["feed"], 13) ** 2 == approx(12.39, abs=0.005)
