"""Any other scikit-learn scorer, on stored predictions, with a jackknife for its interval."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from whatmatters.arrays import Array, Floats, Ints
from whatmatters.statistics.losses import Loss, as_labels

N_BLOCKS = 20  # of rows, each left out in turn
_PAIRS = 50_000  # of row and donor in the jackknife, unless one repeat has more


@dataclass(frozen=True, eq=False)
class Scorer(Loss):
    """The metric inside what `make_scorer` returns."""

    scorer: Any

    def value(self, y: Floats, weight: Floats, prediction: Floats) -> Floats:
        truth, options = as_labels(y, self.targets), dict(self.scorer._kwargs)
        if (weight != 1).any():
            if not self.scorer._accept_sample_weight():
                raise ValueError(f"{self.name!r} takes no sample_weight. Choose another loss.")
            options["sample_weight"] = weight
        columns = map(self._answer, prediction.transpose(1, 0, 2))
        scores = np.array([self.scorer._score_func(truth, c, **options) for c in columns], float)
        return 1 - scores if self.scorer._sign > 0 else scores

    def _answer(self, column: Floats) -> Array:
        """One column as the model's own method would have given it to the scorer."""
        classes = self.targets[0].classes
        if classes is None or self.scale == "label":
            return as_labels(column, self.targets)
        if len(column) > 1:  # the metrics take the classes in sorted order
            return column[np.argsort(classes) if len(self.targets) == 1 else slice(None)].T
        positive = self.scorer._get_pos_label()
        if (positive if positive in classes else max(classes)) == classes[0]:
            return 1 - column[0] if self.scale == "response" else -column[0]
        return column[0]

    def rises(
        self, y: Floats, weight: Floats, block: Ints, base: Floats, values: Floats, index: Ints
    ) -> Floats:
        """Pseudo-values of the rise, (rows, repeats), for one group's (outputs, rows, repeats).

        A block is left out as recipients and as donors at once, so its pseudo-values hold both.
        """
        rise = self.value(y, weight, values.transpose(0, 2, 1))
        rise -= self.value(y, weight, base[:, None])
        if not rise.any():
            return np.zeros(index.shape)
        donor_block = block[index[:, : max(1, _PAIRS // len(block))]]
        n_blocks = block.max() + 1
        without = np.zeros(n_blocks)
        for b in range(n_blocks if n_blocks > 2 else 0):
            i, r = np.nonzero((block[:, None] != b) & (donor_block != b))
            before, after = self.value(
                y[:, i], weight[i], np.stack([base[:, i], values[:, i, r]], 1)
            )
            without[b] = after - before
        # Each pair leaves with two blocks, which makes the usual factor too large by two.
        donated = (donor_block != block[:, None]).any()
        influence = (without.mean() - without) * (n_blocks - 1 - donated) / n_blocks
        mass = np.bincount(block, weight) / weight.sum()
        return rise + (influence / np.where(mass > 0, mass, np.inf))[block, None]
