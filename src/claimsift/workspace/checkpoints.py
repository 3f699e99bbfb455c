"""Checkpoints: a model file saved at a log offset, and the replay of the log after it."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from claimsift.errors import ModelFileError, WorkspaceError
from claimsift.store import batches, case_inputs, cases, events, rule_hits, schema, stored_settings
from claimsift.store.arrow_codec import concat_frames
from claimsift.store.database import Database
from claimsift.store.events import LogOffset
from claimsift.workspace.directory import WorkspaceDirectory
lazy from claimsift.detector.detector import Detector
lazy from claimsift.detector.ranking_model import RankingModel, load_ranking_model
lazy from claimsift.records.records import Records
lazy from claimsift.records.table_parsing import to_records
lazy from claimsift.scoring.signal_vector import SignalVector

VERDICTS_EVENT, BUDGET_EVENT, RULE_EVENT = "verdicts", "budget", "rule"
MIN_AMOUNT_EVENT = "min_amount"

_SETTING_ATTRIBUTES = {BUDGET_EVENT: "budget", MIN_AMOUNT_EVENT: "min_amount", RULE_EVENT: "rule"}
_REPLAY_ROWS = 100_000
_REFIT_ADVICE = "`claimsift refit` builds a new model from the stored records."


def read_offset(connection: Connection) -> LogOffset:
    """Return the log offset of the committed model file."""
    state = stored_settings.read_setting(connection, "checkpoint")
    return LogOffset.from_state(state) if state else LogOffset(0, 0)


def save_model(directory: WorkspaceDirectory, detector: Detector, offset: LogOffset) -> None:
    directory.models_path.mkdir(mode=0o700, exist_ok=True)
    detector.save(get_model_path(directory, offset))


def remove_stale_models(directory: WorkspaceDirectory, offset: LogOffset) -> None:
    """Delete the model files of other offsets: older ones, and uncommitted ones after a crash."""
    for path in directory.models_path.glob("*"):
        if path != get_model_path(directory, offset):
            path.unlink()


def check_model_exists(directory: WorkspaceDirectory, offset: LogOffset) -> None:
    if not (path := get_model_path(directory, offset)).exists():
        raise WorkspaceError(
            f"The model file {path} is missing: the folder is damaged, or its database belongs "
            f"to another workspace. {_REFIT_ADVICE}"
        )


def check_committed_model(directory: WorkspaceDirectory, database: Database) -> None:
    """Like `check_model_exists`, for a reader. A writer may replace the model file meanwhile."""
    checked_offset = None
    while True:
        with database.begin_read() as connection:
            offset = read_offset(connection)
        if offset == checked_offset:
            return check_model_exists(directory, offset)
        if get_model_path(directory, checked_offset := offset).exists():
            return None


def restore_detector(
    directory: WorkspaceDirectory, connection: Connection, offset: LogOffset, stop: int
) -> Detector:
    """Load the checkpoint at `offset`, and replay the log up to the record number `stop`.

    Scoring is deterministic, so the result equals the detector at the time of that commit.
    """
    detector = _load_checkpoint(directory, offset, Detector.load)
    start = offset.record_count
    for (record_count, kind), run in groupby(
        events.get_events_after(connection, offset.event_count), attrgetter("record_count", "kind")
    ):
        replay_records(connection, detector, start, record_count)
        start = record_count
        _replay_events(connection, detector, kind, list(run))
    replay_records(connection, detector, start, stop)
    return detector


def restore_ranking_model(
    directory: WorkspaceDirectory, connection: Connection, offset: LogOffset
) -> RankingModel:
    """Like `restore_detector`, if no record follows `offset`."""
    model = _load_checkpoint(directory, offset, load_ranking_model)
    later_events = events.get_events_after(connection, offset.event_count)
    for kind, run in groupby(later_events, attrgetter("kind")):
        _replay_events(connection, model, kind, list(run))
    return model


def _load_checkpoint[T](
    directory: WorkspaceDirectory, offset: LogOffset, load_model: Callable[[Path], T]
) -> T:
    check_model_exists(directory, offset)
    try:
        return load_model(get_model_path(directory, offset))
    except ModelFileError as error:
        raise ModelFileError(f"{error} {_REFIT_ADVICE}") from error


def _replay_events(
    connection: Connection, detector: RankingModel, kind: str, run: list[events.Event]
) -> None:
    """Apply a `run` of consecutive events of one `kind`, with no record between them."""
    if kind == VERDICTS_EVENT:
        replay_verdicts(connection, detector, run[0].number, run[-1].number)
    elif attribute := _SETTING_ATTRIBUTES.get(kind):
        for event in run:
            setattr(detector, attribute, event.detail)


def replay_verdicts(
    connection: Connection, detector: RankingModel, first_event: int, last_event: int
) -> None:
    """Learn the verdicts of the events from `first_event` to `last_event` inclusive."""
    is_selected = schema.verdicts.c.event.between(first_event, last_event)
    learn_verdicts(connection, detector, cases.get_verdict_history(connection, is_selected))


def learn_verdicts(
    connection: Connection, detector: RankingModel, verdicts: Sequence[dict]
) -> None:
    """Train on history entries, with the signals stored at scoring time. `unsure` is no label.

    A line that a rule hit and no score flagged is no label either: its verdict ranks the rule's
    groups, and says nothing about similar lines. An entry read from the store has the `rule_hits`
    of its time, so that a replay is exact. For any other, the current hits apply.
    """
    get_label = cases.VERDICT_LABELS.get
    entries = [e for e in verdicts if get_label(e["verdict"]) != get_label(e["previous"])]
    if not entries:
        return
    numbers = np.array([entry["record_number"] for entry in entries])
    labels = np.array([get_label(entry["verdict"], np.nan) for entry in entries])
    if "rule_hits" in entries[0]:
        is_hit = np.array([bool(entry["rule_hits"]) for entry in entries])
    else:
        is_hit = _find_hit_records(connection, numbers)
    if is_hit.any():
        results = batches.fetch_records(connection, numbers, ("results",), ["flagged"])
        labels[is_hit & ~results["results"]["flagged"].to_numpy()] = np.nan
    scored = load_scored_records(connection, detector, numbers, is_hit)
    detector.learn_verdicts(*scored, numbers, labels)


def load_scored_records(
    connection: Connection,
    detector: RankingModel,
    numbers: np.ndarray,
    is_hit: np.ndarray | None = None,
    copy_inputs: bool = False,
) -> tuple[Records, SignalVector]:
    """Return these stored records, and the signals that they were scored with.

    The signals also mark the records in the mask `is_hit`, by default those that a rule now hits.
    With `copy_inputs`, records that `case_inputs` lacks are added to it.
    """
    if is_hit is None:
        is_hit = _find_hit_records(connection, numbers)
    stored = case_inputs.fetch_inputs(connection, numbers, add_missing=copy_inputs)
    records = to_records(stored["records"], detector.roles_)
    return records, SignalVector.from_frame(stored["signals"]).mark_rule_hits(is_hit)


def _find_hit_records(connection: Connection, numbers: np.ndarray) -> np.ndarray:
    return np.isin(numbers, list(rule_hits.read_verdict_hits(connection, numbers.tolist())))


def replay_records(connection: Connection, detector: Detector, start: int, stop: int) -> None:
    for chunk_start in range(start, stop, _REPLAY_ROWS):
        chunk_stop = min(chunk_start + _REPLAY_ROWS, stop)
        stored = batches.iter_numbered_batches(connection, chunk_start, chunk_stop, ("records",))
        if frames := [batch["records"] for _, batch in stored]:
            detector.pipeline.process_records(to_records(concat_frames(frames), detector.roles_))


def get_model_path(directory: WorkspaceDirectory, offset: LogOffset) -> Path:
    return directory.models_path / f"detector-{offset.record_count}-{offset.event_count}.npz"
