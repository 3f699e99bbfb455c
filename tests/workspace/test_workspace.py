import shutil
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import pytest

from claimsift import Detector, InputError, ModelFileError
from claimsift.errors import WorkspaceError
from claimsift.store import batches
from claimsift.store.database import StoreError
from claimsift.workspace import ingestion
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim


@contextmanager
def open_without_checkpoint(directory):
    """Yield a workspace that closes without its final checkpoint, as after a crash."""
    with suppress(InterruptedError), WorkspaceWriter(directory) as workspace:
        yield workspace
        raise InterruptedError


def get_scores(results):
    return results["score"].to_list()


def list_model_files(directory):
    return sorted(path.name for path in (directory / "models").iterdir())


def find_cases(workspace, claim_id):
    return workspace.reader.get_cases().filter(pl.col("id") == claim_id).to_dicts()


def test_log_replay_matches_an_uninterrupted_detector(
    scan_tables, history, later, workspace_directory, database_url
):
    scan_tables(history, url=database_url)
    detector = Detector()
    first = detector.fit_score(history)
    initial_files = list_model_files(workspace_directory)
    for step, rows in enumerate(later.iter_slices(150)):
        reviewed_rows = list(range(step * 10, step * 10 + 20))
        labels = [(row + step) % 3 == 0 for row in reviewed_rows]
        with open_without_checkpoint(workspace_directory) as workspace:
            results = [
                workspace.add_records(chunk.to_dicts(), "api") for chunk in rows.iter_slices(16)
            ]
            verdicts = [
                Verdict(history["ClaimID"][row], "anomalous" if label else "normal")
                for row, label in zip(reviewed_rows, labels, strict=True)
            ]
            changed_numbers = [
                entry["record_number"] for entry in workspace.add_verdicts(verdicts, "reviewer")
            ]
            workspace.rerank_cases()
            workspace.set_budget(0.03 + step / 100, "admin")
        expected = detector.process(rows).select("score", "flagged", "reasons")
        assert pl.concat(results).select(expected.columns).equals(expected)
        detector.teach(
            first[changed_numbers], [labels[reviewed_rows.index(row)] for row in changed_numbers]
        )
        detector.budget = 0.03 + step / 100
    assert list_model_files(workspace_directory) == initial_files


def test_checkpoint_replaces_the_model_file_and_preserves_scores(fitted, later, tmp_path):
    shutil.copytree(fitted, tmp_path / "copy")
    with WorkspaceWriter(tmp_path / "copy") as workspace:
        expected = get_scores(workspace.add_records(later, "api"))
    with WorkspaceWriter(fitted) as workspace:
        for rows in later[:100].iter_slices(25):
            workspace.add_records(rows, "api")
        workspace.save_checkpoint()
    assert list_model_files(fitted) == ["detector-1600-1.npz"]
    with WorkspaceWriter(fitted) as workspace:
        assert get_scores(workspace.add_records(later, "api")) == expected


def test_failed_commit_rolls_back_the_detector(fitted, later, tmp_path):
    shutil.copytree(fitted, tmp_path / "copy")
    with WorkspaceWriter(tmp_path / "copy") as workspace:
        expected = get_scores(workspace.add_records(later, "api"))
    with WorkspaceWriter(fitted) as workspace:
        # SQLite reports a full disk when it reaches `max_page_count`.
        with pytest.raises(StoreError, match="full"), workspace.begin_transaction() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
            workspace.add_records(later, "api")
        workspace.database.close()
        assert get_scores(workspace.add_records(later, "api")) == expected
        assert workspace.reader.get_status()["records"] == 2100


def test_suppressed_exception_still_rolls_back_the_transaction(workspace, later, monkeypatch):
    monkeypatch.setattr(ingestion, "write_records", lambda *_: 1 / 0)
    with (
        pytest.raises(WorkspaceError, match="undone"),
        workspace.begin_transaction(),
        suppress(ZeroDivisionError),
    ):
        workspace.add_records(later, "api")
    assert workspace.detector.status()["records"] == 1500


def test_rejected_input_does_not_discard_the_loaded_detector(workspace):
    detector = workspace.detector
    with pytest.raises(InputError, match="No record has the id 'X1'"):
        workspace.add_verdicts([Verdict("X1", "normal")], "reviewer")
    assert workspace.detector is detector


def test_idempotency_key_deduplicates_requests_without_ids(workspace):
    rows = [make_claim(None), make_claim(None)]
    first = workspace.add_records(rows, "api", "key-1")
    assert first["id"].to_list() == ["rec-1501", "rec-1502"]
    assert workspace.add_records(rows, "api", "key-1").equals(first)
    assert workspace.add_records(rows, "other sender", "key-1")["id"][0] == "rec-1503"
    with pytest.raises(InputError, match="used for other records"):
        workspace.add_records(rows[:1], "api", "key-1")


def test_resubmitted_current_version_is_a_repeat(workspace):
    workspace.add_records([make_claim("X1")], "api")
    current = workspace.add_records([make_claim("X1", Paid=150.0)], "api")
    assert workspace.add_records([make_claim("X1", Paid=150.0)], "api").equals(current)
    assert workspace.find_numbers([" x1"]).tolist() == [1501]


def test_unflagged_correction_deletes_the_open_case(workspace):
    assert workspace.add_records([make_claim("X1", Paid=9e6)], "api")["flagged"].item()
    assert len(find_cases(workspace, "X1")) == 1
    assert not workspace.add_records([make_claim("X1")], "api")["flagged"].item()
    assert find_cases(workspace, "X1") == []


@pytest.mark.parametrize(
    ("verdict", "paid", "expected_verdict"),
    [("anomalous", 9e6, "anomalous"), ("normal", 170.0, "normal"), ("normal", 9e6, None)],
)
def test_correction_inherits_verdict_unless_cleared_and_flagged(
    workspace, verdict, paid, expected_verdict
):
    workspace.add_records([make_claim("X1")], "api")
    workspace.add_verdicts([Verdict("X1", verdict)], "reviewer")
    workspace.add_records([make_claim("X1", Paid=171.0), make_claim("X1", Paid=paid)], "api")
    [case] = find_cases(workspace, "X1")
    assert (case["record_number"], case["amount"], case["verdict"]) == (
        1502,
        paid,
        expected_verdict,
    )
    assert [entry["verdict"] for entry in workspace.reader.get_verdict_history(1502)] == [verdict]


def test_repeated_verdict_is_stored_once_and_the_last_applies(workspace):
    for verdict in ("normal", "normal", "anomalous", "anomalous", "unsure"):
        workspace.add_verdicts([Verdict("C0000007", "unsure"), Verdict("C0000007", verdict)], "Ana")
    entries = workspace.reader.get_verdict_history(7)
    assert [(entry["previous"], entry["verdict"]) for entry in entries] == [
        (None, "normal"),
        ("normal", "anomalous"),
        ("anomalous", "unsure"),
    ]
    assert workspace.detector.status()["verdicts"] == {"anomalous": 0, "normal": 0}


def test_learning_is_independent_of_verdict_batch_size(scan_tables, history, later, tmp_path):
    rng = np.random.default_rng(0)
    ids, verdict_names = (
        rng.choice(history["ClaimID"][:30], 60),
        rng.choice(["anomalous", "normal"], 60),
    )
    verdicts, score_lists = (
        list(map(Verdict, ids.tolist(), verdict_names.tolist(), strict=True)),
        [],
    )
    for batch_size in (1, 60):
        scan_tables(history, directory=tmp_path / f"by-{batch_size}")
        with WorkspaceWriter(tmp_path / f"by-{batch_size}") as workspace:
            for start in range(0, 60, batch_size):
                workspace.add_verdicts(verdicts[start : start + batch_size], "reviewer")
            score_lists.append(workspace.add_records(later[:100], "api")["score"].to_list())
    assert score_lists[0] == score_lists[1]


def test_reranking_prioritizes_cases_similar_to_anomalous_ones(
    scan_tables, history, workspace_directory
):
    scan_tables(history, budget=0.2)
    with WorkspaceWriter(workspace_directory) as workspace:
        queue = workspace.reader.get_cases()
        sexes = workspace.reader.get_records(queue["record_number"].to_numpy())["Sex"]
        verdict_names = ["anomalous" if sex == "F" else "normal" for sex in sexes]
        workspace.add_verdicts(
            list(map(Verdict, queue["id"][:200], verdict_names[:200], strict=True)), "reviewer"
        )
        assert workspace.rerank_cases() == len(queue) - 200
        top = workspace.reader.get_cases().filter(pl.col("verdict").is_null()).head(20)
        assert (workspace.reader.get_records(top["record_number"].to_numpy())["Sex"] == "F").all()


def test_results_store_their_actor_and_model_version(workspace, monkeypatch):
    workspace.add_verdicts([Verdict("C0000007", "normal")], "reviewer")
    workspace.add_records([make_claim("X1")], "api")
    monkeypatch.setattr(ingestion, "_get_software_version", lambda: "99.0")
    workspace.add_records([make_claim("X2")], "api")
    with workspace.database.begin_read() as connection:
        stored = batches.fetch_records(connection, np.array([0, 1500, 1501]), ["results"])
    assert stored["results"].select("actor", "model").rows() == [
        ("analyst", 1),
        ("api", 2),
        ("api", 3),
    ]


def test_find_entity_records_returns_only_latest_versions(workspace, history):
    member = history["Member"][0]
    member_numbers = np.flatnonzero(history["Member"] == member).tolist()
    assert workspace.reader.find_entity_records("Member", member).tolist() == member_numbers
    workspace.add_records(history.head(1).with_columns(Paid=1.0), "api")
    assert workspace.reader.find_entity_records("Member", member).tolist() == [
        *member_numbers[1:],
        1500,
    ]


def test_lock_excludes_a_second_writer_but_not_a_reader(workspace, later, fitted):
    with workspace.begin_transaction():
        workspace.add_records(later, "api")
        with pytest.raises(WorkspaceError, match="Another claimsift is writing"):
            WorkspaceWriter(fitted)
        with WorkspaceReader.open(fitted) as reader:
            assert reader.get_status()["records"] == 1500


def test_workspace_files_are_owner_only(scan_tables, history, workspace_directory, database_url):
    workspace_directory.mkdir(mode=0o755)
    scan_tables(history, url=database_url)
    with WorkspaceWriter(workspace_directory):
        assert [
            path
            for path in (workspace_directory, *workspace_directory.rglob("*"))
            if path.stat().st_mode & 0o077
        ] == []


def test_directory_with_unrelated_files_is_rejected_unmodified(tmp_path):
    (tmp_path / "letter.txt").touch()
    with pytest.raises(WorkspaceError, match="not a workspace"):
        WorkspaceWriter(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["letter.txt"]


def test_database_of_another_workspace_is_rejected(scan_tables, history, postgres_url, tmp_path):
    scan_tables(history, url=postgres_url)
    with pytest.raises(WorkspaceError, match="belongs to another workspace"):
        WorkspaceWriter(tmp_path / "other", postgres_url)
    assert not (tmp_path / "other" / "database.url").exists()


def test_truncated_model_file_raises_model_file_error(fitted, scan_tables, later):
    [model] = (fitted / "models").iterdir()
    model.write_bytes(model.read_bytes()[:1000])
    with pytest.raises(ModelFileError, match="truncated"):
        scan_tables(later)


def test_empty_database_cannot_replace_a_fitted_store(fitted, postgres_url):
    with pytest.raises(WorkspaceError, match="keeps its records elsewhere"):
        WorkspaceWriter(fitted, postgres_url)
    with WorkspaceWriter(fitted) as workspace:
        assert workspace.detector.status()["records"] == 1500


def test_empty_workspace_can_change_its_database(
    scan_tables, history, workspace_directory, postgres_url
):
    with WorkspaceWriter(workspace_directory):
        pass
    scan_tables(history, url=postgres_url)
    with WorkspaceReader.open(workspace_directory) as reader:
        assert reader.get_status()["database"].startswith("postgresql")


@pytest.mark.parametrize("claim_id", ["X1", None])
def test_models_count_one_verdict_per_record(workspace, claim_id):
    first, other = workspace.add_records([make_claim(claim_id), make_claim(None)], "api")["id"]
    workspace.add_verdicts([Verdict(first, "normal"), Verdict(other, "normal")], "reviewer")
    workspace.add_records([make_claim(claim_id, Paid=9e6)], "api")
    workspace.add_verdicts([Verdict(first, "anomalous")], "reviewer")
    assert workspace.detector.status()["verdicts"] == {"anomalous": 1, "normal": 1}
