import numpy as np

from claimsift.evaluation.classification import CrossValidation, summarize_cross_validation


def test_cross_validation_summary_has_the_released_json_keys():
    result = CrossValidation([0.5, 1.0], 0.7, 0.6, np.array([[5, 1], [2, 2]]))
    assert summarize_cross_validation(result) == {
        "accuracy": 0.75,
        "accuracies": [0.5, 1.0],
        "balanced_accuracy": 0.7,
        "commonest_share": 0.6,
        "confusion": [[5, 1], [2, 2]],
    }
