"""The letter case formats of a refit, which recomputes every hash and so may change them."""

from sqlalchemy import Connection

from claimsift.parsing.letter_case import CaseRule, infer_case_rule
from claimsift.schema.roles import CASE_INSENSITIVE, CASE_SENSITIVE, Role, Roles
from claimsift.store import batches
from claimsift.store.arrow_codec import concat_frames

_SAMPLE_ROWS = 20_000


def update_case_formats(connection: Connection, roles: Roles, stop: int) -> Roles:
    """Return `roles` with the case formats inferred from the last records numbered below `stop`.

    `CASE_INSENSITIVE` describes the hashes that version 0.2.0 stored, so it is dropped.
    """
    formats = {name: value for name, value in roles.formats.items() if value != CASE_INSENSITIVE}
    runs = batches.iter_numbered_batches(
        connection, max(stop - _SAMPLE_ROWS, 0), stop, ("records",)
    )
    if frames := [parts["records"] for _, parts in runs]:
        sample = concat_frames(frames)
        for name in roles.get_columns(Role.ID, Role.ENTITY):
            if name in sample and infer_case_rule(sample[name]) is CaseRule.SENSITIVE:
                formats[name] = CASE_SENSITIVE
    return Roles.from_state(roles.to_state() | {"spellings": formats})
