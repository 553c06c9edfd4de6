"""What advice takes from `analyze`: its verdicts and, for a plain table, its model too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from whatmatters.advice.evidence import Limit, StudyEvidence, with_results
from whatmatters.advice.trials import Trials
from whatmatters.arguments import Features, as_seed
from whatmatters.arrays import Bools, Floats
from whatmatters.data.sample import Sample
from whatmatters.data.study import Study, assemble
from whatmatters.data.table import Table
from whatmatters.effects.predictions import drawn, remoteness
from whatmatters.engines.threads import count_threads
from whatmatters.importance.permutation import n_established, usual_importance
from whatmatters.screening.intake import take_in
from whatmatters.screening.screen import screen
from whatmatters.source import Source
from whatmatters.sources.table import table_source
from whatmatters.statistics.intervals import ESTABLISHED
from whatmatters.surrogate.response import Model
from whatmatters.surrogate.space import Space


def analysed(data: Any, name: str, features: Features, random_state: Any) -> Source:
    """The source of ``analyze(data, name)``, for a result that is a number."""
    seed = as_seed(random_state)
    draft = take_in(data, name, features, "regression", None, None, False, seed)
    screening = screen(draft, transform="auto", keep_outliers=False, has_own_loss=False)
    return table_source(screening, count_threads(-1), seed, as_seed(0), n_established)


def established(source: Source | None, space: Space) -> Bools:
    """The parameters that matter in the ranking, if there is one."""
    if source is None:
        return np.zeros(len(space.axes), bool)
    table = usual_importance(source).table
    return np.isin(space.names, table["feature"][table["verdict"].isin(ESTABLISHED)].tolist())


def as_study(sources: Mapping[str, Source], name: str) -> Study:
    """The rows that have every result, as trials whose number is their place in the table."""
    settings, results = dict[str, pd.Series](), dict[str, pd.Series]()
    for result, source in sources.items():
        rows = source.data
        assert isinstance(rows, Sample)
        settings |= dict(rows.table.native.set_axis(rows.positions).items())
        results[result] = pd.Series(rows.target, rows.positions)
    table = pd.concat(settings | results, axis=1, join="inner").sort_index()
    numbers, table = table.index, table.reset_index(drop=True)
    columns = ([(name, table[name]) for name in names] for names in (settings, results))
    return assemble(name, numbers, "COMPLETE", *columns, directions=[None] * len(results))


@dataclass(frozen=True, eq=False)
class _Fitted:
    """A source's model as a `Model`."""

    source: Source
    trials: Trials
    drives: Bools

    @property
    def inert(self) -> Bools:
        return np.zeros_like(self.drives)

    def predict(self, points: Floats) -> Floats:
        return self.source.engine.predict(self._table(points), "response")[0]

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        return drawn(self.source, self._table(points), count, rng)

    outcomes = draw

    def _table(self, points: Floats) -> Table:
        settings = self.trials.space.settings(points).rename(columns=self.trials.study.renamed)
        return self.source.as_features(settings[list(self.source.features)], "settings")


class _Region(_Fitted):
    """Above 0 outside the region that the rows cover: further from any than they usually are."""

    def predict(self, points: Floats) -> Floats:
        return remoteness(self.source, self._table(points), 0.5) - 1

    def draw(self, points: Floats, count: int, rng: np.random.Generator) -> Floats:
        return np.tile(self.predict(points), (count, 1))


def table_evidence(
    trials: Trials, sources: Mapping[str, Source], matter: dict[str, Bools]
) -> StudyEvidence:
    models: dict[str, Model] = {n: _Fitted(s, trials, matter[n]) for n, s in sources.items()}
    # Least squares knows the region best. Every setting can lead out of it.
    widest = max(sources.values(), key=lambda s: (len(s.features), s.origin.is_least_squares))
    region = _Region(widest, trials, np.ones(len(trials.space.axes), bool))
    # Between scattered rows there are edges everywhere, and none is worth a mention.
    name = "the region that the runs cover" * widest.origin.is_least_squares
    evidence = StudyEvidence([], [], region=Limit(name, region, is_strict=False))
    return with_results(evidence, trials, models, matter)
