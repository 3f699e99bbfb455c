"""Linking a backfill's X12 and FHIR files with each other and the store, before partitioning.

Each input file is otherwise read by a task of its own, which sees neither.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import (
    Downloads,
    Location,
    S3Path,
    get_file_version,
    open_upload_path,
)
from claimsift.backfill.planner import open_workspace_snapshot
from claimsift.io.batching import BatchReader
from claimsift.io.claim_files import has_claim_files
from claimsift.io.write import TableWriter
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.scan import ScanOptions
from claimsift.workspace.stored_claims import StoredClaimLines

_BATCH_ROWS = 100_000
# Objects with these names are not downloaded to find out whether they hold claims.
_TABLE_SUFFIXES = (".parquet", ".csv", ".csv.gz", ".tsv", ".tsv.gz")


def stage_claim_files(
    paths: Sequence[Location], scan: ScanOptions, workspace_path: Path, scratch_directory: Location
) -> tuple[list[Location], list[str]]:
    """Return `paths` with one Parquet file in place of the claim files, and their notes."""
    if not (claim_paths := [path for path in paths if _is_claim_file(path, scan)]):
        return list(paths), []
    with Downloads() as downloads, ExitStack() as stack:
        local_paths = list(map(downloads.fetch_file, claim_paths))
        reader = BatchReader(local_paths[0], scan.read_options, _BATCH_ROWS)
        reader.stream.paths = local_paths
        revision = None
        if WorkspaceDirectory(workspace_path).has_store:
            connection, state = stack.enter_context(open_workspace_snapshot(workspace_path))
            reader.stream.stored_claims = StoredClaimLines(connection, scan.source_name)
            revision = state.offset
        versions = [(path, get_file_version(path)) for path in claim_paths]
        fingerprint = scratch_files.compute_fingerprint(
            *versions, revision, scan.source_name, repr(scan.read_options)
        )
        staged_path = scratch_directory / f"claims-{fingerprint}.parquet"
        notes_path = scratch_directory / f"claims-{fingerprint}.json"
        # An interrupted run's file is reused, so that the tasks that have read it are too.
        if not notes_path.exists():
            with open_upload_path(staged_path) as local_path, TableWriter(local_path) as writer:
                for batch in reader:
                    writer.write(batch.frame)
            notes = list(map(downloads.restore_urls, reader.input_file.notes))
            scratch_files.save_json(notes_path, {"notes": notes})
    staged_paths = dict.fromkeys(claim_paths, staged_path)
    paths = list(dict.fromkeys(staged_paths.get(path, path) for path in paths))
    return paths, scratch_files.load_json(notes_path)["notes"]


def _is_claim_file(path: Location, scan: ScanOptions) -> bool:
    if isinstance(path, S3Path) and path.name.lower().endswith(_TABLE_SUFFIXES):
        return False
    with Downloads() as downloads:
        return has_claim_files(downloads.fetch_file(path), scan.read_options)
