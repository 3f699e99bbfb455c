"""Running checks on numbered lines, and building the hits to store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.rules.check import Check, CheckAction
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store.results import encode_reasons
from claimsift.store.rule_hits import Hit
from claimsift.workspace.stored_lines import StoredLines, list_line_columns


@dataclass(slots=True, eq=False)
class ReasonInputs:
    """The arguments of `Check.build_reason`. Matches with the same reason share one instance."""

    hit: dict[str, Any]
    line: dict[str, Any]


class Match(NamedTuple):
    """A row of `Check.find_hits`, with record numbers in place of row indices."""

    check: Check
    record_number: int
    related_number: int | None
    amount: float | None
    provider: str
    reason_inputs: ReasonInputs

    def compute_fingerprint(self) -> int:
        """Hash what can differ between two matches of one check and one record."""
        inputs = self.reason_inputs
        return hash(repr((self.related_number, self.amount, inputs.hit["detail"], inputs.line)))


def list_check_columns(checks: Iterable[Check], schema: ClaimSchema) -> list[str]:
    """Return the columns that `checks`, the life cycle and the hit groups need."""
    names = [name for check in checks for name in check.list_columns(schema)]
    return (
        list_line_columns(schema, [*names, *schema.roles.id_columns])
        or list(schema.roles.by_column)[:1]
    )


def find_matches(check: Check, lines: StoredLines, schema: ClaimSchema) -> list[Match]:
    frame, numbers, _ = lines.select_for_check(check, schema)
    if not len(numbers) or (found := check.find_hits(frame, schema)).is_empty():
        return []
    rows = found["row"].to_numpy()
    providers = frame[schema.provider][rows].fill_null("") if schema.provider else [""] * len(rows)
    cells = [frame[name][rows] for name in check.list_reason_columns(schema) if name in frame]
    columns = (
        [check] * len(rows),
        numbers[rows].tolist(),
        [None if row is None else int(numbers[row]) for row in found["related_row"]],
        [amount if amount is not None and isfinite(amount) else None for amount in found["amount"]],
        providers,
        _share_reason_inputs(found, cells),
    )
    return list(map(Match._make, zip(*columns, strict=True)))


def build_hits(matches: Sequence[Match], get_ids: Callable[[np.ndarray], list[str]]) -> list[Hit]:
    """Return the hit of each match. `get_ids` returns the ids of ascending record numbers."""
    numbers = sorted({m.related_number for m in matches if m.related_number is not None})
    ids: dict[int | None, str] = {}
    if numbers:
        ids.update(zip(numbers, get_ids(np.array(numbers)), strict=True))

    @cache
    def encode_reason(check: Check, inputs: ReasonInputs, related_number: int | None) -> str | None:
        related_id = ids.get(related_number)
        return encode_reasons([check.build_reason(inputs.hit, inputs.line, related_id)])

    return [
        Hit(
            number,
            check.name,
            check.action == CheckAction.SUPPRESS,
            amount,
            related_number,
            encode_reason(check, inputs, related_number),
        )
        for check, number, related_number, amount, _, inputs in matches
    ]


def _share_reason_inputs(found: pl.DataFrame, cells: list[pl.Series]) -> list[ReasonInputs]:
    """Return the inputs for each row of `found`, converting only the distinct ones to Python."""
    columns = enumerate([found["detail"], found["related_row"], *cells])
    hashes = pl.DataFrame({str(index): column for index, column in columns}).hash_rows()
    _, rows, indices = np.unique(hashes.to_numpy(), return_index=True, return_inverse=True)
    lines = pl.DataFrame(cells)[rows].to_dicts() if cells else [{}] * len(rows)
    distinct = list(map(ReasonInputs, found[rows].to_dicts(), lines, strict=True))
    return [distinct[index] for index in indices.tolist()]
