"""Each provider's peers: those of its specialty, or else those with a similar mix of codes."""

from functools import cached_property

import numpy as np
from scipy import sparse
lazy from scipy.cluster import hierarchy

from claimsift.profiles.grouping import build_indicator_matrix, factorize_keys, find_group_maxima
from claimsift.profiles.lines import MISSING, ProfileLines

# A provider with less than this is neither tested nor a peer.
MIN_VISITS = 20
MIN_MEMBERS = 5
# A provider in a smaller group is compared only with its own past.
MIN_GROUP_SIZE = 5

_MAX_CLUSTERED_PROVIDERS = 1_500
_MAX_CLUSTERED_CODES = 500
_MIN_CLUSTER_SIMILARITY = 0.6
_MIN_JOINING_SIMILARITY = 0.45


class PeerGroups:
    """Assigns every provider of `lines` to one group.

    Attributes
    ----------
    indices : ndarray of shape (provider_count,)
        Each provider's group.
    names : list of str or None
        Each group's specialty, or None if it was clustered.
    is_eligible : ndarray of bool
        Whether each provider has enough visits and members to be tested and to be a peer.
    """

    def __init__(self, lines: ProfileLines) -> None:
        self.is_eligible = (lines.visit_counts >= MIN_VISITS) & (lines.member_counts >= MIN_MEMBERS)
        self.names: list[str | None] = [*lines.specialties.texts]
        self.indices = _find_main_specialties(lines)
        if len(unassigned := np.flatnonzero(self.indices == MISSING)):
            clusters = _cluster_providers(lines, unassigned, self.is_eligible[unassigned])
            self.indices[unassigned] = len(self.names) + clusters
            self.names += [None] * (int(clusters.max()) + 1)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of eligible providers in each group."""
        return np.bincount(self.indices[self.is_eligible], minlength=len(self))

    def get_name(self, provider: int) -> str | None:
        return self.names[self.indices[provider]]

    def get_peers(self, provider: int) -> np.ndarray:
        """Return the other eligible providers of `provider`'s group."""
        peers = np.flatnonzero(self.is_eligible & (self.indices == self.indices[provider]))
        return peers[peers != provider]


def _find_main_specialties(lines: ProfileLines) -> np.ndarray:
    specialties, count = lines.specialties.indices, max(len(lines.specialties.texts), 1)
    keys, inverse = factorize_keys(
        (lines.providers.indices * count + specialties)[specialties >= 0]
    )
    main_keys = keys[find_group_maxima(keys // count, np.bincount(inverse))]
    main_specialties = np.full(lines.provider_count, MISSING)
    main_specialties[main_keys // count] = main_keys % count
    return main_specialties


def _cluster_providers(
    lines: ProfileLines, providers: np.ndarray, is_eligible: np.ndarray
) -> np.ndarray:
    """Cluster the largest of `providers` by code mix, and attach each other to a cluster."""
    largest = np.argsort(-lines.member_counts[providers], kind="stable")
    largest = largest[is_eligible[largest]][:_MAX_CLUSTERED_PROVIDERS]
    if len(largest) < MIN_GROUP_SIZE or not lines.procedures.texts:
        return np.zeros(len(providers), np.int64)
    counts = _count_code_users(lines, providers)
    # Common codes have less weight.
    weights = 1 / (counts.sum(axis=0) / max(counts.sum(), 1) + 0.02)
    membership = sparse.eye_array(len(providers), format="csr")[largest]
    # The second pass pools each cluster's counts, and so merges clusters that only noise split.
    for _ in range(2):
        labels = _link_vectors(_normalize_counts(membership @ counts, weights))
        membership = build_indicator_matrix(labels) @ membership
    membership = membership[membership.sum(axis=1) >= MIN_GROUP_SIZE]
    if not (cluster_count := membership.shape[0]):
        return np.zeros(len(providers), np.int64)
    centers = _normalize_counts(membership @ counts, weights)
    similarities = _normalize_counts(counts, weights) @ centers.T.toarray()
    clusters = similarities.argmax(axis=1)
    # A provider that resembles no cluster is a group by itself, unless it is too small to tell.
    is_alone = is_eligible & (similarities.max(axis=1) < _MIN_JOINING_SIMILARITY)
    clusters[is_alone] = cluster_count + np.arange(is_alone.sum())
    return clusters


def _link_vectors(vectors: sparse.csr_array) -> np.ndarray:
    """Return each vector's cluster, by average linkage."""
    if vectors.shape[0] == 1:
        return np.zeros(1, np.int64)
    similarities = (vectors @ vectors.T.toarray())[np.triu_indices(vectors.shape[0], 1)]
    tree = hierarchy.linkage(1 - similarities.clip(max=1), "average")
    return hierarchy.fcluster(tree, 1 - _MIN_CLUSTER_SIMILARITY, "distance") - 1


def _count_code_users(lines: ProfileLines, providers: np.ndarray) -> sparse.csr_array:
    """Count the members of each of `providers` who had each common code.

    Codes that differ only in the last character count as one, so that a shift in visit levels
    does not change a provider's peers.
    """
    stems = [code[:-1] if len(code) > 2 else code for code in lines.procedures.texts]
    rows = np.flatnonzero(lines.procedures.indices != MISSING)
    row_stems = np.unique(stems, return_inverse=True)[1][lines.procedures.indices[rows]]
    shape = len(lines.relation_rows), len(stems)
    uses = sparse.csr_array((np.ones(len(rows), bool), (lines.relations[rows], row_stems)), shape)
    relation_providers = lines.providers.indices[lines.relation_rows]
    counts = (build_indicator_matrix(relation_providers, lines.provider_count) @ uses)[providers]
    return counts[:, np.argsort(-counts.sum(axis=0), kind="stable")[:_MAX_CLUSTERED_CODES]]


def _normalize_counts(counts: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Return vectors whose dot product estimates the weighted cosine similarity of two mixes."""
    # x * (x - 1) is unbiased for the squared expectation, which x * x overstates in small samples.
    squared_norms = np.maximum((counts * counts - counts) @ weights, counts @ weights / 4)
    return (counts * np.sqrt(weights) / np.sqrt(squared_norms[:, None] + 1e-9)).tocsr()
