"""The state that all tasks of a run share. It is stored in files, so a task needs only a path."""

from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from claimsift.backfill import scratch_files
from claimsift.backfill.locations import Location
from claimsift.backfill.partition_scorer import PartitionScorer
from claimsift.backfill.partitions import Partition
from claimsift.detector.detector import Detector

PLAN_FILE, OUTPUT_SCHEMA_FILE = "plan.json", "schema.arrow"
BASE_DETECTOR_FILE, ADAPTED_DETECTOR_FILE = "detector.npz", "adapted.npz"
# `CORRECTED_FILE` has the numbers of the stored records that new rows correct.
CORRECTED_FILE, OUTPUT_SETTINGS_FILE = "corrected.rows", "output.json"

# The serials of a resubmitted row and of its first occurrence; or of a row that a later one
# corrects, and `CORRECTED`.
REPEAT_DTYPE = np.dtype([("serial", "i8"), ("original_serial", "i8")])
CORRECTED = -1


class BackfillPlan:
    """The partitions, buckets and detector of a run.

    `directory` is named by a fingerprint of the input and the workspace's state, so its files are
    never stale. A row is *stored* if the workspace already has its record, and *new* otherwise.
    """

    def __init__(self, directory: Location) -> None:
        self.directory = directory
        state = scratch_files.load_json(directory / PLAN_FILE)
        self.partitions = [Partition.from_state(partition) for partition in state["partitions"]]
        # The partition whose results each one uses: itself, unless its file duplicates another.
        self.original_partition_indices: list[int] = state["original_partition_indices"]
        # The original partitions that have new rows.
        self.new_partition_indices: list[int] = state["new_partition_indices"]
        self.new_row_count: int = state["new_row_count"]
        self.stored_row_count: int = state["stored_row_count"]
        self.initial_record_count: int = state["initial_record_count"]
        self.rows_per_bucket: int = state["rows_per_bucket"]
        self.bucket_count: int = state["bucket_count"]
        self.budget: float = state["budget"]
        self.learn: bool = state["learn"]
        self.is_workspace_temporary: bool = state["is_workspace_temporary"]
        self.has_missing_ids: bool = state["has_missing_ids"]
        self._first_serials = np.array([partition.first_serial for partition in self.partitions])

    @cached_property
    def base_scorer(self) -> PartitionScorer:
        """The workspace's detector, with an empty history log."""
        return self.load_scorer(BASE_DETECTOR_FILE)

    @cached_property
    def scorer(self) -> PartitionScorer:
        """The detector that scores the partitions. Valid only after the drift check."""
        if self.is_adapted:
            return self.load_scorer(ADAPTED_DETECTOR_FILE)
        return self.base_scorer

    @property
    def is_adapted(self) -> bool:
        return (self.directory / ADAPTED_DETECTOR_FILE).exists()

    @property
    def timeline_indices(self) -> range:
        history = self.base_scorer.history
        return history.timeline_indices if history else range(0)

    def load_scorer(self, name: str) -> PartitionScorer:
        return PartitionScorer(Detector.from_state(scratch_files.load_model(self.directory / name)))

    def get_path(self, kind: str, index: int) -> Location:
        """Return the path of the `kind` file that the partition or bucket `index` writes."""
        return self.directory / f"{kind}-{index}"

    def list_paths(self, kind: str) -> list[Location]:
        return [self.get_path(kind, index) for index in range(len(self.partitions))]

    def compute_bucket_indices(self, keys: np.ndarray) -> np.ndarray:
        # Hash tables use the low bits, which must stay uniformly distributed within a bucket.
        return (keys >> np.uint64(40)).astype(np.int64) % self.bucket_count

    def find_partition_indices(self, serials: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._first_serials, serials, side="right") - 1

    def load_stored_results(self, partition_index: int) -> pl.DataFrame:
        """Return the `row_index`, `record_number` and result of each stored row."""
        return scratch_files.load_frame(self.get_path("stored", partition_index))

    def find_new_rows(self, partition_index: int) -> np.ndarray:
        """Return the indices of the rows that the workspace has not stored."""
        is_new = np.ones(self.partitions[partition_index].row_count, bool)
        is_new[self.load_stored_results(partition_index)["row_index"].to_numpy()] = False
        return np.flatnonzero(is_new)

    def find_rows_to_score(self, partition_index: int) -> np.ndarray:
        """Return the indices of the new rows that do not repeat an earlier row."""
        first_serial = self.partitions[partition_index].first_serial
        repeat_indices = self.load_repeats(partition_index)["serial"] - first_serial
        return np.setdiff1d(self.find_new_rows(partition_index), repeat_indices, assume_unique=True)

    def load_repeats(self, partition_index: int) -> np.ndarray:
        rows = scratch_files.load_rows(self.get_path("repeats", partition_index), REPEAT_DTYPE)
        return rows[rows["original_serial"] != CORRECTED]

    def find_corrected_rows(self, partition_index: int) -> np.ndarray:
        """Return the indices of the new rows that a later row replaces."""
        rows = scratch_files.load_rows(self.get_path("repeats", partition_index), REPEAT_DTYPE)
        serials = rows["serial"][rows["original_serial"] == CORRECTED]
        return serials - self.partitions[partition_index].first_serial

    def load_record_numbers(self, partition_index: int) -> np.ndarray:
        """Return each row's record number in the workspace, or -1 if it has none."""
        if self.learn and (path := self.get_path("record_numbers", partition_index)).exists():
            return scratch_files.load_rows(path, np.int64)
        stored = self.load_stored_results(partition_index)
        record_numbers = np.full(self.partitions[partition_index].row_count, -1)
        record_numbers[stored["row_index"].to_numpy()] = stored["record_number"].to_numpy()
        return record_numbers


@lru_cache(maxsize=1)
def load_plan(directory: Location) -> BackfillPlan:
    """Return a cached plan, so that a worker loads the detector once for all its tasks."""
    return BackfillPlan(directory)
