"""Tables and verdicts that together produce every reason code of the detector."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from claimsift import Detector, join_frames, simulate_claims
from claimsift.records.table_parsing import to_records
from tests.claim_factory import DAY_COUNT, get_date, make_claim, make_claims
from tests.reasons.registry import Context, register_scenario


def score_rows(detector, table, start, stop):
    """Process rows of `table`, and return (row index, reason) for each reason."""
    batch = to_records(table[start:stop], detector.roles_) if start else table[:stop]
    [result] = detector.process_batches([batch], prefetch=False)
    indices = (start + np.flatnonzero(result.flagged)).tolist()
    return [(i, r) for i, reasons in zip(indices, result.reasons, strict=True) for r in reasons]


def explain_stream(table, fit_count, budget):
    detector, rows = Detector(budget=budget), table.to_dicts()
    for start, stop in ((0, fit_count), (fit_count, len(table))):
        for index, reason in score_rows(detector, table, start, stop):
            yield reason, Context(rows, index, fit_count, detector.schema_)


def explain_after_verdicts(table, get_label, use_classifier=False):
    """Give `get_label(row)`, unless None, for the first 1,500 rows, and explain the others."""
    detector, rows, fit_count = Detector(budget=0.1), table.to_dicts(), 1500
    results = detector.fit_score(table[:fit_count])
    verdicts = {i: label for i in range(fit_count) if (label := get_label(rows[i])) is not None}
    results, labels = results[list(verdicts)], list(verdicts.values())
    if use_classifier:
        list(detector.train(results, labels, "audits"))
        detector.rule = "learner"
    else:
        detector.teach(results, labels)
    for index, reason in score_rows(detector, table, fit_count, len(table)):
        yield reason, Context(rows, index, fit_count, detector.schema_, verdicts)


@register_scenario
def simulate_schemes():
    claims, members, _ = simulate_claims(4000, seed=5, claims_per_day=12)
    return explain_stream(join_frames(claims.drop("Status"), members), 2500, 0.2)


@register_scenario
def plant_anomalies_near_midnight():
    stay = {"Member": "M-stay", "Dx1": "D7"}
    planted = [
        make_claim("future", Start=date(2099, 1, 1), End=date(2099, 1, 1), Member="M-future"),
        make_claim("past", Start=date(1900, 3, 5), End=date(1900, 3, 5), Member="M-past"),
        make_claim("reversed", End=get_date(DAY_COUNT - 3), Member="M-reversed"),
        make_claim("empty", Procedure=None, Dx1=None, Member="M-empty"),
        make_claim("far", Member="M-far", Weight=900.0),
        make_claim("cheap", Member="M-cheap", Paid=3.0),
        make_claim("constant", Member="M-constant", Version=2.0),
        make_claim("repeated code", Member="M-code", Dx1="D-new", Dx3="D-new"),
        make_claim("repeated code again", Member="M-code2", Dx2="D-new"),
        make_claim("stay", End=get_date(DAY_COUNT + 2), **stay),
        make_claim("next stay", DAY_COUNT + 2, End=get_date(DAY_COUNT + 5), Paid=99.0, **stay),
        *(make_claim(f"busy{n}", Provider=f"P{n % 40}", Dx2=f"D{n}") for n in range(55)),
    ]
    rng = np.random.default_rng(0)
    claims = make_claims(2500).with_columns(Weight=rng.normal(70, 5, 2500), Version=1.5)
    extras = pl.DataFrame([{"Weight": 70.0, "Version": 1.5} | claim for claim in planted])
    table = pl.concat([claims, extras.select(claims.columns)]).with_columns(
        pl.col("Start").cast(pl.Datetime) + timedelta(hours=23, minutes=59)
    )
    return explain_stream(table, 2500, 0.1)


@register_scenario
def plant_outlier_cluster():
    rng = np.random.default_rng(0)
    values = np.vstack([rng.normal(50, 1, (3000, 3)), rng.normal(62, 0.1, (60, 3))]).round(2)
    table = pl.DataFrame(rng.permutation(values), ["alpha", "beta", "gamma"], orient="row")
    detector, rows = Detector().fit(table), table.to_dicts()
    for cluster in detector.pipeline.outlier_clusters:
        yield (
            cluster.build_reason(),
            Context(rows, cluster.positions[0], len(rows), detector.schema_),
        )


@register_scenario
def flag_identical_claims():
    table = pl.DataFrame({"ClaimID": [f"C{n}" for n in range(300)], "Plan": ["A", "B"] * 150})
    return explain_stream(table, 200, 0.05)


@register_scenario
def confirm_large_amounts_and_one_diagnosis():
    def get_label(row):
        is_abuse = row["Paid"] > 600 or "D5" in (row["Dx1"], row["Dx2"], row["Dx3"])
        return int(is_abuse) if row["ClaimID"][-1] in "012" else None

    return explain_after_verdicts(make_claims(2500), get_label)


@register_scenario
def confirm_one_ring():
    is_ring = pl.int_range(pl.len()) % 40 == 0
    ring = {
        "Provider": "P-ring",
        "Procedure": "99205",
        "Dx1": "D-ring",
        "Units": 3.0,
        "Paid": 450.0,
    }
    table = make_claims(2000).with_columns(
        pl.when(is_ring).then(pl.lit(value)).otherwise(name).alias(name)
        for name, value in ring.items()
    )
    return explain_after_verdicts(
        table, lambda row: int(row["Provider"] == "P-ring") if row["ClaimID"][-1] == "0" else None
    )


@register_scenario
def confirm_arbitrary_claims():
    def get_label(row):
        return int(row["ClaimID"][-2] in "01234") if row["ClaimID"][-1] == "0" else None

    return explain_after_verdicts(make_claims(2000), get_label)


@register_scenario
def clear_small_amounts():
    return explain_after_verdicts(make_claims(2000), lambda row: 0 if row["Paid"] < 90 else None)


@register_scenario
def train_classifier():
    return explain_after_verdicts(make_claims(1700), lambda row: int(row["Units"] == 3), True)
