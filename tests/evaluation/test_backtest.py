from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.evaluation.backtest import evaluate_records
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles


def make_payments(row_count=3000, fraud_multiplier=50):
    """Return payments whose last 3% are fraudulent, as in a file sorted by outcome."""
    rng = np.random.default_rng(0)
    is_fraud = np.arange(row_count) >= 0.97 * row_count
    amount = rng.lognormal(4, 0.3, row_count) * np.where(is_fraud, fraud_multiplier, 1)
    table = {"Amount": amount, "Region": rng.choice(list("NESW"), row_count)}
    return pl.DataFrame(table | {"Outcome": np.where(is_fraud, "fraud", "ok")})


def add_payment_dates(table):
    days = [date(2024, 1, 1) + timedelta(row // 10) for row in range(len(table))]
    return table.with_columns(PaymentDate=pl.Series(days))


def evaluate_table(table, **options):
    return evaluate_records(to_records(table, infer_roles(table, {"Outcome": "label"})), **options)


def test_both_models_outperform_random_review_on_amount_outliers():
    results = evaluate_table(make_payments()).results
    assert results["claimsift"].review_yield > 0.8
    assert results["static_forest"].review_yield > 0.5
    assert results["random"].review_yield < 0.1


def test_label_and_row_order_do_not_leak_to_the_detector():
    evaluation = evaluate_table(make_payments(fraud_multiplier=1))
    assert "Outcome" not in evaluation.roles
    assert evaluation.results["claimsift"].review_yield < 0.2


def test_records_are_replayed_in_time_order():
    evaluation = evaluate_table(add_payment_dates(make_payments()).reverse())
    assert evaluation.time_column == "PaymentDate"
    assert evaluation.results["claimsift"].max_find_counts.tolist() == [0] * 19 + [3]


def test_the_budget_sets_the_number_of_reviews():
    assert (
        evaluate_table(make_payments(), budget=0.2).results["claimsift"].review_counts.sum() == 540
    )


def test_rejects_a_table_whose_anomalies_are_all_in_the_history():
    with pytest.raises(InputError, match="first tenth"):
        evaluate_table(add_payment_dates(make_payments().reverse()))


def test_rejects_fewer_than_100_records():
    with pytest.raises(InputError, match="at least 100 records"):
        evaluate_table(make_payments(99))
