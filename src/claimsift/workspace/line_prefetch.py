"""Resolving and profiling the lines that a file will leave in force, while the file is scored."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from claimsift.records.life_cycle import classify_frame
from claimsift.records.line_links import LineLinks, build_links
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.workspace import profiling
from claimsift.workspace.external_sort import InMemoryRecords
from claimsift.workspace.identity import IdentityPlan
from claimsift.workspace.stored_lines import (
    StoredLines,
    concat_lines,
    list_line_columns,
    read_current_lines,
)
lazy from claimsift.profiles.line_table import encode_lines, list_profile_columns
lazy from claimsift.profiles.profiler import compute_profiles


class ResolvedLines(NamedTuple):
    """All current lines, those in force, and the links of all if any is an adjustment."""

    current: StoredLines
    in_force: StoredLines
    links: LineLinks | None


class LinePrefetch(NamedTuple):
    """What the life cycle, the checks and the profiles would load once the file is stored."""

    lines: Future[ResolvedLines]
    profile_update: Future[profiling.ProfileUpdate]


def start_line_prefetch(
    connection: Connection,
    schema: ClaimSchema,
    source: InMemoryRecords,
    plan: IdentityPlan,
    first_number: int,
    extra_columns: list[str],
) -> LinePrefetch:
    """Read the stored lines, and continue on another thread, which does not use `connection`.

    The `plan`'s new rows of `source` are about to be numbered from `first_number`.
    """
    columns = list_line_columns(schema, [*list_profile_columns(schema), *extra_columns])
    stored_lines = read_current_lines(connection, columns, 0, first_number)
    numbers = first_number + np.arange(len(plan.new_rows))
    version = profiling.StoreVersion.read_current(connection)
    version = version._replace(record_count=first_number + len(numbers))
    minutes = profiling.read_procedure_minutes(connection)

    def resolve_lines() -> ResolvedLines:
        new_lines = StoredLines(source.select_columns(columns)[plan.new_rows], numbers)
        lines = concat_lines([stored_lines, new_lines], columns, plan.replaced_numbers)
        if not classify_frame(lines.frame, schema).any():
            return ResolvedLines(lines, lines, None)
        links = build_links(lines.frame, schema)
        return ResolvedLines(lines, lines.select_in_force(schema, links), links)

    def compute_update() -> profiling.ProfileUpdate:
        lines = resolved.result().in_force
        table = encode_lines(lines.frame, lines.numbers, schema)
        return profiling.ProfileUpdate(version, compute_profiles(table, minutes))

    executor = ThreadPoolExecutor(1, "claimsift-profiles")
    resolved = executor.submit(resolve_lines)
    prefetch = LinePrefetch(resolved, executor.submit(compute_update))
    executor.shutdown(wait=False)
    return prefetch
