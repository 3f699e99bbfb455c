"""Stable 64-bit hash functions. Stored models depend on these exact values."""

import numpy as np

from claimsift.runtime.jit import jit_no_alloc


@jit_no_alloc
def mix_bits(value: np.uint64) -> np.uint64:
    """Apply the SplitMix64 finalizer: every input bit affects every output bit."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit_no_alloc
def combine_hashes(first: np.uint64, second: np.uint64) -> np.uint64:
    """Return the hash of an ordered pair."""
    return mix_bits(
        (np.uint64(first) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) ^ np.uint64(second)
    )


@jit_no_alloc
def hash_to_uniform(seed: np.uint64, position: np.uint64) -> float:
    """Return a uniform value in [0, 1) for a stream position, independent of chunking."""
    bits = combine_hashes(mix_bits(np.uint64(seed)), np.uint64(position))
    return float(bits >> np.uint64(11)) / 2.0**53
