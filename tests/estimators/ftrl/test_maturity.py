import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.utils.class_weight import compute_sample_weight

from claimsift import InputError
from claimsift.estimators.ftrl.maturity import MaturityMetric, train_until_mature
from claimsift.serialization import model_file

LABELS = np.tile([0, 0, 0, 1], 50)


def make_metric(probabilities, labels=LABELS, **params):
    maturity = MaturityMetric(**params)
    maturity.update(probabilities, labels)
    return maturity


def make_probabilities(true_class_probability):
    return np.where(LABELS, true_class_probability, 1 - true_class_probability)


def test_value_matches_the_formula():
    probabilities = np.random.default_rng(0).beta(1 + 2 * LABELS, 2)
    accuracy = balanced_accuracy_score(LABELS, probabilities > 0.5)
    loss = log_loss(LABELS, probabilities, sample_weight=compute_sample_weight("balanced", LABELS))
    assert make_metric(probabilities, e=0.7).value == pytest.approx(
        0.7 * accuracy + 0.3 * np.exp(-loss)
    )
    assert make_metric(probabilities, e=0.9, loss_term=False).value == pytest.approx(0.9 * accuracy)


def test_predicting_only_the_majority_class_is_not_mature():
    labels = (np.arange(5000) % 100 == 0).astype(int)
    maturity = make_metric(np.full(5000, 0.01), labels)
    assert maturity.balanced_accuracy == 0.5
    assert not maturity.is_mature


def test_value_decreases_as_log_loss_increases():
    assert (
        make_metric(make_probabilities(0.95)).value
        > 0.8
        > make_metric(make_probabilities(0.55)).value
    )


def test_value_is_zero_below_min_per_class():
    maturity = make_metric(make_probabilities(0.99)[:76], LABELS[:76])
    assert maturity.value == 0
    assert "19 anomalous" in maturity.describe_status()


def test_old_records_leave_the_window():
    maturity = make_metric(make_probabilities(0.01), window=50)
    maturity.update(make_probabilities(0.9), LABELS)
    assert maturity.value == pytest.approx(0.95)


def test_screen_labels_are_reported_as_agreement():
    status = make_metric(make_probabilities(0.9), from_screen=True).describe_status()
    assert "agreement with the screen's labels" in status
    assert "accuracy" not in status


def test_unreachable_level_is_rejected():
    with pytest.raises(InputError, match="cannot pass"):
        MaturityMetric(e=0.5, loss_term=False)


def test_state_round_trips_through_a_model_file(tmp_path):
    maturity = make_metric(make_probabilities(0.8), e=0.3, from_screen=True)
    model_file.save(tmp_path / "model", "Maturity", maturity.to_state())
    restored = MaturityMetric.from_state(model_file.load(tmp_path / "model", "Maturity"))
    assert restored.describe_status() == maturity.describe_status()


def test_settings_repr_is_stable_for_the_training_digest():
    assert repr(MaturityMetric().to_state()["settings"]) == (
        "{'e': 0.5, 'level': 0.8, 'loss_term': True, 'window': 250, 'min_per_class': 20, "
        "'from_screen': False}"
    )


class FakeClassifier:
    """Predicts 0.5 until it has learned `required_row_count` rows, and then the true labels."""

    def __init__(self, required_row_count):
        self.labels, self.required_row_count = np.tile(LABELS, 10), required_row_count
        self.learned_rows, self.weights, self.evaluated_rows = [], [], set()
        self.maturity = MaturityMetric()

    def learn_rows(self, rows, weights):
        self.learned_rows += rows.tolist()
        self.weights += weights.tolist()

    def predict_rows(self, rows):
        self.evaluated_rows |= set(rows.tolist())
        return (
            self.labels[rows]
            if len(self.learned_rows) >= self.required_row_count
            else np.full(len(rows), 0.5)
        )

    def run_training(self, **params):
        return train_until_mature(
            self.labels, self.learn_rows, self.predict_rows, self.maturity, **params
        )


def test_training_stops_at_maturity():
    classifier = FakeClassifier(required_row_count=300)
    assert list(classifier.run_training()) == [1, 2, 3]
    assert classifier.maturity.is_mature


def test_training_stops_at_max_passes_and_never_learns_held_out_rows():
    classifier = FakeClassifier(required_row_count=np.inf)
    list(classifier.run_training(max_passes=3))
    assert len(classifier.learned_rows) == 3 * (
        len(classifier.labels) - len(classifier.evaluated_rows)
    )
    assert classifier.evaluated_rows.isdisjoint(classifier.learned_rows)
    assert not classifier.maturity.is_mature


def test_training_weights_balance_the_classes():
    classifier = FakeClassifier(required_row_count=np.inf)
    list(classifier.run_training(max_passes=1))
    normal, anomalous = np.bincount(classifier.labels[classifier.learned_rows], classifier.weights)
    assert normal == pytest.approx(anomalous)
