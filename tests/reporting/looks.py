"""What a reader would see on a page."""

import base64
import html
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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


def table_of(path, name):
    return pd.read_csv(io.StringIO(downloads(path)[name]))


# Numbers that are cut, broken or off the page; labels that overprint; type under 8 points.
FLAWS = Path(__file__).with_name("flaws.js").read_text("utf-8")


def flaws(page):
    """What is wrong at desktop width, on a phone and on paper, with everything unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    found = []
    for media, width, own in [
        ("screen", 1200, False),
        ("screen", 390, True),
        ("print", 688, False),
    ]:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(
            "on => document.querySelectorAll('.own-scale').forEach(one => one.checked = on)", own
        )
        found += [(width, flaw) for flaw in page.evaluate(FLAWS)]
    return found


def jargon(page):
    """What a manager could not read, in all that is open from the top down to the ranking."""
    seen = ""
    for section in page.locator("section").all():
        seen += section.inner_text().replace(HOSTILE[1], "")
        if section.get_attribute("id").endswith("importance"):
            break
    return re.findall(
        r"held-out|constant guess|made-up|\bunits\b|--[a-z]+|(?<=[ (])[a-z_]+=|\de-0\d", seen
    )


STRANDED = """height => {
  const main = document.querySelector("main");
  main.style.cssText = `width:688px;height:${height}px;columns:688px;column-gap:0;column-fill:auto`;
  const sheet = one => Math.floor((one.getClientRects()[0].x - main.offsetLeft + 1) / 688);
  const headings = "h2, h3, .extra > summary";
  const parts = "figure, table, .line, .feature, .strips, .pairs, .tree, li, dl, "
    + "p:not(.aside, .legend)";
  const shown = [...main.querySelectorAll(`${headings}, ${parts}`)].filter(p => p.offsetHeight);
  return shown
    .filter((one, k) => one.matches(headings) && sheet(one) != sheet(shown[k + 1]))
    .map(one => one.innerText);
}"""


def stranded(page):
    """Headings that end a sheet. Columns break by the rules of pages, and can be measured."""
    page.emulate_media(media="print")
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    return [name for height in range(900, 1100, 25) for name in page.evaluate(STRANDED, height)]
