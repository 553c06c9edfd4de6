"""The parts for studies, designs, other measures and Tunny's recipe, as a browser shows them."""

import base64
import io
import shutil
from contextlib import redirect_stdout
from itertools import product

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from tests.reporting.looks import flaws, jargon, stranded
from whatmatters.cli import main
from whatmatters.reporting.study import leaders

optuna = pytest.importorskip("optuna")
from tests.advice import studies  # noqa: E402

MARKUP = "<img/src=x>"
NAMES = ["front", "single", "design", "recipe", "shap"]


def beam(trial, span, mesh, paint):
    """Coarse meshes fail, and the lightest beams break the limit."""
    trial.set_constraint("limit", 0.2 - span)
    return studies.fail() if mesh < 0.2 else (1e4 * span + 512, (1 - span) ** 2 + mesh / 10)


def command(*arguments):
    with redirect_stdout(io.StringIO()), pytest.raises(SystemExit, match="0"):
        main([*map(str, arguments), "--jobs", "1"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("studies"), np.random.default_rng(0)
    options = {"directions": ["minimize"] * 2, "study_name": f"beam {MARKUP}"}
    front = studies.run(beam, f"span mesh {MARKUP}", 80, **options)
    wm.report(
        {n: wm.analyze(front, n) for n in wm.read_study(front).objectives}, folder / "front.html"
    )

    def wave(trial, x, z, _):
        return np.sin(5 * x) * z

    single = wm.analyze(studies.run(wave, "x z inert", 60, direction="maximize"))
    single.report(folder / "single.html")
    single.report(folder / "shap.html", measure="shap", groups={"both": ["x", "z"]})

    runs = pd.DataFrame(product([-1, 1], repeat=3), columns=["A", "B", MARKUP])
    runs = pd.concat([runs.assign(D=runs.prod(axis=1))] * 2, ignore_index=True)
    runs["y"] = 600 * runs.A - 256 * runs.B + 150 * runs.A * runs.B + rng.normal(0, 20, 16)
    runs.to_csv(folder / "runs.csv", index=False)
    command(folder / "runs.csv", "-t", "y", "-o", folder / "design.html")

    trials = pd.DataFrame(rng.random((100, 3)), columns=["in:a", "in:b", f"in:{MARKUP}"])
    trials.assign(**{"out:y": 3 * trials["in:a"] + trials["in:b"]}).to_csv(folder / "t.csv")
    command(
        folder / "t.csv",
        "--recipe",
        "tunny",
        "--direction",
        "maximize",
        "-o",
        folder / "recipe.html",
    )
    return {"folder": folder, "front": front, "single": single, "design": wm.analyze(runs, "y")}


@pytest.fixture
def show(made, browser):
    """A page with scripts off."""
    context = browser.new_context(offline=True, java_script_enabled=False)

    def show(name, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((made["folder"] / f"{name}.html").as_uri())
        return page

    yield show
    context.close()


def part(page, stem):
    return page.locator(f"section[id$='{stem}']").first


def download(section):
    link = section.locator("a[download]").first.get_attribute("href")
    return pd.read_csv(io.BytesIO(base64.b64decode(link.partition("base64,")[2])))


def dots(within, style=""):
    return sum(
        path.get_attribute("d").count("M") for path in within.locator(f"path.dot{style}").all()
    )


def numbers(texts):
    return [float(text.strip("%").replace(",", "")) for text in texts]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_no_number_is_cut_or_tiny_on_a_desktop_a_phone_or_paper(show, name):
    page = show(name)
    assert flaws(page) == []
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_a_study_opens_with_its_name_the_decision_and_the_best_trial(show, made):
    advice = wm.advise(made["front"])
    page = show("front")
    decision, best = page.locator("section").all()[:2]
    assert f"Study 'beam {MARKUP}' has 80 trials" in decision.inner_text()
    assert best.bounding_box()["y"] < 700
    lines = [line.locator("> *").all_inner_texts() for line in decision.locator(".line").all()[1:]]
    expected = advice.summary().set_index("parameter")
    assert " ".join(download(decision)) == "parameter action next searched reason low high"
    assert [line[0] for line in lines] == list(download(decision)["parameter"])
    for (name, action, span, reason), row in zip(
        lines, download(decision).itertuples(), strict=True
    ):
        assert (
            (action, reason)
            == (row.action, row.reason)
            == tuple(expected.loc[name, ["action", "reason"]])
        )
        assert span.startswith(row.next)
    winners = [advice.best["number"][advice.best[name].idxmin()] for name in advice.directions]
    assert list(download(best)["number"]) == winners
    assert all(f"Trial {number}" in best.inner_text() for number in winners)
    assert part(show("front", 390), "advice").bounding_box()["y"] < 400


@pytest.mark.slow
def test_the_front_is_optunas_and_no_infeasible_trial_is_among_the_best(show, made):
    page, study = show("front"), made["front"]
    front = download(part(page, "front"))
    headings = part(page, "front").locator("thead").locator("th").all_text_contents()
    assert ["Trial", *list(front)[1:]] == [heading.strip() for heading in headings]
    margins = [-max(study.trials[number].constraints.values()) for number in front["number"]]
    np.testing.assert_allclose(front.filter(like="margin").min(axis=1), margins)
    assert set(front["number"]) == {trial.number for trial in study.best_trials}
    assert (
        dots(part(page, "front"), ".s1")
        == len(front)
        == part(page, "front").locator("tbody tr").count()
    )
    lanes = download(part(page, "best-trials"))
    best, barred = (lanes[lanes["lane"] == lane] for lane in ("best", "infeasible"))
    assert barred["span"].max() < 0.2 <= best["span"].min()
    assert best["span"].max() < lanes.query("lane == 'others'")["span"].min()
    assert dots(part(page, "best-trials").locator("figure").first) == len(lanes)


@pytest.mark.slow
def test_a_dot_on_the_front_names_its_trial_on_focus_and_under_the_pointer(made, browser):
    page = browser.new_page(offline=True)
    page.goto((made["folder"] / "front.html").as_uri())
    front, area = download(part(page, "front")), part(page, "front").locator(".area").first
    ends = front.sort_values(front.columns[1])["number"].iloc[[0, -1]].tolist()
    area.focus()
    assert page.locator(".reading").inner_text().startswith(f"Trial {ends[0]}: ")
    page.keyboard.press("End")
    assert page.locator(".reading").inner_text().startswith(f"Trial {ends[1]}: ")
    ring = page.locator(".cursor").bounding_box()
    page.keyboard.press("Home")
    page.mouse.click(ring["x"] + ring["width"] / 2 - 2, ring["y"] + ring["height"] / 2 - 2)
    assert page.locator(".reading").inner_text().startswith(f"Trial {ends[1]}: ")
    page.close()


@pytest.mark.slow
def test_what_fails_is_counted_and_explained(show, made):
    page = show("front")
    failed = sum(trial.state.name == "FAIL" for trial in made["front"].trials)
    table = download(part(page, "failures")).set_index("ending")
    assert table.loc["failed", ["trials", "parameters"]].tolist() == [failed, "mesh"]
    assert table.loc["infeasible", "parameters"] == "span"
    assert all(reason in part(page, "failures").inner_text() for reason in table["reason"])
    assert download(part(page, "bad-trials")).query("lane == 'failed'")["mesh"].max() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["single", "design"])
def test_predicted_against_actual_has_the_pages_own_fit(show, made, name):
    section = part(show(name), "predictions")
    predicted, actual = download(section).to_numpy().T
    assert len(actual) == made[name].fit.n_rows >= dots(section) > len(actual) / 2
    assert 1 - np.mean((actual - predicted) ** 2) / actual.var() == pytest.approx(
        made[name].fit.score, abs=1e-4
    )


@pytest.mark.slow
def test_classes_get_their_chances_or_their_mistakes(show, made):
    X, y = np.arange(400.0)[:, None] % 4, np.arange(400) % 4
    chance = np.where(X[:, 0] < 2, 0.2, 0.7)
    came = np.random.default_rng(0).random(400) < chance
    two = wm.explain(lambda X: np.where(X[:, 0] < 2, 0.2, 0.7), X, came, task="classification")
    four = wm.explain(
        lambda X: np.eye(4)[X[:, 0].clip(0, 2).astype(int)], X, y, task="classification"
    )
    wm.report({"two": two, "four": four}, made["folder"] / "classes.html")
    page = show("classes")
    expected = [[0.2, came[chance < 0.5].mean(), 200], [0.7, came[chance > 0.5].mean(), 200]]
    np.testing.assert_allclose(download(part(page, "two-predictions")), expected)
    assert download(part(page, "four-predictions"))["right"].tolist() == [1, 1, 1, 0]
    assert part(page, "four-predictions").locator("td").last.inner_text() == "2 (100%)"


@pytest.mark.slow
def test_a_design_shows_signed_effects_and_aliases_on_the_first_screen(show, made):
    for width in 1280, 390:
        section = part(show("design", width), "signed-effects")
        assert section.locator(".line").first.bounding_box()["y"] < 760
    table, lines = download(section), section.locator(".line")
    pd.testing.assert_series_equal(table["effect"], made["design"].anova().table["effect"])
    shown = numbers(lines.locator("[role=cell] b").all_text_contents())
    np.testing.assert_allclose(shown, table["effect"].dropna(), atol=6)
    np.testing.assert_allclose(shown[:3], [1200, -512, 300], atol=30)
    assert f"aliased with {MARKUP} × D" in lines.nth(2).inner_text()


@pytest.mark.slow
def test_tunnys_shares_sum_to_one_beside_each_forests_fit_and_colour(show):
    page = show("recipe")
    section = part(page, "tunny")
    table = download(section)
    shown = np.reshape(
        numbers(map(str.strip, section.locator("[role=cell]").all_inner_texts())), (3, 4)
    )
    np.testing.assert_allclose(shown.sum(axis=0), 100, atol=0.15)
    np.testing.assert_allclose(shown.T.ravel(), 100 * table["share"], atol=0.05)
    fits = table.drop_duplicates("measure")
    assert section.locator(".grade.good").all_inner_texts() == [
        f"R² {r:.3f}, good" for r in fits["r_squared"]
    ]
    assert "to maximise y" in part(page, "advice").inner_text()
    assert download(part(page, "best-trials")).query("lane == 'best'")["a"].min() > 0.7


@pytest.mark.slow
def test_a_studys_impurity_and_shap_start_closed_and_say_whose_they_are(show):
    page = show("single")
    measures, swarm = part(page, "measures"), part(page, "shap")
    for section in measures, swarm:
        assert "Gaussian process" not in section.inner_text()
        section.locator("summary").click()
        assert "Gaussian process" in section.inner_text()
    assert {"shap", "impurity"} <= set(download(measures))
    assert "boosted trees" in measures.inner_text() and dots(swarm) == len(download(swarm))


@pytest.mark.slow
def test_a_designs_page_does_not_repeat_its_effects_by_other_measures(show):
    ids = {one.get_attribute("id") for one in show("design").locator("section").all()}
    assert {"y-signed-effects", "y-importance", "y-effects", "y-predictions"} <= ids
    assert not ids & {"y-measures", "y-shap", "y-rows", "y-conditional", "y-relative", "y-tree"}


@pytest.mark.slow
def test_the_code_on_the_page_is_the_advices_line_for_line(show, made):
    shown = part(show("front"), "advice").locator("pre").text_content()
    assert shown.strip().splitlines() == wm.advise(made["front"]).code().splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_first_screen_is_plain_and_print_strands_no_heading(show, name):
    page = show(name)
    assert jargon(page) == [] and stranded(page) == []


@pytest.mark.slow
def test_a_study_of_two_objectives_prints_on_few_pages(show):
    assert show("front").pdf(format="A4").count(b"/Type /Page\n") in range(5, 12)


@pytest.mark.slow
def test_the_page_ranks_by_the_chosen_measure_and_groups(show, made):
    ranking = part(show("shap"), "importance")
    expected = made["single"].shap(groups={"both": ["x", "z"]}).to_frame()
    assert list(download(ranking)["feature"]) == ["both", "inert"]
    np.testing.assert_allclose(download(ranking)["importance"], expected["importance"])
    usual = download(part(show("single"), "importance"))
    np.testing.assert_allclose(usual["share_low"], usual["low"] / usual["importance"].clip(0).sum())
    assert "SHAP" in ranking.inner_text() and "Gaussian process" in ranking.inner_text()


@pytest.mark.slow
def test_of_ten_trials_three_are_best_and_no_dot_hides_them(show, made, data):
    journal = shutil.copy(data / "studies" / "tunny_journal2.log", made["folder"])
    command(journal, "--study", "SO", "-o", made["folder"] / "so.html")
    page = show("so", 390)
    assert "Study 'SO'" in page.locator("section").first.inner_text()
    best, others = part(page, "best-trials").locator("figure").first.locator(".strip").all()
    assert (dots(best), dots(others)) == (3, 7)
    assert best.bounding_box()["y"] + best.bounding_box()["height"] <= others.bounding_box()["y"]


@pytest.mark.parametrize(
    ("scores", "count"),
    [
        (range(2), 1),
        (range(10), 3),
        (range(60), 10),
        (range(500), 50),
        ([0, 1, 1, 1, 2, 2, 3, 3, 4, 4], 4),
        ([0] + [1] * 9, 1),
        ([0] * 8 + [1] * 2, 8),
        ([5] * 10, 0),
        ([], 0),
    ],
)
def test_the_best_are_few_and_ties_are_never_parted(scores, count):
    assert list(leaders(pd.Series(scores, dtype=float))) == list(range(count))


@pytest.mark.slow
def test_the_page_shows_the_selection_and_its_path(show, made):
    rng, folder = np.random.default_rng(0), made["folder"]
    rows = pd.DataFrame(rng.normal(size=(300, 5)), columns=["a", MARKUP, "c", "d", "e"])
    rows["y"] = 2 * rows["a"] + rows[MARKUP] + rng.normal(0, 0.3, 300)
    rows.to_csv(folder / "rows.csv", index=False)
    command(folder / "rows.csv", "-t", "y", "--select", "-o", folder / "select.html")
    page = show("select")
    section = part(page, "selection")
    table, text = download(section), section.inner_text()
    assert list(table["feature"][table["kept"]]) == ["a", MARKUP]
    assert "Keep 2 of 5 features" in text and f"Keep 'a' and '{MARKUP}'." in text
    path = table.dropna(subset="loss").set_index("rank")["loss"]
    lines = [line.split() for line in section.locator(".line").all_inner_texts()]
    shown = {int(line[0]): float(line[2]) for line in lines}
    assert shown == pytest.approx(path.to_dict(), rel=0.05) and shown[1] > 5 * shown[2]
    assert [line[0] for line in lines if line[-1] == "kept"] == ["2"]
    assert flaws(page) == [] and page.locator("img").count() == 0
