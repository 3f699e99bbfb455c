"""Totals of findings' amounts that count the money of each line once."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from claimsift.profiles.results import Finding

# Returns the paid amount of each of some record numbers, or 0 if the record is not current.
AmountReader = Callable[[np.ndarray], np.ndarray]
# Amounts are float32, as in a read model, so a finding may seem to exceed its lines by this factor.
_MAX_EXCESS_FRACTION = 1 + 1e-6


def allocate_excess(excess_amount: float, paid_amounts: np.ndarray) -> np.ndarray:
    """Divide `excess_amount` among lines, in proportion to their `paid_amounts` and up to them."""
    weights = np.nan_to_num(paid_amounts.astype(np.float32)).clip(0).astype(np.float64)
    fraction = max(excess_amount, 0) / (weights.sum() or 1)
    return weights * min(fraction, _MAX_EXCESS_FRACTION)


def sum_entity_excess(
    findings: Mapping[int, Sequence[Finding]], value_hashes: np.ndarray, read_amounts: AmountReader
) -> dict[int, float]:
    """Return for each value hash the sum over its lines of their largest share of an excess.

    `value_hashes` has the entity of each record, by record number.
    """
    totals = {key: sum(f.excess_amount or 0 for f in group) for key, group in findings.items()}
    shared = {
        key: group
        for key, group in findings.items()
        if totals[key] and (len(group) > 1 or group[0].partner_values)
    }
    if not shared:
        return totals
    # One read for all entities, because each one's lines are spread over the whole store.
    numbers = np.unique(np.concatenate([f.record_numbers for g in shared.values() for f in g]))
    paid_amounts, shares = read_amounts(numbers), np.zeros(len(numbers))
    for key, group in shared.items():
        totals[key], finding_rows = 0, [numbers.searchsorted(f.record_numbers) for f in group]
        for finding, rows in zip(group, finding_rows, strict=True):
            allocated = allocate_excess(finding.excess_amount or 0, paid_amounts[rows])
            if finding.partner_values:
                allocated *= value_hashes.take(finding.record_numbers, mode="clip") == key
            shares[rows] = np.maximum(shares[rows], allocated)
        for rows in finding_rows:
            totals[key] += float(shares[rows].sum())
            shares[rows] = 0
    return totals
