"""What every method works on: rows, the models that stand for them, and what is known of both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from whatmatters.arguments import Features, select
from whatmatters.arrays import Floats, Ints
from whatmatters.data.dummies import Dummies
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.table import Table
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.errors import Unavailable
from whatmatters.refits import Fold
from whatmatters.results.base import Fit
from whatmatters.results.findings import Finding
from whatmatters.screening.dependence import Declared, Dependence
from whatmatters.screening.forecasts import Timeline, lags
from whatmatters.screening.other_rows import as_features, broken_columns
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.held_out import HeldOutPredictions
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.metrics import Ndcg
from whatmatters.statistics.recalibration import LOGARITHMIC, floored, has_right_level, recalibrated
from whatmatters.statistics.replicates import Replicates
from whatmatters.statistics.scoring import Forecast, Scored, skill

if TYPE_CHECKING:
    from whatmatters.data.study import Study
    from whatmatters.designs.sheet import Sheet

T = TypeVar("T")

# Left out of a pickle: a loss may hold closures, and the predictions are large.
_NOT_PICKLED = ("default_loss", "judged_rows")


@dataclass(frozen=True)
class Origin:
    """What kind of models a source has."""

    model: str  # in words, as is the next
    judged_on: str
    is_surrogate: bool = False  # ours, so that nothing is established unless it has learnt
    cross_fitted: bool = False  # the folds' models share most of their training rows
    is_out_of_bag: bool = False  # so each row also trained the members that judge the others
    complete_design: bool = False  # every run of a plan, so that the inputs were set, not seen
    is_least_squares: bool = False  # the model is that of the sheet, too
    is_recipe: bool = False  # Tunny's, in which each measure has a forest of its own
    transform: str | None = None  # the name of the scale that the target was fitted on
    measures: tuple[str, ...] = ("permutation", "grouped", "conditional", "shap", "impurity")


class Screened(Protocol):
    """What the screening found of the rows. For a given model it is worked out on first use."""

    @property
    def dependence(self) -> Dependence: ...

    @property
    def findings(self) -> tuple[Finding, ...]: ...


class Models:
    """A source's models. Ours are fitted only when they are first needed."""

    @cached_property
    def engine(self) -> Engine:
        """One model of all the rows, for effects, variance and SHAP."""
        raise NotImplementedError

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        """For losses."""
        raise NotImplementedError

    @cached_property
    def replicates(self) -> Replicates | None:
        """What tells the one model's own uncertainty; None where it is taken as given."""
        return None

    @property
    def scored(self) -> tuple[Fold, ...]:
        """The predictions that the fit is measured on."""
        return self.folds

    @property
    def rivals(self) -> Sequence[Engine]:
        """Models of other kinds, where the rows leave much of the declared space to guesswork."""
        return ()

    def fit(self, source: Source) -> Fit | None:
        score, kind, scored = skill(source.judged_rows, source.default_loss, source.forecast)
        n_rows = source.judged_rows.each_row_once.n_rows
        ends = partial(_interval, scored, source.screening, score)
        return Fit(score, n_rows, source.is_classifier, source.dropped, kind, ends)

    def stand_in(self, source: Source, measure: str) -> Source | None:
        """The source with other models, if these cannot give that measure of importance."""
        return None


def _interval(scored: Scored, screening: Screened, score: float) -> tuple[float, float]:
    return _clustered(scored, screening.dependence).score_interval(score)


def _clustered(scored: Scored, found: Dependence) -> Scored:
    """With the clusters that the screening found."""
    if scored.rows.cluster is not None or found.counted is None:
        return scored
    cluster = found.at(scored.rows.position).counted
    return replace(scored, rows=scored.rows._replace(cluster=cluster))


class Fitted(Models):
    def __init__(
        self, engine: Engine, folds: tuple[Fold, ...] = (), replicates: Replicates | None = None
    ) -> None:
        self.engine, self.folds, self.replicates = engine, folds, replicates


def _nothing() -> None:
    pass


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Source:
    """A record that never changes. Whatever is costly is worked out on first use, and kept."""

    data: Dataset
    targets: tuple[Target, ...]
    models: Models
    screening: Screened
    origin: Origin
    original_rows: OriginalRows
    sheet: Sheet | None = None  # a small table's analysis by least squares, which has exact tests
    train: Sample | None = None  # other rows, on which the one model was fitted
    train_declared: Declared = field(default_factory=Declared)  # what the user said of those
    loss: Any = None  # the loss where a call names none; None takes the usual one
    dummies: Dummies | None = None  # the user's columns that count as one feature
    study: Study | None = None  # the declared space and directions, where there are any
    # By position, if a fold's rows are too few or too alike to be shuffled among themselves.
    donor_units: Ints | None = None
    timeline: Timeline | None = None  # of the rows, if the folds forecast them
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out, by reason
    left_out: dict[str, str] = field(default_factory=dict)  # columns left out, with the reason
    notes: tuple[str, ...] = ()
    # Raises if the user has since changed rows that were too large to copy.
    check_unchanged: Callable[[], None] = _nothing
    n_threads: int = 1
    seed: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}

    @property
    def features(self) -> tuple[str, ...]:
        return self.data.names

    @property
    def is_classifier(self) -> bool:
        return self.targets[0].classes is not None

    @property
    def engine(self) -> Engine:
        return self.models.engine

    @property
    def replicates(self) -> Replicates | None:
        return self.models.replicates

    @property
    def dependence(self) -> Dependence:
        return self.screening.dependence

    @property
    def held_out(self) -> bool:
        """False if the rows were found to be among the model's training rows."""
        return all(finding.kind != "training_rows" for finding in self.screening.findings)

    @property
    def judged_on(self) -> str:
        return self.origin.judged_on if self.held_out else "rows that it was trained on"

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        """The models' folds, with the clusters that the screening found."""
        return tuple(map(self._with_clusters, self.models.folds))

    def _with_clusters(self, fold: Fold) -> Fold:
        rows = fold.data
        if self.dependence.counted is None or not isinstance(rows, Sample):
            return fold
        cluster = self.dependence.of(rows).counted if rows.cluster is None else rows.cluster
        return replace(fold, data=replace(rows, cluster=cluster))

    @cached_property
    def judged_rows(self) -> HeldOutPredictions:
        return HeldOutPredictions([(f.engine, f.data) for f in self.models.scored], self.seed)

    def scored_rows(self) -> Scored:
        """Every judged row, with all that the fit makes of it."""
        scored = Scored.of(self.judged_rows, self.default_loss, self.forecast)
        return _clustered(scored, self.dependence)

    @cached_property
    def lags(self) -> dict[int, Floats]:
        """The features that are earlier values of the target, the most recent first."""
        rows, (target, *others) = self.data, self.targets
        if others or target.censored or not (isinstance(rows, Sample) and rows.has_truth):
            return {}
        return lags(rows, target, self.timeline is not None)

    @cached_property
    def forecast(self) -> Forecast | None:
        """What the user's model is set against, if its folds or its lags show that it forecasts."""
        if self.origin.is_surrogate or self.targets[0].censored or not (self.timeline or self.lags):
            return None
        rows = self.data.in_memory()
        assert rows.y is not None
        last = np.full((len(rows.y), len(self.original_rows.labels)), np.nan)
        if self.lags:
            last[:, rows.positions] = next(iter(self.lags.values()))
        elif self.timeline:
            last[:, rows.positions] = [*map(self.timeline.last, rows.y)]
        return Forecast(last, by_fold=self.timeline is not None)

    @cached_property
    def broken_columns(self) -> dict[str, float]:
        """Those that the model relies on and that differ from `train`, with the share that does."""
        if self.train is None:
            return {}
        return broken_columns(self.engine, self.data, self.train, self.seed)

    @cached_property
    def default_loss(self) -> Loss:
        """`loss`, ready for use. The usual one forgives probabilities their level and slope."""
        loss, engine = self.as_loss(self.loss), self.models.scored[0].engine
        if (
            self.loss is None
            and engine.predictor.has_probabilities
            and not self.origin.is_surrogate
        ):
            corrected = recalibrated(loss, self.judged_rows.each_row_once)
            return loss if corrected is loss or self._is_spoilt() else corrected
        return loss

    def _is_spoilt(self) -> bool:
        """Whether a broken column distorts the probabilities, which a correction would hide."""
        if self.train is None or not self.broken_columns:
            return False
        return has_right_level(self.engine, self.train, self.seed)

    def as_loss(self, loss: Any) -> Loss:
        """From what the user calls it."""
        fold = self.models.scored[0]
        chosen = as_loss(loss, fold.engine.predictor, fold.data)
        if isinstance(chosen, Ndcg):  # it raises without queries, which clusters of ours are not
            chosen.within(self.data.draw(2, 0).cluster)
        # A surrogate's predictions below 0 are our doing. Those of the user's model are not.
        if self.origin.is_surrogate and chosen.name in LOGARITHMIC and not self.is_classifier:
            return floored(chosen, self.judged_rows.parts, self.seed)
        return chosen

    @cached_property
    def fit(self) -> Fit | None:
        """How well the models predict their held-out rows; None without y."""
        return self.models.fit(self) if self.data.has_truth else None

    def need_truth(self, what: str) -> None:
        if not self.data.has_truth:
            raise Unavailable(f"{what} needs the true values. Pass y to explain().")

    def select(self, features: Features) -> list[int]:
        return select(self.named(features), self.features)

    def named(self, features: Any) -> Any:
        """One name or several, with a dummy column's replaced by that of its feature."""
        if self.dummies is None or features is None:
            return features
        owners = self.dummies.owners
        if isinstance(features, str) or not isinstance(features, Iterable):
            return owners.get(features, features)
        return [owners.get(name, name) if isinstance(name, str) else name for name in features]

    def as_features(self, rows: Any, argument: str) -> Table:
        """Other rows that the user gives with X's columns, as the engine takes them."""
        return as_features(rows, self.data.like, self.dummies, argument, self.origin.is_surrogate)

    def map(self, work: Callable[[Engine, Sample], T]) -> Iterator[T]:
        """`work` on the one model and each piece of the rows."""
        return self.data.map(work, self.engine)

    def stand_in(self, measure: str) -> Source:
        """The source whose models give that measure of importance; usually this one."""
        known = vars(self).setdefault("_stand_ins", {})
        if measure not in known:
            known[measure] = self.models.stand_in(self, measure)
        return known[measure] or self

    def with_loss(self, loss: Any, **changes: Any) -> Source:
        other = replace(self, loss=loss, **changes)
        other.default_loss  # noqa: B018  # so that a mistake shows at once
        return other

    def with_models(self, models: Models, fit: Fit | None = None, **changes: Any) -> Source:
        """The same facts about other models, which are measured in the usual way.

        Given a `fit`, their results carry that in place of their own.
        """
        usual: Any = {
            "sheet": None,
            "timeline": None,
            "origin": replace(self.origin, is_recipe=False),
        }
        other = replace(self, models=models, check_unchanged=_nothing, **usual | changes)
        if fit is not None:
            vars(other)["fit"] = fit
        return other

    def with_folds(self, folds: Iterable[Fold], **changes: Any) -> Source:
        """The same models, fit and loss on other rows."""
        models = Fitted(self.engine, tuple(folds), self.replicates)
        return self.with_models(models, self.fit, loss=self.fit and self.default_loss, **changes)

    def sampled(self, n_rows: int) -> Source:
        """On at most `n_rows` random rows, each of which stays in its own folds."""
        if len(self.data) <= n_rows:
            return self
        rows = self.data.draw(n_rows, self.seed)

        def among(data: Dataset) -> Sample:
            if not isinstance(data, Sample):  # then there is one fold, with all the rows
                return rows
            return data.take(np.flatnonzero(np.isin(data.positions, rows.positions)))

        folds = (Fold(fold.engine, among(fold.data)) for fold in self.folds)
        return self.with_folds((fold for fold in folds if len(fold.data)), data=rows)


def remembered(compute: Callable[[Source], T]) -> Callable[[Source], T]:
    """Computed once for each source, so that the findings and the report share their work."""
    known = WeakKeyDictionary[Source, T]()

    @wraps(compute)
    def recall(source: Source) -> T:
        if source not in known:
            known[source] = compute(source)
        return known[source]

    return recall
