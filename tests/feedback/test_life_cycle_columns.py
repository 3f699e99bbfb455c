"""Scoring hides a claim's status and frequency code, so verdicts must not learn from them."""

import numpy as np
import polars as pl
import pytest

from claimsift import Detector
from claimsift.detector.result_frame import parse_signals
from claimsift.records.table_parsing import to_records
from tests.rescoring_tables import make_scheme_claims


@pytest.mark.parametrize("is_stored", [False, True])
def test_status_is_not_what_confirmed_cases_have_in_common(is_stored):
    claims, scheme_ids = make_scheme_claims()
    is_denied = pl.int_range(pl.len()) % 50 == 1
    claims = claims.with_columns(
        Status=pl.when(is_denied).then(pl.lit("denied")).otherwise(pl.lit("paid"))
    )
    detector, rows = Detector(), claims["ClaimID"].is_in(scheme_ids[:10]).arg_true().to_numpy()
    results = detector.fit_score(claims[:1600])[rows]
    assert detector.schema_.status == "Status"
    if is_stored:
        signals = parse_signals(results["signals"], 10, detector.pipeline.scorer.family_names)
        records = to_records(claims[rows], detector.roles_)
        detector.learn_verdicts(records, signals, rows.astype(np.int64), np.ones(10))
    else:
        detector.teach(results, np.ones(10))
    later = detector.process(claims[1600:])
    assert later["flagged"].filter(claims["Provider"][1600:] == "P-ring").all()
    recalled = detector.recall(claims[1600:], later["signals"], range(1600, 2000))
    assert "Status" not in " ".join(recalled["reasons"].explode().drop_nulls())
    assert recalled["flagged"].mean() < 0.2
