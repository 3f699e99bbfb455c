"""The test of members: obtaining one code from many providers."""

from functools import partial

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.profiles.deviations import (
    PROFILE_FAMILY,
    Deviation,
    EvidenceSet,
    count_by_month,
    round_amount,
)
from claimsift.profiles.grouping import mark_run_starts
from claimsift.profiles.lines import MISSING, ProfileLines

_MIN_PROVIDERS = 5
_MIN_USERS = 20
# The chance of one more provider grows with the count, as heavy users are mixed with light ones.
_TAIL_EXPONENT = 0.5


def run_member_tests(lines: ProfileLines) -> list[EvidenceSet]:
    """Test each member's count of providers for a code, against the other users of that code."""
    rows, code_count = (
        np.flatnonzero(lines.procedures.indices != MISSING),
        len(lines.procedures.texts),
    )
    if not len(rows):
        return []
    uses = np.sort(lines.relations[rows] * code_count + lines.procedures.indices[rows])
    relations, codes = np.divmod(uses[mark_run_starts(uses)], code_count)
    keys = np.sort(lines.members.indices[lines.relation_rows[relations]] * code_count + codes)
    starts = np.flatnonzero(mark_run_starts(keys))
    (members, codes), provider_counts = (
        np.divmod(keys[starts], code_count),
        np.diff(starts, append=len(keys)),
    )
    # Beyond the second provider, the counts are modelled as geometric.
    user_counts = np.bincount(codes, minlength=code_count)
    repeat_counts = np.bincount(codes, provider_counts > 1, code_count)
    further_counts = np.bincount(codes, (provider_counts - 2).clip(0, 3), code_count)
    continuation = ((further_counts + 1) / (further_counts + repeat_counts + 5)) ** _TAIL_EXPONENT
    tested = np.flatnonzero((provider_counts > 1) & (user_counts[codes] >= _MIN_USERS))
    codes, provider_counts = codes[tested], provider_counts[tested]
    evidence = -np.log(repeat_counts[codes] / user_counts[codes]) - (provider_counts - 2) * np.log(
        continuation[codes]
    )
    means = np.bincount(keys % code_count, minlength=code_count) / user_counts.clip(1)
    describe = partial(_describe_test, lines, members[tested], codes, user_counts, means)
    return [EvidenceSet("providers_per_code", members[tested], evidence, describe)]


def _describe_test(
    lines: ProfileLines,
    members: np.ndarray,
    codes: np.ndarray,
    user_counts: np.ndarray,
    means: np.ndarray,
    test_index: int,
) -> Deviation | None:
    member, code = members[test_index], codes[test_index]
    rows = np.flatnonzero((lines.members.indices == member) & (lines.procedures.indices == code))
    provider_count = len(np.unique(lines.providers.indices[rows]))
    if provider_count < _MIN_PROVIDERS:
        return None
    values = {
        "codes": [lines.procedures.texts[code]],
        "value": provider_count,
        "peer_mean": float(means[code]),
        "peer_count": int(user_counts[code]),
    }
    timeline = count_by_month(lines, rows)
    columns = [str(lines.schema.member), lines.provider_column]
    excess_amount = round_amount(lines, lines.paid[rows].sum() * (1 - means[code] / provider_count))
    return Deviation(
        Reason("providers_per_code", PROFILE_FAMILY, columns, values), rows, excess_amount, timeline
    )
