import numpy as np
import polars as pl
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from claimsift.records.row_groups import RowGroups, hash_rows, is_hash_in, label_components


def test_window_functions_equal_those_of_polars():
    first, second, values = np.random.default_rng(0).integers(-9, 9, (3, 500))
    groups, mask = RowGroups(first, second), values > 0
    frame = pl.DataFrame({"first": first, "second": second, "value": values}).with_row_index()
    value = pl.col("value")
    for actual, expression in (
        (groups.sum(values), value.sum()),
        (groups.any(mask), (value > 0).any()),
        (groups.min(values), value.min()),
        (groups.count_cumulative(mask), (value > 0).cum_sum()),
        (groups.find_last(mask), pl.col("index").filter(value > 0).last().fill_null(-1)),
    ):
        expected = frame.select(expression.over("first", "second")).to_series()
        assert actual.tolist() == expected.to_list()


def test_missing_hash_is_in_no_set():
    hashes = np.append(hash_rows(np.arange(4)), np.uint64(0))
    assert is_hash_in(hashes, hashes[2:]).tolist() == [False, False, True, True, False]
    assert not is_hash_in(hashes, hashes[:0]).any()


@pytest.mark.parametrize("edge_count", [0, 60, 400])
def test_components_are_numbered_as_by_scipy(edge_count):
    starts, ends = np.random.default_rng(edge_count).integers(0, 200, (2, edge_count))
    graph = coo_array((np.ones(edge_count), (starts, ends)), shape=(200, 200))
    _, expected_labels = connected_components(graph, directed=False)
    np.testing.assert_array_equal(label_components(200, starts, ends), expected_labels)
