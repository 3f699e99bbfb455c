import numpy as np
import polars as pl

from claimsift.store import events, lookup_tables, stored_settings, submissions


def test_write_settings_overwrites_only_the_named_settings(connection):
    stored_settings.write_settings(connection, budget=0.02, roles={"金额": "amount"})
    stored_settings.write_settings(connection, budget=0.05)
    assert stored_settings.read_settings(connection) == {
        "budget": 0.05,
        "roles": {"金额": "amount"},
    }


def test_events_are_returned_in_order(connection):
    expected = [events.Event(number, 10 * number, "budget", number / 10) for number in (1, 2, 3)]
    for event in expected:
        events.add_event(connection, event, "reviewer")
    assert events.get_last_event_number(connection) == 3
    assert events.get_events_after(connection, 1) == expected[1:]


def test_submission_record_numbers_round_trip(connection):
    numbers = np.random.default_rng(0).permutation(5000) + 2**33
    submissions.add_submissions(
        connection, {"key": submissions.StoredSubmission("content", numbers, "a.csv")}, "reviewer"
    )
    stored = submissions.find_submissions(connection, ["key", "other"])
    assert list(stored) == ["key"]
    assert stored["key"].record_numbers.tolist() == numbers.tolist()


def test_write_lookup_tables_replaces_all_tables(connection):
    members = pl.DataFrame({"Member": ["007", None]})
    lookup_tables.write_lookup_tables(
        connection, [("old.csv", members.head(1), None), ("other.csv", members, None)]
    )
    lookup_tables.write_lookup_tables(connection, [("members.csv", members, {"key": None})])
    [(name, frame, settings)] = lookup_tables.read_lookup_tables(connection)
    assert (name, frame.rows(), settings) == ("members.csv", members.rows(), {"key": None})
