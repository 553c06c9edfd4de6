"""The command on a study: the decision comes first."""

import json

import pytest

from tests.advice import studies
from tests.cli.test_command import run  # noqa: F401


@pytest.fixture
def command(run, tmp_path):  # noqa: F811
    def mass(trial, span, mesh, inert):
        return 1e10 if mesh < 0.25 else 100 + (span - 0.4) ** 2

    def command(*options, n_trials=60, objective=mass):
        study = studies.run(objective, "span mesh [b]inert", n_trials)
        study.trials_dataframe().to_csv(tmp_path / "trials.csv")
        return run("trials.csv", *options)

    return command


@pytest.mark.slow
def test_the_advice_is_printed_first_and_failures_are_explained(command, tmp_path):
    out = command("--direction", "minimise").out
    advice, _, ranking = out.partition("What matters for value")
    assert advice.startswith("What to search next, to minimise value")
    actions = dict(line.split()[:2] for line in advice.splitlines() if len(line.split()) > 1)
    assert [actions[name] for name in ("span", "mesh", "[b]inert")] == ["narrow"] * 2 + ["freeze"]
    assert "which depends on 'mesh': all" in ranking and "1e+10" in ranking
    assert "which depends on" in (tmp_path / "trials.report.html").read_text(encoding="utf-8")


def test_json_has_the_advice_beside_the_targets(command):
    out = command("--json", "--no-report", "--direction", "value=minimize").out
    found = json.loads(out, parse_constant=pytest.fail)
    assert list(found) == ["advice", "recommended", "targets"]
    span, mesh, _ = sorted(found["advice"], key=lambda row: row["parameter"], reverse=True)
    assert span["low"] < 0.4 < span["high"] and span["choices"] is None
    assert mesh["drives"] == ["failed"] and mesh["low"] >= 0.25


def test_too_few_complete_trials_still_show_where_runs_fail(command):
    result = command("--no-report", objective=lambda t, x, m, _: studies.fail() if m < 0.9 else x)
    assert result.status == 0 and "too few" in result.out and "or less failed" in result.out


@pytest.mark.parametrize("n_trials", [1, 7])
def test_a_short_study_gets_a_page_with_the_advice_and_no_ranking(command, tmp_path, n_trials):
    result = command("--direction", "minimize", n_trials=n_trials, objective=lambda t, x, *_: x)
    page = (tmp_path / "trials.report.html").read_text(encoding="utf-8")
    assert result.status == 0 and "too few complete trials to rank" in result.out
    assert all(text in page for text in ("Search next", "The best trial", "Nothing is ranked"))


def test_a_wrong_direction_is_named(command):
    result = command("--direction", "up", n_trials=12)
    assert result.status == 2 and "--direction must be one of" in result.err
