import numpy as np

from claimsift.runtime.hash_table import ABSENT, HashTable


def test_rows_follow_insertion_order_as_the_table_grows():
    rng = np.random.default_rng(0)
    keys = rng.choice(rng.integers(1, 2**63, 3000).astype(np.uint64), 10_000)
    table, row_by_key = HashTable.create_empty(1), {}
    rows = np.concatenate([table.find_rows(chunk, add=True) for chunk in np.array_split(keys, 37)])
    assert rows.tolist() == [row_by_key.setdefault(key, len(row_by_key)) for key in keys.tolist()]
    assert table.find_rows(np.array([0, 5], np.uint64), add=False).tolist() == [ABSENT, ABSENT]


def test_retain_rows_compacts_the_table_and_reinserted_keys_start_from_zero():
    keys = np.random.default_rng(0).integers(1, 2**63, 10_000).astype(np.uint64)
    table, is_retained = HashTable.create_empty(1), np.arange(len(keys)) % 3 > 0
    rows = table.find_rows(keys, add=True)
    table.rows[rows, 0] = np.arange(len(keys))
    table.retain_rows(is_retained)
    assert table.find_rows(keys[is_retained], add=False).tolist() == list(range(is_retained.sum()))
    assert set(table.find_rows(keys[~is_retained], add=False)) == {ABSENT}
    rows = table.find_rows(keys, add=True)
    assert table.rows[rows, 0].tolist() == (np.arange(len(keys)) * is_retained).tolist()
