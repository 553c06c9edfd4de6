"""What every method works on: engines, each with its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from whatmatters.data.sample import Sample
from whatmatters.engines.base import Engine
from whatmatters.results.fit import Fit

if TYPE_CHECKING:
    from whatmatters.data.studies import Study

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Part:
    """A model and the rows to ask it about."""

    engine: Engine
    sample: Sample
    train: Sample | None = None  # the rows that it was fitted on, where they are known

    def map(
        self, work: Callable[[Engine, Sample], T], *, shuffle: int | None = None
    ) -> Iterator[T]:
        """`work` on each piece of the rows. It may run elsewhere, so it returns sums that merge."""
        return self.sample.map(work, self.engine, shuffle=shuffle)


@dataclass(eq=False, repr=False, kw_only=True)
class Subject:
    """The models and rows behind an explanation."""

    whole: Part  # one model and all the rows: for effects, variance and SHAP
    held_out: tuple[Part, ...]  # for losses: the user's model, or one model a fold
    ranked: tuple[Part, ...] = ()  # folds fitted to an objective's ranks, which give the verdict
    grown: Callable[[], Part] | None = None  # trees for impurity importance, if not `whole`'s
    study: Study | None = None  # the declared space and directions, where there are any
    recipe: str | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # rows left out, by reason
    left_out: dict[str, str] = field(default_factory=dict)  # columns left out, with the reason
    notes: tuple[str, ...] = ()
    n_threads: int = 1
    seed: int = 0

    @property
    def features(self) -> tuple[str, ...]:
        """The names of the features."""
        return self.whole.sample.table.names

    @property
    def cross_fitted(self) -> bool:
        return len(self.held_out) > 1

    def judges(self, what: str) -> tuple[Part, ...]:
        """The held-out parts, for a method that needs the truth."""
        if self.held_out[0].sample.y is None:
            raise ValueError(f"{what} needs the true values. Pass y to explain().")
        return self.held_out

    @cached_property
    def fit(self) -> Fit | None:
        """How well the model predicts the held-out rows; None without y."""
        from whatmatters.statistics.skill import skill

        if self.held_out[0].sample.y is None:
            return None
        score = skill([(part.engine, part.sample) for part in self.held_out], self.seed)
        n_rows = sum(len(part.sample) for part in self.held_out)
        return Fit(score, n_rows, self.held_out[0].engine.predictor.is_classifier, self.dropped)

    def remember(self, key: Any, compute: Callable[[], T]) -> T:
        """One result for each key, so that the findings and the report share their work."""
        results = self.__dict__.setdefault("_results", {})
        if key not in results:
            results[key] = compute()
        return results[key]
