"""An in-memory copy of the cases and a few columns of every record, so no page scans a table."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import render_reason
from claimsift.parsing.code_hashing import hash_values
from claimsift.parsing.letter_case import CaseRule
from claimsift.profiles.results import Finding
from claimsift.queries.entity_ranking import ValueCounts
from claimsift.queries.finding_index import EMPTY_FINDING_INDEX, FindingIndex
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.roles import Roles
from claimsift.store import cases

OPEN = "open"


@dataclass(frozen=True)
class ReadModel:
    """A snapshot of the workspace.

    Attributes
    ----------
    settings : dict
        The stored settings. Empty until the first load.
    last_event : int
        The number of the last event that the snapshot includes.
    is_current : ndarray of bool
        By record number, whether the record is stored and not replaced by a correction.
    columns : dict of str to ndarray
        By record number: float32 for numbers, float64 days since 1970 for the start date, and
        hashes for codes and entities, where 0 is a missing value.
    entity_counts : dict of str to ValueCounts
        The record count of each value of each entity column.
    cases : DataFrame
        Sorted by `record_number`, with `score`, `flagged`, `amount`, `verdict`, `verdict_event`,
        `family_scores`, `families` (of its signals' reasons), `search_text` (the id and those
        reasons), `learned_text` (the reasons from verdicts when it was scored, which re-ranking may
        have replaced), `topic_hash` (of the first reason) and `claim_hash` (of the claim id and
        member, or null). It has the cases of records only, including those that are folded into
        one of `findings`.
    """

    settings: dict[str, Any]
    last_event: int = 0
    is_current: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    entity_counts: dict[str, ValueCounts] = field(default_factory=dict)
    cases: pl.DataFrame = field(default_factory=pl.DataFrame)
    findings: FindingIndex = EMPTY_FINDING_INDEX

    @cached_property
    def roles(self) -> Roles:
        return Roles.from_state(self.settings["roles"])

    @cached_property
    def schema(self) -> ClaimSchema:
        return ClaimSchema.from_state(self.settings["claim_schema"])

    @cached_property
    def case_numbers(self) -> np.ndarray:
        return self.cases["record_number"].to_numpy()

    @cached_property
    def is_queued(self) -> pl.Series:
        """A mask of `cases` that leaves out the open ones that are folded or suppressed."""
        hidden_numbers = [*self.findings.folded, *self.findings.suppressed]
        return (
            ~self.cases["record_number"].is_in(hidden_numbers) | self.cases["verdict"].is_not_null()
        )

    @cached_property
    def folded_cases(self) -> dict[int, int]:
        """The finding number of each open case that is folded, by record number."""
        numbers = self.cases["record_number"].filter(~self.is_queued)
        folded = self.findings.folded
        return {number: folded[number] for number in numbers if number in folded}

    @cached_property
    def queue(self) -> pl.DataFrame:
        """The `subject_number`, `amount` and `verdict` of the queued `cases`, then the findings."""
        columns = pl.col("record_number").alias("subject_number"), "amount", "verdict"
        return pl.concat(
            [self.cases.select(columns).filter(self.is_queued), self.findings.to_frame()]
        )

    @cached_property
    def case_counts(self) -> dict[str, int]:
        """The number of cases of the queue in each state."""
        return count_by_state(self.queue["verdict"])

    def find_claim_cases(self, subject_numbers: Collection[int]) -> set[int]:
        """Return `subject_numbers` with the cases of the other lines of their claims."""
        numbers, claims = self.cases["record_number"], self.cases["claim_hash"]
        selected_claims = claims.filter(numbers.is_in(list(subject_numbers)))
        return {*subject_numbers, *numbers.filter(claims.is_in(selected_claims.implode()))}

    def find_open_siblings(self, subject_number: int) -> list[int]:
        """Return the open cases of the other lines of this case's claim."""
        numbers = sorted(self.find_claim_cases([subject_number]) - {subject_number})
        numbers = [number for number in numbers if number not in self.findings.suppressed]
        states = self.get_case_states(numbers)
        return [number for number, state in zip(numbers, states, strict=True) if state == OPEN]

    def has_subject(self, subject_number: int) -> bool:
        return subject_number in self.findings.by_subject or self.has_current_record(subject_number)

    def select_current_records(self, record_numbers: np.ndarray) -> np.ndarray:
        numbers = record_numbers[record_numbers < len(self.is_current)]
        return numbers[self.is_current[numbers]]

    def get_paid_amounts(self, record_numbers: np.ndarray) -> np.ndarray:
        """Return the paid amount of each record, or 0 if it is not current."""
        if (column := self.schema.paid_amount) is None:
            return np.zeros(len(record_numbers))
        is_current = self.is_current.take(record_numbers, mode="clip")
        is_current &= record_numbers < len(self.is_current)
        return np.where(is_current, self.columns[column].take(record_numbers, mode="clip"), 0)

    def is_finding_about(self, finding: Finding, column: str, value: str) -> bool:
        """Whether `finding` names the entity `value` of `column`, as subject or partner."""
        if not column or finding.column != column:
            return False
        texts = [value, finding.value, *finding.partner_values]
        hashes = hash_values(texts, self.roles.get_lookup_rule(column))
        return hashes[0] in hashes[1:]

    def has_current_record(self, record_number: int) -> bool:
        return 0 <= record_number < len(self.is_current) and bool(self.is_current[record_number])

    def hash_value(self, column: str, value: str | None) -> np.ndarray:
        """Return an array of one element: `value` as `columns[column]` encodes it."""
        is_entity = column in self.schema.entities
        case_rule = self.roles.get_lookup_rule(column) if is_entity else CaseRule.INSENSITIVE
        return hash_values([value], case_rule).astype(self.columns[column].dtype)

    def find_records(self, column: str, value_hash: int) -> np.ndarray:
        """Return the numbers of the current records with `value_hash`; 0 matches no record."""
        if not value_hash:
            return np.zeros(0, int)
        record_numbers = np.flatnonzero(self.columns[column] == value_hash)
        return record_numbers[self.is_current[record_numbers]]

    def get_case_states(self, record_numbers: np.ndarray | list[int]) -> list[str | None]:
        """Return each record's verdict, `OPEN` if it has none, or None if it is not a case."""
        case_numbers, verdicts = self.case_numbers, self.cases["verdict"]
        indices = np.searchsorted(case_numbers, record_numbers).tolist()
        return [
            (verdicts[index] or OPEN)
            if index < len(case_numbers) and case_numbers[index] == number
            else None
            for number, index in zip(record_numbers, indices, strict=True)
        ]


def count_by_state(verdicts: pl.Series) -> dict[str, int]:
    return {OPEN: verdicts.null_count()} | {
        verdict: int((verdicts == verdict).sum()) for verdict in cases.VERDICTS
    }


def build_search_text(reasons: Iterable[Reason]) -> str:
    return "\n".join(map(render_reason, reasons)).lower()
