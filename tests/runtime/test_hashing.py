import numpy as np
from scipy.stats import kstest

from claimsift.runtime.hashing import combine_hashes, hash_to_uniform, mix_bits

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
u64 = np.uint64


def test_mix_bits_matches_splitmix64_reference_outputs():
    outputs = [mix_bits(u64(step * GOLDEN_GAMMA % 2**64)) for step in (1, 2, 3)]
    assert outputs == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_combine_hashes_and_hash_to_uniform_match_their_formulas():
    for first, second in [(0, 0), (1, 2), (2**64 - 1, 2**63)]:
        assert combine_hashes(u64(first), u64(second)) == mix_bits(
            u64((first + 1) * GOLDEN_GAMMA % 2**64 ^ second)
        )
        bits = combine_hashes(u64(mix_bits(u64(first))), u64(second))
        assert hash_to_uniform(u64(first), u64(second)) == (bits >> 11) / 2**53


def test_small_integer_pairs_have_distinct_hashes():
    assert len({combine_hashes(u64(a), u64(b)) for a in range(100) for b in range(100)}) == 10_000


def test_draws_are_uniform_and_uncorrelated_across_seeds_and_positions():
    draws = np.array(
        [[hash_to_uniform(u64(seed), u64(n)) for n in range(10_000)] for seed in (0, 1)]
    )
    assert kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(draws)[0, 1]) < 0.04
    assert abs(np.corrcoef(draws[0, 1:], draws[0, :-1])[0, 1]) < 0.04
