"""Tables of trials, which are known by their headings.

They come from Optuna and the tools built on it, or from scikit-learn, Ray Tune, MLflow, Weights &
Biases, Ax or Hyperopt.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.data.objectives import DERIVED, JUDGED, TRAINING, words_in
from whatmatters.data.study import Study, assemble
from whatmatters.io.studies.builder import USER_CONSTRAINT
from whatmatters.io.studies.roles import (
    EFFORT,
    Named,
    Roles,
    as_state,
    first_result,
    named,
    numbers_only,
    numbers_or_text,
    with_none,
)
from whatmatters.text import listed

# The headings of parameters and of objectives; the group is the name.
_DIALECTS = (
    # DesignExplorer. Tunny exports results as in:attr_*, which would leak the objective.
    (r"(?i)in:\s*+(?!attr_)(.+)", r"(?i)out:\s*(.+)"),
    (r"param_(.+)", r"(v\d+)"),  # the same, exported again
    (r"params_(.+)", r"(?:values?_)?((?<=_).+|value)"),  # Optuna's trials_dataframe()
)
_ATTRIBUTE = r"(?i)(?:in:\s*attr_|attr_|UserAttribute |user_attrs_)(.+)"
_CONSTRAINTS = (
    r"(?i)(?:in:attr_|attr_|UserAttribute |system_attrs_)constraints?(?:[_: ](.+))?",
    f"user_attrs_{USER_CONSTRAINT}",
)

# What the tools record about every run, whatever it was.
_RECORD = re.compile(
    r"(?i)_.*|unnamed: \d+|column \d+|index|(run|trial|experiment|node|sweep)?[ _]?(id|name|ip|tag)"
    r"|state|status|notes|user|tags|created|updated|(start|end)[ _]time|source (type|name)|group"
    r"|job type|sweep|description|commit|github|gpu (count|type)|hostname|pid|date|timestamp|done"
    r"|logdir|checkpoint_dir_name|should_checkpoint|\w+_since_restore|warmup_time"
)
_AX_RECORD = r"trial_(index|status)|arm_name|generation_(node|method)|(\w+_)?reason|is_feasible"
_PACKED = r"(?i)((?:.*[_ ])?(?:(?:h|hyper)?param(?:eter)?s|config|space|settings|(?:kw)?args|hps?))"

_WORDS = {"true": True, "false": False, "null": None, "nan": math.nan, "NaN": math.nan}
_WORDS |= {"inf": math.inf, "Infinity": math.inf}


def study_in(frame: pd.DataFrame, name: str = "trials", assumed: str = "") -> Study | None:
    """The study that a table's headings describe, or None for a plain table."""
    columns = [(str(key).strip(), column) for key, column in frame.reset_index(drop=True).items()]
    optimised = _optimised(columns)
    if (roles := optimised or _sweep_in(columns)) is None:
        return None
    study = _assembled(roles, columns, name, assumed)
    # Tables leave a cell empty for None, as for a parameter that is not in use. But whether one
    # is in use follows from the others. Optuna's trials may also stop before they ask for it.
    gaps, is_complete = study.inputs.isna(), study.endings == "complete"
    unexplained = [n for n in study.conditional if n not in study.conditions]
    unexplained = [n for n in unexplained if 1 < gaps[n][is_complete].sum() < is_complete.sum()]
    if not unexplained:
        return study
    parameters, has_asked = [], is_complete | (optimised is None)
    for key, given in zip(study.parameters, roles.parameters, strict=True):
        parameters += with_none(*given, gaps[key] & has_asked & (key in unexplained))
    note = f"Empty cells of {listed(unexplained)} were taken for the value None."
    return _assembled(replace(roles, parameters=parameters), columns, name, assumed, note)


def _assembled(roles: Roles, columns: Named, name: str, *notes: str) -> Study:
    size = len(columns[0][1])
    limits = next(filter(None, (named(columns, pattern) for pattern in _CONSTRAINTS)), [])
    lists = zip(*([(key, _numbers(cell)) for cell in x] for key, x in limits), strict=True)
    return assemble(
        name,
        np.arange(size) if roles.number is None else roles.number,
        ["COMPLETE"] * size if roles.state is None else roles.state.map(as_state),
        roles.parameters,
        roles.objectives,
        directions=[roles.direction] * len(roles.objectives),
        constraints=map(dict, lists),
        attributes=roles.attributes,
        assumed=" ".join(filter(None, [*notes, roles.assumed])),
    )


def _optimised(columns: Named) -> Roles | None:
    """The roles in a table from Optuna or a tool built on it."""
    for dialect in _DIALECTS:
        parameters, objectives = (named(columns, pattern) for pattern in dialect)
        if parameters and objectives:
            objectives = [("value_" * key.isdigit() + key, column) for key, column in objectives]
            break
    else:  # optuna-dashboard marks its objectives only by their place
        keys = [key for key, _ in columns]
        first = next((j for j, key in enumerate(keys) if key.startswith("Param ")), 0)
        start = keys.index("State") + 1 if "State" in keys else first
        parameters, objectives = named(columns, "Param (.+)"), columns[start:first]
    if not parameters or not objectives:
        return None
    parameters = [
        (k, x.where(x.notna(), np.nan) if x.dtype == object else x) for k, x in parameters
    ]
    others = [(k, x) for k, x in columns if not any(re.fullmatch(p, k) for p in _CONSTRAINTS)]
    attributes = [(key, _unlisted(column)) for key, column in named(others, _ATTRIBUTE)]
    number, state = (
        next((column for _, column in named(columns, pattern)), None)
        for pattern in ("([Nn]umber|trial_id)", "([Ss]tate)")
    )
    return Roles(parameters, objectives, numbers_only(attributes), number=number, state=state)


def _unlisted(column: pd.Series) -> pd.Series:
    """Tunny puts even one value in a list."""
    if column.dtype.kind in "biuf":
        return column
    return column.astype(object).map(lambda cell: str(cell).strip("[]'\""), na_action="ignore")


def _numbers(cell: Any) -> list[float]:
    """The numbers in a cell that holds one or a list."""
    text = "" if pd.isna(cell) is True else str(cell)
    return list(
        map(float, re.findall(r"(?i)(?<![\w.])-?(?:inf|nan|\d+\.?\d*(?:e[-+]?\d+)?)", text))
    )


def _sweep_in(columns: Named) -> Roles | None:
    """The roles that one of the tools gave to these columns, or None."""
    table = dict(columns)
    state = next((x for _, x in named(columns, "([Ss]tate|[Ss]tatus|trial_status)")), None)
    if state is not None and {"run_id", "tags.mlflow.parentRunId"} <= table.keys():
        is_parent = table["run_id"].isin(table["tags.mlflow.parentRunId"])
        state = state.astype(object).mask(is_parent, "parent")  # the sweep itself, not a trial
        columns = [(name, column.mask(is_parent)) for name, column in columns]
    readers = _prefixed, _web_page, _scikit_learn, _ax, _hyperopt, _packed
    if (roles := next(filter(None, (read(columns) for read in readers)), None)) is None:
        return None
    state = state if roles.state is None else roles.state
    is_trial = pd.Series(True, columns[0][1].index)
    if state is not None:
        state = state.map(as_state).astype(object)
        state = state.mask((state == "COMPLETE") & _sums_up(roles), "PARENT")
        is_trial = state != "PARENT"
    given = zip(roles.parameters, numbers_or_text(roles.parameters), strict=True)
    settings = [one for raw, (_, x) in given if x[is_trial].count() for one in _typed(*raw)]
    return replace(roles, state=state, parameters=settings)


def _sums_up(roles: Roles) -> pd.Series:
    """The runs that sum up a sweep: they have no objective, but a result that no trial has."""
    is_scored = pd.concat([x.notna() for _, x in roles.objectives], axis=1).any(axis=1)
    found = pd.Series(False, is_scored.index)
    for _, column in roles.attributes:
        found |= column.notna() & (not column[is_scored].count())
    return found


def _typed(name: str, column: pd.Series) -> Named:
    """The tools write the value None as text."""
    is_none = column.astype(object).map(lambda cell: str(cell) == "None" and cell is not None)
    if is_none.any():
        column = column.astype(object).mask(is_none)
    return with_none(*numbers_or_text([(name, column)])[0], is_none.astype(bool))


def _scikit_learn(columns: Named) -> Roles | None:
    settings, scores = named(columns, "param_(.+)"), named(columns, "(mean_test_.+)")
    if not settings or not scores:
        return None
    if (given := dict(columns).get("params")) is not None:  # it tells None from not in use
        texts = given.astype(object).map(str)
        settings = [
            (
                name,
                x.astype(object).mask(texts.str.contains(f"{name!r}: None", regex=False), "None"),
            )
            for name, x in settings
        ]
    settings += named(columns, "(n_resources)")  # of successive halving
    others = named(columns, r"(mean_(?!test_).+|std_.+)")
    return Roles(settings, scores, numbers_only(others), direction="maximize")


def _prefixed(columns: Named) -> Roles | None:
    """The data frames of MLflow, Ray Tune and W&B."""
    if settings := named(columns, r"params\.(.+)"):
        return _with_results(settings, named(columns, r"metrics\.(.+)"))
    results = named(columns, "summary[/.]([^_].*)") or named(_own(columns), "(?!config[/.])(.+)")
    return _with_results(named(columns, "config[/.]([^_].*)"), results)


def _web_page(columns: Named) -> Roles | None:
    """An export from MLflow's or W&B's page has the settings, the results, and then any tags."""
    headings = {name for name, _ in columns}
    is_mlflow = {"Run ID", "Status"} <= headings and headings & {"Source Type", "Start Time"}
    is_wandb = {"Name", "State"} <= headings and headings & {"Sweep", "Runtime"}
    if not (is_mlflow or (is_wandb and len(headings & {"Sweep", "Runtime", "Created"}) > 1)):
        return None
    times = named(columns, "(Runtime|Duration)")
    own = [(n, x) for n, x in numbers_or_text(_own(columns)) if x.count() and n not in dict(times)]
    while own and own[-1][1].dtype.kind not in "iuf":
        own.pop()
    return _cut(own, first_result(own, is_sorted=True), times) if own else None


def _ax(columns: Named) -> Roles | None:
    """Ax's summary has the results, and then the settings."""
    table = dict(columns)
    if not {"trial_index", "arm_name", "trial_status"} <= table.keys():
        return None
    own = [(n, x) for n, x in _own(columns) if x.count() and not re.fullmatch(_AX_RECORD, n)]
    own = numbers_or_text(own)[::-1]
    while own and own[-1][1].dtype.kind not in "iuf":  # what the runner noted
        own.pop()
    if not own:
        return None
    # A trial that gave no results has all its settings, and so proves where they end.
    unmeasured = own[-1][1].isna() & (table["trial_status"].map(as_state) != "COMPLETE")
    proof = np.array([-1 if x[unmeasured].count() else 1 for _, x in own]) * unmeasured.any()
    first = first_result(own, 10 * proof)
    roles = _cut(own[:first][::-1] + own[first:][::-1], first, [])
    return roles and replace(roles, number=table["trial_index"])


def _cut(columns: Named, first: int, more: Named) -> Roles | None:
    names = [name for name, _ in numbers_only(columns[first:])]
    note = f"The table does not mark its results, which were taken to be {listed(names, 10)}."
    return _with_results(columns[:first], columns[first:] + more, note)


def _hyperopt(columns: Named) -> Roles | None:
    """``pd.DataFrame(trials.trials)``. Its values are lists of one, or empty if not in use."""
    if not {"tid", "result", "misc"} <= (table := dict(columns)).keys():
        return None
    results, drawn = _unpacked(table["result"]), named(_unpacked(table["misc"]), r"vals\.(.+)")
    settings = [(name, x.explode().map(_as_choice)) for name, x in drawn]
    others = [(name, x) for name, x in numbers_only(results) if name != "loss"]
    if not settings or not (loss := numbers_only(named(results, "(loss)"))):
        return None
    state = dict(results)["status"].mask(table["state"] == 3, "fail")  # 3: it raised an error
    note = "Hyperopt records a choice by its position, counted from 0."
    return Roles(settings, loss, others, table["tid"], state, "minimize", note)


def _as_choice(value: object) -> object:
    """Whole numbers from a range are floats there, so an integer is a place among choices."""
    return f"choice {value}" if isinstance(value, int | np.integer) else value


def _packed(columns: Named) -> Roles | None:
    """A log with each run's settings as a dict in one cell, as from Hyperopt or W&B's API."""
    each = ((name, _unpacked(column)) for name, column in named(columns, _PACKED))
    source, settings = next((one for one in each if one[1]), ("", []))
    if not settings:
        return None
    results = [one for _, x in named(columns, "(summary|metrics|results?)") for one in _unpacked(x)]
    results = [(name, x.mask(x == "None")) for name, x in _own(results)]
    return _with_results(
        named(settings, "([^_].*)"),
        results or [(name, x) for name, x in _own(columns) if name not in dict(settings)],
        f"The parameters were taken from the column {source!r}.",
        lambda name: name == "loss" and not results,  # which is Hyperopt's objective
    )


def _own(columns: Named) -> Named:
    """Those that the user logged, and not the tool."""
    return [(name, column) for name, column in columns if not _RECORD.fullmatch(name)]


def _with_results(
    settings: Named, results: Named, assumed: str = "", usual: Callable[[str], bool] = bool
) -> Roles | None:
    """A run logs many numbers. The objectives are those that judge it, as far as names tell."""
    table = dict(numbers_only(results) if settings else [])
    # MLflow logs a scikit-learn search as these, and scikit-learn maximises every score.
    searched = [n for n in table if n.startswith("mean_test_") and f"rank{n[4:]}" in table]
    chosen = searched or list(table)
    tests: list[Callable[[str], object]] = [
        lambda name: not EFFORT.fullmatch(name),
        lambda name: table[name].nunique() > 1,
        lambda name: not (TRAINING | DERIVED).intersection(words_in(name)),
        lambda name: JUDGED.intersection(words_in(name)),
        usual,
        lambda name: 2 * table[name].count() > max(table[other].count() for other in chosen),
    ]
    for test in tests:
        chosen = list(filter(test, chosen)) or chosen
    if not chosen:
        return None
    objectives, others = (
        [r for r in table.items() if (r[0] in chosen) is x] for x in (True, False)
    )
    direction = "maximize" if searched else None
    return Roles(settings, objectives, others, direction=direction, assumed=assumed)


def _unpacked(column: pd.Series) -> Named:
    """A column for each key of cells that hold a dict, or its text in Python or JSON.

    None is spelt out, to tell it from a key that a cell lacks.
    """
    if column.dtype.kind != "O":
        return []
    return list(
        pd.DataFrame([dict(_flat(_as_dict(cell))) for cell in column], dtype=object).items()
    )


def _flat(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", "None" if value is None else value


def _as_dict(cell: Any) -> Mapping[Any, Any]:
    if isinstance(cell, str):
        text = re.sub(r"(?<=: )<[^<>]*>", lambda found: repr(found[0]), cell.strip())  # a function
        try:
            cell = ast.literal_eval(_Literals().visit(ast.parse(text, mode="eval")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return {}
    return cell if isinstance(cell, Mapping) else {}


class _Literals(ast.NodeTransformer):
    """Turns names and calls into literals. Nothing is run: a call stays text."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS.get(node.id, node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func).startswith("np.") and len(node.args) == 1:  # np.float64(0.1)
            return self.visit(node.args[0])  # type: ignore[no-any-return]
        return ast.Constant(ast.unparse(node))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        text = ast.unparse(node)
        return ast.Constant({"np.True_": True, "np.False_": False}.get(text, text))
