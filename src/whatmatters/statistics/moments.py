"""From each row's rise in loss to sums that merge."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.sample import Sample
from whatmatters.kernels.tally import add_powers, add_rises
from whatmatters.statistics.losses import Loss, RowLoss, checked
from whatmatters.statistics.metrics import N_BLOCKS, Metric, Scorer

_NO_DONORS = np.empty((0, 0, 0), np.intp)


@dataclass(frozen=True, eq=False)
class Moments:
    """What the intervals need from some rows. Arrays have one entry a group of features.

    A unit is a row or a cluster. Its influence is its weighted rises, less their mean, as recipient
    and as donor, averaged over the repeats.
    """

    weight: float  # of all the rows
    n_units: int
    base: float  # the model's loss
    constant: float  # a constant guess's
    mean: Floats
    repeats: Floats  # (groups, repeats)
    powers: Floats  # (4, groups): sums of influences to the power 2, 3, 4; of squared weights
    twice: Floats  # what the sum of squared influences counts twice, since a pair has two ends
    changed: Bools
    magnitude: float = 1.0  # the unit of the influences, whose fourth powers must stay in range
    by_rows: Moments | None = None  # where the units are clusters, the same if they were rows


def merge(pieces: Iterable[Moments]) -> Moments:
    """The moments of all the pieces' rows together."""
    parts = [piece for piece in pieces if piece.weight > 0]
    if len(parts) == 1:
        return parts[0]
    weights = np.array([part.weight for part in parts])
    share = weights / weights.sum()
    mean = share @ [part.mean for part in parts]
    magnitude = max(part.magnitude for part in parts)
    ratios = [(part.magnitude / magnitude) ** np.array([[2], [3], [4], [0]]) for part in parts]
    powers = np.sum([part.powers * ratio for part, ratio in zip(parts, ratios, strict=True)], 0)
    powers[0] += sum(((part.mean - mean) / magnitude) ** 2 * part.powers[3] for part in parts)
    shortest = min(part.repeats.shape[1] for part in parts)
    return Moments(
        weights.sum(),
        sum(part.n_units for part in parts),
        share @ [part.base for part in parts],
        share @ [part.constant for part in parts],
        mean,
        np.tensordot(share, [part.repeats[:, :shortest] for part in parts], 1),
        powers,
        np.sum([part.twice * ratio[0] for part, ratio in zip(parts, ratios, strict=True)], axis=0),
        np.any([part.changed for part in parts], axis=0),
        magnitude,
        merge(part.by_rows or part for part in parts) if any(p.by_rows for p in parts) else None,
    )


def sum_rises(
    losses: Floats,
    base: Floats,
    weight: Floats,
    index: Ints = _NO_DONORS,
    window: range = range(0),
    n_rows: int = 0,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Weighted rises of (groups, rows, repeats) by recipient, by donor, by repeat, and squared.

    The donors in `index` all lie in `window`, which wraps round at `n_rows`.
    """
    n_groups, height, n_repeats = losses.shape
    taken, given = np.empty((n_groups, height)), np.zeros((n_groups, len(window)))
    sums = taken, given, np.zeros((n_groups, n_repeats)), np.zeros(n_groups)
    add_rises(losses, base, weight, np.ascontiguousarray(index), window.start, n_rows, *sums)
    return sums


def block_losses(loss: RowLoss, y: Floats, base: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The losses of (outputs, groups, rows, repeats), which is overwritten, and of the base."""
    # With rows and repeats as one axis, NumPy's loops are long.
    flat = loss.rows(np.repeat(y, values.shape[3], axis=1), values.reshape(*values.shape[:2], -1))
    return flat.reshape(values.shape[1:]), loss.rows(y, base[:, None].copy())[0]


def as_columns(base: Floats, values: Floats) -> Floats:
    """The base, then each group's repeats: (outputs, 1 + groups x repeats, rows)."""
    n_outputs, n_groups, n_rows, n_repeats = values.shape
    columns = np.empty((n_outputs, 1 + n_groups * n_repeats, n_rows))
    columns[:, 0] = base
    for g in range(n_groups):
        columns[:, 1 + g * n_repeats : 1 + (g + 1) * n_repeats] = values[:, g].transpose(0, 2, 1)
    return columns


class Tally:
    """Running sums for one set of rows, filled a few groups, rows and repeats at a time."""

    def __init__(
        self,
        loss: Loss,
        y: Floats,
        weight: Floats | None,
        cluster: Ints | None,
        n_groups: int,
        n_repeats: int,
    ) -> None:
        n_rows = y.shape[1]
        self.loss, self.y = loss.within(cluster), y
        self.weight = np.ones(n_rows) if weight is None else np.array(weight, float)
        self.constant = loss.constant(y, self.weight) if self.weight.any() else 0.0
        size = abs(self.constant)
        self.magnitude = size if 0 < size < 1e-20 or 1e20 < size < np.inf else 1.0
        self.scaled = self.weight / self.magnitude  # what `sum_rises` must be given
        self.unit = np.arange(n_rows) if cluster is None else np.unique_inverse(cluster)[1]
        if isinstance(loss, Scorer):
            self.unit = self.unit % N_BLOCKS
        self.base: Floats = np.zeros(n_rows)  # each row's loss
        self.sums = np.full((n_groups, n_rows), 0.0)  # as recipient and as donor; paged in at once
        self.given = np.zeros((1, n_rows))  # the weight of the rows that each has donated to
        self.repeats = np.zeros((n_groups, n_repeats))
        self.squares = np.zeros(n_groups)
        self.weighted = np.zeros(n_groups)  # the rises, weighted twice

    def add(
        self, groups: slice, rows: slice, run: slice, start: int, sums: tuple[Floats, ...]
    ) -> None:
        """Take in what `sum_rises` gave for a window of donors from `start`."""
        taken, given, repeats, squares = sums
        self.sums[groups, rows] += taken
        room = self.sums.shape[1] - start
        self.sums[groups, start : start + given.shape[1]] += given[:, :room]
        self.sums[groups, : max(0, given.shape[1] - room)] += given[:, room:]
        self.repeats[groups, run] += repeats
        self.squares[groups] += squares
        self.weighted[groups] += np.einsum("gi,i->g", taken, self.weight[rows])

    def count_donors(self, groups: slice, index: Ints) -> None:
        """Note who donates in `index`, (groups or 1, rows, repeats)."""
        if isinstance(self.loss, Scorer):  # whose blocks hold their donors
            return
        shared = len(index) == 1 and len(self.sums[groups]) == len(self.sums)
        if len(self.given) == 1 and not shared:
            self.given = np.repeat(self.given, len(self.sums), axis=0)
        weight = np.repeat(self.weight, index.shape[2])
        given = [np.bincount(donors.ravel(), weight, len(self.weight)) for donors in index]
        self.given[groups] += given

    def add_stored(
        self, groups: slice, run: slice, base: Floats, values: Floats, index: Ints | None
    ) -> None:
        """Take in predictions for all the rows, (outputs, groups, rows, repeats).

        Threads may take in different groups at once.
        """
        loss, y, weight = self.loss, self.y, self.weight
        n_groups, n_rows, n_repeats = values.shape[1:]
        if isinstance(loss, RowLoss):
            losses, before = block_losses(loss, y, base, values)
            self.base = before
        elif isinstance(loss, Metric):
            pseudo = loss.measure(y, as_columns(base, values), weight, True)
            losses = pseudo[1:].reshape(n_groups, n_repeats, n_rows).transpose(0, 2, 1).copy()
            self.base = before = pseudo[0].copy()
        else:
            assert isinstance(loss, Scorer)
            own = np.arange(n_rows)[:, None]
            donors = np.broadcast_to(own if index is None else index, values.shape[1:])
            pairs = zip(values.transpose(1, 0, 2, 3), donors, strict=True)
            losses = np.array([loss.rises(y, weight, self.unit, base, *pair) for pair in pairs])
            self.base[:], before, index = loss.value(y, weight, base[:, None]), 0 * weight, None
        if index is None:
            sums = sum_rises(losses, before, self.scaled)
        else:
            sums = sum_rises(losses, before, self.scaled, index, range(n_rows), n_rows)
        self.add(groups, slice(None), run, 0, sums)

    def influences(self, mean: Floats) -> Floats:
        """Each row's influence on estimates of `mean`, (groups, rows)."""
        n_repeats = self.repeats.shape[1]
        counted = self.given + n_repeats * self.weight
        return (self.sums * self.magnitude - mean[:, None] * counted) / n_repeats

    def moments(self) -> Moments:
        found, rows = self._moments(self.unit), np.arange(len(self.unit))
        if isinstance(self.loss, Scorer) or self.unit.max() == rows[-1]:
            return found
        return replace(found, by_rows=self._moments(rows))

    def _moments(self, unit: Ints) -> Moments:
        weight, n_repeats = self.weight, self.repeats.shape[1]
        total = weight.sum() or 1.0
        repeats = checked(self.repeats, self.loss) / total
        mean = repeats.mean(axis=1)
        powers, scratch = np.empty((4, len(mean))), np.empty((2, unit.max() + 1))
        add_powers(self.sums, self.given + n_repeats * weight, mean, unit, scratch, powers)
        spread = self.squares - 2 * mean * self.weighted + mean**2 * n_repeats * (weight @ weight)
        return Moments(
            weight.sum(),
            int(np.count_nonzero(np.bincount(unit, weight))),
            float(self.base @ weight / total),
            self.constant,
            mean * self.magnitude,
            repeats * self.magnitude,
            powers / float(n_repeats) ** np.array([[2], [3], [4], [2]]),
            spread * self.given.any() / n_repeats**2,
            self.squares > 0,
            self.magnitude,
        )


def pooled(samples: Sequence[Sample]) -> tuple[Floats, Floats | None, Ints | None]:
    """The truth, weights and clusters of several samples, end to end."""
    y, weight, cluster = (
        None if each[0] is None else np.concatenate(each, axis=-1)
        for each in ([getattr(s, name) for s in samples] for name in ("y", "weight", "cluster"))
    )
    assert y is not None
    return y, weight, cluster


def paired(
    loss: Loss, y: Floats, weight: Floats | None, cluster: Ints | None, base: Floats, others: Floats
) -> Moments:
    """Other predictions (outputs, groups, rows) against the base (outputs, rows); no donors."""
    tally = Tally(loss, y, weight, cluster, others.shape[1], 1)
    tally.add_stored(slice(None), slice(None), base, np.array(others[..., None], float), None)
    return tally.moments()


def of_means(values: Floats, weight: Floats, cluster: Ints) -> Moments:
    """For the means of (rows, groups)."""
    unit = np.unique_inverse(cluster)[1]
    mean, magnitude = weight @ values / (weight.sum() or 1), float(np.abs(values).max()) or 1.0
    powers, scratch = np.empty((4, len(mean))), np.empty((2, unit.max() + 1))
    influences = np.multiply(values.T, weight / magnitude, order="C")
    add_powers(influences, weight[None], mean / magnitude, unit, scratch, powers)
    size = float(weight.sum()), int(np.count_nonzero(np.bincount(unit, weight)))
    return Moments(*size, 0.0, 0.0, mean, mean[:, None], powers, 0 * mean, mean != 0, magnitude)
