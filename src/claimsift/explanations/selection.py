"""Rules for which of a record's reasons are shown, and in which order."""

from claimsift.explanations.reason import Reason

# These say only that some values are unusual. The specific codes also say compared with what.
_GENERIC_CODES = {"unusual_combination", "out_of_range"}
_SPECIFIC_CODES = {"above_peers", "below_peers", "dates_out_of_order", "implausible_date"}


def drop_redundant_reasons(reasons: list[Reason]) -> list[Reason]:
    """Remove each generic reason that is only about columns that a specific one explains."""
    explained = {name for r in reasons if r.code in _SPECIFIC_CODES for name in r.columns}
    if not explained:
        return reasons
    return [r for r in reasons if r.code not in _GENERIC_CODES or set(r.columns) - explained]


def prepend_conclusive_reasons(reasons: list[Reason], signal_reasons: list[Reason]) -> list[Reason]:
    """Return `reasons`, led by those of the `signal_reasons` that no other may displace."""
    conclusive = [reason for reason in signal_reasons if reason.values.get("is_exact")]
    return conclusive + [reason for reason in reasons if reason not in conclusive]
