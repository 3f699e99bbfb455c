import numpy as np
import pytest

from claimsift.store.hash_index import RecordHashIndex


@pytest.mark.parametrize("seed", range(3))
def test_find_latest_matches_a_dict_reference(seed):
    rng = np.random.default_rng(seed)

    def generate_hashes(size):
        # Few distinct high halves, so that different hashes often collide in their high 32 bits.
        high_bits = rng.integers(0, 20_000, size, np.uint64) * np.uint64(214_748)
        return high_bits << np.uint64(32) | rng.integers(0, 4, size, np.uint64)

    index, reference = RecordHashIndex("key"), {}
    for size in rng.permutation([1, 5, 300, 20_000, 20_000, 40_000]):
        hashes = generate_hashes(size)
        reference.update(zip(hashes.tolist(), range(len(index.hashes), 10**9), strict=False))
        index.append_hashes(hashes)
        queries = generate_hashes(2000)
        expected = [reference.get(query, -1) if query else -1 for query in queries.tolist()]
        assert index.find_latest(queries).tolist() == expected


def test_first_small_searches_equal_the_indexed_ones():
    index = RecordHashIndex("key")
    index.append_hashes(np.array([7, 7 + 2**16, 0, 7, 2**63 + 9], np.uint64))
    queries = np.array([7, 0, 9, 7 + 2**16, 2**63 + 9], np.uint64)
    assert [index.find_latest(queries).tolist() for _ in range(4)] == [[3, -1, -1, 1, 4]] * 4


def test_zero_hash_never_matches():
    index = RecordHashIndex("key")
    index.append_hashes(np.array([0, 7, 0], np.uint64))
    assert index.find_latest(np.array([0, 7], np.uint64)).tolist() == [-1, 1]
