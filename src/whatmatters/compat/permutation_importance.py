"""scikit-learn's permutation importance, shuffle for shuffle, on the engines."""

from __future__ import annotations

from functools import cache
from numbers import Integral, Real
from typing import Any

import joblib
import numpy as np
from sklearn import get_config, metrics
from sklearn.metrics import get_scorer
from sklearn.utils import Bunch, check_random_state
from sklearn.utils.random import sample_without_replacement

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.compat import need
from whatmatters.data.sample import Sample
from whatmatters.data.table import Table, as_table
from whatmatters.data.truth import as_sample
from whatmatters.engines.base import Block, Engine, Groups
from whatmatters.engines.choose import choose_engine
from whatmatters.engines.stages import StagesEngine
from whatmatters.engines.stages.forests import ForestRunner
from whatmatters.importance.shuffles import batches
from whatmatters.models.adapters.adapt import as_predictor
from whatmatters.models.links import apply
from whatmatters.models.predictor import Predictor
from whatmatters.models.trees import TreeModel
from whatmatters.statistics.catalogue import as_loss, as_scorer
from whatmatters.statistics.losses import Loss, RowLoss, checked
from whatmatters.statistics.metrics import Metric
from whatmatters.statistics.moments import as_columns, block_losses, sum_rises

_PROBE_ROWS = 64
_WORTH_PROCESSES = 20_000  # rows from which stacking the model's calls gains less than workers do
# The classes whose `score` is known. CatBoost's differ from these for several targets.
_OWN_SCORES = {
    "sklearn.ClassifierMixin": "accuracy",
    "sklearn.KNeighborsClassifier": "accuracy",
    "sklearn.RegressorMixin": "r2",
}
_ONE_TARGET = {"catboost.CatBoostClassifier": "accuracy", "catboost.CatBoostRegressor": "r2"}


def same_numbers(estimator: Any, X: Any, y: Any, *, random_state: Any, **options: Any) -> Any:
    """scikit-learn's result, or None where only scikit-learn can give it or say what is wrong."""
    try:
        stream = check_random_state(random_state)
    except ValueError:
        return None
    state = stream.get_state(legacy=False)
    try:
        return _result(estimator, X, y, stream.randint(np.iinfo(np.int32).max + 1), **options)
    except (ValueError, TypeError):
        stream.set_state(state)  # scikit-learn must draw the same seed
        return None


def _result(
    estimator: Any,
    X: Any,
    y: Any,
    seed: int,
    scoring: Any,
    n_repeats: Any,
    n_jobs: Any,
    sample_weight: Any,
    max_samples: Any,
) -> Any:
    need(hasattr(estimator, "fit") and not hasattr(estimator, "fit_predict") and y is not None)
    need(isinstance(n_repeats, Integral) and isinstance(n_jobs, Integral | None))
    need(sample_weight is None or not get_config()["enable_metadata_routing"])
    table = as_table(X)
    size = max_samples if isinstance(max_samples, Integral) else max_samples * len(table)
    need(isinstance(size, Real) and 1 <= float(size) <= len(table) and n_repeats >= 1)

    predictor = as_predictor(estimator, table)
    weight = None if sample_weight is None else np.asarray(sample_weight)
    whole = as_sample(table, np.asarray(y), predictor.targets, weight)  # by position, not by label
    several = isinstance(scoring, list | tuple | dict)
    scorers = dict(scoring) if isinstance(scoring, dict) else {"": scoring}
    if isinstance(scoring, list | tuple):
        scorers = {name: name for name in scoring if isinstance(name, str)}
    need(not several or 0 < len(scorers) == len(scoring))
    need(predictor.is_classifier or not _rounds_visibly(estimator, whole))
    if classes := predictor.targets[0].classes:
        need(hasattr(estimator, "score"))  # else `predict` may not give labels
        # scikit-learn takes classes to be sorted, and its scorers share one positive class.
        need(list(classes) == sorted(classes) and not (several and classes[:-1] == (1,)))
    losses = {name: _scoring_loss(scorer, predictor, whole) for name, scorer in scorers.items()}
    engine = choose_engine(predictor, table, "auto", joblib.effective_n_jobs(n_jobs))
    need(not engine.calls_model or engine.n_threads == 1 or int(size) < _WORTH_PROCESSES)

    sample, index = _shuffles(whole, int(size), n_repeats, seed)
    results = {}
    for scale in dict.fromkeys(loss.scale for loss in losses.values()):
        sharing = {name: loss for name, loss in losses.items() if loss.scale == scale}
        _probe(engine, sample, list(sharing.values()))
        rises = _rises(engine, sample, index, list(sharing.values()))
        for (name, loss), rise in zip(sharing.items(), rises, strict=True):
            if sample is not whole:  # scikit-learn takes its baseline from all the rows
                rise += _baseline(engine, sample, loss) - _baseline(engine, whole, loss)
            results[name] = Bunch(
                importances_mean=checked(rise, loss).mean(axis=1),
                importances_std=rise.std(axis=1),
                importances=rise,
            )
    return {name: results[name] for name in losses} if several else results[""]


def _rounds_visibly(estimator: Any, sample: Sample) -> bool:
    """scikit-learn rounds y to the predictions' precision, which shows on a large offset."""
    y = _truth(sample)[0]
    offset = np.abs(y).max() > 1000 * y.std()
    return offset and np.asarray(estimator.predict(sample.draw(2, 0).table.native)).dtype == "f4"


def _shuffles(whole: Sample, size: int, n_repeats: int, seed: int) -> tuple[Sample, Ints]:
    """scikit-learn's rows and donors. Every column has the same seed, and the shuffles pile up."""
    stream, sample = np.random.RandomState(seed), whole
    if size < len(whole):
        sample = whole.take(sample_without_replacement(len(whole), size, random_state=stream))
    index, step, donors = np.empty((1, size, n_repeats), np.intp), np.arange(size), np.arange(size)
    for r in range(n_repeats):
        stream.shuffle(step)
        index[0, :, r] = donors = donors[step]
    return sample, index


def _probe(engine: Engine, sample: Sample, losses: list[Loss]) -> None:
    """On a few rows: the model treats each by itself, and scikit-learn accepts these classes."""
    y, weight = _truth(sample)
    scale, predictor = losses[0].scale, engine.predictor
    fussy = [loss for loss in losses if loss.name != "accuracy" and predictor.is_classifier]
    fussy = [loss for loss in fussy if isinstance(loss, RowLoss | Metric)]
    if not engine.calls_model and not fussy:
        return
    rows = np.flatnonzero(weight)
    firsts = rows[np.unique_all(y[0, rows]).indices] if fussy else rows[:1]
    few = sample.take(np.union1d(firsts, rows[:_PROBE_ROWS]))
    prediction = engine.predict(few.table, scale)
    if engine.calls_model:
        again = np.arange(len(few))[::-2]
        other = engine.predict(few.table.take(again), scale)
        need(np.allclose(other, prediction[:, again], 1e-6, 1e-5 * np.ptp(prediction)))
    for loss in fussy:
        theirs = as_scorer(loss.name, get_scorer(loss.name), predictor)
        checked(theirs.value(*_truth(few), prediction[:, None]), loss)


def _truth(sample: Sample) -> tuple[Floats, Floats]:
    assert sample.y is not None
    return sample.y, np.array(sample.weights)


def _baseline(engine: Engine, sample: Sample, loss: Loss) -> Floats:
    return loss.value(*_truth(sample), engine.predict(sample.table, loss.scale)[:, None])


def _rises(engine: Engine, sample: Sample, index: Ints, losses: list[Loss]) -> Floats:
    """(losses, features, repeats), from one pass for losses on one scale."""
    table, scale, (y, weight) = sample.table, losses[0].scale, _truth(sample)
    groups = [[j] for j in range(len(table.names))]
    rises = np.zeros((len(losses), len(groups), index.shape[2]))
    inner = [loss.ratio_of if isinstance(loss, Metric) else loss for loss in losses]
    means = [loss for loss in inner if isinstance(loss, RowLoss)]
    ties = scale == "label" and _rounding_decides(engine)
    if ties or len(means) < len(losses):
        cells = len(table) * len(engine.predictor.outputs("response"))
        for chosen, run in batches(len(groups), index.shape[2], cells):
            donors = np.ascontiguousarray(index[..., run])
            if ties:
                base, after = _own_labels(engine, table, donors, groups[chosen])
            else:
                after = engine.swapped(table, table, donors, groups[chosen], scale)
                base = engine.predict(table, scale)
            columns = as_columns(base, after)
            for rise, loss in zip(rises[:, chosen, run], losses, strict=True):
                values = loss.value(y, weight, columns)
                rise[:] = (values[1:] - values[0]).reshape(rise.shape)
        return rises

    def fold(block: Block) -> tuple[slice, list[Floats]]:
        sums = []
        for loss in means:
            values = block.values if loss is means[-1] else block.values.copy()
            after, before = block_losses(loss, y[:, block.rows], block.base, values)
            sums.append(sum_rises(after, before, weight[block.rows])[2])
        return block.groups, sums

    for chosen, sums in engine.swap(table, table, index, groups, scale, fold):
        rises[:, chosen] += sums
    for rise, loss, mean in zip(rises, losses, means, strict=True):
        need(mean is loss or np.ptp(y[0, weight > 0]) > 0)
        rise /= weight.sum() * (1 if mean is loss else mean.constant(y, weight))
    return rises


def _scoring_loss(scoring: Any, predictor: Predictor, sample: Sample) -> Loss:
    """The loss that rises as one scorer falls; a ValueError if only calling it would tell."""
    if scoring is None:
        known = _OWN_SCORES | (_ONE_TARGET if len(predictor.targets) == 1 else {})
        scoring = _own_score(predictor.model, known)
    if type(scoring) is type(metrics.make_scorer(metrics.r2_score)):
        if getattr(scoring._score_func, "__module__", "").startswith("sklearn.metrics."):
            return as_loss(_names().get(repr(scoring), scoring), predictor, sample)
    elif isinstance(scoring, str) and scoring in metrics.get_scorer_names():
        return as_loss(scoring, predictor, sample)
    raise ValueError(f"The scorer {scoring!r} is not one of scikit-learn's own.")


@cache
def _names() -> dict[str, str]:
    return {repr(metrics.get_scorer(name)): name for name in metrics.get_scorer_names()}


def _own_score(model: Any, known: dict[str, str]) -> Any:
    """The scorer, or its name, that equals `model.score`; None if there is none."""
    owner = _owner(model, "score")
    if owner in known or _owner(model, "predict") != owner:
        return known.get(owner)
    if owner == "sklearn.Pipeline":
        return _own_score(model[-1], known)
    if owner == "sklearn.BaseSearchCV":
        if model.scoring is None:
            return _own_score(model.best_estimator_, known)
        return model.scorer_[model.refit] if isinstance(model.scorer_, dict) else model.scorer_
    return _own_score(model.estimator, known) if owner == "sklearn.FrozenEstimator" else None


def _owner(model: Any, method: str) -> str:
    """The library and class that define a method, or the model's own if it only passes it on."""
    if method in getattr(model, "__dict__", ()):
        return ""
    kind = next((kind for kind in type(model).__mro__ if method in vars(kind)), type(model))
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _voters(engine: Engine) -> TreeModel | None:
    """The trees whose sums are the response, even behind steps that mix columns."""
    last = engine.runners["response"] if isinstance(engine, StagesEngine) else None
    return last.head.model if isinstance(last, ForestRunner) else engine.trees


def _rounding_decides(engine: Engine) -> bool:
    """Whether the model averages its leaves' probabilities, and adding them can round."""
    model = _voters(engine)
    if model is None or model.links["response"] is not None or len(engine.predictor.targets) > 1:
        return False
    shares = model.trees.value[model.trees.left < 0] * (1 << 20)
    return bool((shares != np.rint(shares)).any())


def _tied(probability: Floats) -> Bools:
    if len(probability) == 1:
        return np.abs(probability[0] - 0.5) < 1e-12
    return np.count_nonzero(probability > probability.max(axis=0) - 1e-12, axis=0) > 1


def _own_labels(engine: Engine, table: Table, index: Ints, groups: Groups) -> tuple[Floats, Floats]:
    """A forest's own labels for the rows as they are, and as from `swapped` with single columns.

    Our sums are exact, so a tie stays a tie. The forest's are rounded, and where leaves hold shares
    such as 1/3, that rounding picks the label. To give scikit-learn's numbers, ask it there.
    """
    after = engine.swapped(table, table, index, groups, "response")
    before = engine.predict(table, "response")
    model = _voters(engine)
    assert model is not None
    link = model.links["label"]
    base, labels = apply(link, before), apply(link, after)
    tied, (group, row, repeat) = np.flatnonzero(_tied(before)), np.nonzero(_tied(after))
    moved = (after[:, group, row, repeat] != before[:, row]).any(axis=0)
    rows = np.r_[tied, row[moved]]
    if len(rows):
        donors, which = np.r_[tied, index[0, row, repeat][moved]], np.r_[0 * tied - 1, group[moved]]
        swaps: dict[int, Any] = {
            groups[g][0]: np.where(which == g, donors, rows) for g in np.unique(group[moved])
        }
        asked = engine.predictor.scales["label"](table.take(rows, swaps).native)[0]
        base[0, tied] = asked[: len(tied)]
        settled = base[0, row]
        settled[moved] = asked[len(tied) :]
        labels[0, group, row, repeat] = settled
    return base, labels
