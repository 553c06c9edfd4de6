"""Every model in the zoo, through the public interface.

``python -m tests.engines.test_zoo`` writes the table of supported models in docs/models.md.
"""

import re
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import whatmatters as wm
from tests import zoo
from tests.walk import case_of

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
TABLE = re.compile(
    r"(?<=<!-- generated: python -m tests.engines.test_zoo -->\n).*(?=<!-- end -->)", re.S
)
FAMILIES = {
    "sk": "scikit-learn trees and ensembles",
    "hgb": "HistGradientBoosting",
    "xgb": "XGBoost",
    "lgb": "LightGBM",
    "cat": "CatBoost",
    "wrap": "Pipelines and wrappers",
    "linear": "Linear models",
    "net": "Networks",
    "kernel": "Kernel machines",
    "ebm": "Explainable boosting",
    "combined": "CatBoost's combined categories",
    "steps": "Other steps",
    "stack": "Stacks and votes",
}


@cache
def explained(name):
    case = case_of(name)
    return wm.explain(case.model, case.X, case.y, n_jobs=1)


def table():
    read, others = defaultdict(list), []
    for name in zoo.CASES:
        (family, _, words), ex = name.partition("_"), explained(name)
        words = words.replace("_", " ")
        if ex.engine != "predict":
            read[FAMILIES[family], ex.engine].append(words)
        else:
            reason = re.sub(r" by up to .*", ".", ex.engine_reason)  # figures vary with the machine
            others.append(f"| {FAMILIES[family]} | {words} | {reason} |")
    lines = [
        f"Of {len(zoo.CASES)} test models, {len(zoo.CASES) - len(others)} run on a fast engine.",
        "",
        "| Family | Engine | Cases |",
        "|---|---|---|",
        *(f"| {' | '.join(key)} | {', '.join(sorted(cases))} |" for key, cases in read.items()),
        "",
        "| Family | Case on the predict engine | Reason given |",
        "|---|---|---|",
        *others,
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("name", zoo.CASES)
@pytest.mark.slow
def test_both_engines_give_the_same_importance(name):
    case, ex = case_of(name), explained(name)
    oracle = wm.explain(case.model, case.X, case.y, engine="predict", n_jobs=1)
    ours, theirs = (
        each.permutation_importance(n_repeats=3).to_frame().set_index("feature").sort_index()
        for each in (ex, oracle)
    )
    in_float32 = "xgb" in name or name in zoo.IN_FLOAT32  # the model's own sums
    tolerance = 1e-5 if in_float32 else 1e-9
    size = max(theirs["importance"].abs().max(), 1e-3)
    np.testing.assert_allclose(ours["importance"], theirs["importance"], 0, tolerance * size)


def test_nine_in_ten_models_of_trees_run_on_their_engine():
    engines = []
    for name in zoo.TREES:
        with suppress(pytest.skip.Exception):
            engines.append(explained(name).engine)
    assert engines.count("trees") >= 0.9 * len(engines)


def test_the_table_of_supported_models_is_current():
    # It skips unless every library is new enough for every case.
    assert TABLE.search(PAGE.read_text("utf-8"))[0] == table(), (
        "run python -m tests.engines.test_zoo"
    )


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: table(), PAGE.read_text("utf-8")), "utf-8")
