"""Verdicts, importance and the choice of model on small tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import whatmatters as wm
from benchmarks import designs
from tests.designs.runs import cube, effects, frame, mattering, ranking, scattered, with_y
from whatmatters.designs.evidence import _smallest

SCREEN, COMPOSITE = frame(designs.plackett_burman(12, 11)), frame(designs.composite(3, 6))


def is_least_squares(ex):
    return "least squares" in ex.engine_reason


@pytest.mark.parametrize("n_factors", [7, 9, 10, 11])
def test_a_screening_design_finds_both_effects_however_few_runs_are_spare(n_factors):
    assert mattering(with_y(SCREEN.iloc[:, :n_factors], "50 + 10 * A + 5 * C")) == {"A", "C"}


@pytest.mark.parametrize("labels", [[0, 1, 2], ["low", "medium", "high"], ["tin", "iron", "lead"]])
def test_a_taguchi_array_in_numbers_or_words(labels):
    data = with_y(frame(designs.L9 + 1), "10 * A + 4 * B", 0.2)
    data[list("ABCD")] = np.array(labels)[designs.L9.astype(int) + 1]
    assert mattering(data) == {"A", "B"}


def test_a_composite_design_gets_its_quadratic():
    data = with_y(COMPOSITE, "80 + 4 * A + 2 * B - 3 * B**2 + 2 * A * B", 0.3)
    assert mattering(data) == {"A", "B"} and wm.analyze(data, "y").fit.score > 0.95


@pytest.mark.parametrize(
    ("runs", "formula", "real"),
    [
        (cube(4), "3 * A * B", "AB"),
        (cube(5), "3 * A * B * C", "ABC"),
        (COMPOSITE, "3 * C**2", "C"),
        (scattered(30), "4 * A**2 + 4 * B * C", "ABC"),
    ],
)
def test_a_factor_without_a_main_effect_is_found(runs, formula, real):
    assert mattering(with_y(runs, formula, 0.3)) == set(real)


def test_an_interaction_is_found_among_a_screening_designs_few_spare_runs():
    assert mattering(with_y(SCREEN.iloc[:, :7], "3 * A + 2 * B + 3 * A * B", 0.2)) == {"A", "B"}


def test_a_definitive_screening_design():
    runs = frame(designs.definitive())
    assert mattering(with_y(runs, "3 * A + 2 * B + 4 * A**2 + 2 * A * B", 0.2)) == {"A", "B"}


def test_a_latin_square_whose_categories_are_numbered():
    row, column = np.divmod(np.arange(25), 5)
    runs = pd.DataFrame({"A": row, "B": column, "C": (row + column) % 5})
    assert mattering(with_y(runs, "3 * (C == 2) + 2 * (A == 1)")) == {"A", "C"}


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_targets_scale_may_be_extreme(scale):
    assert mattering(with_y(cube(3), f"5 * A * {scale}", scale / 2)) == {"A"}


def test_an_exact_fit_calls_no_rounding_error_an_effect():
    found = ranking(with_y(cube(4) / 3 + 0.1, "1e6 + 3 * A + B * A", 0))
    assert found["verdict"].to_dict() == {
        "A": "matters",
        "B": "matters",
        "C": "negligible",
        "D": "negligible",
    }


def test_curvature_at_the_centre_is_pinned_on_no_factor():
    data = with_y(frame(designs.centred(designs.fraction(3), 4)), "3 * A + 4 * C**2", 0.3)
    assert mattering(data) == {"A"}


def test_p_values_and_intervals_rest_on_the_t_test():
    data = with_y(scattered(20), "2 * A + 0.5 * B")
    columns = np.column_stack([np.ones(20), data[list("ABCD")]])
    slopes, (squares,), *_ = np.linalg.lstsq(columns, data["y"])
    errors = np.sqrt(np.diag(np.linalg.inv(columns.T @ columns)) * squares / 15)[1:]
    found, slopes = ranking(data).sort_index(), abs(slopes[1:])
    assert found["p_value"].tolist() == approx(2 * stats.t.sf(slopes / errors, 15))
    margins, scale = stats.t.isf(0.025, 15) * errors, 2 * data[list("ABCD")].var()
    # Those are the ends for these very settings, which are themselves a sample.
    low, high = scale * np.maximum(slopes - margins, 0) ** 2, scale * (slopes + margins) ** 2
    assert (found["low"] > 0).equals(low > 0) and found["low"].between(0.8 * low, low).all()
    assert found["high"].between(high * (1 - 1e-9), 1.2 * high).all()


def test_a_plans_interval_is_the_exact_one():
    data = with_y(pd.concat([cube(3)] * 2, ignore_index=True), "2 * A")
    slopes, (squares,), *_ = np.linalg.lstsq(np.c_[np.ones(16), data[list("ABC")]], data["y"])
    margin = stats.t.isf(0.025, 12) * np.sqrt(squares / 12 / 16) / data["A"].std(ddof=0)
    ends = 2 * data["A"].var() * (slopes[1] + np.array([-margin, margin])) ** 2
    assert ranking(data).loc["A", ["low", "high"]].tolist() == approx(list(ends))


def test_ten_exact_runs_do_not_pin_down_a_share():
    held = []
    for seed in range(40):
        data = pd.DataFrame(np.random.default_rng(seed).random((10, 2)), columns=["A", "B"])
        found = ranking(data.assign(y=3 * data["A"] + data["B"])).loc["A"]
        held.append(found["low"] <= 2 * 9 / 12 <= found["high"])
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "r2"])
@pytest.mark.parametrize("groups", [None, {"both": ["A", "B"]}])
def test_importance_is_that_of_swapping_in_the_true_function(loss, groups):
    def truth(X):
        return 3 * X["A"] - 2 * X["A"] * X["B"] + X["C"] ** 2

    X, asked = scattered(25), {"loss": loss, "groups": groups, "n_repeats": "all"}
    ours = wm.analyze(X.assign(y=truth(X)), "y").permutation_importance(**asked).to_frame()
    theirs = wm.explain(truth, X, truth(X)).permutation_importance(**asked).to_frame()
    assert list(ours) == list(theirs) and ours["feature"].tolist() == theirs["feature"].tolist()
    assert ours["importance"].tolist() == approx(theirs["importance"].tolist(), abs=1e-6)


def test_drop_column_importance_is_the_rise_on_refitting():
    data = with_y(frame(designs.correlated(np.random.default_rng(0), 30, 3)), "2 * A + B", 0)
    ex = wm.analyze(data, "y")
    rise = np.linalg.lstsq(np.column_stack([np.ones(30), data[["B", "C"]]]), data["y"])[1][0] / 30
    assert ex.drop_column_importance().table["importance"][0] == approx(rise)
    assert ex.permutation_importance(conditional=True).table["importance"][0] == approx(
        2 * rise * 30 / 29
    )


def test_the_fit_is_that_of_leaving_out_each_run():
    data = with_y(scattered(15, 2), "2 * A + 2 * B")
    columns, y = np.column_stack([np.ones(15), data[["A", "B"]]]), data["y"].to_numpy()
    misses = [
        y[i] - columns[i] @ np.linalg.lstsq(np.delete(columns, i, 0), np.delete(y, i))[0]
        for i in range(15)
    ]
    assert wm.analyze(data, "y").fit.score == approx(1 - np.mean(np.square(misses)) / y.var())
    absolute = 1 - np.abs(misses).mean() / np.abs(y - np.median(y)).mean()
    assert wm.analyze(data, "y", loss="absolute_error").fit.score == approx(absolute)


@pytest.mark.parametrize("df", [1, 4, 30])
def test_the_chance_of_the_smallest_p_value_matches_a_simulation(df):
    rng, sizes = np.random.default_rng(0), np.array([1, 1, 2, 3])
    ratios = rng.chisquare(sizes, (100_000, 4)) / sizes / (rng.chisquare(df, (100_000, 1)) / df)
    seen = (ratios > stats.f.isf(0.02, sizes, df)).any(axis=1).mean()
    assert _smallest(0.02, sizes, df) == approx(seen, rel=0.05)


@pytest.mark.parametrize("formula", ["A + B / 2", "sin(6 * A) + B / 4", "2 * (A > 0.2) + B / 2"])
def test_neither_the_seed_nor_the_order_nor_the_units_change_a_result(formula):
    data = with_y(scattered(24), formula, 0.3)
    usual = ranking(data)
    pd.testing.assert_frame_equal(ranking(data, random_state=7), usual)
    other = ranking(data.sample(frac=1, random_state=0).eval("y = 100 - 10 * y")).loc[usual.index]
    assert other["verdict"].equals(usual["verdict"])
    assert other["importance"].tolist() == approx(list(100 * usual["importance"]), rel=1e-3)


def test_the_seed_changes_no_verdict_on_classes():
    data = with_y(scattered(40), "A", 0.5).eval("y = y > 0")
    pd.testing.assert_frame_equal(ranking(data, random_state=3), ranking(data))


def test_asking_for_one_feature_does_not_change_its_verdict():
    ex = wm.analyze(with_y(SCREEN, "10 * A + 5 * C"), "y")
    assert ex.permutation_importance(features="C").table["verdict"].tolist() == ["matters"]


@pytest.mark.parametrize("formula", ["3 * (A > 0.2)", "2 * sin(5 * A)", "2 * tanh(6 * A)"])
def test_a_stepped_or_wavy_truth_goes_to_the_flexible_surrogate(formula):
    ex = wm.analyze(with_y(scattered(60), f"{formula} + B", 0.15), "y")
    assert not is_least_squares(ex) and ex.fit.score > 0.85
    assert set(ex.permutation_importance().table.query("verdict == 'matters'").feature) == {*"AB"}
    curve = ex.partial_dependence("A", grid={"A": [-0.8, -0.3, 0.35, 0.8]}).to_frame()
    misses = curve["effect"] - curve.rename(columns={"value": "A"}).astype({"A": float}).eval(
        formula
    )
    assert np.ptp(misses) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_a_far_better_flexible_model_loses_no_verdict(seed):
    assert "A" in mattering(with_y(scattered(15, 3, seed), "exp(4 * A)", 0))


def test_a_clear_effect_in_a_dozen_trials_is_ranked():
    optuna = pytest.importorskip("optuna")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(
        lambda t: (
            np.log(t.suggest_float("rate", 1e-2, 1, log=True)) + 0 * t.suggest_float("x", 0, 1)
        ),
        12,
    )
    ex = wm.analyze(study)
    assert ex.permutation_importance().table["verdict"].tolist() == ["matters", "negligible"]
    assert ex.variance_importance().table["main"][0] == approx(1, abs=0.01)


def test_least_squares_follows_the_targets_transform():
    logs = with_y(cube(4), "2 * A + 0.3 * B", 0.1)
    ex = wm.analyze(logs.assign(y=np.exp(logs["y"])), "y", transform="log")
    assert is_least_squares(ex) and ex.transform == "log" and "log(y)" in ex.anova().title
    assert ex.fit.score == approx(wm.analyze(logs, "y").fit.score) and "log(y)" in ex.notes[0]
    found = ex.permutation_importance().to_frame()
    assert found["importance"].tolist() == approx(ranking(logs)["importance"].tolist())
    assert ex.permutation_importance(loss="squared_error").table["importance"][0] > 20
    curve = ex.partial_dependence("A").to_frame()["effect"]
    assert curve.tolist() == approx(list(np.exp(logs["y"]).groupby(logs["A"]).mean()), rel=0.05)


def test_a_large_table_gets_least_squares_only_if_it_is_a_complete_design():
    assert is_least_squares(wm.analyze(with_y(cube(7), "A + B"), "y"))
    assert not is_least_squares(wm.analyze(with_y(scattered(128), "A + B"), "y"))


@pytest.mark.parametrize(
    "data",
    [
        scattered(20, 3).eval("D = 1 - A - B - C"),
        frame(np.random.default_rng(0).normal(size=(11, 11))),
    ],
)
def test_columns_that_determine_each_other_go_to_the_flexible_surrogate(data):
    ex = wm.analyze(with_y(data, "5 * A"), "y")
    assert not is_least_squares(ex)
    with pytest.raises(wm.Unavailable, match="cannot be told from"):
        ex.anova()


@pytest.mark.parametrize("runs", [cube(3), cube(3)[1:], scattered(8, 2)])
def test_seven_or_eight_good_runs_are_enough(runs):
    assert mattering(with_y(runs, "10 * A")) == {"A"}


@pytest.mark.parametrize("runs", [cube(2), scattered(7, 2), scattered(9, 7)])
def test_too_few_runs_are_refused(runs):
    with pytest.raises(wm.TooFewRows, match=f"{len(runs)} can be used"):
        wm.analyze(with_y(runs, "10 * A"), "y")


def test_copies_of_runs_are_not_evidence():
    for runs in cube(4), COMPOSITE, scattered(16):
        once = with_y(runs, "0.3 * A")
        pd.testing.assert_frame_equal(ranking(pd.concat([once] * 3)), ranking(once))


def test_readings_of_one_unit_count_once():
    units = with_y(scattered(12, 3), "0 * A", 1)
    readings = units.loc[units.index.repeat(5)]
    readings["y"] += np.random.default_rng(0).normal(0, 0.01, 60)
    assert effects(readings)["p_value"].to_dict() == approx(
        effects(units)["p_value"].to_dict(), abs=0.02
    )


def test_readings_of_one_run_count_once_if_they_are_marked_as_a_cluster():
    runs = with_y(pd.concat([cube(3)] * 2, ignore_index=True), "A", 1)
    readings = runs.loc[runs.index.repeat(2)].rename_axis("batch").reset_index()
    readings["y"] += [-0.01, 0.01] * 16
    pd.testing.assert_frame_equal(ranking(readings, cluster="batch"), ranking(runs))


def test_missing_values_cost_little_and_can_matter():
    data = with_y(scattered(40), "3 * A + 2 * (C > 0.4)", 0.3)
    data.loc[3, "A"], data["C"] = np.nan, np.where(data["C"] > 0.4, np.nan, data["D"] ** 3)
    assert mattering(data.drop(columns="D")) == {"A", "C"}


def test_the_methods_that_need_trees_or_refits_have_them_from_ten_runs():
    ex = wm.analyze(with_y(cube(4), "6 * A - 2 * B"), "y")
    assert next(iter(ex.impurity_importance())) == next(iter(ex.noise_probe())) == "A"


def test_a_curves_band_is_the_exact_one():
    data = with_y(scattered(14, 2), "2 * A + B")
    columns = np.column_stack([np.ones(14), data[["A", "B"]]])
    slopes, (squares,), *_ = np.linalg.lstsq(columns, data["y"])
    point = np.array([1, 0.9, data["B"].mean()])
    error = np.sqrt(point @ np.linalg.inv(columns.T @ columns) @ point * squares / 11)
    found = wm.analyze(data, "y").partial_dependence("A", grid={"A": [0.9]}).to_frame()
    band = stats.t.interval(0.95, 11, point @ slopes, error)
    assert found.loc[0, ["low", "high"]].tolist() == approx(band)


def test_every_method_answers_on_eight_runs(tmp_path):
    ex = pickle.loads(pickle.dumps(wm.analyze(with_y(cube(3), "6 * A - 2 * B", 0.2), "y")))
    for method in ex.drop_column_importance, ex.shap, ex.variance_importance, ex.compare:
        assert list(method()) == ["A", "B", "C"]
    assert list(ex.impurity_importance().top(1)) == ["A"]
    with pytest.raises(wm.Unavailable, match="8 are too few"):
        ex.noise_probe()
    assert ex.variance_importance().to_frame()["main"][0] == approx(0.9, abs=0.02)
    page = ex.report(tmp_path / "r.html").read_text()
    assert "If A is 1 rather than -1" in page and "Nothing is ranked" not in page


@pytest.mark.slow
@pytest.mark.parametrize("design", ["2⁶⁻³", "Composite, 3 factors", "Unplanned, 3 columns"])
def test_matters_never_stands_beside_an_interval_that_holds_zero(design):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        runs = frame(designs.DESIGNS[design](rng))
        found = ranking(with_y(runs, f"{seed / 4} * A + {seed / 5} * B * C + B * B", 0.5, seed))
        assert (
            (found["low"] <= found["importance"]) & (found["importance"] <= found["high"])
        ).all()
        assert (found["low"][found["verdict"] == "matters"] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("design", ["2⁵⁻²", "Plackett-Burman, a run lost", "2 × 3 × 4, as text"])
def test_power_and_false_calls_are_those_of_least_squares_with_holm(design):
    (false, power), (_, classical) = designs.rates(design, "few", 150)
    assert stats.binom.sf(round(150 * false) - 1, 150, 0.05) > 0.01
    assert power >= 0.95 * classical


@pytest.mark.slow
def test_the_search_for_terms_does_not_chase_an_outlier():
    from whatmatters.designs.analysis import Analysis
    from whatmatters.designs.design import Design

    fooled = 0
    for rng in map(np.random.default_rng, range(60)):
        X, y = frame(rng.lognormal(0, 0.7, (40, 4))), rng.normal(size=40)
        y[X.prod(axis=1).argmax()] += 15
        analysis = Analysis(Design.of(X, y))
        fooled += len(analysis.strict.chosen) > 4
    assert fooled <= 3


def test_the_analysis_of_variance_says_what_its_error_assumes():
    def notes(runs):
        return " ".join(wm.analyze(with_y(runs, "A + B"), "y").anova().notes)

    saturated, replicated = notes(SCREEN), notes(pd.concat([cube(3)] * 2, ignore_index=True))
    assert "over half of the terms" in saturated and "over half" not in replicated
    assert "set anew for each run" in replicated and "cluster=" in replicated
