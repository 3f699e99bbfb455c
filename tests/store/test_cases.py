import pytest

from claimsift.explanations.reason import VERDICTS_FAMILY, Reason
from claimsift.store import audit_log, cases, events, priorities, removal, schema
from claimsift.store.cases import CaseOrigin, NewCase
from claimsift.store.database import StoreError
from claimsift.store.results import encode_reasons

SIGNAL_REASON = Reason("above_peers", "high for peers", ["费用"])
LEARNED_REASON = Reason("near_confirmed", VERDICTS_FAMILY)


def make_case(record_number, score, /, reasons=(SIGNAL_REASON,), **overrides):
    case = NewCase(
        f"C{record_number}",
        CaseOrigin.SCORE,
        score,
        True,
        None,
        encode_reasons(reasons),
        record_number,
    )
    return case._replace(**overrides)


def make_entity_case(value, score):
    return NewCase(value, CaseOrigin.RULE, score, True, 1200.0, None, entity_column="Provider")


def add_verdict(connection, event, case_id, verdict, previous=None, note=None):
    events.add_event(connection, events.Event(event, 3, "verdicts", 1), f"reviewer {event}")
    case = connection.execute(schema.cases.select().where(schema.cases.c.id == case_id)).first()
    subject = {"case_key": case.case_key, "record_number": case.record_number, "id": case_id}
    entry = subject | {"verdict": verdict, "previous": previous, "note": note}
    cases.add_verdicts(connection, event, [entry])


@pytest.fixture
def store(connection):
    """A connection to a store with three open cases."""
    cases.add_cases(
        connection, [make_case(0, 0.6), make_case(1, 0.9), make_case(2, 0.6, amount=12.5)]
    )
    return connection


def test_queue_is_ordered_by_priority_then_record_number(store):
    assert cases.find_cases(store)["id"].to_list() == ["C1", "C0", "C2"]
    assert cases.find_cases(store, limit=1, offset=1)["id"].to_list() == ["C0"]


def test_empty_result_has_the_same_columns(store):
    assert cases.find_cases(store, ~cases.OPEN).schema == cases.find_cases(store).schema


def test_reranking_keeps_the_score_and_adds_learned_reasons(store):
    priorities.update_priorities(store, [2], [0.95], [[LEARNED_REASON, SIGNAL_REASON]])
    top_case = cases.find_cases(store, limit=1)
    assert top_case["id", "score", "priority"].row(0) == ("C2", 0.6, 0.95)
    assert cases.decode_case_reasons(top_case) == [[SIGNAL_REASON, LEARNED_REASON]]


def test_latest_learned_reason_replaces_the_original_one(connection):
    original = Reason("unlike_cleared", VERDICTS_FAMILY)
    cases.add_cases(connection, [make_case(n, 0.5, [original, SIGNAL_REASON]) for n in (0, 1)])
    priorities.update_priorities(connection, [0, 1], [0.5, 0.5], [[LEARNED_REASON], []])
    expected = [[SIGNAL_REASON, LEARNED_REASON], [SIGNAL_REASON, original]]
    assert cases.decode_case_reasons(cases.find_cases(connection)) == expected


def test_history_keeps_every_verdict_with_its_actor(store):
    add_verdict(store, 1, "C1", "normal", note="checked\0")
    add_verdict(store, 2, "C1", "anomalous", previous="normal")
    assert [
        (entry["verdict"], entry["previous"], entry["actor"], entry["note"])
        for entry in cases.get_subject_verdicts(store, [1])
    ] == [
        ("normal", None, "reviewer 1", "checked\ufffd"),
        ("anomalous", "normal", "reviewer 2", None),
    ]
    assert cases.count_by_verdict(store) == {"open": 2, "anomalous": 1, "normal": 0, "unsure": 0}


def test_withdrawal_deletes_only_a_case_that_a_reviewer_opened(store):
    reviewer_case = make_case(3, 0.1, flagged=False, verdict="normal", origin=CaseOrigin.REVIEWER)
    [deleted_key] = cases.add_cases(store, [reviewer_case])
    add_verdict(store, 1, "C1", "normal")
    add_verdict(store, 2, "C1", None, previous="normal")
    add_verdict(store, 3, "C3", None, previous="normal")
    states = cases.get_case_states(store, [1, 3])
    assert {record_number: state.verdict for record_number, state in states.items()} == {1: None}
    assert cases.add_cases(store, [make_case(4, 0.5)]) != [deleted_key]


def test_entity_cases_accept_verdicts_and_are_ignored_by_record_queries(store):
    def run_record_queries():
        return (
            cases.find_cases(store).rows(),
            cases.get_case_summaries(store).rows(),
            cases.get_open_record_numbers(store, 0, 10).tolist(),
            cases.count_by_verdict(store),
            cases.get_verdict_history(store),
            audit_log.get_verdict_events_after(store, 0).rows(),
        )

    expected = run_record_queries()
    subjects = [("P1", 0.7), ("P2", 0.99), ("P2", 0.8)]
    keys = cases.add_cases(store, [make_entity_case(*subject) for subject in subjects])
    add_verdict(store, 1, "P1", "anomalous", note="referred")
    assert cases.find_entity_cases(store, "Provider")[
        "case_key", "id", "origin", "verdict"
    ].rows() == [
        (keys[1], "P2", "rule", None),
        (keys[2], "P2", "rule", None),
        (keys[0], "P1", "rule", "anomalous"),
    ]
    assert [entry["note"] for entry in cases.get_case_verdicts(store, keys[0])] == ["referred"]
    assert run_record_queries() == expected

    removal.remove_cases(store, keys[:1])
    assert cases.find_entity_cases(store, "Provider")["id"].to_list() == ["P2", "P2"]
    [entry] = cases.get_case_verdicts(store, keys[0])
    assert (entry["id"], entry["note"]) == ("[erased]", None)


@pytest.mark.parametrize("overrides", [{"record_number": None}, {"entity_column": "Provider"}])
def test_case_requires_exactly_one_subject(database, overrides):
    with pytest.raises(StoreError, match="cases_subject"), database.begin_write() as connection:
        cases.add_cases(connection, [make_case(0, 0.5, **overrides)])
