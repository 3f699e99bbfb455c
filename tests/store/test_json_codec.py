from datetime import date, datetime
from decimal import Decimal

import numpy as np
from polars.testing import assert_frame_equal

from claimsift.explanations.reason import Reason
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Roles
from claimsift.scoring.signal_vector import SignalVector
from claimsift.store import batch_writer, batches, json_codec
from claimsift.store.results import RecordResults, encode_reasons

ROLES = Roles({"Id": "id", "Day": "time", "Code": "code", "Paid": "amount", "Name": "ignored"})
ROWS = [
    {"Id": 10**25 + 1, "Day": "2024-01-31 10:30", "Code": " 0450 ", "Paid": "1,234.50"},
    {"Id": "B", "Day": date(2024, 2, 1), "Code": 99213.0, "Paid": float("inf"), "Name": "名"},
    {"Id": "C", "Code": datetime(2024, 1, 1, 5), "Paid": Decimal("0.1"), "Extra": {"a": [1]}},
    {"id": "D", "Code": "NA", "Paid": None, "Name": True},
    {"Id": "E", "Code": float("inf")},
]
ALL_PARTS = (*batches.RECORD_PARTS, *batches.RESULT_PARTS)
REASONS = encode_reasons([Reason("code", "family", ['a "b"'])])
PROVENANCE = {"received": datetime(2024, 3, 1, 1, 2, 3, 4), "actor": "billing", "model": 7}


def append_rows(connection, first_number, rows, roles=ROLES):
    records, row_count = to_records(rows, roles), len(rows)
    assert json_codec.can_encode(records)
    results = RecordResults(
        np.full(row_count, first_number / 7),
        np.ones(row_count, bool),
        np.full(row_count, REASONS, object),
    )
    family_scores = np.tile(np.float32([first_number / 7, 0]), (row_count, 1))
    signals = SignalVector(
        ("dates", "stay"), family_scores, family_scores[:, 0], np.ones(row_count)
    )
    batch_writer.append_records(
        connection, first_number, records, {"key": records.keys}, results, signals, PROVENANCE
    )


def test_json_batches_round_trip_records_results_and_signals(connection):
    for first_number, row in enumerate(ROWS):
        append_rows(connection, first_number, [row])
    frames = batches.fetch_records(connection, np.arange(5), ALL_PARTS)
    scored, decoded = to_records(ROWS, ROLES), to_records(frames["records"], ROLES)
    assert_frame_equal(frames["records"], scored.to_frame())
    assert np.array_equal(decoded.digests, scored.digests)
    expected_result = {"score": 3 / 7, "flagged": True, "reasons": REASONS}
    assert frames["results"].row(3, named=True) == expected_result | PROVENANCE
    signals = SignalVector.from_frame(frames["signals"])
    assert signals.family_names == ("dates",)
    assert np.array_equal(signals.family_scores[:, 0], np.float32(np.arange(5) / 7))
    assert np.array_equal(signals.prior_logits, signals.family_scores[:, 0])


def test_selected_columns_equal_those_of_the_whole_frame(connection):
    append_rows(connection, 0, ROWS)
    numbers, names = np.arange(len(ROWS)), ["Paid", "Code", "Day", "Id"]
    expected = batches.fetch_records(connection, numbers, ("records",))["records"].select(names)
    actual = batches.fetch_records(connection, numbers, ("records",), names)["records"]
    assert_frame_equal(actual, expected)


def test_merging_json_batches_preserves_contents(connection):
    append_rows(connection, 0, ROWS[:2])
    append_rows(connection, 2, ROWS[2:])
    expected = batches.fetch_records(connection, np.array([4, 0, 3]), ALL_PARTS)
    batch_writer.merge_small_batches(connection, 0)
    assert batches.get_batch_ranges(connection, 0, 5) == [(0, 5)]
    for part, frame in batches.fetch_records(connection, np.array([4, 0, 3]), ALL_PARTS).items():
        assert_frame_equal(frame, expected[part])


def test_ambiguous_date_retains_the_value_parsed_at_scoring(connection):
    append_rows(
        connection, 0, [{"Day": "03/04/2024"}], Roles(ROLES.by_column, {"Day": "day-first"})
    )
    append_rows(
        connection, 1, [{"Day": "04/13/2024"}], Roles(ROLES.by_column, {"Day": "month-first"})
    )
    days = batches.fetch_records(connection, np.arange(2), ("records",))["records"]["Day"]
    assert days.dt.day().to_list() == [3, 13]


def test_iter_batches_skips_unused_record_numbers(connection):
    append_rows(connection, 0, ROWS[:2])
    append_rows(connection, 5, ROWS[2:])
    [(numbers, frames)] = batches.iter_numbered_batches(connection, 1, 7, ("records",))
    assert numbers.tolist() == [1, 5, 6] and frames["records"]["Id"].to_list() == ["B", "C", "D"]
    masked_numbers = batches.mask_deleted(connection, np.array([-1, 1, 2, 5, 8]))
    assert masked_numbers.tolist() == [-1, 1, -1, 5, -1]
