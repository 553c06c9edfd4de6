"""A model that stands in for a table or a study, so that every method can be asked of it."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Bools, Ints
from whatmatters.data.files import TableFile
from whatmatters.data.names import choose
from whatmatters.data.sample import Sample
from whatmatters.data.spelling import meant
from whatmatters.data.studies import Study, is_optuna_study, open_source, read_study, study_in
from whatmatters.data.table import Features, as_table
from whatmatters.data.target import Target
from whatmatters.data.truth import as_sample
from whatmatters.subject import Subject
from whatmatters.surrogate import columns
from whatmatters.surrogate.boosting import Boosting
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.crossfit import CrossFit
from whatmatters.surrogate.folds import split, standard_score
from whatmatters.surrogate.material import Material, as_frame, from_table
from whatmatters.surrogate.model import Problem
from whatmatters.surrogate.recipes import RECIPES, Recipe, tunny
from whatmatters.surrogate.trials import from_study, target_name, where_trials_lie

MIN_ROWS = 10


def stand_in(
    data: Any,
    target: Any = None,
    *,
    features: Features = None,
    task: str | None = None,
    recipe: str | None = None,
    cluster: Any = None,
    feasible_only: bool = False,
    n_threads: int = 1,
    seed: int = 0,
) -> Subject:
    """Fit a surrogate of `target`. The arguments are those of `analyze`."""
    choose(task, (None, "regression", "classification"), "task")
    choose(recipe, RECIPES, "recipe")
    material = _open(data, target, feasible_only, seed)
    clusters = _clusters(material, cluster, data)
    material.drop(material.target.isna(), "missing target")
    material.drop(_infinite(material.target), "infinite target")
    if recipe is None:
        _check_target(material)
    frame, left_out = _features(material, features, cluster, keep_constants=recipe is not None)
    if recipe is not None:
        unusable = [column.isna() | _infinite(column) for _, column in frame.items()]
        material.drop(np.any(unusable, axis=0), "missing or infinite feature")
    truth, sample = _sample(material, frame, task, recipe, clusters)
    facts: dict[str, Any] = {
        "study": material.study,
        "recipe": recipe,
        "dropped": material.dropped,
        "left_out": left_out,
        "notes": tuple(material.notes),
        "n_threads": n_threads,
        "seed": seed,
    }
    if recipe is None:
        return _cross_fitted(truth, sample, facts)
    forests = Recipe(truth, Coding.as_listed(frame), seed, len(material.rows))
    return tunny(forests, sample, n_threads, **facts)


def _open(data: Any, target: Any, feasible_only: bool, seed: int) -> Material:
    if isinstance(data, str | os.PathLike):
        data = open_source(data)
    elif is_optuna_study(data):
        data = read_study(data)
    elif not isinstance(data, Study | TableFile):
        frame = as_frame(data)
        data = _study_of(frame, target) or frame
    if isinstance(data, Study):
        return from_study(data, target, feasible_only, seed)
    if feasible_only:
        raise ValueError("feasible_only is for a study, and this is a plain table. Leave it out.")
    if isinstance(data, pd.DataFrame):
        return from_table(data, target)
    material = from_table(data.frame, target)
    material.notes += [data.assumed] * bool(data.assumed)
    return material


def _study_of(frame: pd.DataFrame, target: Any) -> Study | None:
    """The study that the headings describe, unless the target is one of the other columns."""
    study = study_in(frame)
    if study is not None and str(target) in map(str, frame.columns):
        try:
            target_name(study, target)
        except ValueError:
            return None
    return study


def _clusters(material: Material, cluster: Any, data: Any) -> Ints | None:
    if cluster is None:
        return None
    if isinstance(cluster, str):
        cluster = material.columns[meant(cluster, list(material.columns), "column")].to_numpy()
    rows = as_table(data if isinstance(data, pd.DataFrame) else material.kept[:, None])
    return as_sample(rows, None, (), cluster=cluster).cluster


def _check_target(material: Material) -> None:
    material.require(MIN_ROWS)
    if columns.is_constant(values := material.target[material.kept]):
        raise ValueError(
            f"The target {material.name!r} is constant ({values.iloc[0]} in all "
            f"{len(values):,} usable rows), so there is nothing to explain."
        )


def _features(
    material: Material, features: Features, cluster: Any, keep_constants: bool
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The typed columns that are features, and why the others are not."""
    names = list(material.columns)
    grouping = meant(cluster, names, "column") if isinstance(cluster, str) else None
    screened = material.study is None  # a study says what its parameters are
    found, left_out = {}, {}
    for name in names if features is None else _named(material, features):
        column = columns.typed(material.columns[name])
        if features is not None:
            if column.dtype == object:
                raise ValueError(f"{name!r} holds lists or the like. Split it into columns first.")
        elif name == grouping:
            left_out[name] = "cluster"
        elif screened and (reason := columns.why_no_feature(name, column)):
            left_out[name] = reason
        elif not keep_constants and columns.is_constant(column[material.kept]):
            left_out[name] = "constant"
        if name not in left_out:
            found[name] = column
            if stray := material.columns[name].count() - column.count():
                material.notes.append(f"Cells of {name!r} that are only text ({stray:,}) are gaps.")
    if not found:
        reasons = "".join(f"; {name!r}: {why}" for name, why in list(left_out.items())[:10])
        raise ValueError(
            f"No column is left to explain {material.name!r} with{reasons}. "
            "Name those to use in features."
        )
    return pd.DataFrame(found), left_out


def _named(material: Material, features: Any) -> list[str]:
    asked = [features] if isinstance(features, str | int) else list(features)
    names = [meant(name, [*material.columns, material.name], "column") for name in asked]
    if not names:
        raise ValueError("features is empty. Name at least one, or pass None for all.")
    if material.name in set(names) - material.columns.keys():
        raise ValueError(f"{material.name!r} is the target. Take it out of features.")
    return list(dict.fromkeys(names))


def _infinite(column: pd.Series) -> Bools:
    if column.dtype.kind != "f":
        return np.zeros(len(column), bool)
    return np.isinf(column.to_numpy(float, na_value=np.nan))


def _sample(
    material: Material, frame: pd.DataFrame, task: Any, recipe: Any, clusters: Ints | None
) -> tuple[Target, Sample]:
    """The target, and the kept rows in the user's order."""
    rows, values = material.rows, material.target[material.kept]
    if not len(rows):  # only a recipe gets here, and it needs a row to stand for the columns
        rows, values = np.zeros(1, np.intp), pd.Series([0.0])
        frame = frame.reindex(rows)
    if recipe and task == "classification":
        raise ValueError("Tunny's recipe is a regression. Leave out the task or the recipe.")
    task = "regression" if recipe else task or material.task
    if task is None:
        task = columns.guess_task(values)
        if values.dtype.kind in "iuf" and 2 < (count := values.nunique()) <= min(10, len(rows) / 5):
            material.notes.append(
                f"{material.name!r} has {count} values, and the task was taken to be {task}."
            )
    target, y = columns.as_truth(material.name, values, task)
    cluster = None if clusters is None else pd.factorize(clusters[rows])[0]
    return target, Sample(as_table(frame).take(rows), y[None], None, cluster)


def _cross_fitted(target: Target, rows: Sample, facts: dict[str, Any]) -> Subject:
    assert rows.y is not None
    frame, study, is_classifier = rows.table.native, facts["study"], target.classes is not None
    declared = {} if study is None else study.distributions
    logged = [
        j
        for j, (name, column) in enumerate(frame.items())
        if (declared[name].log if name in declared else columns.looks_logarithmic(column))
    ]
    score = standard_score(rows.y[0], is_classifier)
    coding = Coding.of(frame, score, logged).following(study.conditions if study else {}, frame)
    problem = Problem(target, coding, facts["seed"])
    sample, fold = split(rows, coding(frame), score, is_classifier, problem.seed)
    fit = partial(CrossFit, problem, fold=fold, n_threads=facts["n_threads"])
    models = fit(sample)
    subject = Subject(whole=models.refit(models.kind, rows), held_out=models.held_out(), **facts)
    if models.kind is not Boosting:
        boosted = models.refit(Boosting, rows)
        subject.grown = lambda: boosted
    if study is not None:
        subject.notes += tuple(where_trials_lie(study, frame))
        if not is_classifier:
            ranks = pd.Series(np.asarray(sample.y)[0]).rank().to_numpy()
            subject.ranked = fit(replace(sample, y=ranks[None])).held_out()
    return subject
