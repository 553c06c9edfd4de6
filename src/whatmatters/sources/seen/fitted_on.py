"""The signs of training rows, from the cheapest on.

New rows from a regular design can come far closer to the training rows than chance allows, so
every sign rests on exact agreement, never on closeness.
"""

from __future__ import annotations

from whatmatters.data.sample import PIECE_CELLS
from whatmatters.data.table import Table
from whatmatters.source import Fold
from whatmatters.sources.seen import marks
from whatmatters.sources.seen.leaves import Leaves

_ROWS = 20_000


def was_fitted_on(fold: Fold, seed: int) -> bool:
    engine, model = fold.engine, fold.engine.trees
    if not fold.data.has_truth or (model is not None and not len(model.source)):
        return False

    def some_rows(width: int) -> Table:
        """In permutation importance's order, so that the engine can reuse its work."""
        return fold.data.draw(min(_ROWS, 1 + PIECE_CELLS // width), seed).table.shuffled(seed)[1]

    if model is None:
        kept = marks.kept_points(engine.predictor.model)
        return kept is not None and marks.are_kept(kept, engine.prepared(some_rows(kept.shape[1])))
    inputs = engine.inputs(some_rows(len(model.source)))  # held, for the leaves to share
    if marks.are_left(columns := marks.cut_columns(model.trees, inputs)):
        return True
    if model.credit:  # statistics of the target, which sent the rows to other leaves in training
        return False
    first = Leaves.of(fold, model.trees, seed)
    return first.follow_the_truth() or (
        any(column.is_irregular for column in columns) and first.hold_their_rows()
    )
