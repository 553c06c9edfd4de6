"""Three simple measures of how the target follows each feature."""

from __future__ import annotations

import numpy as np
import pandas as pd

from whatmatters.arguments import Features
from whatmatters.arrays import Floats
from whatmatters.data.columns import as_codes, as_numbers, is_ordered
from whatmatters.data.sample import Sample
from whatmatters.data.table import as_table
from whatmatters.data.target import Target, ideal
from whatmatters.importance.impurity import signal
from whatmatters.results.importance import CrossChecks
from whatmatters.source import Source
from whatmatters.surrogate.coding import Coding
from whatmatters.surrogate.gaussian_process import MAX_INPUTS, GaussianProcess
from whatmatters.surrogate.model import Problem

_CELLS = 1 << 21  # rows x features
_MAX_FEATURES = 2000
_MAX_LEVELS = 20  # rarer levels are pooled
_PROCESS_ROWS = 200  # as many as the process tunes on


def cross_checks(source: Source, *, features: Features = None) -> CrossChecks:
    """Spearman's correlation, a ridge coefficient and length-scale relevance for each feature.

    They are taken from the true values, not from the model, so they check it from outside.

    - ``spearman``: the rank correlation with the target, on the rows that have the feature.
      It misses effects that rise and fall. Categories have none.
    - ``ridge``: the coefficient of a linear fit with alpha 1, features and target standardised.
      For a category it is the standard deviation of its levels' effects, without a sign.
    - ``relevance``: a Gaussian process's inverse squared length scales, scaled to sum to 1.
      It measures how quickly the target bends, not how far it moves. Up to 60 features.

    Log-scaled parameters count on their log scale, and each class as 0 or 1. Weights are not
    used, and a table of more than two million cells is sampled.

    Parameters
    ----------
    features : those to list; all by default. The others stay in the fits.

    Returns
    -------
    CrossChecks

    Examples
    --------
    >>> import numpy as np, whatmatters as wm
    >>> X = np.random.default_rng(0).uniform(size=(100, 2))
    >>> ex = wm.explain(lambda X: -X[:, 1], X, -X[:, 1])
    >>> ex.cross_checks().to_frame().loc[0, "feature"]
    'x1'
    """
    from sklearn.linear_model import ridge_regression

    source.need_truth("Cross-checking")
    names, targets = source.features, source.targets
    if len(names) > _MAX_FEATURES:
        raise ValueError(
            f"Cross-checks take up to {_MAX_FEATURES:,} features; there are {len(names):,}."
        )
    sample = source.data.draw(_CELLS // len(names), source.seed)
    assert sample.y is not None
    outputs, truth = [o for target in targets for o in target.outputs], ideal(targets, sample.y).T
    if not source.origin.is_surrogate:
        truth = signal(source.engine, sample, truth.T).T

    declared = source.study.distributions if source.study else {}
    frame = pd.DataFrame(
        {
            name: _coded(sample.column(j), name in declared and declared[name].log)
            for j, name in enumerate(names)
        }
    )
    blocks = [_standard(pd.get_dummies(frame[[name]], dtype=float)) for name in names]
    design = np.hstack(blocks)
    weights = ridge_regression(design, _standard(truth), 1.0).reshape(len(outputs), -1).T
    parts = np.split(weights, np.cumsum([block.shape[1] for block in blocks])[:-1])
    ridge = [
        part[0] if len(part) == 1 else (block @ part).std(axis=0)
        for block, part in zip(blocks, parts, strict=True)
    ]
    table = pd.DataFrame(
        {
            "feature": np.repeat(names, len(outputs)),
            "output": outputs * len(names),
            "spearman": np.ravel([_spearman(frame[name], truth) for name in names]),
            "ridge": np.ravel(ridge),
            "relevance": np.ravel([_relevance(frame, y, source.seed) for y in truth.T], "F"),
        }
    )
    table = table.sort_values("ridge", key=abs, ascending=False, kind="stable", ignore_index=True)
    return CrossChecks(table=table, fit=source.fit)[features]


def _coded(column: pd.Series, logged: bool) -> pd.Series:
    """Numbers with NaN for gaps, or else a few levels, of which a gap may be one."""
    if is_ordered(column) and column.dtype != "category":
        numbers = pd.Series(as_numbers(column)).where(np.isfinite)
        return np.log(numbers) if logged else numbers
    codes = pd.factorize(as_codes(column, sort=False)[0])[0]
    places = np.argsort(-np.bincount(codes), kind="stable").argsort()
    return pd.Series(places[codes].clip(max=_MAX_LEVELS), dtype="category")


def _standard(columns: Floats | pd.DataFrame) -> Floats:
    """Mean 0 and variance 1. Gaps and constant columns become 0."""
    frame = pd.DataFrame(columns)
    frame = frame.fillna(frame.mean())
    varies = frame.max() > frame.min()
    return ((frame - frame.mean()) / frame.std(ddof=0).where(varies)).fillna(0).to_numpy()


def _spearman(column: pd.Series, truth: Floats) -> Floats:
    if column.dtype == "category" or column.isna().all():
        return np.full(truth.shape[1], np.nan)
    ranks = _standard(pd.DataFrame(np.column_stack([column, truth])).dropna().rank())
    return ranks[:, 0] @ ranks[:, 1:] / len(ranks)


def _relevance(frame: pd.DataFrame, y: Floats, seed: int) -> Floats:
    if frame.shape[1] > MAX_INPUTS:
        return np.full(frame.shape[1], np.nan)
    sample = Sample(as_table(frame), y[None]).draw(_PROCESS_ROWS, seed)
    # Where nothing varies, a length scale stays at its first guess.
    varies = (sample.table.native.nunique(dropna=False) > 1) & (np.ptp(np.asarray(sample.y)) > 0)
    process = GaussianProcess(Problem(Target("y"), Coding.of(frame, y), seed), sample)
    relevance = varies.to_numpy() / process.length_scales**2
    return relevance / (relevance.sum() or 1)
