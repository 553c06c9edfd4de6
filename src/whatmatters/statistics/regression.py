"""Whether a feature tells anything of the target that the other features do not.

The target and the feature are both regressed on an additive model of the others, and what is left
of the two is compared (Robinson 1988). Three things are tried: a line; any curve, with the errors'
outliers clipped; and the effect that a flexible model of other rows found, which is how pure
interactions and tails show. The p-values' weighted harmonic mean joins them (Wilson 2019).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.special import chdtri, fdtrc, stdtr

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.data.columns import quantiles, ranks_of
from whatmatters.statistics.smoother import Filter

_LINE, _CURVE, _MODEL = 0.7, 0.2, 0.1  # their weights
# What a term is: a level's flag, the number itself, the line that is tested, a bend, the number's
# square, or a flag for gaps. A plain regression has the first two kinds.
_LEVEL, _NUMBER, _SLOPE, _BEND, _SQUARE, _GAP = range(6)
_KNOTS, _LEVELS, _CLASSES = 5, 100, 6  # at most
_ROWS_A_KNOT = 10
_OUTLIERS = 3  # at each end; to clip a share would take a change of spread for one of the mean
_FARTHEST = 0.01  # of a feature's distinct values, at each end
_MAX_WIDTH = 800
_NOTHING = 1e-8  # of a column's sum of squares


class Test(NamedTuple):
    """Numbers for one group of features, or arrays for several."""

    p_value: Any
    p_additive: Any  # without the evidence of the model's effect
    size: Any  # the mean square that the group is shown to add
    error: Any  # the standard error of that size's root
    freedom: Any
    slope_error: Any  # of the target's slope on the model's effect; 0 without one


class _Sums(NamedTuple):
    """Of squares: along some directions, and what chance alone would put there."""

    found: float
    chance: float
    df: float
    freedom: float  # of `chance`

    @property
    def p_value(self) -> float:
        return float(fdtrc(self.df, self.freedom, self.found / self.chance))


class Regression:
    """`numbers` are (columns, rows), and `truth` is (outputs, rows).

    `whiten` makes the errors independent. What it leaves is allowed for by adding up the evidence
    within each `cluster`, or for a feature that is constant in each `unit`, within those.
    A trend in `time`, straight or bent, is no feature's doing.
    """

    def __init__(
        self,
        numbers: Floats,
        nominal: Collection[int],
        truth: Floats,
        whiten: Filter = np.asarray,
        cluster: Ints | None = None,
        unit: Ints | None = None,
        time: Floats | None = None,
    ) -> None:
        self.whiten, n_rows = whiten, truth.shape[1]
        self.cluster, self.unit = (
            np.arange(n_rows) if own is None else np.unique_inverse(own)[1]
            for own in (cluster, unit)
        )
        ranks = np.array([ranks_of(column) for column in numbers])
        first = np.unique(self.unit, return_index=True)[1][self.unit]
        self.is_trait = (ranks == ranks[:, first]).all(axis=1) & (unit is not None)
        self.twins = _twins(ranks, nominal)
        self.commonest = np.sort(np.argsort(-truth.sum(axis=1), kind="stable")[:_CLASSES])

        is_fine = (ranks.max(axis=1) > 2) & [j not in nominal for j in range(len(ranks))]
        counts = np.where(self.is_trait, self.unit.max() + 1, n_rows)
        among = np.where(self.is_trait, np.sum(is_fine & self.is_trait), is_fine.sum()).clip(1)
        knots = (np.minimum(counts // _ROWS_A_KNOT, _MAX_WIDTH // 2) // among - 2).clip(0, _KNOTS)
        terms = [_terms(numbers[j], ranks[j], j in nominal, knots[j]) for j in range(len(ranks))]
        self.owner = np.repeat(np.arange(len(terms)), [len(own) for own, _ in terms])
        self.role = np.concatenate([role for _, role in terms])
        trend = np.ones((1, n_rows)) if time is None else (time / time.max()) ** np.c_[:3]
        self.trend = _orthonormal(_unit_length(whiten(trend)))
        raw = np.vstack([own for own, _ in terms])
        raw = _unit_length(raw - raw.mean(axis=1, keepdims=True))
        design = self.centred(raw)
        self.gain = np.einsum("ij,ij->i", design, design)  # of a column's power, by whitening
        self.design, self.truth = _unit_length(design), self.centred(truth)
        self.n_outliers = min(_OUTLIERS, len(np.unique(truth[0])) // 30)  # so none for classes
        self.kept = self._adjusted_for()
        root = _root(self.design[self.kept])
        self.inverse = np.linalg.inv(root)
        self.basis = self.inverse @ self.design[self.kept]
        self.is_determined = self._determined()

    def centred(self, values: Floats) -> Floats:
        values = self.whiten(values - values.mean(axis=1, keepdims=True))
        return values - values @ self.trend.T @ self.trend

    def _adjusted_for(self) -> Ints:
        """The terms of the additive model. Of those that repeat each other, the weakest go."""
        n_rows, n_features = self.design.shape[1], len(self.twins)
        chi2 = n_rows * np.square(self.design @ _unit_length(self.truth[self.commonest]).T)
        is_plain = self.role <= _NUMBER
        chi2 = np.bincount(self.owner, chi2.mean(axis=1) * is_plain, n_features)
        order = np.lexsort((-chi2.round(6)[self.owner], self.role * ~is_plain))
        if is_plain.sum() > (room := min(n_rows // 2, _MAX_WIDTH)):
            # To keep the luckiest of many would make them look real (Freedman 1983).
            widths = np.bincount(self.owner, is_plain, n_features).clip(1)
            order = order[(chi2 > chdtri(widths, 0.05 / n_features))[self.owner[order]]]
        plain = _independent(self.design, order[is_plain[order]][:room])
        stays = np.isin(self.owner, self.owner[plain]) | (self.role == _GAP)
        return _independent(self.design, order[stays[order]][:room])

    def _determined(self) -> Bools:
        """The features that a model can work out from others, and so cannot be made to lack."""
        spare = np.setdiff1d(np.flatnonzero(self.role <= _NUMBER), self.kept)
        parts = self.design[spare] @ self.basis.T
        is_exact = np.square(parts).sum(axis=1, keepdims=True) > 1 - _NOTHING
        others = self.owner[spare, None] != self.owner[self.kept]
        helps = (is_exact & others & (np.square(parts @ self.inverse) > _NOTHING)).any(axis=0)
        has_twin = np.bincount(self.twins)[self.twins] > 1
        return has_twin | np.isin(np.arange(len(has_twin)), self.owner[self.kept[helps]])

    def test(
        self, group: Sequence[int], effect: Floats | None = None, rest: Floats | None = None
    ) -> Test:
        """`effect` and `rest` add up to held-out predictions; `rest` does not use the group."""
        members = np.isin(self.twins, self.twins[list(group)])
        own, apart = members[self.owner], self._apart_from_others(members)
        y = apart(self.truth)
        # What the model knows of the others beyond a sum, such as their interactions. Held-out
        # predictions go against a row's own noise, so a negative slope is no knowledge.
        is_apart = rest is not None and not self.is_determined[members].any()
        known = apart(self.centred(rest)) if is_apart else 0 * y  # type: ignore[arg-type]
        known = known / np.linalg.norm(known) if np.vdot(known, y) > 0 else 0 * y
        y = y - np.vdot(known, y) * known
        ends = np.partition(y, places := [self.n_outliers, -1 - self.n_outliers])[:, places]
        trimmed = y.clip(ends[:, :1], ends[:, 1:])
        robust, n_rows = self._robust(members), y.shape[1]
        is_line = own & np.isin(self.role, (_LEVEL, _SLOPE))
        is_tested = own & ~np.isin(self.role, (_NUMBER, _SQUARE))
        terms = apart(self.design[is_tested])
        line = robust.of_terms(_orthonormal(terms[is_line[is_tested]]), y[self.commonest])
        curve = robust.of_terms(_orthonormal(terms), trimmed[self.commonest])
        p_value = _joined(line.p_value / _LINE, curve.p_value / _CURVE)
        size = max(0, line.found - line.chance, curve.found - curve.chance) / n_rows
        size /= self.gain[is_line].max(initial=1)
        test = Test(p_value, p_value, size, np.sqrt(line.chance / n_rows), line.freedom, 0.0)
        if effect is None or not (whole := np.linalg.norm(white := self.centred(effect))):
            return test
        # What is taken out of the target must leave the effect too (Frisch and Waugh 1933).
        alone = apart(white) - np.vdot(known, white) * known
        if (length := np.linalg.norm(alone)) < _NOTHING**0.5 * whole:
            return test._replace(slope_error=np.inf)
        sums, slope = robust.of_effect(alone / length, y), np.vdot(alone, y) / length
        # Each fold trains the others' models, which can double the variance of noise.
        p_model = stdtr(sums.freedom, -slope / np.sqrt(2 * sums.chance)) / _MODEL
        gain = max(1, whole**2 / np.square(effect).sum())
        return test._replace(
            p_value=_joined(line.p_value / _LINE, curve.p_value / _CURVE, p_model),
            size=max(size, (slope > 0) * (sums.found - sums.chance) / gain / n_rows),
            freedom=sums.freedom,
            slope_error=np.sqrt(sums.chance) / length,
        )

    def p_rises(self, j: int, values: Floats, output: int) -> float:
        """One-sided: that an output rises with a function of one feature, beside the others."""
        apart = self._apart_from_others(members := self.twins == self.twins[j])
        if (length := np.linalg.norm(alone := apart(self.centred(values[None])))) < _NOTHING:
            return 1.0
        y = apart(self.truth[output : output + 1])
        sums = self._robust(members).of_effect(alone / length, y)
        return float(stdtr(sums.freedom, -np.vdot(alone, y) / length / np.sqrt(sums.chance)))

    def expected(self, group: Sequence[int]) -> Floats | None:
        """For each row, one number for the group's values as the other features predict them.

        None if they do so exactly: the group is then those features in another form, like a twin.
        """
        members = np.isin(self.twins, self.twins[list(group)])
        terms = self.design[members[self.owner] & (self.role <= _NUMBER)]
        if np.square(left := self._apart_from_others(members)(terms)).sum() < _NOTHING:
            return None
        fitted = terms - left
        return (np.linalg.eigh(fitted @ fitted.T)[1][:, -1:].T @ fitted).sum(axis=0)

    def _apart_from_others(self, members: Bools) -> Filter:
        """What takes out the additive model of the features that are no members."""
        # Within the basis, the directions that only the members bring.
        spared = np.linalg.qr(self.inverse[:, members[self.owner[self.kept]]])[0].T @ self.basis
        return lambda v: v - v @ self.basis.T @ self.basis + v @ spared.T @ spared

    def _robust(self, members: Bools) -> _Robust:
        n_rows = self.truth.shape[1]
        left = max(1, n_rows - len(self.kept) - len(self.trend))
        if not self.is_trait[members].all():
            return _Robust(self.cluster, left / n_rows, left)
        n_units, n_terms = self.unit.max() + 1, self.is_trait[self.owner[self.kept]].sum()
        return _Robust(self.unit, max(1, n_units - n_terms - 1) / n_units, left)


def _joined(*weighted: float) -> float:
    return min(1, 1 / sum(1 / max(p_value, 1e-300) for p_value in weighted))


class _Robust(NamedTuple):
    """Variances that hold where the errors differ in size, or go together within a cluster.

    Each is the larger of the sandwich and the classical one (Angrist and Pischke 2009, 8.1), with
    as many degrees of freedom as clusters carry the weight (Bell and McCaffrey 2002).
    """

    cluster: Ints
    spare: float  # the part of their degrees of freedom that the model leaves
    left: int  # the rows' degrees of freedom

    def of_terms(self, terms: Floats, y: Floats) -> _Sums:
        """For orthonormal terms, each with its own slope for each output."""
        if not len(terms):
            return _Sums(0, float(np.vdot(y, y)) / self.left or 1e-300, 1, self.left)
        slopes = y @ terms.T
        errors = y - slopes @ terms
        scores = (errors[:, None] * terms).reshape(-1, y.shape[1])
        classical = np.vdot(errors, errors) * len(terms) / self.left
        return self._sums(
            float(np.vdot(slopes, slopes)), scores, np.square(terms).mean(axis=0), classical
        )

    def of_effect(self, effect: Floats, y: Floats) -> _Sums:
        """For one slope that all the outputs share."""
        errors = y - (slope := np.vdot(effect, y)) * effect
        scores = (errors * effect).sum(axis=0, keepdims=True)
        classical = np.vdot(errors, errors) / self.left / len(y)
        return self._sums(slope**2, scores, np.square(effect).sum(axis=0), classical)

    def _sums(self, found: float, scores: Floats, leverage: Floats, classical: float) -> _Sums:
        leverage = np.bincount(self.cluster, leverage).astype(float)
        if len(leverage) < len(self.cluster):
            scores = np.array([np.bincount(self.cluster, own) for own in scores])
        else:  # each row is a cluster
            leverage = leverage[self.cluster]
        scores = scores / np.sqrt((1 - leverage).clip(0.01))
        covariance = scores @ scores.T / self.spare
        total = covariance.trace()
        df = 1 / np.square(covariance / total).sum() if total > 0 else 1  # Satterthwaite's
        chance = max(total, classical, 1e-24 * found, 1e-300)
        freedom = min(self.spare * len(leverage), 1 / float(leverage @ leverage) - 1)
        return _Sums(found, chance, df, max(freedom, 0.5))


def _terms(column: Floats, rank: Ints, is_nominal: bool, n_knots: int) -> tuple[Floats, Ints]:
    """A column's terms, (terms, rows), and their roles."""
    missing = np.isnan(column)
    parts: dict[int, Any] = {_GAP: missing[None]}
    counts = np.bincount(rank[~missing])
    if len(counts) == 2:
        parts[_LEVEL] = np.where(missing, counts[1] / counts.sum(), rank)[None]
    elif is_nominal:  # a level of a row or two would only fit those rows
        common = np.argsort(-counts, kind="stable")[: min(_LEVELS, np.sum(counts > 2))]
        parts[_LEVEL] = rank == common[:, None]
    elif len(values := np.unique(column[~missing])) > 1:
        # The farthest values would carry a test alone, so its line is halfway to the ranks. The
        # number and its square keep what that misses from passing for another feature's effect.
        low, high = values[[far := int(_FARTHEST * len(values)), -1 - far]] / 2
        x = (column / 2 - low) / (high - low)
        x[missing] = x[~missing].mean()
        place = quantiles(np.where(missing, -1, rank))
        knots = np.unique(np.quantile(place, np.arange(n_knots) / max(n_knots, 1), method="lower"))
        if len(values) <= n_knots + 2:
            knots = np.unique(place[~missing])[1:-1]
        line = sum(own / own.std() for own in (x.clip(0, 1), place))
        parts[_SLOPE], parts[_BEND] = np.atleast_2d(line), (place - knots[:, None]).clip(0)
        parts[_NUMBER] = x.clip(-1e6, 1e6)[None]
        parts |= {_SQUARE: parts[_NUMBER] ** 2} if n_knots > 1 else {}
    terms = 1.0 * np.vstack([*parts.values()])
    role = np.repeat([*parts], [len(part) for part in parts.values()])
    varies = np.ptp(terms, axis=1) > 0
    return terms[varies], role[varies]


def _twins(ranks: Ints, nominal: Collection[int]) -> Ints:
    """The same number for columns that rise or fall together exactly, which no test can part."""
    keys = [
        j if j in nominal and own.max() > 1 else min(own.tobytes(), (own.max() - own).tobytes())
        for j, own in enumerate(ranks)
    ]
    last = {key: j for j, key in enumerate(keys)}
    return np.array([last[key] for key in keys])


def _unit_length(values: Floats) -> Floats:
    return values / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-300)


def _independent(design: Floats, order: Ints) -> Ints:
    """Those terms that the ones before them do not determine."""
    return order[np.diag(_root(design[order])) ** 2 > _NOTHING]


def _root(design: Floats) -> Floats:
    """Cholesky's. A term that earlier ones determine gets next to nothing on the diagonal."""
    return cholesky(design @ design.T + _NOTHING**1.5 * np.eye(len(design)), lower=True)


def _orthonormal(rows: Floats) -> Floats:
    """For rows no longer than 1, without the directions in which nothing is left."""
    sizes, turn = np.linalg.eigh(rows @ rows.T)
    return (turn[:, sizes > _NOTHING] / np.sqrt(sizes[sizes > _NOTHING])).T @ rows
