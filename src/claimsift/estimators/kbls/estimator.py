"""One kernel broad learning system, as a scikit-learn classifier."""

from typing import Any

from claimsift.estimators.kbls.base_estimator import BaseKBLS


class KBLSClassifier(BaseKBLS):
    """Ridge regression on random feature nodes and their RBF kernel, with built-in preprocessing.

    It suits tables with few rows and many columns, and needs no tuning. It uses at most
    `n_groups * group_size` columns and does not correct wrong labels; on wider or noisily
    labeled tables, `ProgressiveKBLSClassifier` is more accurate.

    Parameters
    ----------
    n_groups, group_size : int, default=10, 200
        There are `n_groups * group_size` feature nodes.
    feature_nodes : {"sampled", "dense"}, default="sampled"
        A node is one column drawn at random, or a random linear combination of all columns plus
        a bias.
    enhancement : {"whitened", "kernel", "projected"}, default="whitened"
        The enhancement nodes are the kernel, whitened so that the fit is kernel ridge
        regression; the raw kernel; or, for new rows, a linear map of the feature nodes.
    sigma : float or None, default=None
        The RBF kernel's width. None selects it by leave-one-out error.
    C : float or None, default=None
        The inverse of the ridge penalty. None averages over penalties by leave-one-out error.
    n_landmarks : int or None, default=300
        The kernel is exact up to this many rows. Beyond that it is a Nyström approximation with
        this many landmark rows. None always uses the full kernel, and rejects over 5,000 rows.
    leave_one_out : bool, default=True
        Calibrate the probabilities on leave-one-out outputs. If False, they are the softmax
        of the raw outputs.
    class_weight : dict, "balanced" or None, default=None
        Each class's weight, multiplied by `sample_weight`. "balanced" makes their totals equal.
    random_state : int, RandomState or None, default=0
        Seeds the feature nodes and the row samples.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    feature_importances_ : array of shape (n_features,)
        Each column's fraction of the outputs' mean squared gradient; 0 for a dropped column.
    held_out_proba_ : array of shape (n_samples, n_classes)
        Each training row's class probabilities from a fit without it; NaN at weight 0.
    label_doubt_ : array of shape (n_samples,)
        The probability that each training label is wrong. See `probably_wrong_labels`.
    loss_curve_ : array of shape (1,)
        The mean cross-entropy in nats: held out, unless `leave_one_out` is False.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> KBLSClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.95
    True
    """

    def __init__(
        self,
        n_groups: int = 10,
        group_size: int = 200,
        *,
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
        self.feature_nodes = feature_nodes
        self.enhancement = enhancement
        self.sigma = sigma
        self.C = C
        self.n_landmarks = n_landmarks
        self.leave_one_out = leave_one_out
        self.class_weight = class_weight
        self.random_state = random_state
