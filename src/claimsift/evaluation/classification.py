"""Trains, applies and cross-validates the kernel ensemble on a table of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean
from typing import Any

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.estimators.kbls.progressive_estimator import ProgressiveKBLSClassifier
from claimsift.evaluation.sample_files import SampleFile, Samples


@dataclass(frozen=True)
class CrossValidation:
    accuracies: list[float]  # one for each repeat
    balanced_accuracy: float
    majority_class_fraction: float  # the accuracy of always predicting the majority class
    confusion: np.ndarray  # true class by predicted class, summed over the repeats


def train_classifier(samples: Samples, seed: int) -> ProgressiveKBLSClassifier:
    return ProgressiveKBLSClassifier(random_state=seed).fit(samples.features, samples.labels)


def summarize_classifier(
    model: ProgressiveKBLSClassifier, samples: Samples, top_count: int
) -> dict[str, Any]:
    """Return the `classify --json` summary of `model`, which was trained on `samples`.

    It lists at most `top_count` influential columns. Its keys are a public format.
    """
    classes, class_counts = np.unique(samples.labels, return_counts=True)
    importances, columns = model.feature_importances_, samples.features.columns
    top_indices = np.argsort(-importances, kind="stable")[:top_count]
    return {
        "samples": len(samples.names),
        "columns": len(columns),
        "columns_used": int(np.count_nonzero(importances)),
        "classes": dict(zip(classes.tolist(), class_counts.tolist(), strict=True)),
        "loss_curve": model.loss_curve_.tolist(),
        "influential_columns": {
            columns[index]: importances[index] for index in top_indices if importances[index]
        },
        "probably_wrong": [
            {
                "sample": samples.names[row],
                "label": samples.labels[row],
                "looks_like": str(classes[model.held_out_proba_[row].argmax()]),
                "doubt": model.label_doubt_[row],
            }
            for row in model.probably_wrong_labels()
        ],
    }


def predict_samples(
    model: ProgressiveKBLSClassifier, file: SampleFile
) -> tuple[pl.DataFrame, list[str]]:
    """Return each sample's class and class probabilities, and the notes from reading `file`."""
    if not hasattr(model, "feature_names_in_"):
        raise InputError("The model was fitted without column names, so no file can be bound.")
    columns = model.feature_names_in_
    samples = file.load_unlabeled(columns.tolist(), columns[model.feature_importances_ > 0])
    probabilities = model.predict_proba(samples.features)
    classes = [str(name) for name in model.classes_]
    table = {
        "sample": samples.names,
        "predicted": [classes[index] for index in probabilities.argmax(axis=1)],
        **{
            f"p({name})": values.round(6)
            for name, values in zip(classes, probabilities.T, strict=True)
        },
    }
    return pl.DataFrame(table), samples.notes


def cross_validate(
    samples: Samples,
    fold_count: int,
    repeat_count: int,
    seed: int,
    on_progress: Callable[[float], object],
) -> CrossValidation:
    """Run repeated stratified cross-validation, passing the completed fraction to `on_progress`.

    Preprocessing is part of each fit, so nothing leaks from a test fold.
    """
    X = samples.features.to_numpy()
    _, y, class_counts = np.unique(samples.labels, return_inverse=True, return_counts=True)
    if len(y) < fold_count or np.sort(class_counts)[-2] < 2:
        raise InputError(
            f"Cross-validation needs at least {fold_count} samples (see --folds), and two classes "
            "with two samples each."
        )
    rng = np.random.default_rng(seed)
    confusion = np.zeros((len(class_counts), len(class_counts)), int)
    accuracies = []
    for repeat in range(repeat_count):
        # Round-robin over samples sorted by class also handles classes below `fold_count`.
        order = np.lexsort((rng.random(len(y)), y))
        predicted = np.empty_like(y)
        for fold in range(fold_count):
            test_indices = order[fold::fold_count]
            train_indices = np.setdiff1d(order, test_indices)
            model = ProgressiveKBLSClassifier(random_state=seed).fit(
                X[train_indices], y[train_indices]
            )
            predicted[test_indices] = model.predict(X[test_indices])
            on_progress((repeat + (fold + 1) / fold_count) / repeat_count)
        np.add.at(confusion, (y, predicted), 1)
        accuracies.append(float(np.mean(predicted == y)))
    recalls = np.diag(confusion) / confusion.sum(axis=1)
    return CrossValidation(
        accuracies, float(recalls.mean()), class_counts.max() / len(y), confusion
    )


def summarize_cross_validation(result: CrossValidation) -> dict[str, Any]:
    """Return the metrics of `classify evaluate --json`. The keys are a public format."""
    return {
        "accuracy": mean(result.accuracies),
        "accuracies": result.accuracies,
        "balanced_accuracy": result.balanced_accuracy,
        "commonest_share": result.majority_class_fraction,
        "confusion": result.confusion.tolist(),
    }
