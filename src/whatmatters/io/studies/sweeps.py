"""Other tools' tables of runs: scikit-learn, Ray Tune, MLflow, and Weights & Biases."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pandas as pd

from whatmatters.data.directions import direction_by_name, words_in
from whatmatters.io.studies.roles import Named, Roles, named, numbers_only, numbers_or_text
from whatmatters.text import listed

# What the tools record about every run, whatever it was.
_RECORD = re.compile(
    r"(?i)_.*|unnamed: \d+|column \d+|index|(run|trial|experiment|node|sweep)?[ _]?(id|name|ip|tag)"
    r"|state|status|notes|user|tags|created|updated|(start|end)[ _]time|source (type|name)|group"
    r"|job type|sweep|description|commit|github|gpu (count|type)|hostname|pid|date|timestamp|done"
    r"|logdir|checkpoint_dir_name|should_checkpoint|\w+_since_restore|warmup_time"
)
_EFFORT = re.compile(
    r"(?i)(.*[ _/.])?(runtime|duration|time|seconds|epoch|step|iteration)|time_\w+|\w+s_total"
)
_JUDGED = {"val", "valid", "validation", "test", "eval", "cv", "dev"}
_TRAINING = {"train", "training"}
_SETTINGS = {"decay", "weight", "split", "size", "fraction", "ratio", "coef", "scale", "interval"}


def sweep_in(columns: Named) -> Roles | None:
    """The roles that one of the tools gave to these columns, or None."""
    columns = _unpacked(columns)
    roles = _scikit_learn(columns) or _prefixed(columns) or _unmarked(columns)
    if roles is None:
        return None
    table = dict(columns)
    state = next((column for _, column in named(columns, "([Ss]tate|[Ss]tatus)")), None)
    if state is not None and {"run_id", "tags.mlflow.parentRunId"} <= table.keys():
        is_parent = table["run_id"].isin(table["tags.mlflow.parentRunId"])
        state = state.astype(object).mask(is_parent, "parent")  # the sweep itself, not a trial
    return replace(roles, state=state)


def _scikit_learn(columns: Named) -> Roles | None:
    settings, scores = named(columns, "param_(.+)"), named(columns, "(mean_test_.+)")
    if not settings or not scores:
        return None
    if (given := dict(columns).get("params")) is not None:
        settings = [(name, _with_none(name, column, given)) for name, column in settings]
    settings += named(columns, "(n_resources)")  # of successive halving
    others = named(columns, r"(mean_(?!test_).+|std_.+)")
    return Roles(numbers_or_text(settings), scores, numbers_only(others), direction="maximize")


def _with_none(name: str, column: pd.Series, given: pd.Series) -> pd.Series:
    """An empty cell is the value None if the run was given the parameter, and else unused."""
    is_none = column.isna() & given.map(lambda cell: f"{name!r}: None" in str(cell)).astype(bool)
    if not is_none.any():
        return column
    spelt = [f"{cell:g}" if isinstance(cell, float) else cell for cell in column]
    return pd.Series(spelt, dtype=object).where(column.notna()).mask(is_none, "None")


def _prefixed(columns: Named) -> Roles | None:
    """The data frames of MLflow, Ray Tune and W&B."""
    if settings := named(columns, r"params\.(.+)"):
        return _with_results(settings, named(columns, r"metrics\.(.+)"))
    results = named(columns, "summary[/.]([^_].*)") or named(_own(columns), "(?!config[/.])(.+)")
    return _with_results(named(columns, "config[/.]([^_].*)"), results)


def _unmarked(columns: Named) -> Roles | None:
    """A web page's export has the settings, then the results, with nothing to mark the change."""
    headings = {name for name, _ in columns}
    is_mlflow = {"Run ID", "Status"} <= headings and headings & {"Source Type", "Start Time"}
    is_wandb = {"Name", "State"} <= headings and headings & {"Sweep", "Runtime"}
    if not (is_mlflow or (is_wandb and len(headings & {"Sweep", "Runtime", "Created"}) > 1)):
        return None
    own = {name: column for name, column in numbers_or_text(_own(columns)) if column.count()}
    effort = [name for name in own if _EFFORT.fullmatch(name)]
    names = [name for name in own if name not in effort]
    numeric = [n for n in names if own[n].dtype.kind in "iuf" and not words_in(n) & _SETTINGS]
    if not numeric:
        return None
    scores = [n for n in numeric if direction_by_name(n) or words_in(n) & (_JUDGED | _TRAINING)]
    scores = [name for name in scores if own[name].nunique() > 1]
    turns = [b for a, b in pairwise(names) if a > b]  # each part is in alphabetical order
    first = scores[0] if scores else turns[0] if len(turns) == 1 else numeric[-1]
    results = [name for name in names[names.index(first) :] if name in numeric]
    return _with_results(
        [(name, own[name]) for name in names if name not in results],
        [(name, own[name]) for name in results + effort],
        f"The table does not mark its results, which were taken to be {listed(results, 10)}.",
    )


def _own(columns: Named) -> Named:
    return [(name, column) for name, column in columns if not _RECORD.fullmatch(name)]


def _with_results(settings: Named, results: Named, assumed: str = "") -> Roles | None:
    """A run logs many numbers. The objectives are those that judge it, as far as names tell."""
    results = numbers_only(results) if settings else []
    chosen = [name for name, _ in results]
    for test in (
        lambda name: not _EFFORT.fullmatch(name),
        lambda name: not words_in(name) & _TRAINING,
        lambda name: words_in(name) & _JUDGED,
    ):
        chosen = list(filter(test, chosen)) or chosen
    if not chosen:
        return None
    objectives, others = ([r for r in results if (r[0] in chosen) is x] for x in (True, False))
    return Roles(numbers_or_text(settings), objectives, others, assumed=assumed)


def _unpacked(columns: Named) -> Named:
    """With a column for each key of the dicts in `config` and `summary`, from W&B's API."""
    packed = dict(named(columns, "(config|summary)"))
    if len(packed) < 2:
        return columns
    frames = {key: pd.json_normalize(list(map(_as_dict, x))) for key, x in packed.items()}
    return columns + [(f"{key}.{n}", x) for key, frame in frames.items() for n, x in frame.items()]


def _as_dict(cell: Any) -> Mapping[str, Any]:
    if isinstance(cell, str):
        try:
            cell = ast.literal_eval(re.sub(r"(?<=: )-?(nan|inf)(?=[,}])", "None", cell))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return {}
    return cell if isinstance(cell, Mapping) else {}
