"""Where a model predicts well, and where it fails."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from whatmatters.arrays import Ints
from whatmatters.data.sample import Sample
from whatmatters.importance.segments import Segments, make_segments
from whatmatters.results.performance import Performance
from whatmatters.source import Source
from whatmatters.statistics.scoring import Scored
from whatmatters.text import listed, value_texts


def performance(source: Source, *, by: Any = None) -> Performance:
    """The loss on held-out rows, in all of them or in each segment.

    Parameters
    ----------
    by : str or array-like, optional
        As for `permutation_importance`; or ``"fold"``, unless a column has that name.

    Returns
    -------
    Performance
        `to_frame()` has by, n_rows, loss, low and high (a 95% interval for the loss), and score,
        which is that of `fit` against the segment's own constant guess.

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.arange(4.0)[:, None]
    >>> ex = wm.explain(lambda X: X[:, 0], X, [0, 1, 4, 5])
    >>> ex.performance(by=["a", "a", "b", "b"]).to_frame()["loss"].tolist()
    [0.0, 4.0]
    """
    source.need_truth("performance()")
    loss, columns = source.default_loss, (*source.features, *source.original_rows.beside)
    labels: tuple[Any, ...]
    if by_fold := isinstance(by, str) and by == "fold" and by not in columns:
        source = source.stand_in("permutation")  # least squares has no folds of its own
    scored, notes = source.scored_rows(), list[str]()
    if by is None:
        labels, codes = ("all",), 0 * scored.rows.part
    elif by_fold:
        labels, codes = tuple(range(1, len(source.folds) + 1)), scored.rows.part
    else:
        segments = make_segments(by, source.data, source.original_rows)
        labels, notes, by = segments.labels, segments.notes, segments.name
        codes = _codes(source, segments, scored.rows.position)
    lines, lacking = [], {}
    for code in np.unique(codes[codes >= 0]):
        own = scored.take(rows := np.flatnonzero(codes == code))
        n_rows = len(np.unique(own.rows.position)) if source.origin.cross_fitted else len(rows)
        try:
            lines.append((labels[code], n_rows, *_measured(own)))
        except ValueError as error:  # such as ROC AUC among rows of one class
            lines.append((labels[code], n_rows, *[np.nan] * 4))
            lacking[value_texts(labels)[code]] = error
    if lacking:
        notes.append(f"Not measured for {listed([*lacking])}. {next(iter(lacking.values()))}")
    if not source.held_out:
        notes.append("The model has seen these rows, so the losses are too low.")
    table = pd.DataFrame(lines, columns=["by", "n_rows", "loss", "low", "high", "score"])
    if source.fit and by is None:
        table["score"] = source.fit.score
    return Performance(table=table, fit=source.fit, notes=tuple(notes), loss=loss.name, by=by)


def _codes(source: Source, segments: Segments, position: Ints) -> Ints:
    if not isinstance(data := source.data, Sample):  # whose pieces come in the same order again
        seed = source.seed if data.n_pieces == 1 else None
        return np.hstack([*data.map(lambda _, piece: segments.codes(piece), None, shuffle=seed)])
    return segments.codes(data)[pd.Index(data.positions).get_indexer(position)]


def _measured(scored: Scored) -> tuple[float, ...]:
    """The loss, its interval and the score."""
    own, guessed = scored.losses()
    loss, low, high = scored.loss_interval()
    return loss, low, high, 1 - own / guessed if guessed > 0 else np.nan
