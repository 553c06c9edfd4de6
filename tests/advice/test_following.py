"""Advice that is true of the trials, and that one line follows."""

import pickle
import re

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.samplers import NSGAIISampler, RandomSampler, TPESampler

import whatmatters as wm
from benchmarks.advice import run as run_problem
from benchmarks.engineering import TUNED_ON
from tests.advice.studies import advice, run


def beam(trial):
    width, height = trial.suggest_float("width", 20, 200), trial.suggest_float("height", 50, 600)
    flange = trial.suggest_float("flange", 2, 30)
    materials = {"steel": (210, 7.8), "aluminium": (70, 2.7), "timber": (11, 0.5)}
    stiffness, density = materials[trial.suggest_categorical("material", list(materials))]
    trial.suggest_float("paint", 20, 200)
    inertia = (width * height**3 - (width - 5) * (height - 2 * min(flange, height / 2.1)) ** 3) / 12
    return (2 * width * flange + 5 * height) * density * 6e-3, 5e10 / (stiffness * inertia)


def dtlz2(trial):
    angle, *rest = (trial.suggest_float(f"x{j}", 0, 1) for j in range(5))
    radius = 1 + np.square(np.subtract(rest, 0.5)).sum()
    return radius * np.cos(angle * np.pi / 2), radius * np.sin(angle * np.pi / 2)


def tuning(trial):
    rate, depth = trial.suggest_float("rate", 1e-5, 1, log=True), trial.suggest_int("depth", 1, 20)
    kind = trial.suggest_categorical("kind", ["good", "bad", None])
    trial.suggest_int("inert", 0, 90, step=3)
    return (
        (np.log10(rate) + 3) ** 2 + 0.05 * (depth - 7) ** 2 + 4 * ["good", "bad", None].index(kind)
    )


def genetic(seed):
    return NSGAIISampler(seed=seed, population_size=20)


def vessel(seed):
    problem = TUNED_ON["Pressure vessel"]
    return run_problem(
        optuna.create_study(sampler=TPESampler(seed=seed)), problem, problem.space, 100, 0
    )


@pytest.mark.slow
@pytest.mark.parametrize("objective", [beam, dtlz2])
@pytest.mark.parametrize(
    ("sampler", "seed"), [(genetic, 0), (genetic, 1), (TPESampler, 2), (RandomSampler, 3)]
)
def test_every_sentence_about_the_front_is_true_of_its_trials(objective, sampler, seed):
    study = run(objective, "", 160, seed, sampler, directions=["minimize"] * 2)
    found, front = wm.advise(study), pd.DataFrame([t.params for t in study.best_trials])
    ends = np.argmin([t.values for t in study.best_trials], axis=0)
    assert f"front: {len({(*t.values,) for t in study.best_trials})}." in repr(found)
    for row in found.to_frame().itertuples():
        seen = front[row.parameter]
        assert row.action == "freeze" or all(
            x in row.choices if row.choices else row.low <= x <= row.high or row.action == "widen"
            for x in seen
        )
        if said := re.search("it is (.*) all along the front", row.reason):
            words = said[1].replace("'", "").split(" to ")
            if row.choices:
                assert set(seen) == set(words)
            else:
                assert [float(words[0]), float(words[-1])] == pytest.approx(
                    [seen.min(), seen.max()], rel=0.01
                )
        for word, k in re.findall(r"(\S+) for the best value_(\d)", row.reason):
            value = seen[ends[int(k)]]
            assert (
                word.strip("'") == value
                if row.choices
                else float(word) == pytest.approx(value, rel=0.01)
            )
    roles = found.along_front.set_index("parameter")["role"]
    if objective is dtlz2:
        assert list(roles.index[roles == "moves"]) == ["x0"]


@pytest.mark.slow
def test_an_optimum_along_constraints_is_held_and_they_are_named():
    problem, held = TUNED_ON["Pressure vessel"], 0
    for seed in range(5):
        found = wm.advise(study := vessel(seed))
        space, rows = found.space, found.to_frame().set_index("parameter")
        held += all(
            space[n].low <= x <= space[n].high
            for n, x in zip(problem.names, *problem.optima, strict=True)
        )
        assert not rows["drives"]["inert choice"] and rows["action"]["inert choice"] != "narrow"
        assert "constraint_c2" in next(
            note for note in found.notes if "holds the best back" in note
        )
        assert found.best["margin_c0"][0] == -study.best_trial.constraints["c0"]
    assert held >= 4


def test_a_constraint_with_room_is_not_said_to_bind():
    def objective(trial, x, y):
        trial.set_constraint("near", 0.6 - x)
        trial.set_constraint("far", y - 0.8)
        return (x - 0.3) ** 2 + (y - 0.3) ** 2

    found = wm.advise(run(objective, "x y", 60))
    assert "is the limit on constraint_near." in " ".join(found.notes)
    best = found.recommended.iloc[0]
    assert 0.6 <= best["x"] < 0.62 and best["y"] == pytest.approx(0.3, abs=0.03)
    assert best["value"] == pytest.approx(0.09, abs=0.01)


@pytest.mark.parametrize(
    ("n_trials", "seed", "noise"), [(12, 0, 0), (20, 1, 1), (40, 2, 0), (40, 3, 3)]
)
def test_what_drives_is_what_matters_in_the_ranking(n_trials, seed, noise):
    rng = np.random.default_rng(seed)
    study = run(lambda t: tuning(t) + noise * rng.normal(), "", n_trials, seed, TPESampler)
    found, ranked = wm.advise(study), wm.analyze(study).permutation_importance().to_frame()
    matters = set(ranked["feature"][ranked["verdict"] == "matters"])
    assert {row.parameter for row in found.to_frame().itertuples() if row.drives} == matters
    assert not matters or "No parameter has an effect" not in repr(found)


def test_the_interval_of_a_noisy_trial_holds_its_noise():
    rng = np.random.default_rng(0)
    study = run(lambda t, x: 9 * (x - 0.3) ** 2 + 0.2 * rng.normal(), "x", 100)
    best = wm.advise(study).recommended.iloc[0]
    assert (best["value_low"], best["value_high"]) == pytest.approx((-0.45, 0.45), abs=0.15)


def test_a_specification_limits_a_studys_own_objective():
    def objective(trial, x):
        trial.set_user_attr("size", 10 * x)
        return 1 - x

    found = wm.advise(run(objective, "x", 30), direction={"size": (None, 6)})
    assert found.recommended["x"][0] == pytest.approx(0.6, abs=0.01) and found.best["x"][0] <= 0.6


@pytest.mark.parametrize(
    ("suggest", "sign", "action", "low", "high"),
    [
        (lambda t: t.suggest_float("x", 10, 30), -1, "widen", (25, 30), (45, 51)),
        (lambda t: t.suggest_float("x", 10, 30), 1, "widen", (0.5, 2), (10, 15)),
        (lambda t: t.suggest_int("x", 2, 10), -1, "widen", (8, 10), (16, 18)),
        (
            lambda t: np.log(t.suggest_float("x", 1e-4, 0.1, log=True)),
            -1,
            "widen",
            (0.03, 0.1),
            (1, 1),
        ),
        (lambda t: t.suggest_float("x", 0.5, 1), -1, "narrow", (0.9, 1), (1, 1)),
        (lambda t: t.suggest_float("x", 0, 5), 1, "narrow", (0, 0), (0, 1)),
        (lambda t: t.suggest_int("x", 1, 20), 1, "narrow", (1, 1), (1, 4)),
    ],
)
def test_widen_goes_past_the_bound_unless_that_is_0_or_1(suggest, sign, action, low, high):
    row = advice(run(lambda t: sign * suggest(t), "", 40)).loc["x"]
    assert row["action"] == action and "at the bound" in row["reason"]
    assert low[0] <= row["low"] <= low[1] and high[0] <= row["high"] <= high[1]


def test_one_trial_freezes_nothing_and_tuples_are_choices():
    table = pd.DataFrame({"in:rate": [0.1], "in:depth": [3], "out:loss": [2.0]})
    assert set(advice(table)["action"]) == {"keep"}
    rate = np.random.default_rng(0).random(60)
    table = pd.DataFrame({"in:rate": rate, "in:layers": [(64, 32), (64,)] * 30})
    found = advice(table.assign(**{"out:loss": rate**2 + [1, 0] * 30}))
    assert found["choices"]["layers"] == [(64,)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", ["none", "new", "used", "used genetic"])
def test_the_same_study_goes_on_within_the_advice(base):
    study = run(tuning, "", 60, sampler=genetic if "genetic" in base else TPESampler)
    before, found = study.best_value, wm.advise(study)
    given = {"none": None, "new": TPESampler(seed=0)}.get(base, study.sampler)
    study.sampler = found.sampler(given)
    study.optimize(tuning, 25, n_jobs=1 + (base == "none"))
    space, new = found.distributions(), study.trials[60:]
    for trial in new:
        assert all(d._contains(d.to_internal_repr(trial.params[n])) for n, d in space.items())
        assert type(trial.params["depth"]) is type(trial.params["inert"]) is int
        assert trial.distributions == study.trials[0].distributions
    assert found.recommended["rate"][0] in [trial.params["rate"] for trial in new[:2]]
    assert len({trial.params["rate"] for trial in new}) > 15 and study.best_value < before
    if base == "new":
        pickle.loads(pickle.dumps(study)).optimize(tuning, 2)


@pytest.mark.filterwarnings("ignore")
def test_a_samplers_constraints_are_still_recorded():
    def sampler(seed):
        return TPESampler(seed=seed, constraints_func=lambda t: [0.6 - t.params["x"]])

    def objective(trial):
        return trial.suggest_float("x", 0, 1)

    study = run(objective, "", 30, sampler=sampler)
    found, own = wm.advise(study), study.sampler
    study.sampler = found.sampler()
    with pytest.raises(ValueError, match=r"advice\.sampler\(study\.sampler\)"):
        study.optimize(objective, 1)
    study.sampler = found.sampler(own)
    study.optimize(objective, 15)
    assert all(t.constraints == {"0": 0.6 - t.params["x"]} for t in study.trials[31:])
    assert 0.6 <= study.best_value < 0.603


def branches(trial):
    kind = trial.suggest_categorical("model's\nkind", ["tree", None, "knn"])
    layers = trial.suggest_int("lambda", 1, 4)
    y = abs(layers - 3) + (trial.suggest_float("unit 3", 0.1, 2, step=0.1) if layers > 2 else 1) / 9
    if kind is None:
        return y + np.log10(trial.suggest_float("trial", 1e-3, 1e3, log=True)) ** 2 / 9
    return y + (2 if kind == "knn" else trial.suggest_int("2 depth", 2, 12, step=2) / 99)


@pytest.mark.parametrize("n_trials", [9, 120])
def test_the_code_asks_for_the_advised_space_under_its_conditions(n_trials):
    found = wm.advise(run(branches, "", n_trials))
    fresh, space = optuna.create_study(sampler=RandomSampler(0)), found.distributions()
    for _ in range(30):
        exec(found.code(), {"trial": (trial := fresh.ask())})
        assert trial.distributions == {name: space[name] for name in trial.params}
        if n_trials > 100:
            branches(fixed := optuna.trial.FixedTrial(trial.params))
            assert fixed.params == trial.params


def test_one_importance_for_several_objectives():
    study = run(lambda t, a, b, _: (a, 5 * b + a), "a b inert", 60, directions=["minimize"] * 2)
    shares = optuna.importance.get_param_importances(
        study, evaluator=wm.optuna.ImportanceEvaluator()
    )
    assert shares == pytest.approx({"a": (1 + 1 / 26) / 2, "b": 25 / 52, "inert": 0}, abs=0.02)
