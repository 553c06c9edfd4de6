"""Several objectives."""

import numpy as np
import pytest

import whatmatters as wm
from tests.advice.studies import holds, run
from whatmatters.advice.trials import pareto_front


def bracket(trial, depth, hole, angle, inert):
    size = depth + 1 - hole
    return size + 5 * (angle - 0.3) ** 2, 2 - (1 - depth) ** 2 - hole**2 - 5 * (angle - 0.3) ** 2


@pytest.fixture(scope="module")
def study():
    made = run(bracket, "depth hole angle inert", directions=["minimize", "maximize"])
    with pytest.warns(Warning):
        made.set_metric_names(["mass", "stiffness"])
    return made


@pytest.fixture(scope="module")
def result(study):
    return wm.advise(study)


def test_best_is_the_pareto_front(study, result):
    assert set(result.best["number"]) == {trial.number for trial in study.best_trials}
    assert result.best["mass"].is_monotonic_increasing


def test_the_front_is_never_cut_off(result):
    found = result.to_frame().set_index("parameter")
    assert list(found["action"]) == ["keep", "keep", "narrow", "freeze"]
    assert all(holds(found, "angle", angle) for angle in [0.3, *result.best["angle"]])
    assert found["drives"]["angle"] == ["mass", "stiffness"]


def test_what_moves_along_the_front_and_which_way(result):
    along = result.along_front.set_index("parameter")
    assert list(along["role"]) == ["moves", "moves", "same", "inert"]
    for name, place in ("mass", 0), ("stiffness", -1):  # the front is sorted by mass
        assert list(along[f"best {name}"][:3]) == list(result.best.iloc[place][along.index[:3]])
    assert "for the best stiffness" in result.to_frame()["reason"][0]
    assert "all along the front" in result.to_frame()["reason"][2]


def test_a_parameter_that_drives_one_objective_only_is_not_frozen():
    study = run(lambda t, x, y: (x, 1 - x + (y - 0.6) ** 2), "x y", directions=["minimize"] * 2)
    found = wm.advise(study).to_frame().set_index("parameter")
    assert found["drives"]["y"] == ["value_1"] and holds(found, "y", 0.6)


def test_choices_that_serve_different_ends_of_the_front_all_stay():
    def objectives(trial, x):
        mass, cost = {"steel": (2, 0), "carbon": (0, 2), "lead": (5, 5)}[
            trial.suggest_categorical("material", ["steel", "carbon", "lead"])
        ]
        return mass + x, cost - x

    result = wm.advise(run(objectives, "x", 60, directions=["minimize"] * 2))
    assert result.to_frame()["choices"][1] == ["steel", "carbon"]
    assert list(result.along_front.iloc[1]) == ["material", "moves", "carbon", "steel"]


def test_naming_one_objective_advises_on_it_alone(study):
    result = wm.advise(study, direction={"mass": "minimize"})
    assert result.along_front is None and len(result.best) == 1
    assert "at the bound, 0" in result.to_frame()["reason"][0]


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_front_is_what_nothing_beats(count):
    values = np.random.default_rng(count).integers(0, 6, (count, 80)).astype(float)
    unbeaten = {
        tuple(a) for a in values.T if not any((b <= a).all() and (b < a).any() for b in values.T)
    }
    assert sorted(map(tuple, values.T[pareto_front(values)])) == sorted(unbeaten)
