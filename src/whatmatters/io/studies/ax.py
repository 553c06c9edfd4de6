"""Ax's JSON snapshot of a client or an experiment."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from whatmatters.data.distribution import Distribution
from whatmatters.data.study import Study
from whatmatters.io.studies.builder import StudyBuilder
from whatmatters.io.studies.roles import as_state
from whatmatters.text import listed

Json = Mapping[str, Any]
Weights = dict[str, float]  # of a sum of metrics


def experiment_in(document: Any) -> Json | None:
    found = document.get("experiment", document) if isinstance(document, dict) else None
    return found if isinstance(found, dict) and {"__type", "search_space"} <= found.keys() else None


def read_ax(experiment: Json, name: str) -> Study:
    config, observed = experiment["optimization_config"] or {}, _observed(experiment)
    metrics = list(dict.fromkeys(metric for means in observed.values() for metric in means))
    goals = list(_goals(config["objective"])) if config else [({m: 1.0}, "") for m in metrics]
    limits = config.get("outcome_constraints", [])
    relative = [_title(_weights(limit)) for limit in limits if limit["relative"]]
    declared = {one["name"]: _distribution(one) for one in experiment["search_space"]["parameters"]}

    builder, numbers = StudyBuilder(experiment["name"] or name, [way for _, way in goals]), []
    titles = builder.attributes["study:metric_names"] = [_title(weights) for weights, _ in goals]
    for row, (trial, arm) in enumerate(_arms(experiment)):
        means = observed.get((trial["index"], arm["name"]), {})
        numbers.append(trial["index"])
        builder.states.append(as_state(trial["status"]["name"]))
        builder.set_values(row, [_sum(weights, means) for weights, _ in goals])
        for key, value in arm["parameters"].items():
            if value is not None and (distribution := declared.get(key)):
                builder.cells[key][row] = value, distribution
        for metric in (metric for metric in means if metric not in titles):
            builder.user_numbers[metric][row] = means[metric]
        for limit in (limit for limit in limits if means and not limit["relative"]):
            weights, sign = _weights(limit), 1 if limit["op"]["name"] == "LEQ" else -1
            excess = sign * (_sum(weights, means) - limit["bound"])
            builder.constraints[row].setdefault(_title(weights), []).append(excess)
    note = f"Constraints relative to the status quo are left out: {listed(relative)}."
    return builder.to_study(numbers, note * bool(relative))


def _arms(experiment: Json) -> Iterator[tuple[Json, Json]]:
    """A batch trial has several."""
    for trial in experiment["trials"].values():
        runs = trial.get("generator_runs") or [trial.get("generator_run")]
        runs += [one["generator_run"] for one in trial.get("generator_run_structs", [])]
        arms = {arm["name"]: arm for run in filter(None, runs) for arm in run["arms"]}
        yield from ((trial, arm) for arm in arms.values())


def _observed(experiment: Json) -> dict[tuple[int, str], dict[str, float]]:
    """Each trial's and arm's means: those of the last step, as last reported."""
    rows = []
    for reports in experiment["data_by_trial"].values():
        for _, data in reports["value"]:
            table = json.loads(data["df"]["value"])
            rows += [{key: table[key][k] for key in table} for k in table.get("mean", ())]
    found: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: np.inf if row.get("step") is None else row["step"]):
        mean = np.nan if row["mean"] is None else row["mean"]
        found[row["trial_index"], row["arm_name"]][row["metric_name"]] = mean
    return found


def _distribution(parameter: Json) -> Distribution | None:
    if "lower" in parameter:
        integer = parameter["parameter_type"]["name"] == "INT"
        ends = float(parameter["lower"]), float(parameter["upper"])
        return Distribution(*ends, parameter["log_scale"], float(integer) or None, integer)
    if "values" in parameter or "value" in parameter:
        return Distribution(choices=tuple(parameter.get("values") or [parameter["value"]]))
    return None  # it is derived from the others


def _goals(objective: Json) -> Iterator[tuple[Weights, str]]:
    if "objectives" in objective:
        for one in objective["objectives"]:
            yield from _goals(one)
    elif "expression" not in objective:
        yield _weights(objective), "MINIMIZE" if objective["minimize"] else "MAXIMIZE"
    else:  # such as "-cost, 2*gain - wear", of which Ax maximises each part
        for weights in map(_terms, objective["expression"].split(",")):
            sign = -1 if max(weights.values()) < 0 else 1
            way = "MINIMIZE" if sign < 0 else "MAXIMIZE"
            yield {metric: sign * weight for metric, weight in weights.items()}, way


def _terms(expression: str) -> Weights:
    """A hyphen with no space beside it is part of a name."""
    terms = re.findall(r"\s*([-+]?)\s*(?:([\d.]+(?:e[-+]?\d+)?)\s*\*\s*)?([^\s*+]+)", expression)
    return {metric: float(sign + (size or "1")) for sign, size, metric in terms}


def _weights(described: Json) -> Weights:
    metrics = [metric["name"] for metric in described.get("metrics") or [described["metric"]]]
    return dict(zip(metrics, described.get("weights", [1.0]), strict=True))


def _sum(weights: Weights, means: Mapping[str, float]) -> float:
    return sum(weight * means.get(metric, np.nan) for metric, weight in weights.items())


def _title(weights: Weights) -> str:
    terms = (metric if size == 1 else f"{size:g}*{metric}" for metric, size in weights.items())
    return " + ".join(terms).replace("+ -", "- ")
