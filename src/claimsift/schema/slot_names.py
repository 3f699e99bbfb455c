"""The names of the numbered columns in which a wide claim table holds several lines."""

import re
from collections.abc import Collection

from claimsift.errors import InputError
from claimsift.schema.column_names import format_names, match_columns
from claimsift.schema.name_heuristics import (
    SERVICE_CODE_PATTERN,
    ColumnNameCategory,
    categorize_name,
    get_name_stem,
)
from claimsift.schema.roles import Roles

LINE_COLUMN = "claim_line_number"

# The slot number is the last number in a name, as in HCPCS_CD_2, or the first, as in L2_Mod1.
SLOT_NAME_PATTERNS = (
    re.compile(r"(?s)(.*?)(?<!\d)(\d{1,3})(\D*+)"),
    re.compile(r"(?s)(\D*+)(\d{1,3})(?!\d)(.*)"),
)


def get_line_name(match: re.Match[str]) -> str:
    """Return a match of one of `SLOT_NAME_PATTERNS` without its slot number."""
    return (match[1].rstrip(" _-.#") + match[3]).strip(" _-.")


def is_service_name(name: str) -> bool:
    return bool(re.search(SERVICE_CODE_PATTERN, get_name_stem(name)))


def reject_wide_record(names: Collection[str], roles: Roles) -> None:
    """Raise `InputError` if `roles` describe lines, and a record with `names` has line slots."""
    if LINE_COLUMN not in roles.by_column or LINE_COLUMN in names:
        return
    known_names = match_columns(roles.by_column, names)
    line_names = {
        name: get_line_name(match)
        for name in names
        if name not in known_names and (match := SLOT_NAME_PATTERNS[0].fullmatch(name))
    }
    services = [name for name, line_name in line_names.items() if is_service_name(line_name)]
    if services and ColumnNameCategory.AMOUNT in map(categorize_name, line_names.values()):
        raise InputError(
            f"The record has numbered line slots, such as {format_names(sorted(services)[:2])}, "
            "but the detector was fitted on one record for each line. Send each used slot as a "
            f"record, with unnumbered names and {LINE_COLUMN!r}, or scan or upload the file."
        )
