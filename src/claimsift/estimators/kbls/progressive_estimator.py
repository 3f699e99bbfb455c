"""The progressive ensemble of kernel broad learning systems, as a scikit-learn classifier."""

from typing import Any, ClassVar

from claimsift.estimators.kbls.base_estimator import BaseKBLS


class ProgressiveKBLSClassifier(BaseKBLS):
    """A sequence of KBLS base learners, each with new random nodes, for small and noisy tables.

    The first base learners fit the labels, as corrected by the earlier ones' leave-one-out outputs.
    Further ones fit the Newton residual of the cross-entropy, while the loss decreases. Boosted
    trees are more accurate where sharp thresholds on a few columns determine the class.

    Parameters
    ----------
    max_members : int, default=30
        The maximum number of base learners.
    tol : float, default=0.01
        Stop when a base learner lowers the loss by less than this fraction.
    combine : {"outputs", "probabilities"}, default="outputs"
        Predict the softmax of the summed outputs, or the mean of the base learners' softmaxes.
    leave_one_out : bool, default=True
        If False, only the first base learner fits the labels, and the others fit `1 / p` of the
        true class on the training outputs, unbounded.

    The other parameters and the attributes are those of `KBLSClassifier`. `loss_curve_` has one
    value for each base learner, as `staged_predict_proba` has one array.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> y[7] = 2
    >>> ProgressiveKBLSClassifier().fit(X, y).probably_wrong_labels()
    array([7])
    """

    _PUBLISHED_PARAMS: ClassVar[dict[str, Any]] = {
        **BaseKBLS._PUBLISHED_PARAMS,
        "combine": "probabilities",
    }

    def __init__(
        self,
        n_groups: int = 10,
        group_size: int = 200,
        *,
        max_members: int = 30,
        tol: float = 0.01,
        combine: str = "outputs",
        feature_nodes: str = "sampled",
        enhancement: str = "whitened",
        sigma: float | None = None,
        C: float | None = None,
        n_landmarks: int | None = 300,
        leave_one_out: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_groups = n_groups
        self.group_size = group_size
        self.max_members = max_members
        self.tol = tol
        self.combine = combine
        self.feature_nodes = feature_nodes
        self.enhancement = enhancement
        self.sigma = sigma
        self.C = C
        self.n_landmarks = n_landmarks
        self.leave_one_out = leave_one_out
        self.class_weight = class_weight
        self.random_state = random_state
