"""The rule hits of a backfill's rows, which can depend on any partition and on stored records.

A hit depends only on the lines of one member, so each bucket of members is checked alone.
"""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import Location, write_atomically
from claimsift.backfill.plan import CORRECTED_FILE, OUTPUT_SETTINGS_FILE, BackfillPlan, load_plan
from claimsift.backfill.planner import open_workspace_snapshot
from claimsift.backfill.shuffle import Blocks, Shuffle, group_rows
from claimsift.explanations.code_descriptions import CodeDescriptions
from claimsift.parsing.code_hashing import hash_column
from claimsift.rules.check import Check
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.store import hash_index, rule_hits
from claimsift.store.arrow_codec import compact_frame, concat_frames, decode_frame, encode_frame
from claimsift.store.reference_tables import read_reference_table
from claimsift.store.rule_hits import Hit
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from claimsift.workspace.rule_hits.evaluation import build_hits, find_matches, list_check_columns
from claimsift.workspace.rule_hits.results import RecordHits
from claimsift.workspace.stored_ids import fetch_record_ids
from claimsift.workspace.stored_lines import StoredLines, iter_lines

_DESCRIPTIONS_FILE = "descriptions.arrow"


def prepare_output_settings(plan: BackfillPlan, rules_path: Path) -> list[Check]:
    """Save the check actions and code descriptions of `rules_path`, and return its checks."""
    checks, descriptions = [], None
    if WorkspaceDirectory(rules_path).has_store:
        with open_workspace_snapshot(rules_path) as (connection, _):
            checks = CheckLoader().load_checks(connection, plan.base_scorer.detector.schema_)
            descriptions = read_reference_table(connection, ReferenceKind.CODE_DESCRIPTIONS)
    settings = {
        "actions": {check.name: str(check.action) for check in checks},
        "has_descriptions": descriptions is not None,
    }
    # The rules or tables may have changed since an interrupted run wrote its output.
    if (path := plan.directory / OUTPUT_SETTINGS_FILE).exists() and any(
        [*settings.values(), *scratch_files.load_json(path).values()]
    ):
        for stale_path in plan.list_paths("output") + plan.list_paths("hits"):
            stale_path.unlink(missing_ok=True)
    if descriptions is not None:
        scratch_files.save_frame(plan.directory / _DESCRIPTIONS_FILE, descriptions)
    scratch_files.save_json(path, settings)
    return checks


def load_partition_hits(plan: BackfillPlan, partition_index: int) -> RecordHits:
    """Return a partition's hits by row index, with the code descriptions."""
    settings = scratch_files.load_json(plan.directory / OUTPUT_SETTINGS_FILE)
    descriptions, hits = CodeDescriptions(), []
    if settings["has_descriptions"]:
        table = scratch_files.load_frame(plan.directory / _DESCRIPTIONS_FILE)
        descriptions = CodeDescriptions(table, plan.base_scorer.detector.schema_)
    if settings["actions"]:
        data = scratch_files.decompress_bytes([plan.get_path("hits", partition_index).read_bytes()])
        hits = [Hit(**json.loads(line)) for line in data.splitlines()]
    return RecordHits.from_hits(settings["actions"], hits, descriptions)


def save_stored_hits(plan: BackfillPlan, workspace_path: Path) -> None:
    """Copy each partition's hits from a workspace that has stored and checked its rows."""
    with open_workspace_snapshot(workspace_path) as (connection, _):
        for index in set(plan.original_partition_indices):
            numbers = plan.load_record_numbers(index)
            hits = _copy_hits_to_rows(rule_hits.read_hits(connection, np.unique(numbers)), numbers)
            write_atomically(plan.get_path("hits", index), _encode_hits(hits))


def build_check_shuffle(plan: BackfillPlan, workspace_path: Path, checks: list[Check]) -> Shuffle:
    """Return the stage that finds each partition's hits as if its new rows were stored.

    The stored lines are saved in chunks, which are the sources with negative indices.
    """
    columns = list_check_columns(checks, plan.base_scorer.detector.schema_)
    with open_workspace_snapshot(workspace_path) as (connection, _):
        chunk_count = _save_stored_lines(connection, plan, columns)
    row_count = plan.initial_record_count + plan.new_row_count
    bucket_count = 1 + row_count // plan.rows_per_bucket
    return Shuffle(
        [*range(-chunk_count, 0), *sorted(set(plan.original_partition_indices))],
        partial(_split_by_member, plan.directory, columns, bucket_count),
        bucket_count,
        partial(_check_bucket, plan.directory),
        plan.list_paths("hits"),
        (checks,),
    )


def _save_stored_lines(connection: Connection, plan: BackfillPlan, columns: list[str]) -> int:
    roles, stop = plan.base_scorer.detector.roles_, plan.initial_record_count
    is_replaced = np.zeros(stop, bool)
    is_replaced[hash_index.read_replaced_numbers(connection, 0, stop)] = True
    is_replaced[scratch_files.load_rows(plan.directory / CORRECTED_FILE, np.int64)] = True
    chunk_count = 0
    for cells, numbers in iter_lines(connection, columns, 0, stop):
        is_current = ~is_replaced[numbers]
        cells, numbers = cells.filter(is_current), numbers[is_current]
        if len(numbers):
            chunk_count += 1
            ids = fetch_record_ids(connection, roles, numbers)
            lines = _build_lines(
                cells, ids, numbers, np.full(len(ids), -1), np.ones(len(ids), bool)
            )
            scratch_files.save_frame(plan.get_path("lines", -chunk_count), lines)
    return chunk_count


def _build_lines(
    cells: pl.DataFrame,
    ids: Sequence[str | None],
    numbers: np.ndarray,
    serials: np.ndarray,
    is_line: np.ndarray,
) -> pl.DataFrame:
    """A row with a serial gets the hits of the line `number`. Only rows with `is_line` are checked.

    The others are stored already, repeat another row or are corrected by one.
    """
    frame = pl.DataFrame({"number": numbers, "serial": serials, "is_line": is_line})
    frame = frame.cast({"number": pl.Int64, "serial": pl.Int64})
    return frame.with_columns(id=pl.Series(ids, dtype=pl.String).fill_null("")).hstack(
        cells.rename(lambda name: f"cell {name}")
    )


def _load_partition_lines(plan: BackfillPlan, index: int, columns: list[str]) -> pl.DataFrame:
    partition = plan.partitions[index]
    serials = partition.first_serial + np.arange(partition.row_count)
    numbers = plan.load_record_numbers(index)
    is_line = numbers < 0
    # New lines are numbered after the stored ones, in the order in which they would be stored.
    numbers = np.where(is_line, plan.initial_record_count + serials, numbers)
    if is_line.any():
        repeats = plan.load_repeats(index)
        repeat_rows = repeats["serial"] - partition.first_serial
        numbers[repeat_rows] = plan.initial_record_count + repeats["original_serial"]
        is_line[repeat_rows] = is_line[plan.find_corrected_rows(index)] = False
    records = partition.load_records(plan.base_scorer.detector.roles_, np.arange(len(serials)))
    return _build_lines(
        records.select_columns(columns), records.get_ids(), numbers, serials, is_line
    )


def _split_by_member(
    plan_directory: Location, columns: list[str], bucket_count: int, source_index: int
) -> Blocks:
    plan = load_plan(plan_directory)
    schema = plan.base_scorer.detector.schema_
    if source_index < 0:
        lines = scratch_files.load_frame(plan.get_path("lines", source_index))
    else:
        lines = _load_partition_lines(plan, source_index, columns)
    keys = np.zeros(len(lines), np.uint64)
    # The life cycle links a provider's lines where there are no members.
    if owner := schema.member or schema.provider:
        keys = hash_column(lines[f"cell {owner}"], schema.roles.get_case_rule(owner))
    for bucket_index, rows in group_rows((keys % np.uint64(bucket_count)).astype(np.int64)):
        yield bucket_index, encode_frame(compact_frame(lines[rows]))


def _check_bucket(
    plan_directory: Location, bucket_index: int, blocks: list[bytes], checks: list[Check]
) -> Blocks:
    if not blocks:
        return
    plan = load_plan(plan_directory)
    schema = plan.base_scorer.detector.schema_
    rows = concat_frames(list(map(decode_frame, blocks)))
    current = rows.filter("is_line").sort("number")
    cells = current.drop("number", "serial", "is_line", "id")
    numbers = current["number"].to_numpy()
    lines = StoredLines(cells.rename(lambda name: name.removeprefix("cell ")), numbers)
    lines = lines.select_in_force(schema)
    hits = build_hits(
        [match for check in checks for match in find_matches(check, lines, schema)],
        lambda requested: current["id"].gather(numbers.searchsorted(requested)).to_list(),
    )
    rows = rows.filter(pl.col("serial") >= 0)
    hits = _copy_hits_to_rows(hits, rows["number"].to_numpy())
    serials = rows["serial"].to_numpy()[[hit.record_number for hit in hits]]
    for index, hit_indices in group_rows(plan.find_partition_indices(serials)):
        row_indices = (serials[hit_indices] - plan.partitions[index].first_serial).tolist()
        pairs = zip(hit_indices, row_indices, strict=True)
        yield index, _encode_hits(hits[i]._replace(record_number=row) for i, row in pairs)


def _copy_hits_to_rows(hits: list[Hit], numbers: np.ndarray) -> list[Hit]:
    """Return the hits of each of `numbers`, with its index as the `record_number`."""
    by_record = RecordHits.from_hits({}, hits).by_record
    rows = np.flatnonzero(np.isin(numbers, list(by_record))).tolist()
    return [hit._replace(record_number=row) for row in rows for hit in by_record[numbers[row]]]


def _encode_hits(hits: Iterable[Hit]) -> bytes:
    lines = (json.dumps(hit._asdict()) + "\n" for hit in hits)
    return scratch_files.compress_bytes("".join(lines).encode())
