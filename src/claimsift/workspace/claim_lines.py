"""Numbering the lines and adjustments of a claim that have one id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.adjustments import OUTCOMES, REPLACEMENTS, Adjustment, classify_records
from claimsift.records.record_columns import get_comparable_values
from claimsift.records.records import Records
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Role
from claimsift.workspace.id_conflicts import find_source_types

# A row corrects only a line of its own stage in the claim's life cycle.
ORIGINAL, REPLACEMENT, CANCELLATION = range(3)
NETTED_SOURCE_TYPES = ("837", "835")


class ClaimLine(NamedTuple):
    """The hashes by which two rows of one claim are compared. 0 is a missing value."""

    party: int  # the member, or the provider in a table without members
    stage: int
    date: int
    procedure: int
    provider: int
    amount: int
    codes: tuple[int, ...]
    digest: int
    is_netted: bool  # whether it is an X12 line whose payments are already netted

    @property
    def service(self) -> tuple[int, int, int]:
        return self.stage, self.date, self.procedure


def compute_stages(records: Records, schema: ClaimSchema) -> np.ndarray:
    if (is_netted := find_source_types(records, NETTED_SOURCE_TYPES)).any():
        # An 835 changes a netted line's status and amount, and never its stage.
        codes = to_text_column(records.get_column("frequency_code"))
        stages = codes.replace_strict({"7": REPLACEMENT, "8": CANCELLATION}, default=ORIGINAL)
        stages = stages.to_numpy() * find_source_types(records, ["837"])
        return np.where(is_netted, stages, _compute_stages_by_kind(records, schema))
    return _compute_stages_by_kind(records, schema)


def _compute_stages_by_kind(records: Records, schema: ClaimSchema) -> np.ndarray:
    kinds = classify_records(records, schema)
    # A status such as "denied" updates a line, whose stage its other cells give.
    if (is_outcome := np.isin(kinds, OUTCOMES)).any():
        kinds[is_outcome] = classify_records(records, replace(schema, status=None))[is_outcome]
    return np.select(
        [kinds >= Adjustment.REVERSAL, np.isin(kinds, REPLACEMENTS)], [CANCELLATION, REPLACEMENT]
    )


def build_claim_lines(records: Records, schema: ClaimSchema) -> list[ClaimLine]:
    def get_values(column: str | None) -> list[int]:
        return get_comparable_values(records, column).tolist()

    roles = records.roles
    # Under one line number, another code corrects the line and does not add one.
    code_roles = (Role.ENTITY,) if schema.line else (Role.ENTITY, Role.CODE)
    code_indices = [
        roles.column_indices[name]
        for name in roles.get_columns(*code_roles)
        if name not in roles.joined_columns
    ]
    columns = schema.start_date, schema.procedure, schema.provider, schema.paid_amount
    return list(
        map(
            ClaimLine,
            get_values(schema.member or schema.provider),
            compute_stages(records, schema).tolist(),
            *map(get_values, columns),
            map(tuple, records.codes[:, code_indices].tolist()),
            records.digests.tolist(),
            find_source_types(records, NETTED_SOURCE_TYPES).tolist(),
            strict=True,
        )
    )


def assign_claim_lines(
    rows: Sequence[ClaimLine], lines: list[ClaimLine], schema: ClaimSchema, accept_corrections: bool
) -> list[int]:
    """Return the id suffix of each of one claim's `rows`, or 0, and put them into its `lines`.

    `rows` come from one file or request, and `lines` are the current versions of the earlier ones.
    With `accept_corrections`, a lone row corrects a claim of one line whatever its service.
    """
    stages = {line.stage for line in (*rows, *lines)}
    indices = [0] * len(rows)
    if all(line.is_netted for line in (*rows, *lines)):
        stage_order = list(dict.fromkeys(line.stage for line in (*lines, *rows)))
        indices = [stage_order.index(row.stage) for row in rows]
    elif len(rows) == len(lines) == len(stages) == 1:
        can_add_line = schema.parties and schema.record_noun == "claim" and not schema.line
        if can_add_line and not accept_corrections and _is_further_line(rows[0], lines[0]):
            indices = [1]
    # Without a party, only an adjustment shows that rows with one id belong together.
    elif schema.parties or stages != {ORIGINAL}:
        indices = _match_lines(rows, lines)
    for index, row in sorted(dict(zip(indices, rows, strict=True)).items()):
        lines[index : index + 1] = [row]
    return [index and index + 1 for index in indices]


def _is_further_line(row: ClaimLine, line: ClaimLine) -> bool:
    """Whether `row` has another date or procedure than `line`, and does not conflict with it."""
    service_changes = _is_different(row.date, line.date) + _is_different(
        row.procedure, line.procedure
    )
    change_count = service_changes + _is_different(row.provider, line.provider)
    is_conflict = _is_different(row.party, line.party) or (
        change_count >= 2 and _is_different(row.amount, line.amount)
    )
    return service_changes > 0 and not is_conflict


def _is_different(first: int, second: int) -> bool:
    return 0 != first != second != 0


def _match_lines(rows: Sequence[ClaimLine], stored_lines: Sequence[ClaimLine]) -> list[int]:
    """Return the line index of each of one claim's `rows`. New lines follow `stored_lines`.

    Rows share an index if they are equal, or if they differ only in amounts and numbers, which
    makes the later one a correction. If the claim has a reversal or void, every row is a line of
    its own, so that their amounts add up.
    """
    if len({row.party for row in rows} - {0}) > 1:
        return [0] * len(rows)
    has_reversal = any(line.stage == CANCELLATION for line in (*rows, *stored_lines))

    identities: list[object] = [
        index if has_reversal else (row.service, row.codes) for index, row in enumerate(rows)
    ]
    unmatched = dict(zip(identities, rows, strict=True))
    available, indices = dict(enumerate(stored_lines)), {}
    # From the closest match to the loosest. The last selects another party's line, so that the
    # caller detects the conflict.
    for is_match in (
        lambda row, line: row.digest == line.digest,
        lambda row, line: (
            not has_reversal and (row.service, row.codes) == (line.service, line.codes)
        ),
        lambda row, line: not has_reversal and row.service == line.service,
        lambda row, line: _is_different(row.party, line.party),
    ):
        for identity, row in list(unmatched.items()):
            index = next((index for index, line in available.items() if is_match(row, line)), None)
            if index is not None:
                indices[identity] = index
                del available[index], unmatched[identity]
    indices |= {identity: index for index, identity in enumerate(unmatched, len(stored_lines))}
    return [indices[identity] for identity in identities]
