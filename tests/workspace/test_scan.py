import polars as pl
import pytest
from polars.testing import assert_frame_equal

from claimsift import Detector, InputError
from claimsift.errors import WorkspaceError
from claimsift.records.lookup_join import join_frames
from claimsift.schema.roles import Role
from claimsift.store.database import StoreError
from claimsift.workspace import external_sort, ingestion
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claims

RESULT_COLUMNS = ["score", "flagged", "reasons"]


def assert_results_equal(first, second):
    assert_frame_equal(
        first.select(RESULT_COLUMNS), second.select(RESULT_COLUMNS), check_exact=True
    )


def shuffle_rows(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


def read_status(directory):
    with WorkspaceReader.open(directory) as reader:
        return reader.get_status()


def get_counts(report):
    return report.new_count, report.correction_count, report.repeat_count


@pytest.fixture
def members(tmp_path):
    frame = pl.DataFrame(
        {
            "Member": [f"M{index}" for index in range(1500)],
            "Age": [20.0 + index % 61 for index in range(1500)],
        }
    )
    frame.write_csv(tmp_path / "members.csv")
    return frame


def test_scan_matches_detector_on_time_sorted_rows(scan_tables, history, later, database_url):
    history, later = shuffle_rows(history), shuffle_rows(later)
    detector = Detector()
    _, first = scan_tables(history, url=database_url)
    assert first.columns == history.columns + RESULT_COLUMNS
    assert first["ClaimID"].equals(history["ClaimID"])
    assert_results_equal(first, detector.fit_score(history))

    _, second = scan_tables(later)
    time_sorted = later.sort("Start", maintain_order=True)
    assert_results_equal(second.sort("Start", maintain_order=True), detector.process(time_sorted))


@pytest.mark.parametrize("batch_rows", [None, 400])
def test_results_are_independent_of_chunking_and_external_sort(
    scan_tables, history, later, workspace_directory, monkeypatch, batch_rows
):
    start_with_nulls = pl.when(pl.int_range(pl.len()) % 97 > 0).then("Start")
    files = shuffle_rows(history), shuffle_rows(later).with_columns(start_with_nulls)
    _, expected = scan_tables(*files, directory=workspace_directory.with_name("reference"))
    monkeypatch.setattr(external_sort, "_CHUNK_ROWS", 170)
    monkeypatch.setattr(external_sort, "_PAGE_ROWS", 37)
    roles_file = workspace_directory.with_name("reference") / "roles.toml"
    _, chunked = scan_tables(*files, batch_rows=batch_rows, roles_file=roles_file)
    assert_frame_equal(chunked, expected, check_exact=True)
    assert not (workspace_directory / "scratch").exists()


def test_multi_file_scan_matches_separate_scans(scan_tables, history, later, tmp_path):
    _, combined = scan_tables(history, later, directory=tmp_path / "combined")
    assert_results_equal(combined, pl.concat([scan_tables(history)[1], scan_tables(later)[1]]))


@pytest.mark.parametrize("dropped_columns", [[], ["ClaimID"]])
def test_rescanning_a_file_is_idempotent(
    scan_tables, history, later, workspace_directory, dropped_columns
):
    history, later = shuffle_rows(history).drop(dropped_columns), later.drop(dropped_columns)
    _, first = scan_tables(history)
    scan_tables(later)
    before = read_status(workspace_directory)
    [report], repeated = scan_tables(history)
    assert get_counts(report) == (0, 0, len(history))
    assert_frame_equal(repeated, first, check_exact=True)
    assert read_status(workspace_directory) == before


def test_repeated_rows_return_stored_results(scan_tables, history, later, tmp_path):
    _, expected = scan_tables(history, later, directory=tmp_path / "reference")
    scan_tables(history)
    [report], output = scan_tables(pl.concat([history.tail(100), later, later.head(5)]))
    assert get_counts(report) == (600, 0, 105)
    assert_results_equal(output, pl.concat([expected.tail(700), expected.slice(1500, 5)]))


def test_correction_retains_both_versions_across_and_within_files(
    scan_tables, fitted, history, later
):
    changed = pl.concat([history.tail(1), later.head(1)]).with_columns(pl.col("Paid") + 1)
    [report], _ = scan_tables(pl.concat([later, changed]))
    assert get_counts(report) == (600, 2, 0)
    with WorkspaceReader.open(fitted) as reader:
        for claim in changed.to_dicts():
            versions = reader.get_versions(reader.find_numbers([claim["ClaimID"]])[0])
            paid = reader.get_records(pl.Series(versions).to_numpy())["Paid"]
            assert paid.to_list() == pytest.approx([claim["Paid"] - 1, claim["Paid"]])


def test_identical_rows_without_id_are_separate_records(scan_tables, history):
    history = history.drop("ClaimID")
    scan_tables(history)
    [report], output = scan_tables(pl.concat([history.tail(1)] * 2))
    assert get_counts(report) == (2, 0, 0)
    assert output["record_id"].to_list() == ["rec-1501", "rec-1502"]


def test_invalid_later_file_rolls_back_the_scan(
    scan_tables, history, later, workspace_directory, tmp_path
):
    scan_tables(history)
    before, output = read_status(workspace_directory), (tmp_path / "scored.parquet").read_bytes()
    with pytest.raises(InputError, match="lacks the column 'Paid'"):
        scan_tables(later, later.drop("Paid"), budget=0.1)
    assert read_status(workspace_directory) == before
    assert (tmp_path / "scored.parquet").read_bytes() == output


def test_failed_first_scan_persists_no_roles(scan_tables, history, workspace_directory):
    with pytest.raises(InputError):
        scan_tables(history, history.drop("Paid"), role_overrides={"Units": Role.IGNORED})
    scan_tables(history)
    assert read_status(workspace_directory)["roles"]["Units"] is not Role.IGNORED


def test_write_failure_rolls_back_the_scan(scan_tables, fitted, later, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    before = read_status(fitted)
    monkeypatch.setattr(ingestion, "write_records", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        scan_tables(later)
    assert read_status(fitted) == before


@pytest.mark.parametrize("is_first", [True, False])
def test_full_database_rolls_back_the_scan(
    scan_tables, history, workspace_directory, tmp_path, is_first
):
    """SQLite then ends the transaction by itself, and would commit any later statement."""
    if not is_first:
        scan_tables(history)
    failing = make_claims(4000, 1, 10_000, 200)
    failing.write_csv(tmp_path / "large.csv")
    with pytest.raises(StoreError, match="full"), WorkspaceWriter(workspace_directory) as workspace:
        with workspace.begin_transaction() as connection:
            pages = connection.exec_driver_sql("PRAGMA page_count").scalar()
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages + 4}")
        scan_files(workspace, ScanOptions([tmp_path / "large.csv"], "analyst"))
    scan_tables(make_claims(4000, 2, 20_000, 200))
    [report], _ = scan_tables(failing)
    assert get_counts(report) == (4000, 0, 0)


def test_empty_column_name_is_preserved_for_any_row_group_size(history, tmp_path):
    table, outputs = history.with_columns(pl.lit(4).alias("")), []
    for rows in (50, len(table)):
        table.write_parquet(tmp_path / "in.parquet", row_group_size=rows)
        with WorkspaceWriter(tmp_path / f"workspace-{rows}") as workspace:
            scan_files(
                workspace, ScanOptions([tmp_path / "in.parquet"], "analyst", tmp_path / "out.csv")
            )
        outputs.append((tmp_path / "out.csv").read_text())
    assert outputs[0] == outputs[1]
    assert 'Paid,"",score' in outputs[0]


def test_regex_like_column_name_is_escaped(scan_tables, history):
    _, output = scan_tables(history.rename({"Units": "^a.*$"}))
    assert output["^a.*$_"].to_list() == history["Units"].to_list()


@pytest.mark.parametrize("name", ["later.csv", "link.csv", "history.csv", "x.doc", "no/x.csv"])
def test_invalid_output_path_is_rejected_before_reading(
    workspace, history_template, later, tmp_path, name
):
    directory = history_template.path.parent if name == "history.csv" else tmp_path
    later.write_csv(tmp_path / "later.csv")
    (tmp_path / "link.csv").symlink_to("later.csv")
    stages = []
    with pytest.raises(InputError, match=name):
        options = ScanOptions([tmp_path / "later.csv"], "analyst", directory / name)
        scan_files(workspace, options, lambda stage, _: stages.append(stage))
    assert stages == []


def test_budget_is_persisted_and_can_be_changed(scan_tables, history, later, workspace_directory):
    detector = Detector(budget=0.05)
    assert_results_equal(scan_tables(history, budget=0.05)[1], detector.fit_score(history))
    assert_results_equal(scan_tables(later[:200])[1], detector.process(later[:200]))
    detector.budget = 0.2
    assert_results_equal(scan_tables(later[200:], budget=0.2)[1], detector.process(later[200:]))
    assert read_status(workspace_directory)["budget"] == 0.2


def test_lookup_table_persists_after_its_file_is_deleted(
    scan_tables, history, later, members, tmp_path, workspace_directory
):
    detector = Detector()
    _, first = scan_tables(history, lookup_paths=[tmp_path / "members.csv"])
    assert first.columns == history.columns + RESULT_COLUMNS
    assert_results_equal(first, detector.fit_score(join_frames(history, members)))
    (tmp_path / "members.csv").unlink()
    expected = detector.process(join_frames(later, members))
    assert_results_equal(scan_tables(later[:500])[1], expected[:500])
    with WorkspaceWriter(workspace_directory) as workspace:
        assert_results_equal(
            workspace.add_records(later[500:550].to_dicts(), "api"), expected[500:550]
        )
        assert_results_equal(workspace.add_records(later[550:], "api"), expected[550:])


def test_updated_lookup_table_applies_only_to_new_records(
    scan_tables, history, later, members, tmp_path, workspace_directory
):
    lookup_paths = [tmp_path / "members.csv"]
    scan_tables(history, lookup_paths=lookup_paths)
    members.with_columns(Age=99).write_csv(lookup_paths[0])
    [report], _ = scan_tables(pl.concat([history.tail(9), later]), lookup_paths=lookup_paths)
    assert get_counts(report) == (600, 0, 9)
    with WorkspaceReader.open(workspace_directory) as reader:
        assert reader.get_records(reader.find_numbers([later["ClaimID"][0]]))["Age"].item() == 99


def test_lookup_table_cannot_be_added_after_fit(scan_tables, fitted, later, members, tmp_path):
    with pytest.raises(InputError, match="fitted without the columns of"):
        scan_tables(later, lookup_paths=[tmp_path / "members.csv"])


def test_edited_roles_file_applies_only_to_a_new_workspace(
    scan_tables, fitted, history, later, tmp_path
):
    roles = fitted / "roles.toml"
    roles.write_text(roles.read_text().replace('Paid = "amount"', 'Paid = "ignored"'))
    with pytest.raises(WorkspaceError, match=r"Paid: amount to ignored.*--roles"):
        scan_tables(later)
    scan_tables(history, directory=tmp_path / "new", roles_file=roles)
    assert read_status(tmp_path / "new")["roles"]["Paid"] is Role.IGNORED
    roles.unlink()
    scan_tables(later)
    assert 'Paid = "amount"' in roles.read_text()


def test_role_override_must_match_fitted_roles(scan_tables, fitted, later):
    with pytest.raises(InputError, match="Paid has the role amount in this workspace"):
        scan_tables(later, role_overrides={"paid": Role.IGNORED})
    [report], _ = scan_tables(later, role_overrides={"claim id": Role.ID})
    assert report.new_count == len(later)


def test_date_format_is_reused_for_later_files(scan_tables, fitted, later):
    def format_day_first(frame):
        return frame.with_columns(pl.col("Start", "End").dt.to_string("%d/%m/%Y"))

    is_ambiguous = (pl.col("Start").dt.day() < 13) & (pl.col("End").dt.day() < 13)
    scan_tables(format_day_first(later.filter(~is_ambiguous)))
    _, output = scan_tables(format_day_first(later.filter(is_ambiguous)))
    assert output["Start"].equals(later.filter(is_ambiguous)["Start"])


def test_learner_rule_is_rejected_before_maturity(scan_tables, fitted, later):
    with pytest.raises(InputError, match="learner cannot decide yet"):
        scan_tables(later, rule="learner")
    assert read_status(fitted)["records"] == 1500
