"""Where an explanation's models come from: all that a method needs to know of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, singledispatch, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

from whatmatters.arguments import Features, select
from whatmatters.data.dummies import Dummies
from whatmatters.data.sample import Dataset, OriginalRows, Sample
from whatmatters.data.target import Target
from whatmatters.engines.base import Engine
from whatmatters.errors import Unavailable
from whatmatters.results.base import Fit
from whatmatters.results.findings import Finding
from whatmatters.screening.dependence import Dependence
from whatmatters.statistics.catalogue import as_loss
from whatmatters.statistics.floor import LOGARITHMIC, floored
from whatmatters.statistics.held_out import HeldOutPredictions
from whatmatters.statistics.losses import Loss
from whatmatters.statistics.recalibration import recalibrated
from whatmatters.statistics.replicates import Replicates
from whatmatters.statistics.skill import skill

if TYPE_CHECKING:
    from whatmatters.data.study import Study
    from whatmatters.refits import Learner

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", covariant=True)

# Left out of a pickle: one may hold closures, and the other is large.
_PASSING = ("default_loss", "judged_rows")


@dataclass(frozen=True, eq=False)
class Fold:
    """A model, and rows that it has not seen."""

    engine: Engine
    data: Dataset
    learner: Learner | None = None  # how to fit it again, where its training rows are known

    def map(
        self, work: Callable[[Engine, Sample], T], *, shuffle: int | None = None
    ) -> Iterator[T]:
        """`work` on each piece of the rows. It may run elsewhere, so it returns sums that merge."""
        return self.data.map(work, self.engine, shuffle=shuffle)


@dataclass(frozen=True)
class Origin:
    """What kind of models a source has."""

    model: str  # in words, as is the next
    judged_on: str
    is_surrogate: bool = False  # ours, so that nothing is established unless it has learnt
    held_out: bool = True  # False where the rows were found among the training rows
    cross_fitted: bool = False  # the folds' models share most of their training rows
    complete_design: bool = False  # every run of a plan, so that the inputs were set, not seen
    is_recipe: bool = False  # Tunny's, in which each measure has a forest of its own
    transform: str | None = None  # the name of the scale that the target was fitted on
    measures: tuple[str, ...] = ("permutation", "grouped", "conditional", "shap", "impurity")


@dataclass(eq=False, repr=False, kw_only=True)
class Source(ABC):
    """Rows, one model of them all, and folds to judge by. Models are fitted when first needed."""

    data: Dataset
    targets: tuple[Target, ...]
    origin: Origin
    train: Sample | None = None  # other rows, on which the one model was fitted
    loss: Any = None  # the loss where a call names none; None takes the usual one
    dummies: Dummies | None = None  # the user's columns that count as one feature
    dependence: Dependence = Dependence()  # noqa: RUF009  # it is frozen
    study: Study | None = None  # the declared space and directions, where there are any
    original_rows: OriginalRows = None  # type: ignore[assignment]  # by default that of `data`
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out, by reason
    left_out: dict[str, str] = field(default_factory=dict)  # columns left out, with the reason
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()  # what making the source brought to light
    n_threads: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        self.original_rows = self.original_rows or OriginalRows.of(self.data)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _PASSING}

    @abstractmethod
    def _make_engine(self) -> Engine: ...

    @abstractmethod
    def _make_folds(self) -> Iterable[Fold]: ...

    @cached_property
    def engine(self) -> Engine:
        """The one model, for effects, variance and SHAP."""
        return self._make_engine()

    @cached_property
    def folds(self) -> tuple[Fold, ...]:
        """For losses."""
        return tuple(self._make_folds())

    @property
    def scored(self) -> tuple[Fold, ...]:
        """The folds, as far as a score without an interval needs them."""
        return self.folds

    @property
    def replicates(self) -> Replicates | None:
        """What tells the one model's own uncertainty; None where the model is taken as given."""
        if not self.origin.cross_fitted:
            return None
        return Replicates.jackknife([fold.engine for fold in self.folds])

    @property
    def shap_folds(self) -> Sequence[Fold]:
        """Folds whose models explain their own rows for SHAP, in place of the one model."""
        return ()

    @property
    def rivals(self) -> Sequence[Engine]:
        """Models of other kinds, where the rows leave much of the declared space to guesswork."""
        return ()

    @cached_property
    def judged_rows(self) -> HeldOutPredictions:
        return HeldOutPredictions([(fold.engine, fold.data) for fold in self.scored], self.seed)

    @cached_property
    def default_loss(self) -> Loss:
        """`loss`, ready for use. The usual one forgives probabilities their level and slope."""
        predictor = self.scored[0].engine.predictor
        loss = as_loss(self.loss, predictor, self.scored[0].data)
        if self.loss is None and predictor.has_probabilities and not self.origin.is_surrogate:
            return recalibrated(loss, self.judged_rows)
        return self.made_finite(loss)

    def made_finite(self, loss: Loss, folds: Sequence[Fold] = ()) -> Loss:
        """A surrogate's predictions below 0 are our doing. Those of the user's model are not."""
        if self.origin.is_surrogate and loss.name in LOGARITHMIC and not self.is_classifier:
            return floored(loss, [(f.engine, f.data) for f in folds or self.scored], self.seed)
        return loss

    @cached_property
    def fit(self) -> Fit | None:
        """How well the folds' models predict their rows; None without y."""
        if not self.data.has_truth:
            return None
        score, kind = skill(self.judged_rows, self.default_loss)
        return Fit(score, self.judged_rows.n_rows, self.is_classifier, self.dropped, kind)

    @property
    def calls_users_model(self) -> bool:
        """Whether the work is mostly that of a model that we did not make and cannot read."""
        return False

    @property
    def features(self) -> tuple[str, ...]:
        return self.data.names

    @property
    def is_classifier(self) -> bool:
        return self.targets[0].classes is not None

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

    def map(self, work: Callable[[Engine, Sample], T]) -> Iterator[T]:
        """`work` on the one model and each piece of the rows."""
        return self.data.map(work, self.engine)

    def judge_by(self, loss: Any) -> None:
        """Take another loss, in place of whatever was worked out while the source was chosen."""
        self.loss = loss
        for name in "default_loss", "fit":
            vars(self).pop(name, None)
        self.default_loss.within(self.data.draw(2, 0).cluster)  # so that a mistake shows at once

    def need_truth(self, what: str) -> None:
        if not self.data.has_truth:
            raise Unavailable(f"{what} needs the true values. Pass y to explain().")

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the user has since changed something that is too large to have been copied."""

    def with_models(self, engine: Engine, folds: Sequence[Fold], **changes: Any) -> Fitted:
        """The same facts about other models, on which every method works in its usual way."""
        facts = {fact.name: getattr(self, fact.name) for fact in fields(Source)}
        return Fitted(whole=engine, held_out=tuple(folds), **(facts | changes))

    def sampled(self, n_rows: int) -> Source:
        """The same models and fit, on at most `n_rows` rows."""
        if len(self.data) <= n_rows:
            return self
        each = n_rows // len(self.folds)
        folds = [Fold(fold.engine, fold.data.draw(each, self.seed)) for fold in self.folds]
        fewer = self.with_models(self.engine, folds, data=self.data.draw(n_rows, self.seed))
        fewer.fit, fewer.drawn_from = self.fit, self
        if self.fit is not None:
            fewer.default_loss = self.default_loss
        return fewer


@dataclass(eq=False, repr=False, kw_only=True)
class Fitted(Source):
    """Models that are already fitted."""

    whole: Engine
    held_out: tuple[Fold, ...]
    drawn_from: Source | None = None  # the same models on more rows

    @property
    def replicates(self) -> Replicates | None:
        return super().replicates if self.drawn_from is None else self.drawn_from.replicates

    @property
    def calls_users_model(self) -> bool:
        return self.whole.calls_model and not self.origin.is_surrogate

    def _make_engine(self) -> Engine:
        return self.whole

    def _make_folds(self) -> Iterable[Fold]:
        return self.held_out


class Method(Protocol[P, R]):
    """A question to a source. A kind of source may register a way of its own to answer it."""

    def __call__(self, source: Source, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def register(self, kind: type[Source]) -> Callable[[T], T]: ...

    def dispatch(self, kind: type[Source]) -> Callable[..., R]: ...


def method(usual: Callable[Concatenate[Source, P], T]) -> Method[P, T]:
    return cast(Method[P, T], singledispatch(usual))


def remembered(compute: Callable[[Source], T]) -> Callable[[Source], T]:
    """Computed once for each source, so that the findings and the report share their work."""
    known = WeakKeyDictionary[Source, T]()

    @wraps(compute)
    def recall(source: Source) -> T:
        if source not in known:
            known[source] = compute(source)
        return known[source]

    return recall
