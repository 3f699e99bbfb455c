"""Training the classifier to maturity on verdicts, a labelled file or the screen's labels."""

from time import monotonic
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.estimators.ftrl.maturity import MaturityMetric
from claimsift.feedback.classifier_trainer import FILE_LABELS, SCREEN_LABELS, VERDICT_LABELS
from claimsift.io.read import read_batches
from claimsift.parsing.labels import parse_labels
from claimsift.schema.column_names import match_columns
from claimsift.schema.roles import Role, find_column
from claimsift.store import batches, cases
from claimsift.workspace import checkpoints, scan
from claimsift.workspace.export import ProgressCallback
from claimsift.workspace.writer import WorkspaceWriter

# Training uses only the latest records: this many per class, or in total for screen labels.
_MAX_RECORDS_PER_CLASS, _MAX_SCREENED_RECORDS = 100_000, 50_000
SAVE_INTERVAL_SECONDS = 5.0


class TrainingJob:
    """Labelled records to train on, with the signals that they had when they were scored.

    `label_source` is one of the `*_LABELS` constants. `labels` has 0 or 1 for each of the record
    `numbers`; if it is None, the density screen computes the labels.
    """

    def __init__(
        self,
        workspace: WorkspaceWriter,
        label_source: str,
        numbers: np.ndarray,
        labels: np.ndarray | None,
    ) -> None:
        self._workspace, self.label_source = workspace, label_source
        detector = workspace.detector
        if labels is not None:
            rows = [np.flatnonzero(labels == label)[-_MAX_RECORDS_PER_CLASS:] for label in (0, 1)]
            latest_rows = np.sort(np.concatenate(rows))
            numbers, labels = numbers[latest_rows], labels[latest_rows]
        with workspace.begin_transaction() as connection:
            # The learner gives first scores, which precede the rules, so it gets no rule hits.
            is_hit = np.zeros(len(numbers), bool)
            records, signals = checkpoints.load_scored_records(
                connection, detector, numbers, is_hit
            )
        self._batch = detector.restore_batch(records, signals, numbers)
        self.labels = (
            detector.pipeline.compute_screen_labels(self._batch) if labels is None else labels
        )

    @classmethod
    def from_store(cls, workspace: WorkspaceWriter) -> TrainingJob:
        """Use the stored verdicts or, if there are none, the screen's labels."""
        with workspace.begin_transaction() as connection:
            decided = cases.get_case_summaries(connection, ~cases.OPEN).sort("record_number")
        decided = decided.filter(pl.col("verdict").is_in([cases.ANOMALOUS, cases.NORMAL]))
        if decided.is_empty():
            maturity = workspace.detector.status()["maturity"]
            if maturity["mature"] and maturity["rests_on"] != SCREEN_LABELS:
                raise InputError(
                    f"There are no verdicts to train on, and the learner is mature on "
                    f"{maturity['rests_on']}. To replace it with one that only copies the screen, "
                    "add --screen."
                )
            return cls.from_screen(workspace)
        labels = (decided["verdict"] == cases.ANOMALOUS).to_numpy().astype(float)
        return cls(workspace, VERDICT_LABELS, decided["record_number"].to_numpy(), labels)

    @classmethod
    def from_screen(cls, workspace: WorkspaceWriter) -> TrainingJob:
        with workspace.begin_transaction() as connection:
            numbers = _get_latest_numbers(connection)
        return cls(workspace, SCREEN_LABELS, numbers, None)

    @classmethod
    def from_file(
        cls,
        workspace: WorkspaceWriter,
        options: scan.ScanOptions,
        label_column: str | None,
        progress: ProgressCallback,
    ) -> TrainingJob:
        """Scan the one file in `options`, to compute its signals, and use its labels.

        `label_column` defaults to the column with the label role.
        """
        labels = _read_labels(workspace, options, label_column)
        [report] = scan.scan_files(workspace, options, progress)
        # Duplicate rows are one record, which takes the last label.
        labelled_rows = np.flatnonzero(~np.isnan(labels))[::-1]
        numbers, last_indices = np.unique(report.numbers[labelled_rows], return_index=True)
        return cls(workspace, FILE_LABELS, numbers, labels[labelled_rows[last_indices]])

    def run(
        self,
        maturity: MaturityMetric,
        max_passes: int,
        as_described: bool,
        actor: str,
        progress: ProgressCallback,
    ) -> dict[str, Any]:
        """Train, and return the maturity status. An interrupted run resumes from its last save."""
        steps = self._workspace.detector.pipeline.train_classifier(
            self._batch, self.labels, self.label_source, maturity, max_passes, as_described
        )
        statuses: list[dict[str, Any]] = []
        is_done = False
        while not is_done:
            with self._workspace.modify_detector("training", actor):
                save_deadline = monotonic() + SAVE_INTERVAL_SECONDS
                for status in steps:
                    statuses.append(status)
                    progress("Training", status["value"] / maturity.level)
                    if monotonic() >= save_deadline:
                        break
                else:
                    is_done = True
        anomalous_count = int(self.labels.sum())
        return statuses[-1] | {
            "steps_before": statuses[0]["steps"],
            "anomalous": anomalous_count,
            "normal": len(self.labels) - anomalous_count,
        }


def _get_latest_numbers(connection: Connection) -> np.ndarray:
    stop = batches.get_next_record_number(connection)
    numbers = np.arange(max(stop - _MAX_SCREENED_RECORDS, 0), stop)
    numbers = numbers[batches.get_stored_mask(connection, numbers)]
    if len(numbers) == 0:
        raise InputError("There are no records to train on: scan a file first.")
    return numbers


def _read_labels(
    workspace: WorkspaceWriter, options: scan.ScanOptions, label_column: str | None
) -> np.ndarray:
    """Read the labels before the scan, so that an unusable file changes nothing."""
    [path], roles, label_chunks = options.files, workspace.roles or options.role_overrides, []
    for batch in read_batches(
        path,
        roles=roles,
        options=options.read_options,
        joins=workspace.lookup_tables,
        fields=options.fields,
    ):
        batch_roles = batch.records.roles
        if not (name := label_column or next(iter(batch_roles.get_columns(Role.LABEL)), None)):
            raise InputError(f"{path} has no label column. Name one with --label.")
        column = find_column(name, batch.raw_frame.columns)
        role = batch_roles.by_column.get(
            match_columns(batch_roles.by_column, [column]).get(column, column)
        )
        if role not in (None, Role.LABEL, Role.IGNORED):
            raise InputError(
                f"{column} is scored in this workspace, as {role}, so the learner would only copy "
                f"it. Run `claimsift refit --label {column}` first."
            )
        label_chunks.append(parse_labels(batch.raw_frame[column]))
    labels = np.concatenate(label_chunks)
    if not (np.any(labels == 0) and np.any(labels == 1)):
        raise InputError(
            f"{path}: {column} must mark some records anomalous (1, yes or fraud) and some normal "
            "(0, no or ok)."
        )
    return labels
