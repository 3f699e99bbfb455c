from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_values
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.role_inference import infer_roles
from claimsift.schema.roles import Roles


@pytest.fixture(scope="module")
def records(claims):
    return to_records(claims, infer_roles(claims))


def assert_records_equal(actual, expected):
    for name in ("numeric_values", "codes", "keys", "digests"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert_frame_equal(actual.to_frame(), expected.to_frame())


TABLE_CONVERTERS = {
    "pandas": pl.DataFrame.to_pandas,
    "pandas objects": lambda frame: frame.to_pandas().astype(object),
    "pandas categories": lambda frame: frame.to_pandas().astype("category"),
    "pandas index": lambda frame: frame.to_pandas().set_index("ClaimID"),
    "arrow": pl.DataFrame.to_arrow,
    "dicts": pl.DataFrame.to_dicts,
    "pandas dicts": lambda frame: frame.to_pandas().to_dict("records"),
    "text": lambda frame: frame.cast(pl.String),
    "text dicts": lambda frame: frame.cast(pl.String).fill_null("NA").to_dicts(),
    "reordered": lambda frame: frame.select(frame.columns[::-1]).rename(str.upper),
    "renamed dicts": lambda frame: frame.rename(lambda name: f" {name.lower()}").to_dicts(),
}


@pytest.mark.parametrize("table_type", TABLE_CONVERTERS)
@pytest.mark.parametrize("row_count", [1, 20, 300])
def test_records_are_independent_of_table_type(claims, records, table_type, row_count):
    assert_records_equal(
        to_records(TABLE_CONVERTERS[table_type](claims.head(row_count)), records.roles),
        records.take(slice(row_count)),
    )


def test_to_frame_round_trips(records):
    assert_records_equal(to_records(records.to_frame(), records.roles), records)


def test_take_and_concat_return_the_selected_rows(claims, records):
    rows = np.array([250, 7, 7, 120])
    chunks = [
        records.take(slice(100, 300)).take(rows[:1] - 100),
        to_records(claims[rows[1:]].to_dicts(), records.roles),
    ]
    assert_records_equal(Records.concat(chunks), to_records(claims[rows], records.roles))


def test_multi_chunk_table_matches_its_repeated_rows(claims, records):
    repeated = to_records(pl.concat([claims] * 250), records.roles)
    reversed_records = repeated.take(np.arange(len(repeated))[::-1])
    assert_frame_equal(reversed_records.to_frame().head(300), records.to_frame().reverse())
    assert_records_equal(repeated.take(slice(-300, None)), records)


def test_missing_feature_column_raises_an_error_that_names_it(claims, records):
    with pytest.raises(InputError, match="lacks the column 'Paid'"):
        to_records(claims.drop("Paid"), records.roles)


def test_label_column_is_optional_and_extra_columns_are_retained():
    roles = Roles({"Paid": "amount", "Fraud": "label"})
    actual = to_records(pl.DataFrame({"Batch": [7], "Paid": [5]}), roles)
    assert actual.to_frame().to_dicts() == [{"Paid": 5.0, "Fraud": None, "Batch": "7"}]
    assert np.isnan(actual.get_labels()).all()


@pytest.mark.parametrize("row_count", [1, 500])
def test_absent_dict_key_is_a_missing_value(records, row_count):
    actual = to_records([{"Units": 2}] * row_count, records.roles)
    assert_array_equal(actual.numeric_values[0], [np.nan, np.nan, 2])
    assert not actual.codes.any()
    assert actual.get_ids() == [None] * row_count


@pytest.mark.parametrize("make_table", [list, pl.DataFrame])
def test_unparsable_cell_warns_and_becomes_missing_with_its_text_retained(make_table):
    with pytest.warns(UserWarning, match="'Paid' has 1 cell") as caught_warnings:
        actual = to_records(
            make_table([{"Paid": "5"}, {"Paid": "ask Ann"}]), Roles({"Paid": "amount"})
        )
    assert "Ann" not in str(caught_warnings[0].message)
    assert actual.to_frame().rows() == [(5.0, None), (None, "Paid: ask Ann")]


@pytest.mark.parametrize("make_table", [list, pl.DataFrame])
def test_ambiguous_date_uses_the_format_stored_in_roles(make_table):
    roles = Roles({"Date": "time"})
    with pytest.raises(InputError, match="day first or month first"):
        to_records(make_table([{"Date": "03/04/2024"}]), roles)
    resolved_roles = to_records(pl.DataFrame({"Date": ["25/04/2024"]}), roles).roles
    assert (
        to_records(make_table([{"Date": "03/04/2024"}]), resolved_roles).get_text(0, "Date")
        == "2024-04-03"
    )


def test_inferred_roles_include_date_and_decimal_formats():
    roles = infer_roles(pl.DataFrame({"Date": ["25/04/2024"], "Paid": ["1.200,50"]}))
    actual = to_records([{"Date": "03/04/2024", "Paid": "1.200"}], roles)
    assert actual.to_frame().row(0) == (datetime(2024, 4, 3), 1200.0)


@pytest.mark.parametrize("copy_count", [1, 20])
def test_keys_are_the_hashes_of_the_formatted_ids(copy_count):
    frame = pl.DataFrame({"Claim": [" C1", "索赔1", None], "Line": ["1.0", "2", "3"]})
    actual = to_records(pl.concat([frame] * copy_count), Roles({"Claim": "id", "Line": "id"}))
    assert actual.get_ids()[:3] == ["C1#1", "索赔1#2", None]
    assert_array_equal(actual.keys, hash_values(actual.get_ids()))
    assert actual.get_id_bytes(6)[:3].tolist() == [b"C1#1", "索赔".encode(), b""]


def test_digest_depends_only_on_content():
    roles = Roles({"a": "number", "b": "number", "index": "ignored", "Sex": "code"}, None, ["Sex"])
    equivalent_rows = [{"a": 0.0, "b": 2}, {"a": -0.0, "b": 2, "index": 9, "Sex": "F", "Extra": 1}]
    distinct_rows = [{"a": 2, "b": 0}, {"b": 2}, {"a": 0, "b": 2.0000001}]
    digests = to_records(equivalent_rows + distinct_rows, roles).digests.tolist()
    assert digests[0] == digests[1]
    assert len(set(digests)) == 4


def test_digest_matches_the_pinned_value():
    roles = Roles({"Paid": "amount", "Dx": "code", "Note": "ignored"})
    assert to_records([{"Paid": 1.5, "Dx": "4019", "Note": "x"}], roles).digests.tolist() == [
        10452479939982773714
    ]


@pytest.mark.parametrize(
    ("times", "expected_order"),
    [
        (["2024-01-02", "2024-01-01", "2024-01-02", "2024-01-01"], [1, 3, 0, 2]),
        ([None, "2024-01-01 10:00", "2024-01-01 09:00", "1801-01-01"], [3, 2, 1, 0]),
        (["2024-01-01", "1801-01-01", "1901-01-01"], [1, 2, 0]),
        ([None, None], [0, 1]),
    ],
)
def test_time_order_is_stable_with_missing_times_last(times, expected_order):
    actual = to_records([{"Date": time} for time in times], Roles({"Date": "time"}))
    assert actual.get_time_order().tolist() == expected_order


def test_mixed_type_column_preserves_each_value():
    frame = convert_to_frame(pd.DataFrame({"Code": [99213, "0450", 99214.0, None, 10**30]}))
    assert frame["Code"].to_list() == ["99213", "0450", "99214", None, str(10**30)]


@pytest.mark.parametrize(
    "table", ["claims.csv", {"a": 1}, [1, 2], pd.DataFrame([[1, 2]], columns=["a", "a"])]
)
def test_convert_to_frame_rejects_invalid_tables(table):
    with pytest.raises(InputError):
        convert_to_frame(table)
