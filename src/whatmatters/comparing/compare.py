"""The call: one loss, each model's ranking, the differences."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from whatmatters.comparing.curves import overlaid
from whatmatters.comparing.differences import differences
from whatmatters.comparing.one_loss import on_one_loss
from whatmatters.comparing.page import write_models
from whatmatters.importance.permutation import usual_importance
from whatmatters.results.models import ModelComparison
from whatmatters.source import Source
from whatmatters.statistics.recalibration import Recalibrated
from whatmatters.text import listed, printable, quoted

_COLUMNS = ["feature", "model", "importance", "low", "high", "share", "verdict"]


def compare_sources(named: Mapping[str, Source], loss: Any) -> ModelComparison:
    notes: list[str] = []
    sources = on_one_loss(named, loss, notes)
    results = {name: usual_importance(source) for name, source in sources.items()}
    table = pd.concat(
        [r.table.assign(model=name) for name, r in results.items()], ignore_index=True
    )
    largest = table.groupby("feature")["importance"].transform("max")
    table = table.assign(place=largest).sort_values(
        ["place", "feature"], ascending=[False, True], kind="stable"
    )
    found = differences(
        sources, {name: r.table.set_index("feature") for name, r in results.items()}
    )
    if apart := found.query("not paired")[["model", "other"]].drop_duplicates().to_numpy().tolist():
        pairs = listed(apart, 3, lambda pair: " against ".join(map(quoted, pair)))
        notes.append(f"Not compared row by row, so with wider intervals: {pairs}.")
    for name, source in sources.items():
        if lacking := [f for f in table["feature"].unique() if f not in set(source.features)]:
            notes.append(f"{quoted(name)} does not have {listed(lacking)}.")
        notes += [f"{printable(name, 60)}: {note}" for note in results[name].notes]
    default_loss = next(iter(sources.values())).default_loss
    default_loss = default_loss.plain if isinstance(default_loss, Recalibrated) else default_loss
    return ModelComparison(
        table=table[_COLUMNS].reset_index(drop=True),
        fit=None,
        notes=tuple(notes),
        fits={name: source.fit for name, source in sources.items() if source.fit},
        loss=default_loss.name,
        unit=default_loss.unit,
        _differences=found,
        _curves=partial(overlaid, sources),
        _page=partial(write_models, sources),
    )
