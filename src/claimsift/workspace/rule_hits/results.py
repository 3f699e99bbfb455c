"""Applying hits to scoring results, for output. The stored results do not depend on any rule."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.rules.check import CheckAction
from claimsift.store import batches, cases, rule_hits
from claimsift.store.profiles import StoredFinding
from claimsift.store.results import RESULT_COLUMNS
from claimsift.store.rule_hits import Hit, build_hit_summary
from claimsift.workspace.code_descriptions import load_code_descriptions
from claimsift.workspace.reason_text import render_encoded_reasons, render_result_reasons

RULE_HITS_COLUMN, SUPPRESSED_COLUMN = "rule_hits", "suppressed_by"

_get_rule_and_reasons = attrgetter("rule", "reasons")


class RecordHits(NamedTuple):
    """The hits of some records, and the `CheckAction` of every active rule by name."""

    actions: Mapping[str, str]
    by_record: Mapping[int, list[Hit]]
    descriptions: CodeDescriptions = NO_DESCRIPTIONS

    @classmethod
    def from_hits(
        cls,
        actions: Mapping[str, str],
        hits: Sequence[Hit],
        descriptions: CodeDescriptions = NO_DESCRIPTIONS,
    ) -> Self:
        by_record = defaultdict(list)
        for hit in sorted(hits, key=lambda hit: hit.rule):
            by_record[hit.record_number].append(hit)
        return cls(actions, dict(by_record), descriptions)

    @classmethod
    def read(cls, connection: Connection, numbers: Sequence[int] | np.ndarray | None) -> Self:
        """Return the stored hits of the records `numbers`, or of all records."""
        if not (actions := rule_hits.read_rule_actions(connection)):
            return cls({}, {})
        hits = rule_hits.read_hits(connection, numbers)
        return cls.from_hits(actions, hits, load_code_descriptions(connection))

    def get_suppressed_mask(self, numbers: np.ndarray) -> np.ndarray:
        suppressed = [
            n for n, hits in self.by_record.items() if any(h.is_suppression for h in hits)
        ]
        return np.isin(numbers, suppressed) if suppressed else np.zeros(len(numbers), bool)

    def count_flagged(self, flagged: np.ndarray, numbers: np.ndarray) -> int:
        """Return the count of the `flagged` records among `numbers` that no rule suppresses."""
        if self.by_record:
            flagged = flagged & ~self.get_suppressed_mask(numbers)
        return int(np.count_nonzero(flagged))

    def summarize_counts(self) -> dict[str, Any]:
        """Return `rule_hits` and `suppressed` as in a status, or nothing without active rules."""
        hits = [hit for record_hits in self.by_record.values() for hit in record_hits]
        counts = Counter(hit.rule for hit in hits)
        suppressed_count = len({hit.record_number for hit in hits if hit.is_suppression})
        return build_hit_summary(self.actions, counts, suppressed_count)

    def apply_to_result(self, result: dict[str, Any], number: int) -> dict[str, Any]:
        """Return one record's `result`, which has `flagged` and rendered `reasons`, with its hits.

        With any active rule it gains `rule_hits`, and with a `suppress` rule `suppressed_by`. A
        suppression withdraws the flag and its reasons. The other hits' reasons come first.
        """
        if not self.actions:
            return result
        hits = self.by_record.get(number, ())
        flags = [hit for hit in hits if not hit.is_suppression]
        suppressions = [hit.rule for hit in hits if hit.is_suppression]
        reasons = [
            text for hit in flags for text in render_encoded_reasons(hit.reasons, self.descriptions)
        ]
        if not suppressions:
            reasons += [text for text in result["reasons"] if text not in reasons]
        result = result | {
            "flagged": result["flagged"] and not suppressions,
            "reasons": reasons,
            RULE_HITS_COLUMN: [hit.rule for hit in flags],
        }
        if CheckAction.SUPPRESS in self.actions.values():
            result[SUPPRESSED_COLUMN] = suppressions
        return result

    def apply_to_frame(self, results: pl.DataFrame, numbers: np.ndarray) -> pl.DataFrame:
        """Like `apply_to_result`, for a frame with a row for each of `numbers`."""
        if not self.actions:
            return results
        rows = np.flatnonzero(np.isin(numbers, list(self.by_record)))
        originals = zip(numbers[rows].tolist(), results["reasons"][rows].to_list(), strict=True)
        # The first element stands for each record without a hit. Most others repeat an earlier one.
        updated = [self.apply_to_result({"flagged": False, "reasons": []}, -1)]
        index_by_key: dict[tuple[object, ...], int] = {}
        row_indices = []
        for number, reasons in originals:
            key = (*reasons, *map(_get_rule_and_reasons, self.by_record[number]))
            if key not in index_by_key:
                index_by_key[key] = len(updated)
                updated.append(self.apply_to_result({"flagged": False, "reasons": reasons}, number))
            row_indices.append(index_by_key[key])
        indices = np.zeros(len(results), np.uint32)
        indices[rows] = row_indices
        columns = {
            name: _build_list_column([result[name] for result in updated]).gather(indices)
            for name in updated[0]
            if name != "flagged"
        }
        return results.with_columns(
            flagged=pl.col("flagged") & ~pl.lit(pl.Series(self.get_suppressed_mask(numbers))),
            reasons=columns.pop("reasons").zip_with(pl.Series(indices > 0), results["reasons"]),
            **columns,
        )


NO_HITS = RecordHits({}, {})


def insert_hit_lines(
    connection: Connection, case_rows: pl.DataFrame, findings: Mapping[int, StoredFinding]
) -> pl.DataFrame:
    """Return `case_rows` with each hit group followed by its unreviewed lines, if not yet listed.

    `findings` are those of `case_rows`. An added row has its record's result and numbers only.
    """
    listed = case_rows.with_row_index("order")
    groups = [
        pl.DataFrame({"subject_number": stored.finding.record_numbers}).with_columns(order=order)
        for order, number in enumerate(case_rows["subject_number"])
        if (stored := findings.get(number)) and stored.rule and stored.is_current
    ]
    if not groups:
        return case_rows
    reviewed = cases.get_case_summaries(connection, ~cases.OPEN)["record_number"]
    lines = pl.concat(groups).unique("subject_number", keep="first", maintain_order=True)
    lines = lines.filter(~pl.col("subject_number").is_in([*reviewed, *listed["subject_number"]]))
    if lines.is_empty():
        return case_rows
    numbers = lines["subject_number"].to_numpy()
    results = render_result_reasons(
        batches.fetch_records(connection, numbers, ("results",))["results"],
        load_code_descriptions(connection),
    )
    lines = lines.hstack(results[RESULT_COLUMNS]).with_columns(record_number=numbers)
    rows = pl.concat([listed, lines], how="diagonal_relaxed")
    return rows.sort("order", maintain_order=True).drop("order")


def _build_list_column(lists: Sequence[list[str]]) -> pl.Series:
    # Polars splits strings far faster than it converts Python lists. No text contains NUL.
    joined = ["\0".join(texts) or None for texts in lists]
    return pl.Series(joined, dtype=pl.String).str.split("\0").fill_null([])
