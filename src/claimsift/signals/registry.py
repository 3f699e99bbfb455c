"""The registry of signal sources. They are imported on first use, as each imports Numba."""

from pkgutil import resolve_name

from claimsift.explanations.reason import RULES_FAMILY, Reason
from claimsift.explanations.templates import TEMPLATES
from claimsift.serialization.state import State
lazy from claimsift.signals.base import SignalFamily, SignalSource

# A new source goes last: the order of families fixes the order of floating-point sums.
SOURCE_PATHS = [
    "claimsift.signals.multivariate.source:MultivariateOutlierSource",
    "claimsift.signals.univariate.source:UnivariateOutlierSource",
    "claimsift.signals.history.source:EntityHistorySource",
    "claimsift.signals.peers.source:PeerGroupSource",
    "claimsift.signals.code_distribution.source:CodeDistributionSource",
    "claimsift.signals.code_frequency.source:CodeFrequencySource",
    "claimsift.signals.date_range.source:DateRangeSource",
    "claimsift.signals.coverage.source:CoverageSource",
    "claimsift.signals.peer_shares.source:PeerShareSource",
]


def load_source_types() -> dict[str, type[SignalSource]]:
    """Return every registered source class, by its `name`."""
    return {source_type.name: source_type for source_type in map(resolve_name, SOURCE_PATHS)}


def load_families() -> dict[str, SignalFamily]:
    """Return the families of every registered source, then that of rule hits, by name.

    The last has no signal: it is 0 in a first score, and is set for verdicts and re-ranking.
    """
    source_types = load_source_types().values()
    families = [family for source in source_types for family in source.families]
    return {family.name: family for family in (*families, SignalFamily(RULES_FAMILY, 0.0))}


def load_reason(state: State) -> Reason:
    """Return a stored reason, ready to render even if its source's file holds its template."""
    if state["code"] not in TEMPLATES:
        load_source_types()
    return Reason.from_state(state)
