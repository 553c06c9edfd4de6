"""The user's own estimator, fitted once for each split of the rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arguments import find
from whatmatters.arrays import Floats, from_tensor
from whatmatters.data.dummies import find_dummies
from whatmatters.data.partitions import is_partitioned
from whatmatters.data.table import as_table
from whatmatters.data.target import Target
from whatmatters.data.truth import as_offset, as_sample, as_weights, beside
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.mean import MeanEngine
from whatmatters.engines.view import View
from whatmatters.engines.wrapped import with_every_class
from whatmatters.models.adapters.columns import takes_column
from whatmatters.models.fitting import (
    after_columns,
    allow_new_levels,
    names_column,
    offset_name,
    seeded_clone,
)
from whatmatters.models.kinds import stages, transform
from whatmatters.models.predictor import Predictor
from whatmatters.refits import EstimatorLearner, Fold
from whatmatters.source import Fitted, Origin, Source
from whatmatters.sources import fitting
from whatmatters.sources.given import Arguments, Given, RowSnapshot, Takes, given_rows, without
from whatmatters.sources.model import facts, predictor_for
from whatmatters.sources.splits import Rows, Split, Splitting, make_plan
from whatmatters.statistics.replicates import Replicates
from whatmatters.surrogate.folds import deal
from whatmatters.text import quoted

_AVERAGED = 50  # models behind a curve
_RUN = 1 << 16
_PARTS = 5  # of a lone split's training rows


class _Refusal(ValueError):
    """A fold's model cannot predict some of the rows."""


def cross_source(
    estimator: Any,
    X: Any,
    y: Any,
    cv: Any,
    groups: Any,
    params: Any,
    options: Arguments,
    only_last: bool = False,
) -> Source:
    """Its one engine is the mean of the models. A row may be in several folds, or in none.

    `only_last` fits just the last split, for a selection, which fits models of its own.
    """
    from sklearn.base import is_classifier

    offset, sample_weight, n_threads, seed = (
        options.offset,
        options.sample_weight,
        options.n_threads,
        options.seed,
    )
    models, notes, snapshot = None, list[str](), RowSnapshot(n_threads)
    cv = 5 if cv is None else cv
    if isinstance(estimator, Mapping):
        if not isinstance(cv, int):
            raise ValueError("The dict from cross_validate has its own splits. Leave out cv.")
        models, cv = fitting.read_folds(estimator)
    _check_rows(X, y := from_tensor(y))
    fitting.check_estimator(like := models[0] if models else estimator)
    params, for_splitter = fitting.routed(like, cv, params)
    groups = for_splitter.get("groups") if groups is None else groups
    options = options._replace(cluster=groups) if options.cluster is None else options
    takes: Takes = partial(takes_column, like) if models else lambda n, _: names_column(like, n)
    rows = given_rows(takes, X, y, options, snapshot)
    for_splitter["groups"] = _set_groups_aside(rows, X, groups, takes)
    columns = fitting.kernel_columns(like, rows.table)
    view = View(offset is not None, dummies=find_dummies(rows.table) if options.dummies else None)
    shift = None if offset is None else as_offset(rows.table, rows.offset)
    features = view.features(rows.table).with_offset(shift)
    every = as_sample(features, None, (), sample_weight, rows.cluster)
    counted = every.weighed()
    kept, queries = counted.positions, counted.cluster

    for_classes = hasattr(like, "__sklearn_tags__") and is_classifier(like)
    labels = beside(features, y, "y")
    numbers = _as_numbers(labels.iloc[kept], for_classes)
    screened = Rows(replace(counted, y=numbers[None]), for_classes, rows.declared_of(counted))
    plan = make_plan(cv, screened, Splitting(rows.table, y, for_splitter, kept), seed)
    splits = list(plan.splits)
    if for_classes:
        _check_classes(labels.iloc[kept], splits)
    splits = splits[-1:] if only_last else splits
    count = len(splits)
    if is_lone := len({split.train.tobytes() for split in splits}) == 1 and not only_last:
        splits += _without_each_part(splits[0], plan.units, seed)
    if fitting.is_ranker(like) and queries is not None:  # whose rows must lie together
        splits = [Split(t[np.argsort(queries[t], kind="stable")], test) for t, test in splits]

    weight = None if sample_weight is None else as_weights(features, sample_weight)
    arguments = fitting.fit_arguments(like, params, weight, every.cluster, [] if models else notes)
    arguments = replace(arguments, columns=columns)
    clone = like if models and not is_lone else seeded_clone(like, seed, "cross_explain")[0]
    if shift is not None and not models:
        offset_name(like)  # so that a refusal comes before any fit
    fit = partial(fitting.fit_each, clone, rows.table.with_offset(shift), y, arguments, kept)
    read = partial(_predictors, rows, options)
    given = [
        (model if columns is None else after_columns(model, columns[train]), None)
        for model, (train, test) in (zip(models, cv, strict=True) if models else ())
        if np.isin(test, kept).any()
    ]
    try:
        predictors, is_flipped = read(given + fit(splits[len(given) :], n_threads))
    except _Refusal:
        if models or not allow_new_levels(clone):
            raise
        predictors, is_flipped = read(fit(splits, n_threads))
        notes.append(
            "Some training rows lack a level, which the estimator's encoder would refuse. Here "
            "it takes such a level as unknown; set its handle_unknown to do the same."
        )

    view, own = replace(view, is_flipped=is_flipped), _targets(predictors, labels, notes)
    inner = (
        choose_engine(predictor, rows.table, options.engine, n_threads) for predictor in predictors
    )
    engines = [view.engine(with_every_class(e, own), rows.table, features.names) for e in inner]
    targets = engines[0].predictor.targets
    every = as_sample(features, y, targets, sample_weight, rows.cluster)
    data = every.weighed()
    tied = replace(data, cluster=plan.units)
    learner = EstimatorLearner(every, clone, own, seed, view, arguments=arguments)
    folds = [
        Fold(one, tied.take(split.test), replace(learner, rows=kept[split.train]))
        for one, split in zip(engines[:count], splits, strict=False)
    ]
    told = slice(count, None) if is_lone else slice(_AVERAGED)
    if count > _AVERAGED:
        notes.append(f"Curves are the mean of the first {_AVERAGED} of the {count:,} models.")
    trains, judged = [split.train for split in splits[told]], [(f.engine, f.data) for f in folds]
    spread = None
    if not only_last:
        spread = Replicates.of_splits(engines[told], trains).with_level(data.target, trains, judged)
        spread = spread.of_blocks(plan.dependence.are_blocks)
    donor_units = None
    if plan.needs_donors:
        donor_units = np.zeros(len(every), np.intp)
        donor_units[kept] = np.asarray(plan.units)
    mean = MeanEngine(engines[: min(count, _AVERAGED)])
    return Source(
        models=Fitted(mean, tuple(folds), spread),
        screening=plan,
        origin=Origin(
            f"{type(like).__name__}, fitted once for each split",
            f"{count:,} split{'s' * (count > 1)}, each row by a model that had not seen it",
            cross_fitted=True,
        ),
        notes=(*([view.dummies.note] if view.dummies else ()), *plan.notes, *notes),
        dummies=view.dummies,
        donor_units=donor_units,
        timeline=plan.timeline,
        check_unchanged=snapshot.check,
        **facts(engines[0].predictor, every, data, rows, options),
    )


def _check_rows(X: Any, y: Any) -> None:
    if y is None:
        raise ValueError("cross_explain fits and judges models, so it needs y.")
    if is_partitioned(X):
        raise TypeError("cross_explain needs X in memory. Pass X.compute(), or use explain().")


def _set_groups_aside(rows: Given, X: Any, groups: Any, takes: Takes) -> Any:
    """What a splitter gets as groups. Their column is a feature only if the model takes it."""
    if isinstance(name := groups, str):
        table = as_table(X)
        groups = table.values(
            find(name, table.names if rows.names is None else list(rows.names), "column")
        )
        if name in rows.table.names and takes(name, rows.table.names) is False:
            rows.table, rows.beside[name] = without(rows.table, [name]), groups
    if groups is None and np.ndim(rows.cluster) == 1:
        return np.asarray(rows.cluster)
    return None if groups is None else beside(rows.table, groups, "groups").iloc[:, 0].to_numpy()


def _as_numbers(labels: pd.DataFrame, is_classifier: bool) -> Floats:
    column = labels.iloc[:, 0]
    if is_classifier or not pd.api.types.is_numeric_dtype(column):
        return pd.factorize(column)[0].astype(float)
    return np.nan_to_num(column.to_numpy(float), posinf=0, neginf=0)


def _check_classes(labels: pd.DataFrame, splits: Sequence[Split]) -> None:
    for _, column in labels.items():
        codes, classes = pd.factorize(column)
        for k, (train, _) in enumerate(splits, 1):
            if not np.ptp(codes[train]):
                raise ValueError(
                    f"The training rows of split {k} are all of the class "
                    f"{quoted(classes[codes[train[0]]])}, so nothing can be learnt from them. Use "
                    "a stratified splitter, or collect more rows of the other classes."
                )


def _without_each_part(split: Split, units: Any, seed: int) -> list[Split]:
    """One model has no spread, so a few more are fitted to tell how it rests on its rows."""
    unit = np.arange(len(split.train)) if units is None else units[split.train]
    part = deal(unit if np.ptp(unit) else np.arange(len(unit)), None, _PARTS, seed)
    return [Split(split.train[part != k], split.test) for k in np.unique(part)]


def _predictors(
    rows: Given, options: Arguments, fits: Sequence[tuple[Any, Any]]
) -> tuple[list[Predictor], bool]:
    """Each model as it sees itself, and whether `positive` is the class that they put first."""
    found = []
    for k, (model, own) in enumerate(fits, 1):
        found.append(predictor_for(model, rows, options._replace(classes=own or options.classes)))
        try:  # a curve will put every level through each model's steps
            for run in rows.table.runs(_RUN) if (steps := stages(found[-1][0].model)[:-1]) else ():
                transform(steps, run.take(np.arange(len(run))).native)
        except Exception as error:  # each library has exceptions of its own
            raise _Refusal(
                f"The model of split {k} cannot predict all the rows: {error}. If its training "
                'rows lack a level, give the encoder handle_unknown="ignore".'
            ) from error
    return [predictor for predictor, _ in found], found[0][1]


def _targets(
    predictors: Sequence[Predictor], labels: pd.DataFrame, notes: list[str]
) -> tuple[Target, ...]:
    """The models' targets, with the classes that some of them have not met."""
    targets = max((p.targets for p in predictors), key=lambda each: len(each[0].classes or ()))
    if (known := targets[0].classes) is None:
        return targets
    if len(targets) > 1:
        if any(predictor.targets != targets for predictor in predictors):
            raise ValueError("Some splits' training rows lack a class. Use splits that have all.")
        return targets
    every = {*labels.iloc[:, 0].unique().tolist(), *known}
    if len(every) > len(known):
        targets = (replace(targets[0], classes=tuple(sorted(every))),)
    if lacking := sum(len(p.targets[0].classes or ()) < len(every) for p in predictors):
        notes.append(
            f"The training rows of {lacking:,} of the models lack a class, which they therefore "
            "never predict."
        )
    return targets
