"""Validation of the class labels and sample weights passed to `FTRLFMClassifier`."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from claimsift.errors import InputError


def validate_labels(y: Any, row_count: int) -> np.ndarray:
    if y is None:
        raise InputError("FTRLFMClassifier requires y to be passed, but the target y is None.")
    labels = np.asarray(y)
    if labels.ndim != 1 or labels.dtype.kind == "c":
        labels = column_or_1d(labels, warn=True)
    if len(labels) != row_count:
        raise InputError(f"There are {row_count} records but {len(labels)} labels.")
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name="y")
    if labels.dtype == object and any(label is None or label != label for label in labels):
        raise InputError("Some labels are missing. Leave those records out.")
    return labels


def validate_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(row_count)
    weights = np.array(np.asarray(sample_weight), np.float64)
    if weights.shape not in ((), (row_count,)):
        raise InputError(f"sample_weight has shape {weights.shape} for {row_count} records.")
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError("Sample weights must be finite and 0 or more.")
    return np.full(row_count, weights)


def find_binary_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted distinct labels, of which there must be two."""
    classes = np.unique(labels)
    if len(classes) > 2 or classes.dtype.kind not in "biuU":
        check_classification_targets(classes)
    if len(classes) > 2:
        raise InputError(f"Only binary classification is supported, not {len(classes)} classes.")
    if len(classes) < 2:
        raise InputError(
            "The labels hold only one class. Give both, or name them in partial_fit's `classes`."
        )
    return classes


def resolve_stream_classes(
    labels: np.ndarray, declared_classes: Any, fitted_classes: np.ndarray | None
) -> np.ndarray:
    """Return the classes for a `partial_fit` call whose `classes` is `declared_classes`."""
    if declared_classes is not None:
        classes = find_binary_classes(np.asarray(declared_classes))
        if fitted_classes is not None and not np.array_equal(classes, fitted_classes):
            raise InputError(f"`classes` must stay {fitted_classes.tolist()}.")
        return classes
    if fitted_classes is not None:
        return fitted_classes
    # The first batch may hold one class only: 0 and 1, or False and True, imply each other.
    if labels.dtype.kind in "biuf" and ((labels == 0) | (labels == 1)).all():
        return np.array([0, 1], labels.dtype)
    return find_binary_classes(labels)


def encode_targets(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return 0.0 for `classes[0]` and 1.0 for `classes[1]`."""
    is_positive = labels == classes[1]
    is_valid = is_positive | (labels == classes[0])
    if not is_valid.all():
        raise InputError(f"The label of row {is_valid.argmin()} is not one of {classes.tolist()}.")
    return is_positive.astype(np.float64)
