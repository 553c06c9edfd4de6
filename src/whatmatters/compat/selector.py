"""`select()` as a step of a scikit-learn Pipeline."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from whatmatters.arguments import as_seed
from whatmatters.arrays import Bools
from whatmatters.data.table import as_table
from whatmatters.engines.threads import count_threads
from whatmatters.explanation import Explanation
from whatmatters.sources.cross import cross_source
from whatmatters.sources.given import Arguments


class FeatureSelector(SelectorMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Keep the smallest set of columns from which an estimator predicts as well.

    A frame stays a frame, with its categories, and a feature's dummy columns stay or go together.

    Parameters
    ----------
    estimator, cv, loss, n_jobs, random_state
        As for `cross_explain`, whose `select()` makes the choice.

    Attributes
    ----------
    selection_ : Selection

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> FeatureSelector(Ridge(), random_state=0).fit(X, X[:, 1]).get_support()
    array([False,  True, False])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = 5,
        loss: Any = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.cv, self.loss = estimator, cv, loss
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X: Any, y: Any, groups: Any = None, **params: Any) -> Self:
        """Choose the columns. `groups` and `params` are as for `cross_explain`."""
        if hasattr(X, "columns"):
            validate_data(self, X, y, skip_check_array=True)
        else:
            tags = get_tags(self).input_tags
            checks = {"accept_sparse": "csr", "ensure_all_finite": not tags.allow_nan}
            X, y = validate_data(self, X, y, multi_output=True, ensure_min_samples=2, **checks)
        if is_classifier(self.estimator):
            check_classification_targets(y)
        weight, seed = params.pop("sample_weight", None), as_seed(self.random_state)
        options = Arguments(
            self.loss, sample_weight=weight, n_threads=count_threads(self.n_jobs), seed=seed
        )
        source = cross_source(
            self.estimator, X, y, self.cv, groups, params, options, only_last=True
        )
        self.selection_ = Explanation(source).select()
        names = source.named(as_table(X).names)  # a dummy column goes by its feature
        self.support_ = np.isin(names, self.selection_.kept)
        return self

    def transform(self, X: Any) -> Any:
        """The columns that were kept."""
        if not hasattr(X, "columns"):
            return super().transform(X)
        support = self.get_support()
        validate_data(self, X, skip_check_array=True, reset=False)
        return _safe_indexing(X, np.flatnonzero(support), axis=1)

    def _get_support_mask(self) -> Bools:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags, own = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.target_tags.required = True
        tags.input_tags.sparse, tags.input_tags.allow_nan = own.sparse, own.allow_nan
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
