"""Judging effects against the smaller ones among them, where no runs are left for the error."""

import numpy as np

from whatmatters.arrays import Floats

_DRAWS = 10_000


def pseudo_standard_error(contrasts: Floats) -> Floats:
    """Lenth's (1989) estimate from the sizes of contrasts of equal variance, along the last axis.

    The first median is the lower one, so that it holds when exactly half of them are real.
    """
    sizes = np.sort(contrasts)
    first = 1.5 * sizes[..., (sizes.shape[-1] - 1) // 2, None]
    count = np.maximum((sizes < 2.5 * first).sum(axis=-1, keepdims=True), 1)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
    return 1.5 * np.take_along_axis(sizes, middle, axis=-1).mean(axis=-1)


class Reference:
    """Lenth's statistic among effects that are all noise, simulated for the design at hand.

    An effect of several degrees of freedom counts as so many contrasts of their root mean square,
    and so do the residuals, which come last. The draws are always the same.
    """

    def __init__(self, directions: list[Floats], squares: Floats, df: int, floor: float) -> None:
        self.floor = np.sqrt(floor)
        self.sizes = np.sqrt(squares)
        self.counts = np.array([*(d.shape[1] for d in directions), df])
        rng, joined = np.random.default_rng(0), np.hstack(directions)
        mixing = np.linalg.cholesky(joined.T @ joined + 1e-9 * np.eye(joined.shape[1]))
        noise = np.square(rng.standard_normal((_DRAWS, len(mixing))) @ mixing.T)
        sums = np.add.reduceat(noise, np.cumsum(self.counts[:-1]) - self.counts[:-1], axis=1)
        residual = rng.gamma(df / 2, 2, _DRAWS)
        self.draws = np.sqrt(np.column_stack([sums, residual]) / np.maximum(self.counts, 1))

    def p_value(self, effect: int, among: list[int]) -> float:
        """The chance that any of `among` would stand out from the rest as far as `effect` does."""
        contrasts = np.repeat([*among, -1], self.counts[[*among, -1]])
        seen = self.sizes[effect] / max(pseudo_standard_error(self.sizes[contrasts]), self.floor)
        drawn = self.draws[:, among].max(axis=1) / pseudo_standard_error(self.draws[:, contrasts])
        return (1 + np.count_nonzero(drawn >= seen)) / (1 + _DRAWS)
