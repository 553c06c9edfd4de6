"""--measure, --group and Tunny's recipe, and the words that the command uses."""

import json
import re
import shlex
from itertools import product

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from tests.cli.test_command import ask, run, scores, table  # noqa: F401

# ruff: noqa: F811

MEASURES = ["permutation", "impurity", "variance", "shap", "drop-column", "conditional"]
PYTHON = re.compile(r"\b(?<!--group )[a-z_]+=|\w\(\)|\b(explain|analyze)\(|\bn_jobs\b|\bNone\b")
HOUSES = "houses.csv", "-t", "Price", "--drop", "sold"


@pytest.fixture
def sources(table, tmp_path):
    """The arguments for each kind of input. In all of them a matters most, b less, and c not."""
    from lightgbm import LGBMRegressor

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((120, 3)), columns=list("abc"))
    runs = pd.DataFrame(product([0, 1], repeat=3), columns=list("abc"))
    for frame in rows, runs:
        frame["y"] = 6 * frame.a**2 + 2 * frame.b + rng.normal(0, 0.05, len(frame))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    runs.to_csv(tmp_path / "runs.csv", index=False)
    rows.set_axis(["in:a", "in:b", "in:c", "out:y"], axis=1).to_csv(tmp_path / "trials.csv")
    model = LGBMRegressor(n_estimators=30, min_child_samples=5, verbose=-1, n_jobs=1)
    model.fit(rows[list("abc")], rows.y).booster_.save_model(tmp_path / "model.txt")
    return {
        "table": ["rows.csv", "-t", "y"],
        "design": ["runs.csv", "-t", "y"],
        "study": ["trials.csv"],
        "recipe": ["trials.csv", "--recipe", "tunny"],
        "model": ["rows.csv", "-t", "y", "--model", "model.txt"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "design", "study", "recipe", "model"])
def test_every_measure_ranks_or_says_why_not(run, sources, kind):
    refused = {("model", "drop-column"), ("model", "noise-probe"), ("design", "noise-probe")}
    for measure, grouped in product([*MEASURES, "noise-probe"], [False, True]):
        group = ["--group", "rest=B, c"] * grouped
        result = run(*sources[kind], "--measure", measure, *group, "--no-report")
        assert not PYTHON.search(result.out + result.err), measure
        if (kind, measure) in refused or (grouped and measure in ("variance", "noise-probe")):
            assert result.status == 2 and result.err.count("Error:") == 1
            assert "--measure" in result.err.partition("Error:")[2]
            continue
        assert result.status == 0, result.err
        names = re.findall(r"^(\w+) +[-<\d.]+% ", result.out.partition("'s share\n")[2], re.M)
        assert names[:2] == ["a", "rest" if grouped else "b"], (measure, result.out)


@pytest.mark.slow
def test_importance_holds_the_measure_that_was_chosen(ask, table):
    ex, groups = wm.analyze(table.drop(columns="sold"), "Price"), {"place": ["town", "zone"]}
    variance = ex.variance_importance().to_frame().rename(columns={"total": "importance"})
    gains = ex.impurity_importance().to_frame()
    expected = {
        ("impurity",): gains,
        ("variance",): variance,
        ("shap",): ex.shap().to_frame(),
        ("drop-column",): ex.drop_column_importance().to_frame(),
        ("conditional",): ex.permutation_importance(conditional=True).to_frame(),
        ("permutation", "--group", "place=town,zone"): ex.permutation_importance(
            groups=groups
        ).table,
        ("impurity", "--group", "place=town,zone"): gains.replace(["town", "zone"], "place")
        .groupby("feature", as_index=False)
        .sum(),
    }
    for options, frame in expected.items():
        rows = ask(*HOUSES, "--measure", *options)["Price"]["importance"]
        assert scores(rows) == pytest.approx(scores(frame.to_dict("records")), rel=0.05, abs=1e-3)
        assert sum(row["share"] for row in rows) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--measure", "gain"], "--measure must be one of 'permutation'"),
        (["--group", "town,zone"], "--group takes a name and columns"),
        (["--group", "a=town", "--group", "a=zone"], "Two groups are named 'a'"),
        (["--group", "a=town,zone", "--group", "b=zone,noise"], "'zone' is in two groups"),
        (["--group", "a=town,zome"], "Did you mean 'zone'"),
        (["--group", "a=town,same"], "'same' is left out"),
        (["--group", "a=town,sold"], "'sold' is left out"),
        (["--group", "noise=town,zone"], "has the name of another column"),
        (["--loss", "brier"], "try --loss squared_error"),
        (["--loss", "ndcg"], "--loss ndcg"),
        (["--recipe", "optuna"], "--recipe must be one of 'tunny';"),
        (["--dates", "iso"], "--dates must be one of"),
        (["--positive", "yes"], "--positive chooses one of two classes"),
        (["--study", "first"], "Leave out --study"),
    ],
)
def test_a_mistake_names_the_option(run, table, options, message):
    result = run(*HOUSES, *options)
    assert (result.status, result.out) == (2, "")
    assert message in result.err and not PYTHON.search(result.err.replace("size=", ""))


@pytest.mark.slow
def test_advice_names_options_that_work_in_the_terminal_and_on_the_page(run, table, tmp_path):
    table["cost, net"] = table.Price * 0.8
    table.to_csv(tmp_path / "houses.csv", index=False)
    out = run(*HOUSES).out
    page = (tmp_path / "houses.report.html").read_text("utf-8").replace("&#39;", "'")
    assert "(--drop 'cost, net')" in out and "(--drop 'cost, net')" in page
    group = re.search(r"--group '(.*?)'\)", out)[1]
    assert re.search(
        r"^cost, net\+floor area +\d+%", run(*HOUSES, "--group", group, "--no-report").out, re.M
    )


@pytest.mark.slow
def test_all_suggested_groups_can_be_pasted_together(run, tmp_path):
    rng = np.random.default_rng(0)
    a, b, *noise = rng.normal(size=(5, 300))
    rows = {"a": a, "a=2": a + noise[0] / 5, "b": b, "b 2": b + noise[1] / 5, "y": a + b + noise[2]}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    ask = "rows.csv", "-t", "y", "--no-report"
    suggested = re.findall(r"\((--group .*?)\)", run(*ask).out)
    found = json.loads(run(*ask, "--json", *shlex.split(" ".join(suggested * 2))).out)
    groups = found["targets"]["y"]["groups"].values()
    assert sorted(map(sorted, groups)) == [["a", "a=2"], ["b", "b 2"]]


@pytest.mark.slow
def test_parameters_with_one_parent_are_suggested_as_one_group(run, tmp_path):
    rng = np.random.default_rng(0)
    kind, (a, b) = rng.choice(["p", "q"], 120), rng.random((2, 120))
    trials = {"params_a": np.where(kind == "p", a, np.nan), "params_kind": kind}
    trials |= {"params_b": np.where(kind == "q", b, np.nan), "value": np.where(kind == "p", a, -b)}
    pd.DataFrame({"number": range(120), **trials, "state": "COMPLETE"}).to_csv(tmp_path / "t.csv")
    suggested = re.findall(r"\((--group .*?)\)", run("t.csv", "--no-report").out)
    assert suggested == ["--group a+2_more=a,b,kind"] * 2
    assert run("t.csv", "--no-report", *shlex.split(" ".join(suggested))).status == 0


@pytest.mark.slow
def test_shap_of_a_wide_gaussian_process_comes_from_trees_beside_it(run, tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).random((400, 10))).add_prefix("x")
    rows["y"] = np.sin(5 * rows.x0 * rows.x1) + 2 * rows.x2
    assert "Gaussian process" in wm.analyze(rows, "y").engine_reason
    rows.to_csv(tmp_path / "rows.csv", index=False)
    out = run("rows.csv", "-t", "y", "--measure", "shap", "--no-report").out
    assert "boosted trees, fitted beside" in out
    assert re.findall(r"^(x\d) ", out, re.M)[0] == "x2"


@pytest.mark.slow
def test_the_ranking_leads_with_shares_and_plain_words(run, sources):
    out = run(*sources["table"], "--no-report").out
    assert re.match(
        "What matters for y: good fit\nThe model has .{3,8} less error than always", out
    )
    share = int(re.search(r"^a +(\d+)% +\d+% to \d+%", out, re.M)[1])
    assert share == pytest.approx(91, abs=4)  # 3.2 against 1/3 of the variance
    assert "good from 0.8, fair from 0.5" in out


@pytest.mark.slow
def test_an_unclear_feature_whose_interval_is_clear_of_0_gets_the_reason(run, ask):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(400, 70))).add_prefix("x")
    rows.assign(y=rows @ 0.85 ** np.arange(70) + rng.normal(size=400)).to_csv(
        "wide.csv", index=False
    )
    table = pd.DataFrame(ask("wide.csv", "-t", "y")["y"]["importance"])
    out = run("wide.csv", "-t", "y", "--no-report").out
    assert re.findall(r"^(x\d+) ", out, re.M) == list(table.nlargest(60, "importance")["feature"])
    assert table["low"].gt(0).equals(table["verdict"] == "matters")

    rows = rows.iloc[:80, :20]  # few enough for least squares, whose intervals are each its own
    rows.assign(y=rows @ 0.85 ** np.arange(20) + rng.normal(size=80)).to_csv("few.csv", index=False)
    table = pd.DataFrame(ask("few.csv", "-t", "y")["y"]["importance"])
    out = run("few.csv", "-t", "y", "--no-report").out
    doubted = table.query("verdict == 'unclear' and low > 0")["feature"]
    reasons = "".join(re.findall("^.*excludes 0, but.*$", out, re.M))
    assert len(doubted) and all(f"'{name}'" in reasons for name in doubted)


@pytest.mark.slow
def test_tunnys_measures_each_have_shares_and_a_forest_of_their_own(ask, run, sources):
    ex = wm.analyze("trials.csv", recipe="tunny")
    results = [
        ex.permutation_importance(),
        ex.impurity_importance(),
        ex.variance_importance(),
        ex.shap(),
    ]
    found, out = (
        ask(*sources["recipe"])["y"]["measures"],
        run(*sources["recipe"], "--no-report").out,
    )
    assert list(found) == MEASURES[:4] and len({one["fit"]["score"] for one in found.values()}) > 2
    for one, result in zip(found.values(), results, strict=True):
        frame = result.to_frame().set_index("feature")
        assert one["shares"] == pytest.approx(frame.get("share", frame.get("main")).to_dict())
        assert sum(one["shares"].values()) == pytest.approx(1)
        assert (one["fit"]["score"], one["colour"]) == (pytest.approx(result.fit.score), "green")
    assert re.search(
        "^a +" + " +".join(f"{m['shares']['a']:.1%}" for m in found.values()), out, re.M
    )
    assert re.search(" +".join(f"{result.fit.score:.3f} good" for result in results), out)
    chosen = ask(*sources["recipe"], "--measure", "impurity")["y"]
    assert chosen["fit"] == found["impurity"]["fit"]


def test_a_constant_as_the_only_feature_ranks_nothing(run, table):
    result = run("houses.csv", "-t", "Price", "--feature", "same", "--no-report")
    assert result.status == 0 and "Nothing is ranked" in result.out


@pytest.mark.slow
def test_the_terms_of_the_analysis_reach_the_library(ask, table):
    options = (
        "--loss",
        "roc_auc",
        "--positive",
        "no",
        "--feature",
        "floor area",
        "--feature",
        "TOWN",
    )
    found = ask("houses.csv", "-t", "sold", *options)["sold"]
    ex = wm.analyze(table, "sold", loss="roc_auc", positive="no", features=["floor area", "town"])
    expected = ex.permutation_importance().to_frame().to_dict("records")
    assert scores(found["importance"]) == pytest.approx(scores(expected))
    assert found["fit"]["measure"] == ex.fit.measure
