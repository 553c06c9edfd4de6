"""For scikit-learn: a feature selector, and quicker drop-ins for its inspection functions."""

from __future__ import annotations

from typing import Any

from sklearn import inspection

from whatmatters.compat.partial_dependence import partial_dependence
from whatmatters.compat.permutation_importance import same_numbers
from whatmatters.compat.selector import FeatureSelector

__all__ = ["FeatureSelector", "partial_dependence", "permutation_importance"]


def permutation_importance(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    n_jobs: int | None = None,
    random_state: Any = None,
    sample_weight: Any = None,
    max_samples: float = 1.0,
) -> Any:
    """`sklearn.inspection.permutation_importance`, with its numbers for the same `random_state`.

    scikit-learn's own scorers go through the engines. Whatever they cannot reproduce, such as a
    callable that is handed the estimator, is passed on to scikit-learn, as is bad input.

    Returns
    -------
    Bunch, or a dict of them for several scorers
        ``importances`` (features, repeats), ``importances_mean`` and ``importances_std``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = [[1, 9], [1, 9], [1, 9], [0, 9], [0, 9], [0, 9]], [1, 1, 1, 0, 0, 0]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> permutation_importance(model, X, y, n_repeats=10, random_state=0).importances_mean.round(2)
    array([0.47, 0.  ])
    """
    options = {
        "scoring": scoring,
        "n_repeats": n_repeats,
        "n_jobs": n_jobs,
        "random_state": random_state,
        "sample_weight": sample_weight,
        "max_samples": max_samples,
    }
    return same_numbers(estimator, X, y, **options) or inspection.permutation_importance(
        estimator, X, y, **options
    )
