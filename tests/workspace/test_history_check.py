"""A later file is compared with the workspace's records before it is stored."""

from datetime import date

import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.history_check import HistoryCheck
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_batches
from claimsift.store import cases
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import PRICES, make_claims

# From 1 January to 3 March, then from 4 to 8 March.
EARLIER = make_claims(600, days=63).drop("End")
LATER = make_claims(200, seed=1, first_id=600, first_day=63, days=5).drop("End")
DAY_FIRST, MONTH_FIRST = (pl.col("Start").dt.strftime(text) for text in ("%d/%m/%Y", "%m/%d/%Y"))
IN_CENTS = (pl.col("Paid") * 100).round().cast(int)


@pytest.fixture
def read_later(tmp_path):
    """Return a function that reads a frame as a file that follows `earlier`."""

    def read_file(frame, **arguments):
        frame.write_csv(path := tmp_path / "claims.csv")
        [batch] = read_batches(path, **arguments)
        return batch

    def read_frame(later, earlier=EARLIER, **options):
        stored = read_file(earlier).records
        check = HistoryCheck(stored.to_frame())
        arguments = {"roles": stored.roles, "options": ReadOptions(**options)}
        return read_file(later, history_check=check, **arguments)

    return read_frame


def replace_cells(column, text):
    is_replaced = pl.int_range(pl.len()) % 4 == 0
    return pl.when(is_replaced).then(pl.lit(text)).otherwise(column).alias(column)


@pytest.mark.parametrize(
    ("change", "column", "message"),
    [
        (IN_CENTS, "Paid", "times larger.*--read-as Paid=cents"),
        (pl.col("Paid") / 100, "Paid", "times smaller.*--read-as Paid=times-100"),
        (pl.col("Start").dt.offset_by("10y"), "Start", "200 dates, 2034-03-04 to 2034-03-08"),
        (pl.col("Start").dt.offset_by("-10y"), "Start", "days before those of the workspace"),
        (
            pl.col("Start").dt.offset_by(pl.format("{}y", (pl.row_index() < 40) * 10)),
            "Start",
            "has 40 dates, 2034",
        ),
        (pl.col("Start").dt.offset_by("1y"), "Start", "2025-03-04 to 2025-03-08, that skip a year"),
        (replace_cells("Member", "M9999999"), "Member", "--missing Member=M9999999"),
        (replace_cells("Member", "NOT ON FILE"), "Member", "--missing 'Member=NOT ON FILE'"),
        (pl.lit("see remit").alias("Paid"), "Paid", "200 cells here are not numbers"),
        (replace_cells("Member", "TEMP"), "Member", "--missing Member=TEMP"),
        (pl.col("Provider").alias("Member"), "Member", "that the workspace has in 'Provider'"),
    ],
)
def test_contradiction_stops_unless_read_as_written(read_later, change, column, message):
    later = LATER.with_columns(change)
    with pytest.raises(InputError, match=f"claims.csv: Column '{column}'.*{message}"):
        read_later(later)
    assert len(read_later(later, column_formats=((column, "written"),)).records) == len(later)


@pytest.mark.parametrize(
    "change",
    [
        pl.col("Paid") * 3,
        pl.col("Paid") * pl.when(pl.int_range(pl.len()) < 80).then(100).otherwise(1),
        replace_cells("Provider", "P-new"),
    ],
)
def test_drift_and_bursts_do_not_stop(read_later, change):
    assert len(read_later(LATER.with_columns(change)).records) == len(LATER)


@pytest.mark.parametrize("row_count", [3, 9])
def test_short_file_in_another_unit_stops(read_later, row_count):
    later = LATER.head(row_count)
    with pytest.raises(InputError, match="Paid=cents"):
        read_later(later.with_columns(IN_CENTS))
    with pytest.raises(InputError, match="Paid=times-100"):
        read_later(later, EARLIER.with_columns(IN_CENTS))


@pytest.mark.parametrize("amounts", [[9000, 25_000, 12_500], [9120.5, 25_311, 12_577], [9123] * 3])
def test_short_file_of_large_claims_does_not_stop(read_later, amounts):
    later = LATER.head(3).with_columns(Paid=pl.Series(amounts, dtype=pl.Float64))
    assert len(read_later(later).records) == 3


ROW_INDEX = pl.int_range(pl.len())
WHOLE_PAID = pl.col("Paid").round()


@pytest.mark.parametrize("row_count", [3, 10, 200])
@pytest.mark.parametrize(
    ("stored_paid", "paid", "dropped_columns"),
    [
        (pl.col("Paid"), (pl.col("Paid") * 97.3).round(2), []),
        (pl.col("Paid"), 90_001 + ROW_INDEX * 137, []),
        (pl.col("Paid"), 9000 + ROW_INDEX * 500, ["Procedure"]),
        (WHOLE_PAID, WHOLE_PAID * 100 + 7, []),
        (pl.col("Paid"), (0.25 + ROW_INDEX / 100).round(2), []),
    ],
    ids=["fractions", "unrelated-to-prices", "round", "whole-dollars", "smallest"],
)
def test_extreme_claims_do_not_stop(read_later, row_count, stored_paid, paid, dropped_columns):
    earlier = EARLIER.with_columns(stored_paid).drop(dropped_columns)
    later = LATER.head(row_count).with_columns(Paid=paid).drop(dropped_columns)
    assert len(read_later(later, earlier).records) == row_count


def test_whole_dollars_in_another_unit_stop(read_later):
    earlier, later = (frame.with_columns(WHOLE_PAID) for frame in (EARLIER, LATER))
    with pytest.raises(InputError, match="Paid=cents"):
        read_later(later.with_columns(IN_CENTS), earlier)
    with pytest.raises(InputError, match="Paid=times-100"):
        read_later(later, earlier.with_columns(IN_CENTS))


def test_codes_from_a_column_of_the_same_code_set_do_not_stop(read_later):
    earlier = EARLIER.with_columns(
        Dx1=pl.format("D{}", 100 + ROW_INDEX % 40), Dx2=pl.format("D{}", 100 + ROW_INDEX % 10)
    )
    later = LATER.with_columns(Dx1=pl.lit("D100"), Dx2=pl.format("D{}", 120 + ROW_INDEX % 10))
    assert len(read_later(later, earlier).records) == len(later)


def test_one_claim_that_is_paid_a_year_late_does_not_stop(read_later):
    paid_date = pl.col("Start") + pl.duration(days=7 + ROW_INDEX % 30)
    lines = LATER.head(12).with_columns(
        pl.col("Member", "Provider", "Start").first(), PaidDate=date(2025, 3, 20)
    )
    assert len(read_later(lines, EARLIER.with_columns(PaidDate=paid_date)).records) == 12


@pytest.mark.parametrize(("first_day", "days"), [(63, 365), (63, 800), (366, 63)])
def test_next_year_and_same_months_of_next_year_do_not_stop(read_later, first_day, days):
    later = make_claims(500, 1, 600, first_day, days).drop("End")
    assert len(read_later(later).records) == 500


def test_later_batch_may_fill_the_year(read_later, tmp_path):
    stored = read_later(EARLIER).records
    make_claims(900, 1, 600, 63, 420).drop("End").reverse().write_csv(path := tmp_path / "year.csv")
    check = HistoryCheck(stored.to_frame())
    batches = read_batches(path, roles=stored.roles, batch_rows=100, history_check=check)
    assert sum(len(batch.records) for batch in batches) == 900


@pytest.mark.parametrize(("offset", "word"), [("1y", "later"), ("-1y", "earlier")])
def test_year_that_contradicts_the_paid_date_stops(read_later, offset, word):
    paid_date = pl.col("Start") + pl.duration(days=7 + pl.int_range(pl.len()) % 30)
    earlier, later = (frame.with_columns(PaidDate=paid_date) for frame in (EARLIER, LATER))
    assert len(read_later(later, earlier).records) == len(later)
    with pytest.raises(InputError, match=f"'Start' has .* 365 days {word}, relative to 'Paid"):
        read_later(later.with_columns(pl.col("Start").dt.offset_by(offset)), earlier)


BILLED = (pl.col("Paid") * 1.37).round(2).alias("Billed")
LIST_PRICE = (pl.col("Procedure").replace_strict(PRICES).round(2) * pl.col("Units")).alias("Paid")


@pytest.mark.parametrize(
    ("row_count", "column", "names"),
    [
        (2, pl.col("Paid"), ["Paid"]),
        (1, LIST_PRICE, ["Paid"]),
        (1, BILLED, ["Paid"]),
        (1, BILLED, ["Billed", "Paid"]),
    ],
)
def test_rows_that_show_their_unit_stop(read_later, row_count, column, names):
    earlier, later = EARLIER.with_columns(column), LATER.with_columns(column).head(row_count)
    assert len(read_later(later, earlier).records) == row_count
    in_cents = later.with_columns((pl.col(names) * 100).round().cast(int))
    for index, name in enumerate(names):
        formats = tuple((declared, "cents") for declared in names[:index])
        with pytest.raises(InputError, match=f"{name}=cents"):
            read_later(in_cents, earlier, column_formats=formats)


def test_single_large_amount_is_scored_and_flagged(scan_tables, workspace_directory):
    scan_tables(EARLIER)
    scan_tables(LATER.head(1).with_columns(IN_CENTS))
    with WorkspaceWriter(workspace_directory) as workspace:
        assert LATER["ClaimID"][0] in workspace.reader.get_cases(cases.OPEN)["id"]


def test_missing_option_empties_the_cells(read_later):
    later = LATER.with_columns(replace_cells("Member", "TEMP"))
    batch = read_later(later, missing_texts=(("member", "TEMP"),))
    assert batch.records.to_frame()["Member"].null_count() == 50


@pytest.mark.parametrize("order", [DAY_FIRST, MONTH_FIRST])
def test_ambiguous_dates_are_read_as_the_days_that_follow_the_history(read_later, order):
    batch = read_later(LATER.with_columns(order), EARLIER.with_columns(DAY_FIRST))
    assert batch.records.to_frame()["Start"].dt.date().equals(LATER["Start"])
    assert any("is read month-first" in note for note in batch.notes) == (order is MONTH_FIRST)


def test_single_ambiguous_date_that_fits_the_other_order_stops(read_later):
    later, earlier = LATER.with_columns(Start=pl.lit("03/05/2024")), EARLIER.with_columns(DAY_FIRST)
    with pytest.raises(InputError, match=r"'Start' could be 2024-05-03.*or 2024-03-05.*--dates"):
        read_later(later, earlier)
    assert (
        read_later(later, earlier, dates="day-first").records.get_text(0, "Start") == "2024-05-03"
    )


def test_spelling_of_codes_comes_from_the_history(read_later):
    earlier = EARLIER.with_columns(pl.col("Provider").str.slice(1).cast(int) + 100)
    later = LATER.with_columns(pl.col("Provider").str.slice(1).cast(int) + 100)
    batch = read_later(later.with_columns(Provider="00" + pl.col("Provider").cast(str)), earlier)
    assert batch.records.to_frame()["Provider"].equals(later["Provider"].cast(str))
    assert any("'Provider' spells codes" in note for note in batch.notes)


def test_scan_stores_nothing_until_the_unit_is_named(
    scan_tables, workspace_directory, database_url
):
    scan_tables(EARLIER, url=database_url)
    later = LATER.with_columns(IN_CENTS)
    with pytest.raises(InputError, match="Paid=cents"):
        scan_tables(later)
    options = ReadOptions(column_formats=(("Paid", "cents"),))
    assert scan_tables(later, read_options=options)[0][0].new_count == len(later)
    assert scan_tables(LATER)[0][0].repeat_count == len(later)
    with WorkspaceWriter(workspace_directory) as workspace:
        assert workspace.next_number == len(EARLIER) + len(later)


def test_misdated_rows_stop_a_first_file(scan_tables):
    misdated = LATER.with_columns(Start=date(2034, 3, 4))
    with pytest.raises(InputError, match=r"'Start' has 200 dates.*after those of the other rows"):
        scan_tables(pl.concat([EARLIER, misdated]))
