"""The defaults of `FTRLFMClassifier` that depend on the number of columns."""

from typing import Any

from claimsift.errors import InputError
from claimsift.estimators.ftrl.model import FTRLParams

MAX_AUTO_CROSSED_COLUMNS = 64
_MAX_CROSSED_COLUMNS = 2000


def resolve_params(estimator: Any, column_count: int) -> FTRLParams:
    """Convert the parameters of `estimator` to the model's, replacing "auto" and None."""
    interactions, alpha, pair_alpha = estimator.interactions, estimator.alpha, estimator.pair_alpha
    if interactions == "auto":
        interactions = "crosses" if column_count <= MAX_AUTO_CROSSED_COLUMNS else "none"
    if interactions == "crosses" and column_count > _MAX_CROSSED_COLUMNS:
        raise InputError(f"At most {_MAX_CROSSED_COLUMNS} columns can be crossed. Use 'all_pairs'.")
    # The rates fall with the column count, so that one step changes the logit by a similar amount.
    default_alpha = 0.2 / column_count**0.5
    default_pair_alpha = 0.8 / column_count if interactions == "crosses" else 0.05
    return FTRLParams(
        interactions=interactions,
        update=estimator.update,
        paired_count=column_count,
        rank=estimator.rank,
        bits=estimator.bits,
        alpha=default_alpha if alpha is None else alpha,
        pair_alpha=default_pair_alpha if pair_alpha is None else pair_alpha,
        intercept_alpha=0.3 if alpha is None else alpha,
        gain_alpha=estimator.gain_alpha,
        beta=estimator.beta,
        l1=estimator.l1,
        l2=estimator.l2,
    )
