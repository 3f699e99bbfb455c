"""The lines of a sampled claim, for its reviewer."""

from typing import Any

from claimsift.queries.claim_detail import get_claim_lines
from claimsift.workspace.reader import WorkspaceReader


def list_claim_lines(reader: WorkspaceReader, scope_numbers: list[int]) -> list[dict[str, Any]]:
    """Return the states of `get_claim_lines`, each with its `record` and `is_in_scope`.

    `scope_numbers` are the record numbers of one claim's lines in an investigation's frame.
    """
    if not scope_numbers:
        return []
    states, records = get_claim_lines(reader, scope_numbers[0])
    return [
        line | {"record": record, "is_in_scope": line["record_number"] in scope_numbers}
        for line, record in zip(states.to_dicts(), records.to_dicts(), strict=True)
    ]
