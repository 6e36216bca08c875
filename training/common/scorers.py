"""Fits a manifest's scorer to labelled candidates, by logistic regression. It needs no TensorFlow."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from kubnode.inference.scorer import Scorer, Term


def fit_scorer(
    terms: Sequence[Term],
    candidates: Sequence[Mapping[str, float]],
    is_stone: Sequence[bool],
    *,
    weights: Sequence[float] | None = None,
    penalty: float = 1.0,
) -> Scorer:
    """New weights for these terms, and a bias. `penalty` is the L2 penalty on standardised terms."""
    unweighted = [term.model_copy(update={"weight": 1.0}) for term in terms]
    values = np.array([[term.value(features) for term in unweighted] for features in candidates])
    spread = np.maximum(values.std(axis=0), 1e-6)
    fitted = LogisticRegression(C=1 / penalty, max_iter=1000).fit(values / spread, is_stone, weights)
    return Scorer(
        bias=round(float(fitted.intercept_[0]), 4),
        terms=tuple(
            term.model_copy(update={"weight": round(float(weight), 4)})
            for term, weight in zip(terms, fitted.coef_[0] / spread, strict=True)
        ),
    )
