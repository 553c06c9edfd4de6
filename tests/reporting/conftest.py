import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import whatmatters as wm
from tests.reporting.looks import HOSTILE, make_study

QUIET = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"


@pytest.fixture(scope="session")
def simple():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"records": ["no", "yes"] * 200, "noise": rng.normal(size=400)})

    def risk(X):
        return np.where(X["records"] == "yes", 0.49, 0.23)

    y = pd.Series(np.where(rng.random(400) < risk(X), "late", "due"), name="payment")
    return wm.explain(risk, X, y, task="classification", classes=["due", "late"])


def hostile():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, len(HOSTILE))), columns=HOSTILE)
    score = X.sum(axis=1) + 2 * X[HOSTILE[-1]] * (X[HOSTILE[0]] > 0)
    X[HOSTILE[0]] = pd.qcut(X[HOSTILE[0]], len(HOSTILE), HOSTILE).astype(str)
    X["<b>y</b>"] = pd.qcut(score, 4, HOSTILE[1:4] + HOSTILE[-1:]).astype(str)
    return wm.analyze(X, "<b>y</b>")


def shop():
    """Two rushes on weekdays only, large numbers, and two features that go together."""
    rng, n = np.random.default_rng(0), 3000
    X = pd.DataFrame({"hour": rng.integers(24, size=n), "day": rng.choice(["week", "end"], n)})
    X["age"], X["size"] = rng.integers(18, 58, n), rng.uniform(size=n)
    X["staff"] = np.where(X["size"] > 0.5, "many", "few")

    def sales(X):
        rush = X["hour"].isin([7, 19]) & (X["day"] == "week")
        return 1e5 * (5 + 9 * rush + X["size"] + (X["staff"] == "many") + X["age"] / 100)

    return wm.explain(sales, X, (sales(X) + rng.normal(0, 1e4, n)).rename("sales"))


def wide():
    """The largest kind: bands, three classes, long names, and many levels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 300))).add_prefix("a_feature_with_a_long_name_")
    best = (X.iloc[:, :5].to_numpy() @ rng.normal(size=(5, 3))).argmax(axis=1)
    levels = np.array([f"level number {k}" for k in range(12)])
    X = X.assign(**{name: rng.choice(levels, len(X)) for name in X.columns[150:]})
    return wm.analyze(X.assign(y=np.array(["north", "south", "west"])[best]), "y", cluster=False)


def public(name, target, drop=()):
    if not (folder := os.environ.get("WHATMATTERS_DATA")):
        pytest.skip("WHATMATTERS_DATA is not set")
    path = Path(folder, name)
    return wm.analyze(pd.read_parquet(path).drop(columns=drop) if drop else path, target)


@pytest.fixture(scope="session")
def pages(tmp_path_factory, simple):
    """The pages by name, each written when it is first asked for."""
    folder = tmp_path_factory.mktemp("reports")
    subjects = {
        "simple": lambda: simple,
        "hostile": hostile,
        "shop": shop,
        "wide": wide,
        "study": lambda: make_study(60, 2),
        "small": lambda: make_study(20, 1) | {HOSTILE[-1]: HOSTILE[0]},
        "titanic": lambda: public("titanic.csv", "Survived"),
        "penguins": lambda: public("penguins.parquet", "species"),
        "bikes": lambda: public("bike_sharing.parquet", "cnt", ["casual", "registered"]),
        "leak": lambda: public("bike_sharing.parquet", "cnt"),
    }

    class Pages(dict):
        def __missing__(self, name):
            return self.setdefault(name, wm.report(subjects[name](), folder / f"{name}.html"))

    return Pages()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())
