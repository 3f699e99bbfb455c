"""The FTRL-FM kernel: one pass that scores each record, then takes a gradient step on it.

Every parameter is a row `(z, q)` of one accumulator table: first the linear weights and crosses
(`W`), then the factors (`FM`), last the intercept. A record's parameters are gathered into short
arrays, so that the square roots and divisions vectorize. Their order there is: tokens, crosses,
intercept, factors.
"""

import math

import numpy as np

from claimsift.runtime.hashing import mix_bits
from claimsift.runtime.jit import jit_kernel

NONE, ADJACENT, ALL_PAIRS, CROSSES = range(4)

# Together these bounds keep every product and sum within the float32 range.
_MAX_VALUE = np.float32(1e4)
_MAX_GRADIENT = np.float32(1e6)
_MAX_GAIN = np.float32(20)
_GAIN_BETA = np.float32(0.05)
# A gain's step is mostly proportional to the gain, so the few informative ones grow fastest.
_GAIN_GROWTH = np.float32(0.8)
_ZERO = np.float32(0)


@jit_kernel
def process_records(
    tokens: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    accumulators: np.ndarray,
    gains: np.ndarray,
    layout: np.ndarray,
    rates: np.ndarray,
    learned_count: int,
    logits: np.ndarray,
    contributions: np.ndarray,
) -> int:
    """Add each record's logit to `logits`, then learn it. Return the new `learned_count`.

    Empty `values` are all 1. Empty `labels`, `gains` or `contributions` disable that step.
    `layout` and `rates` hold the integer and the float hyperparameters, in the order read below.
    """
    bits, factor_bits, mode, rank, use_sgd = layout[0], layout[1], layout[2], layout[3], layout[4]
    alpha, pair_alpha, intercept_alpha, gain_alpha = rates[0], rates[1], rates[2], rates[3]
    beta, l1, l2 = rates[4], rates[5], rates[6]
    token_count = tokens.shape[1]
    paired_count = min(layout[5], token_count)
    cross_count = paired_count * (paired_count - 1) // 2 if mode == CROSSES else 0
    intercept_index = token_count + cross_count
    parameter_count = intercept_index + 1 + paired_count * rank
    hashes = np.empty(token_count, np.uint64)
    slots = np.empty(parameter_count, np.uint64)
    scratch = np.empty((7, parameter_count + 3), np.float32)
    # `derivative` is the logit's partial derivative with respect to each parameter.
    derivative, inverse_alpha, initial_w, terms = scratch[0], scratch[1], scratch[2], scratch[3]
    z, q, w = scratch[4], scratch[5], scratch[6]
    for i in range(parameter_count + 3):
        inverse_alpha[i] = np.float32(1) / (alpha if i < token_count else pair_alpha)
        initial_w[i] = terms[i] = 0
    inverse_alpha[intercept_index] = np.float32(1) / intercept_alpha
    slots[intercept_index], derivative[intercept_index] = len(accumulators) - 1, 1
    shift = np.uint64(64 - bits)
    initial_scale = 0.3 / math.sqrt(max(paired_count, 9)) / 2.0**31

    for row in range(len(tokens)):
        # Find the slot of each token, cross and factor.
        for a in range(token_count):
            hashes[a] = mix_bits(tokens[row, a]) | np.uint64(1)
            slots[a] = hashes[a] >> shift
            value = values[row, a] if len(values) else np.float32(1)
            derivative[a] = (
                _clip_magnitude(value, _MAX_VALUE) if tokens[row, a] and value == value else _ZERO
            )
        cross_start = np.uint64(token_count)
        for a in range(paired_count if mode == CROSSES else 0):
            hash_a, value_a = hashes[a], derivative[a]
            for b in range(a):
                # A product of odd hashes is commutative, and its high bits are well mixed.
                slots[cross_start + np.uint64(b)] = hash_a * hashes[b] >> shift
                derivative[cross_start + np.uint64(b)] = value_a * derivative[b]
            cross_start += np.uint64(a)
        for a in range(paired_count if rank else 0):
            first_slot = (1 << bits) + np.int64(hashes[a] >> np.uint64(64 - factor_bits)) * rank
            for f in range(rank):
                i = intercept_index + 1 + f * paired_count + a
                slots[i] = first_slot + f
                initial_w[i] = initial_scale * np.int32(mix_bits(slots[i]) >> np.uint64(32))

        # Compute the parameters from their accumulators.
        for i in range(parameter_count):
            z[i], q[i] = accumulators[slots[i], 0], accumulators[slots[i], 1]
        if use_sgd:
            for i in range(parameter_count):
                w[i] = initial_w[i] - z[i]
        else:
            for i in range(parameter_count):
                # The first proximal term is centered on `initial_w`, so z and q can start at 0.
                numerator = initial_w[i] * beta * inverse_alpha[i] - z[i]
                thresholded = math.copysign(max(abs(numerator) - l1, _ZERO), numerator)
                w[i] = thresholded / ((beta + np.sqrt(q[i])) * inverse_alpha[i] + l2)

        # Compute the logit.
        for f in range(rank):
            factor_start = intercept_index + 1 + f * paired_count
            factor_sum = 0.0
            for a in range(paired_count):
                factor_sum += w[factor_start + a] * derivative[a]
            for a in range(paired_count):
                i = factor_start + a
                paired_sum = factor_sum - w[i] * derivative[a]
                if mode == ADJACENT:
                    paired_sum = w[i - 1] * derivative[a - 1] if a > 0 else 0.0
                    paired_sum += w[i + 1] * derivative[a + 1] if a + 1 < paired_count else 0.0
                derivative[i] = paired_sum * derivative[a]
                terms[i] = 0.5 * w[i] * derivative[i]
        for i in range(intercept_index + 1):
            terms[i] = w[i] * derivative[i]
        for i in range(gains.shape[1]):
            terms[i] *= gains[0, i]
        logits[row] += _sum_terms(terms, parameter_count)

        if len(contributions):
            for a in range(token_count):
                contributions[row, a] = terms[a]
            i = token_count
            for a in range(paired_count if mode == CROSSES else 0):
                for b in range(a):
                    contributions[row, a] += 0.5 * terms[i]
                    contributions[row, b] += 0.5 * terms[i]
                    i += 1
            for i in range(paired_count * rank):
                contributions[row, i % paired_count] += terms[intercept_index + 1 + i]

        # Update the gains and the accumulators.
        if len(labels) == 0 or weights[row] == 0:
            continue
        learned_count += 1
        error = 1 / (1 + math.exp(-logits[row])) - labels[row]
        weighted_error = _clip_magnitude(np.float32(weights[row] * error), _MAX_GRADIENT)
        for i in range(gains.shape[1]):
            g = _clip_magnitude(weighted_error * w[i] * derivative[i], _MAX_GRADIENT)
            gains[1, i] += g * g
            step_scale = np.float32(1) + _GAIN_GROWTH * (gains[0, i] - np.float32(1))
            step = step_scale * gain_alpha * g / (_GAIN_BETA + np.sqrt(gains[1, i]))
            gains[0, i] = max(_ZERO, min(_MAX_GAIN, gains[0, i] - step))
        if use_sgd:
            rate_decay = np.float32(1 / math.sqrt(learned_count))
            for i in range(parameter_count):
                g = _clip_magnitude(weighted_error * derivative[i], _MAX_GRADIENT)
                z[i], q[i] = g * rate_decay / inverse_alpha[i], 0
        else:
            for i in range(parameter_count):
                g = _clip_magnitude(weighted_error * derivative[i], _MAX_GRADIENT)
                sigma = (np.sqrt(q[i] + g * g) - np.sqrt(q[i])) * inverse_alpha[i]
                z[i], q[i] = g - sigma * w[i], g * g
        # Added rather than assigned, because two tokens of a record may hash to the same slot.
        for i in range(parameter_count):
            slot, z_step, q_step = slots[i], z[i], q[i]
            accumulators[slot, 0] += z_step
            accumulators[slot, 1] += q_step
    return learned_count


@jit_kernel
def _clip_magnitude(value: np.float32, max_magnitude: np.float32) -> np.float32:
    return max(-max_magnitude, min(max_magnitude, value))


@jit_kernel
def _sum_terms(terms: np.ndarray, term_count: int) -> float:
    """Sum with four accumulators in a fixed order. `terms` is zero-padded to a multiple of 4."""
    a = b = c = d = 0.0
    for i in range((term_count + 3) // 4):
        a += terms[4 * i]
        b += terms[4 * i + 1]
        c += terms[4 * i + 2]
        d += terms[4 * i + 3]
    return (a + b) + (c + d)
