import base64
import csv
import html
import io
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, RidgeClassifier

import whatmatters as wm

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=//example.invalid/x onerror=alert(1)>',
    "$a$ {{ 7*7 }} [bold]",
    "=1+1",
    "@SUM(A1)",
    "面積（平方メートル）",
    "w" * 200,
]
QUIET = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"


def text_of(path):
    page = re.sub(r"<(style|script)>.*?</\1>", "", path.read_text("utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def downloads(path):
    links = re.findall(r'download="(.*?)" href="data:.*?base64,(.*?)"', path.read_text("utf-8"))
    return {name: base64.b64decode(data).decode("utf-8-sig") for name, data in links}


def make_study(n_trials, n_objectives):
    optuna = pytest.importorskip("optuna")

    def objective(trial):
        rate = trial.suggest_float("rate", 1e-5, 1e-1, log=True)
        kind = trial.suggest_categorical(HOSTILE[0], HOSTILE[1:4])
        extra = trial.suggest_int(HOSTILE[-1], 1, 5) if kind == HOSTILE[1] else 0
        if trial.number == 3:
            raise optuna.TrialPruned
        noise = np.random.default_rng(trial.number).normal(0, 100 if n_trials < 30 else 0.1)
        return [np.log(rate) + noise, extra + rate][:n_objectives]

    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(directions=["minimize"] * n_objectives, sampler=sampler)
    study.optimize(objective, n_trials)
    study = wm.read_study(study)
    return {name: wm.analyze(study, name) for name in study.objectives}


@pytest.fixture(scope="module")
def simple():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"records": ["no", "yes"] * 200, "noise": rng.normal(size=400)})

    def risk(X):
        return np.where(X["records"] == "yes", 0.49, 0.23)

    y = pd.Series(np.where(rng.random(400) < risk(X), "late", "due"), name="payment")
    return wm.explain(risk, X, y, task="classification", classes=["due", "late"])


@pytest.fixture(scope="module")
def pages(tmp_path_factory, simple):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("reports")
    X = pd.DataFrame(rng.normal(size=(500, len(HOSTILE))), columns=HOSTILE)
    score = X.sum(axis=1) + 2 * X[HOSTILE[-1]] * (X[HOSTILE[0]] > 0)
    X[HOSTILE[0]] = pd.qcut(X[HOSTILE[0]], len(HOSTILE), HOSTILE).astype(str)
    X["<b>y</b>"] = pd.qcut(score, 4, HOSTILE[1:4] + HOSTILE[-1:]).astype(str)
    subjects = {
        "simple": simple,
        "hostile": wm.analyze(X, "<b>y</b>"),
        "study": make_study(60, 2),
        "small": make_study(20, 1) | {HOSTILE[-1]: HOSTILE[0]},
    }
    return {name: wm.report(one, folder / f"{name}.html") for name, one in subjects.items()}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.mark.parametrize("name", ["simple", "hostile", "study", "small"])
@pytest.mark.slow
def test_the_page_is_silent_and_fits_a_phone(pages, browser, name):
    page, events = browser.new_page(viewport={"width": 320, "height": 640}, offline=True), []
    for kind in ("console", "pageerror", "dialog", "request"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(pages[name].as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert events == [pages[name].as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.locator("script, img").count() == 1
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.emulate_media(media="print")
    assert page.evaluate(paper) == light


@pytest.mark.slow
def test_hostile_names_stay_text_and_tables_download(pages, browser):
    page = browser.new_page(offline=True)
    page.goto(pages["hostile"].as_uri())
    assert page.inner_text("h1") == "What matters for <b>y</b>"
    assert all(name[:30] in page.text_content("main") for name in HOSTILE)
    with page.expect_download() as download:
        page.click("[download='b-y-b-importance.csv']")
    assert HOSTILE[5] in set(pd.read_csv(download.value.path())["feature"])


@pytest.mark.slow
def test_no_downloaded_text_is_a_formula(pages):
    tables = [*downloads(pages["hostile"]).values(), *downloads(pages["study"]).values()]
    cells = {cell for table in tables for row in csv.reader(io.StringIO(table)) for cell in row}
    assert {"'=1+1", "'@SUM(A1)"} <= cells
    assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]


def test_the_first_screen_speaks_in_the_datas_units(pages, simple):
    text = text_of(pages["simple"])
    assert (
        "is yes rather than no, the predicted chance of payment = late is 49% rather than 23%"
        in text
    )
    assert "beats a constant guess" in text and "400 held-out rows" in text
    assert "1 with no established effect: 'noise'" in text and "not causes" in text
    table = pd.read_csv(io.StringIO(downloads(pages["simple"])["payment-importance.csv"]))
    np.testing.assert_allclose(table["high"], simple.permutation_importance().table["high"])


def test_a_tree_model_of_classes_gets_every_section(pages):
    headings = re.findall("<h2>(.*?)</h2>", pages["hostile"].read_text("utf-8"))
    wanted = {"Effects", "Class by class", "Interactions", "The measures side by side", "Settings"}
    assert wanted | {"SHAP: case by case"} <= set(headings)


def test_a_study_adds_its_map_its_best_trials_and_those_left_out(pages):
    text = text_of(pages["study"])
    assert text.count("Where the best trials lie") == 2
    assert "Parameters by objective" in text and "Trials left out pruned: 1" in text


def test_too_few_trials_rank_nothing(pages):
    assert "Nothing is ranked: there are too few trials" in text_of(pages["small"])
    assert not [name for name in downloads(pages["small"]) if "importance" in name]


def odd_subjects():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    Y, S = X[:, :2] * [1, 1e9], sparse.random(120, 150, density=0.2, random_state=0).tocsr()
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2020", periods=120, tz="UTC"),
            "flag": pd.array([True, False, None] * 40),
            "wait": pd.to_timedelta(np.arange(120) % 7, "h"),
            "gaps": np.where(X[:, 0] > 0, 1.0, np.nan),
            "huge": np.where(X[:, 1] > 2, np.inf, X[:, 1] * 1e200),
        }
    )

    def mixed(X):
        hours = X["wait"].dt.seconds / 3600
        return X["day"].dt.month + X["flag"].isna() + hours + X["gaps"].isna() + (X["huge"] > 0)

    return {
        "no y": lambda: wm.explain(lambda X: X[:, 0] * X[:, 1], X),
        "constant": lambda: wm.explain(lambda X: np.ones(len(X)), X, X[:, 0]),
        "one feature": lambda: wm.explain(lambda X: X[:, 0], X[:, :1], X[:, 0]),
        "two rows": lambda: wm.explain(lambda X: X[:, 0], X[:2], X[:2, 0]),
        "two targets": lambda: wm.explain(LinearRegression().fit(X, Y), X, Y),
        "labels": lambda: wm.explain(RidgeClassifier().fit(X, X[:, 0] > 0), X, X[:, 0] > 0),
        "sparse": lambda: wm.explain(LinearRegression().fit(S, X[:, 0]), S, X[:, 0]),
        "types": lambda: wm.explain(mixed, frame, mixed(frame), sample_weight=np.arange(120)),
        "lists": lambda: wm.explain(
            lambda X: X[0] * X["tags"].map(len),
            pd.DataFrame(X).assign(tags=[[], [1]] * 60),
            X[:, 0],
        ),
        "tunny": lambda: wm.analyze(pd.DataFrame(X).assign(y=X[:, 0]), "y", recipe="tunny"),
    }


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", odd_subjects())
@pytest.mark.slow
def test_odd_models_and_columns_give_a_page_without_nan(tmp_path, name):
    page = odd_subjects()[name]().report(tmp_path / "report.html").read_text("utf-8")
    assert page.rstrip().endswith("</html>")
    assert not re.search(r"\b(nan|None)\b|np\.float", re.sub('href=".*?"', "", page))


def test_only_a_page_is_ever_replaced(tmp_path, simple):
    table, old = tmp_path / "data.csv", tmp_path / "old.html"
    table.write_text("a,b")
    old.write_text("old")
    (tmp_path / "link.html").symlink_to(table)
    for path in (table, tmp_path / "link.html", tmp_path, tmp_path / "absent" / "report.html"):
        with pytest.raises(ValueError, match="Cannot write the report"):
            simple.report(path)
    assert table.read_text() == "a,b"
    assert "records" in text_of(simple.report(old))


def test_an_interrupted_write_leaves_the_old_page_alone(tmp_path, simple, monkeypatch):
    (old := tmp_path / "old.html").write_text("old")

    def interrupted(path, text, encoding):
        path.write_bytes(text[:100].encode())
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_text", interrupted)
    with pytest.raises(KeyboardInterrupt):
        simple.report(old)
    assert list(tmp_path.iterdir()) == [old] and old.read_text() == "old"


@pytest.mark.parametrize("wrong", [{}, [1], {"a": 1}])
def test_anything_but_explanations_is_refused(tmp_path, wrong):
    with pytest.raises((TypeError, ValueError), match="report"):
        wm.report(wrong, tmp_path / "report.html")
