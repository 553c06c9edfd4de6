"""Importance by least squares: the mean square of a change that is linear in the coefficients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtri, stdtrit

from whatmatters.arguments import Features
from whatmatters.arrays import Array, Floats, Ints
from whatmatters.designs.analysis import Analysis
from whatmatters.designs.design import settings
from whatmatters.designs.model import Model
from whatmatters.designs.terms import Term, factors_in, order
from whatmatters.importance.judging import Grouping, as_importance, choose_groups, choose_loss
from whatmatters.importance.tested_rows import p_of_changes
from whatmatters.models.links import apply
from whatmatters.results.importance import Importance
from whatmatters.source import Source
from whatmatters.statistics.intervals import LEVEL, NEGLIGIBLE, holm
from whatmatters.statistics.losses import Loss, checked

if TYPE_CHECKING:
    from whatmatters.designs.sheet import Sheet


class Change(NamedTuple):
    """What becomes of the predictions for some runs: `columns @ coefficients` is added."""

    runs: Ints
    weights: Floats  # of each in the mean
    columns: Floats


Alter = Callable[[Model, list[int]], Change]
# (runs, their weights, sets of predictions) -> each set's loss. Without it, the squared error.
Losses = Callable[[Ints, Floats, Floats], Floats]


def exact_importance(
    source: Source,
    measure: str,
    alter: Alter,
    loss: Any,
    features: Features,
    groups: Grouping,
    **extra: float,
) -> Importance:
    """For a source with a sheet. All the features are tested together, whichever are asked for."""
    sheet = source.sheet
    assert sheet is not None
    chosen, every = choose_groups(source, features, groups), choose_groups(source, None, groups)
    loss = choose_loss(source, loss)
    losses = None if sheet.is_fitted_by(loss) else partial(_losses, sheet, loss)
    tested = _columns(sheet.analysis, list(every.values()), losses, alter)
    table = pd.DataFrame(tested, list(every)).loc[list(chosen)].assign(**extra, few_rows=False)
    found = {name: column.to_numpy() for name, column in table.items()}
    if source.dependence.suspected is not None:
        p_value = np.maximum(tested["p_value"], p_of_changes(source, list(every.values())))
        drifts = pd.Series(~holm(p_value) & (p_value > tested["p_value"]), list(every))
        lost = drifts[list(chosen)].to_numpy() & (found["verdict"] == "matters")
        found["verdict"] = np.where(lost, "provisional", found["verdict"])
    return as_importance(source, measure, loss, chosen, found)


def _losses(sheet: Sheet, loss: Loss, runs: Ints, weights: Floats, fitted: Floats) -> Floats:
    predictions = apply(sheet.link if loss.scale == "response" else None, fitted[None])
    return checked(loss.value(sheet.truth[None, runs], weights, predictions), loss)


def swapped(model: Model, group: list[int]) -> Change:
    """Each run with the group's values from every other run."""
    numbers, n_runs = model.terms.design.numbers, len(model.residuals)
    cell = settings(numbers[group])
    donors = np.unique(cell, return_index=True)[1]  # one for each distinct value
    given, runs = np.indices((len(donors), n_runs)).reshape(2, -1)
    altered = numbers[:, runs]
    altered[group] = numbers[group][:, donors[given]]
    columns = model.rows(altered) - model.rows(numbers)[runs]
    n_donors = np.bincount(cell)[given] - (cell[runs] == given)
    return Change(runs, n_donors / n_donors.sum(), columns)


def dropped(model: Model, group: list[int]) -> Change:
    """The model refitted without the group."""
    n_runs, columns = len(model.residuals), np.zeros_like(model.basis)
    own = [
        *_involving(model, group),
        *model.terms.mains(set(group) & {*model.terms.design.mixture}),
    ]
    if own:
        directions = model.directions(model.contrasts(own))
        columns = -model.basis @ directions @ directions.T @ np.linalg.inv(model.root)
    return Change(np.arange(n_runs), np.full(n_runs, 1 / n_runs), columns)


def swapped_among_alike(model: Model, group: list[int]) -> Change:
    """Only what the other factors do not predict of the group is swapped.

    Two runs differ in that part by twice its variance, and dropping the group loses it once.
    """
    runs, weights, columns = dropped(model, group)
    return Change(runs, weights, np.sqrt(2 * len(runs) / (len(runs) - 1)) * columns)


def _columns(
    analysis: Analysis, groups: Sequence[list[int]], losses: Losses | None, alter: Alter
) -> dict[str, Array]:
    """The columns importance, low, high, p_value and verdict.

    The lower end comes from the test that gives the verdict, so it is above 0 only where `p_value`
    is under 5%. For a plan's single term and squared error the interval is the exact one.
    """
    model, found = analysis.model, analysis.test(groups)
    saved = analysis.variance * max(analysis.score, 0)
    t = -stdtrit(model.error.df, np.append(found.p_values.clip(1e-30), LEVEL) / 2)
    sure = np.square(1 - t[-1] / t[:-1].clip(t[-1]))  # the part of the estimate that is certain
    rises, small = [], []
    for g, group in enumerate(groups):
        change = alter(model, group)
        fitted, noise, most = _sizes(model, change)
        if alter is swapped:
            most = max(most, _sizes(*_at_most(analysis, group))[2])
        elif analysis.twins_of(group):  # neither adds anything to the other
            fitted, most, found.p_values[g] = 0, 0, 1
        size, least = max(fitted - noise, fitted * sure[g]), fitted * sure[g]
        if size and not model.terms.design.planned:
            least, most = _on_other_runs(model, change, size, least, most)
        rise, high = _rises(model, change, losses, [size, most])
        low = rise * (least / size) if size else 0
        rises.append([rise, min(low, rise), max(high, rise)])
        small.append(most < NEGLIGIBLE * saved)
    rise, low, high = np.transpose(rises)
    verdict = np.select([found.matters & (low > 0), small], ["matters", "negligible"], "unclear")
    columns = {"importance": rise, "low": low, "high": high, "p_value": found.p_values}
    return columns | {"verdict": verdict.astype(object)}


def _on_other_runs(
    model: Model, change: Change, size: float, least: float, most: float
) -> tuple[float, float]:
    """The ends, allowing that runs without a plan are only a sample of the settings."""
    n_runs = len(model.residuals)
    own = np.bincount(change.runs, change.weights * np.square(change.columns @ model.coefficients))
    # A run that is swapped also gives its values to the others, which doubles its influence.
    roles = 2 if len(change.runs) > n_runs else 1
    margin = (
        stdtrit(n_runs - 1, 1 - LEVEL / 2) * roles * (own / own.mean()).std(ddof=1) / n_runs**0.5
    )
    down = np.hypot(np.log(size / least), margin) if least > 0 else np.inf
    root = np.sqrt(size)
    return size * np.exp(-down), (root + np.hypot(most**0.5 - root, root * margin / 2)) ** 2


def _at_most(analysis: Analysis, group: list[int]) -> tuple[Model, Change]:
    """The model in which the group has whatever its twins and its terms' aliases were given."""
    model, terms = analysis.model, analysis.terms
    own = [term for term in terms.second_order if factors_in([term]).intersection(group)]
    for term in [t for t in model.chosen if order(t) == 2 and t not in own]:
        rest = model.without([term])
        if aliases := [alias for alias in terms.aliases(term, own) if rest.has_room_for(alias)]:
            model = rest.adding(aliases[:1])
    return model, swapped(model, [*group, *analysis.twins_of(group)])


def _involving(model: Model, group: list[int]) -> list[Term]:
    return [term for term in model.chosen if factors_in([term]).intersection(group)]


def _sizes(model: Model, change: Change) -> tuple[float, float, float]:
    """A change's mean square as fitted, the part of that due to noise, and its upper limit."""
    fitted = change.weights @ np.square(change.columns @ model.coefficients)
    form = change.columns.T * change.weights @ change.columns
    spread = model.root.T @ form @ model.root
    error = model.error_along(spread)
    if not (total := np.trace(spread)) > 0:
        return 0, 0, 0
    df = total**2 / np.square(spread).sum()  # Satterthwaite's
    noise = total * error.variance
    return fitted, noise, (np.sqrt(fitted) + np.sqrt(noise * fdtri(df, error.df, 1 - LEVEL))) ** 2


def _rises(model: Model, change: Change, losses: Losses | None, sizes: list[float]) -> Floats:
    """The rise in the loss from the change at these mean squares, averaged over its two signs."""
    if losses is None:
        return np.array(sizes, float)
    shape = change.columns @ model.coefficients
    shape = shape / np.sqrt(change.weights @ shape**2) if shape.any() else np.ones(len(shape))
    steps = np.outer([0, *np.sqrt(sizes), *-np.sqrt(sizes)], shape)
    fitted = (model.terms.design.y - model.residuals)[change.runs]
    base, *risen = losses(change.runs, change.weights, fitted + steps)
    return np.maximum(np.reshape(risen, (2, -1)).mean(axis=0) - base, 0)
