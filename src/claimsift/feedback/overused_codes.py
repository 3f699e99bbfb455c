"""Codes whose confirmed cases show some providers' overuse, rather than a fault of the code.

Ten confirmed lines with modifier 25 from one provider say nothing about a provider that bills the
modifier as often as its peers. The supervised models cannot learn that from confirmed cases alone,
and would spend the rest of the budget on that provider's lines.
"""

from typing import NamedTuple

import numpy as np

from claimsift.schema.claim_schema import ClaimSchema
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.signals.peer_shares.source import get_share_columns

_MIN_CASES = 4
_MIN_OVERUSE_FRACTION = 0.75
# From this prior logit, 1 record in 50, a line has other evidence for verdicts to build on.
_MIN_UNUSUAL_LOGIT = 3.9


class OverusedCode(NamedTuple):
    """A procedure or modifier, and the providers of its confirmed cases.

    Attributes
    ----------
    code, providers : uint64 and uint64 array
        Hashes, as in `Records.codes`.
    code_indices, provider_index : list of int and int
        The columns of `Records.codes` that can hold `code`, and the provider's column.
    family_index : int
        The column of the family scores that is positive if a provider's share exceeds its peers'.
    """

    code: np.uint64
    providers: np.ndarray
    code_indices: list[int]
    provider_index: int
    family_index: int


class OveruseMatches(NamedTuple):
    """Masks of a batch's lines. Both are False for a line with no overused code.

    Attributes
    ----------
    is_confirmed_provider : bool array
        The line's provider has a confirmed case with that code.
    is_typical : bool array
        It has none, its share of the code is not above its peers', and the prior is not high.
    """

    is_confirmed_provider: np.ndarray
    is_typical: np.ndarray


def find_overused_codes(confirmed: ScoredBatch, schema: ClaimSchema) -> list[OverusedCode]:
    """Return the codes for which most `confirmed` cases come from providers that overuse them.

    The signal lags at the start of a scheme, so several cases of one provider count as overuse too.
    """
    overused_codes, family_names = [], confirmed.signals.family_names
    provider_index = schema.get_code_index(schema.provider)
    for family, columns in get_share_columns(schema).items():
        # A model that was fitted before the family existed lacks it.
        if family not in family_names:
            continue
        family_index = family_names.index(family)
        code_indices = list(map(schema.get_code_index, columns))
        codes = confirmed.codes[:, code_indices]
        for code in np.unique(codes[codes != 0]):
            if len(rows := np.flatnonzero((codes == code).any(axis=1))) < _MIN_CASES:
                continue
            providers, inverse, counts = np.unique(
                confirmed.codes[rows, provider_index], return_inverse=True, return_counts=True
            )
            is_above_peers = confirmed.signals.family_scores[rows, family_index] > 0
            if np.mean(is_above_peers | (counts[inverse] >= _MIN_CASES)) >= _MIN_OVERUSE_FRACTION:
                overused_codes.append(
                    OverusedCode(code, providers, code_indices, provider_index, family_index)
                )
    return overused_codes


def match_overused_codes(overused_codes: list[OverusedCode], batch: ScoredBatch) -> OveruseMatches:
    has_code, is_confirmed_provider, is_above_peers = np.zeros((3, batch.size), bool)
    for code, providers, code_indices, provider_index, family_index in overused_codes:
        if len(rows := (batch.codes[:, code_indices] == code).nonzero()[0]):
            has_code[rows] = True
            is_confirmed_provider[rows] |= np.isin(batch.codes[rows, provider_index], providers)
            is_above_peers[rows] |= batch.signals.family_scores[rows, family_index] > 0
    is_unusual = batch.signals.prior_logits >= _MIN_UNUSUAL_LOGIT
    is_typical = has_code & ~(is_confirmed_provider | is_above_peers | is_unusual)
    return OveruseMatches(is_confirmed_provider, is_typical)
