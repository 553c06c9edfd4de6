"""Studies as people really run them."""

import sys

import numpy as np
import optuna
import pytest

import whatmatters as wm
from tests.advice.studies import fail, run


def shares(explanation, column="main", **options):
    return explanation.variance_importance(**options).to_frame().set_index("feature")[column]


@pytest.mark.parametrize(("penalty", "sign"), [(1e10, 1), (sys.float_info.max, 1), (1e6, -1)])
def test_a_penalty_is_a_failure_not_a_mass(penalty, sign):
    def mass(trial, width, height, mesh):
        return sign * (penalty if mesh < 0.1 else 100 + 50 * width + 20 * height)

    study = run(mass, "width height mesh", direction="minimize" if sign > 0 else "maximize")
    count = sum(trial.params["mesh"] < 0.1 for trial in study.trials)
    for source in (study, study.trials_dataframe()):
        explanation = wm.analyze(source)
        assert explanation.fit.dropped == {"failed": count}
        assert shares(explanation)["width"] == pytest.approx(0.86, abs=0.04)
    assert wm.analyze(study, "failed").permutation_importance().to_frame()["feature"][0] == "mesh"


def beam(trial, depth, fillet, inert):
    trial.set_user_attr("Constraint", [0.6 - depth - 0.5 * fillet, -inert])
    trial.set_user_attr("stress", [str(3 * fillet)])  # as Tunny writes it
    trial.set_user_attr("seconds", 1e10 if depth > 0.9 else 5 * inert)
    trial.set_user_attr("Geometry", ["x" * 100])
    trial.set_user_attr("converged", True)
    return depth


def stored(kind, folder):
    options, path = {}, folder / "fish.log"
    if kind == "journal":
        backend = optuna.storages.journal.JournalFileBackend(str(path))
        options["storage"] = optuna.storages.JournalStorage(backend)
    elif kind == "sqlite":
        options["storage"] = f"sqlite:///{path}"
    study = run(beam, "depth fillet inert", 12, **options)
    if kind == "csv":
        study.trials_dataframe().to_csv(path)
    return study, {"memory": study, "frame": study.trials_dataframe()}.get(kind, path)


@pytest.mark.parametrize("kind", ["memory", "journal", "sqlite", "frame", "csv"])
def test_constraints_and_numbers_in_user_attributes_are_read(kind, tmp_path):
    study, source = stored(kind, tmp_path)
    read, truth = wm.read_study(source), [t.user_attrs["Constraint"] for t in study.trials]
    np.testing.assert_allclose(read.constraints[["constraint_0", "constraint_1"]], truth)
    assert list(read.feasible) == [max(values) <= 0 for values in truth]
    assert set(read.attributes) == {"stress", "seconds"}
    np.testing.assert_allclose(read.attributes["stress"], 3 * read.inputs["fillet"])


def test_feasible_only_follows_tunnys_constraints():
    study = run(beam, "depth fillet inert", 40)
    feasible = sum(trial.user_attrs["Constraint"][0] <= 0 for trial in study.trials)
    assert wm.analyze(study, feasible_only=True).fit.n_rows == feasible < 40


@pytest.mark.parametrize(
    ("target", "driver"),
    [
        ("constraint_0", "depth"),
        ("Constraint 1", "inert"),
        ("stress", "fillet"),
        ("user_attrs_seconds", "inert"),
    ],
)
def test_a_constraint_or_an_attribute_can_be_the_target(target, driver):
    assert shares(wm.analyze(run(beam, "depth fillet inert", 40), target))[driver] > 0.7


def test_a_named_constraint_is_a_target_and_outranks_the_user_attribute():
    study = optuna.create_study()
    for x in np.linspace(0, 1, 15):
        attributes = {"system_attrs": {"constraints:stress": x - 0.5}}
        attributes["user_attrs"] = {"Constraint": [1.0]}
        space = {"x": optuna.distributions.FloatDistribution(0, 1)}
        study.add_trial(
            optuna.trial.create_trial(value=-x, params={"x": x}, distributions=space, **attributes)
        )
    assert list(wm.read_study(study).constraints) == ["constraint_stress"]
    assert wm.analyze(study, "stress").fit.score > 0.9


def test_a_user_attribute_that_only_describes_a_constraint_is_none():
    study = run(lambda trial, x: trial.set_user_attr("constraint", "stress < 3") or x, "x", 12)
    assert wm.read_study(study).feasible is None


def failures(study, **options):
    return [found for found in wm.analyze(study, **options).findings() if found.kind == "failures"]


def test_failures_pruning_and_infeasibility_are_explained_unasked():
    def mass(trial, span, mesh, fillet, inert):
        if mesh < 0.2:
            fail()
        if trial.suggest_categorical("solver", ["fast", "safe", "slow"]) == "fast":
            raise optuna.TrialPruned
        trial.set_user_attr("Constraint", [0.5 - fillet])
        return span

    study = run(mass, "span mesh fillet inert")
    found = {finding.features[0]: finding for finding in failures(study)}
    assert [finding.features for finding in found.values()] == [["mesh"], ["fillet"], ["solver"]]
    count = sum(trial.params["mesh"] < 0.2 for trial in study.trials)
    assert f"all {count} trials with 'mesh' at 0.2 or less" in found["mesh"].message
    assert "'solver' = 'fast' were pruned" in found["solver"].message


def test_a_clean_study_has_no_failures_and_chance_ones_blame_nothing():
    assert not failures(run(lambda trial, x, _: x, "x inert", 30))
    (found,) = failures(run(lambda t, x, _: fail() if t.number % 4 == 0 else x, "x inert", 40))
    assert (found.features, found.severity) == ([], "low")


def error(trial, inert):
    model = trial.suggest_categorical("model", ["tree", "svm", "knn"])
    if model == "tree":
        return 0.8 - 0.1 * trial.suggest_int("depth", 1, 6)
    return 0.1 + (trial.suggest_float("C", 0, 1) if model == "svm" else 0)


@pytest.mark.parametrize("features", [None, ["inert", "model", "depth"]])
def test_the_recipe_names_conditional_parameters_as_the_cause_of_its_few_trials(features):
    found = wm.analyze(run(error, "inert"), recipe="tunny", features=features).findings()
    (few,) = (finding for finding in found if finding.kind == "few_rows")
    assert "depth" in few.features and "conditional" in few.message
    assert not any("Collect more" in finding.advice for finding in found)


@pytest.fixture(scope="module")
def branched():
    return wm.analyze(run(error, "inert"))


@pytest.mark.parametrize("method", ["partial_dependence", "conditional_expectation"])
def test_a_conditional_curve_is_drawn_where_it_applies(branched, method):
    curves = getattr(branched, method)().to_frame().set_index("feature")
    assert list(curves["value"]["depth"]) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(curves["effect"]["depth"], np.linspace(0.7, 0.2, 6), atol=0.03)
    np.testing.assert_allclose(
        curves["effect"]["C"], 0.1 + curves["value"]["C"].astype(float), atol=0.05
    )


def test_so_are_its_ice_and_its_subgroups(branched):
    lines = branched.ice("depth", grid={"depth": [1, 6]})
    np.testing.assert_allclose(lines.curves["depth"].effect.ravel(), [0.7, 0.2], atol=0.03)
    assert lines.to_frame()["effect"].dropna().between(0.15, 0.75).all()
    low, high = lines.plot().get_ylim()
    assert 0 < low < 0.2 and 0.7 < high < 1
    by = branched.partial_dependence("depth", grid={"depth": [1, 6]}, by="model")
    assert set(by.to_frame().dropna(subset="effect")["by"]) == {"tree"}
    by.plot()
    local = branched.accumulated_local_effects("depth").to_frame()["effect"]
    np.testing.assert_allclose(np.diff(local), -0.1, atol=0.03)


def test_so_is_a_pair_and_parameters_that_never_meet_have_none(branched):
    pair = branched.joint_dependence("depth", "inert").surfaces["depth", "inert"]
    np.testing.assert_allclose(pair.effect[0].mean(axis=1), np.linspace(0.7, 0.2, 6), atol=0.03)
    assert {other for _, other in branched.joint_dependence("C").surfaces} == {"model", "inert"}
    with pytest.raises(ValueError, match="No trial uses 'depth' together with 'C'"):
        branched.joint_dependence("depth", "C")


DWARFED = {
    "a cliff": lambda t, decay, x, _: 5 * (decay > 0.8) + 0.1 * (x - 0.5) ** 2,
    "a cliff with most trials past it": lambda t, decay, x, _: 5 * (decay > 0.25) + 0.1 * x,
    "divergence": lambda t, decay, x, _: np.exp(60 * (decay - 0.8)) + 0.1 * (x - 0.5) ** 2,
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("case", DWARFED)
def test_among_the_best_when_bad_trials_dwarf_good_ones(case, sign):
    direction = "minimize" if sign > 0 else "maximize"
    study = run(lambda *x: sign * DWARFED[case](*x), "decay x inert", 200, direction=direction)
    explanation = wm.analyze(study)
    best = study.trials_dataframe().sort_values("value", ascending=sign > 0)[:20]
    truth = DWARFED[case](None, *np.meshgrid(best["params_decay"], best["params_x"]), None)
    share = truth.var(axis=0).mean() / truth.var()
    assert share > 0.6
    assert shares(explanation, "total", over="best")["x"] == pytest.approx(share, abs=0.1)
    assert shares(explanation, "total")["decay"] > 0.95
