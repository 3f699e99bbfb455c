import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from claimsift.store.hash_index import RecordHashIndex
from claimsift.workspace.deduplication import compute_version_hashes, deduplicate_rows

ROW_LISTS = st.lists(st.tuples(st.integers(0, 5), st.integers(1, 3)), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None)
@given(st.lists(ROW_LISTS, max_size=4))
def test_batch_deduplication_matches_row_by_row_reference(submissions):
    key_index, version_index = RecordHashIndex("key"), RecordHashIndex("content")
    stored = []
    for rows in submissions:
        numbers, new_rows, replaced_numbers = [], [], []
        for index, (key, digest) in enumerate(rows):
            versions = [
                number for number, (stored_key, _) in enumerate(stored) if key and stored_key == key
            ]
            if versions and stored[versions[-1]] == (key, digest):
                numbers.append(versions[-1])
                continue
            numbers.append(len(stored))
            new_rows.append(index)
            replaced_numbers.append(max(versions, default=-1))
            stored.append((key, digest))

        keys, digests = np.array(rows, np.uint64).T
        version_hashes = compute_version_hashes(keys, digests * np.uint64(1000))
        result = deduplicate_rows(keys, version_hashes, key_index, version_index)
        assert [array.tolist() for array in result] == [numbers, new_rows, replaced_numbers]
        key_index.append_hashes(keys[result.new_rows])
        version_index.append_hashes(version_hashes[result.new_rows])
