"""Auditing the verdicts that corrections remove."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sqlalchemy import Connection

from claimsift.store import cases, schema
from claimsift.store.audit_log import REOPENING_EVENT
from claimsift.store.database import iter_chunks
from claimsift.workspace.writer_state import WriterState


@contextmanager
def log_reopenings(
    connection: Connection, state: WriterState, replaced_numbers: np.ndarray, actor: str
) -> Iterator[None]:
    """Log an event if the block reopens or closes a decided case of `replaced_numbers`.

    The event holds case keys rather than ids, so that erasure need not visit it.
    """
    numbers = replaced_numbers[replaced_numbers >= 0].tolist()
    states = cases.get_case_states(connection, numbers).values() if numbers else ()
    decided_keys = sorted(case.case_key for case in states if case.verdict)
    yield
    verdicts: dict[int, str | None] = {}
    for keys in iter_chunks(decided_keys):
        remaining_cases = cases.find_cases(connection, schema.cases.c.case_key.in_(keys))
        verdicts.update(remaining_cases.select("case_key", "verdict").iter_rows())
    detail = {
        "reopened": [key for key in decided_keys if key in verdicts and not verdicts[key]],
        "closed": [key for key in decided_keys if key not in verdicts],
    }
    if any(detail.values()):
        state.log_event(connection, REOPENING_EVENT, detail, actor)
