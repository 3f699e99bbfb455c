"""Groups of providers who share more members, closer in time, than their community predicts."""

from functools import partial

import numpy as np
import polars as pl
from scipy import sparse, special
from scipy.sparse import csgraph

from claimsift.explanations.reason import Reason
from claimsift.profiles.deviations import (
    PROFILE_FAMILY,
    Deviation,
    EvidenceSet,
    count_by_month,
    round_amount,
)
from claimsift.profiles.grouping import (
    argsort_keys,
    compute_group_quantiles,
    expand_ranges,
    factorize_keys,
)
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.peer_groups import PeerGroups
from claimsift.profiles.statistics import calibrate_evidence

WINDOW_DAYS = 14
# A member with more visits is likely a placeholder id, and would add their square in pairs.
MAX_MEMBER_VISITS = 400
_MIN_SHARED_MEMBERS = 5
# Honest referrals vary: a link's rate has a gamma distribution of this shape about its prediction.
_REFERRAL_SHAPE = 10
# A provider's community is described by this quantile of its links' lifts, by shared members.
_COMMUNITY_QUANTILE = 0.4
_MIN_LINK_EVIDENCE = 3


class SharedMemberGraph:
    """Links between providers that one member visited within `WINDOW_DAYS` of each other.

    Attributes
    ----------
    firsts, seconds : ndarray of shape (link_count,)
        Each link's providers, the lower index first.
    member_counts, expected_counts : ndarray of shape (link_count,)
        The members that a link has, and that the providers' sizes and other links predict.
    """

    def __init__(self, lines: ProfileLines, groups: PeerGroups) -> None:
        self.lines, self.groups = lines, groups
        self.earlier_rows, self.later_rows = _find_close_visits(lines)
        providers = [lines.providers.indices[rows] for rows in (self.earlier_rows, self.later_rows)]
        keys, self.pair_links = factorize_keys(
            np.minimum(*providers) * lines.provider_count + np.maximum(*providers)
        )
        self.firsts, self.seconds = np.divmod(keys, lines.provider_count)
        members = lines.members.indices[self.earlier_rows]
        self._link_members = sparse.csr_array(
            (np.ones(len(members), bool), (self.pair_links, members)),
            (len(keys), len(lines.members.texts)),
        )
        self.member_counts = np.diff(self._link_members.indptr).astype(np.int64)
        self.expected_counts = self._predict_member_counts()

    def get_links(self) -> pl.DataFrame:
        """Return `value`, `other_value`, `member_count` and `expected_count`, both ways round."""
        links = np.flatnonzero(self.member_counts > 1)
        values = pl.Series(self.lines.providers.texts, dtype=pl.String)
        firsts, seconds = self.firsts[links], self.seconds[links]
        return pl.DataFrame(
            {
                "value": values.gather(np.concatenate([firsts, seconds])),
                "other_value": values.gather(np.concatenate([seconds, firsts])),
                "member_count": np.tile(self.member_counts[links], 2),
                "expected_count": np.tile(self.expected_counts[links], 2),
            }
        )

    def run_tests(self) -> list[EvidenceSet]:
        """Test each provider's strongest triangle of links.

        One strong link is usually a referral, such as a physician's to a laboratory. A triangle's
        evidence is that of its weakest link, plus that of the members who are on all three.
        """
        link_evidence = _compute_count_evidence(self.member_counts, self.expected_counts)
        links = np.flatnonzero(
            (self.member_counts >= _MIN_SHARED_MEMBERS) & (link_evidence >= _MIN_LINK_EVIDENCE)
        )
        graph = pl.DataFrame({"a": self.firsts[links], "b": self.seconds[links], "ab": links})
        triangles = graph.join(graph.rename({"a": "b", "b": "c", "ab": "bc"}), "b").join(
            graph.rename({"b": "c", "ab": "ac"}), ["a", "c"]
        )
        # Each corner is opposite the side in the same column.
        corners, sides = triangles["a", "b", "c"].to_numpy(), triangles["bc", "ac", "ab"].to_numpy()
        first, second, third = (self._link_members[side] for side in sides.T)
        counts = self.member_counts[sides]
        # If a corner refers independently to the other two, this many of its members see both.
        expected = counts.prod(axis=1, keepdims=True) / counts / self.lines.member_counts[corners]
        strengths = link_evidence[sides].min(axis=1) + _compute_count_evidence(
            (first * second * third).sum(axis=1), expected.mean(axis=1)
        )
        provider_evidence = np.zeros(self.lines.provider_count)
        np.maximum.at(provider_evidence, corners, strengths[:, None])
        tested = np.flatnonzero(self.groups.is_eligible)
        weights = np.sqrt(self.lines.visit_counts)
        calibrated = calibrate_evidence(tested, provider_evidence[tested], weights)
        describe = partial(self._describe_test, tested, corners, strengths, provider_evidence)
        return [EvidenceSet("shared_members", tested, calibrated, describe)]

    def _predict_member_counts(self) -> np.ndarray:
        """Scale the product of two providers' sizes by the typical lift of their other links.

        A provider in a small region shares its members with few others, so all its lifts are high.
        """
        provider_count = self.lines.provider_count
        ends = np.concatenate([self.firsts, self.seconds])
        sizes = np.bincount(ends, np.tile(self.member_counts, 2), provider_count)
        products = sizes[self.firsts] * sizes[self.seconds]
        lifts, weights = np.tile(self.member_counts / products, 2), np.tile(self.member_counts, 2)
        typical = compute_group_quantiles(
            ends, lifts, provider_count, _COMMUNITY_QUANTILE, np.ceil(np.sqrt(weights))
        )
        return products * np.maximum(typical[self.firsts], typical[self.seconds])

    def _describe_test(
        self,
        tested: np.ndarray,
        corners: np.ndarray,
        strengths: np.ndarray,
        provider_evidence: np.ndarray,
        test_index: int,
    ) -> Deviation | None:
        lines, provider = self.lines, tested[test_index]
        strong = corners[strengths >= provider_evidence[provider] / 2]
        edges = strong[:, [0, 1]].ravel(), strong[:, [1, 2]].ravel()
        adjacency = sparse.coo_array((np.ones(len(edges[0])), edges), (lines.provider_count,) * 2)
        components = csgraph.connected_components(adjacency, directed=False)[1]
        is_in_group = components == components[provider]
        is_internal = is_in_group[self.firsts] & is_in_group[self.seconds]
        pairs = np.flatnonzero(is_internal[self.pair_links])
        visit_rows = np.union1d(self.earlier_rows[pairs], self.later_rows[pairs])
        rows = np.flatnonzero(np.isin(lines.visits, lines.visits[visit_rows]))
        counts, expected = self.member_counts[is_internal], self.expected_counts[is_internal]
        partners = [int(other) for other in np.flatnonzero(is_in_group) if other != provider]
        excess_amount = round_amount(
            lines, lines.paid[rows].sum() * (1 - expected.sum() / counts.sum())
        )
        values = {
            "providers": [lines.providers.texts[index] for index in np.flatnonzero(is_in_group)],
            "member_count": len(np.unique(lines.members.indices[visit_rows])),
            "window_days": WINDOW_DAYS,
            "ratio": float(counts.sum() / expected.sum()),
            "excess_amount": excess_amount,
        }
        timeline = count_by_month(lines, visit_rows)
        reason = Reason("shared_members", PROFILE_FAMILY, [lines.provider_column], values)
        return Deviation(reason, rows, excess_amount, timeline, partners=partners)


def _compute_count_evidence(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the evidence in the upper tail of a negative binomial distribution."""
    evidence, is_high = np.zeros(len(counts)), counts > np.maximum(expected, 1)
    odds = expected[is_high] / _REFERRAL_SHAPE
    evidence[is_high] = -np.log(
        special.betainc(counts[is_high], _REFERRAL_SHAPE, odds / (1 + odds)).clip(1e-300)
    )
    return evidence


def _find_close_visits(lines: ProfileLines) -> tuple[np.ndarray, np.ndarray]:
    """Return the first lines of the pairs of one member's close visits to different providers."""
    rows = lines.visit_rows
    members = lines.members.indices[rows]
    rows = rows[np.bincount(members)[members] <= MAX_MEMBER_VISITS]
    day_limit = np.ptp(lines.days) + WINDOW_DAYS + 1
    keys = lines.members.indices[rows] * day_limit + lines.days[rows] - lines.days.min()
    order = argsort_keys(keys)
    rows, keys, starts = rows[order], keys[order], np.arange(1, len(rows) + 1)
    stops = np.searchsorted(keys, keys + WINDOW_DAYS, "right")
    earlier, later = expand_ranges(starts, stops - starts)
    providers = lines.providers.indices[rows]
    is_shared = providers[earlier] != providers[later]
    return rows[earlier[is_shared]], rows[later[is_shared]]
