"""Linking replacements, voids and reversals to their originals, and netting their amounts."""

from enum import StrEnum

import numpy as np
import polars as pl

from claimsift.records.adjustments import OUTCOMES, Adjustment, classify_lines, is_paid_by_claim
from claimsift.records.line_links import LineLinks, build_links
from claimsift.records.repeated_totals import REPEAT_COLUMN
from claimsift.records.row_groups import RowGroups, hash_rows, is_hash_in, label_components
from claimsift.schema.claim_schema import ClaimSchema


class LineState(StrEnum):
    IN_FORCE = "in force"
    DENIED = "denied"
    REPLACED = "replaced"
    VOIDED = "voided"
    REVERSED = "reversed"
    VOID = "void"  # the line that voids another
    REVERSAL = "reversal"  # a line with a negative amount


# In arrays, a state is its index in `LineState`.
_IN_FORCE, _DENIED, _REPLACED, _VOIDED, _REVERSED, _VOID, _REVERSAL = range(len(LineState))
_STATE_NAMES = pl.Series("state", list(LineState), pl.Enum(LineState))
_STATE_BY_KIND = {
    Adjustment.REPLACED: _REPLACED,
    Adjustment.DENIED: _DENIED,
    Adjustment.VOIDED: _VOIDED,
    Adjustment.REVERSAL: _REVERSAL,
    Adjustment.LINE_VOID: _VOID,
    Adjustment.CLAIM_VOID: _VOID,
}
_IS_LINKING = np.array([kind not in (Adjustment.NONE, *OUTCOMES) for kind in Adjustment])
_INITIAL_STATES = np.array([_STATE_BY_KIND.get(kind, _IN_FORCE) for kind in Adjustment], np.uint32)


def resolve_life_cycle(lines: pl.DataFrame, schema: ClaimSchema) -> pl.DataFrame:
    """Return the state and the net paid amount of each of `lines`, in the same order.

    Parameters
    ----------
    lines : DataFrame
        The current versions of typed records, in the order received, with at least
        `get_life_cycle_columns(schema)`. Only lines of one member are linked, so any set of
        members can be resolved alone.
    schema : ClaimSchema

    Returns
    -------
    DataFrame
        `state` is a `LineState`, and `is_in_force` whether it is `IN_FORCE`. `net_paid` is the paid
        amount less partial reversals for a line in force, the negative amount of a reversal
        without an original, and otherwise 0. `replaced_by` is the index of the line in force that
        bills a replaced or cancelled line's service again, or null. `claim_group` is equal for all
        lines and versions of a claim that has an adjustment, and null for other claims.
    """
    return resolve_links(build_links(lines, schema))


def select_lines_in_force(
    lines: pl.DataFrame, schema: ClaimSchema, links: LineLinks | None = None
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the lines in force, with net paid in the paid column, and their mask.

    `lines` are as in `resolve_life_cycle`. `links` are theirs, if the caller has built them.
    """
    kinds = links.kind if links else classify_frame(lines, schema)
    if not kinds.any():
        return lines, np.ones(len(lines), bool)
    if not is_linking(kinds).any():
        return lines.filter(kinds == 0), kinds == 0
    is_in_force, net_paid = resolve_net_amounts(links or build_links(lines, schema))
    if schema.paid_amount:
        lines = lines.with_columns(pl.Series(schema.paid_amount, net_paid, nan_to_null=True))
    return lines.filter(is_in_force), is_in_force


def classify_frame(lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
    """Return the `Adjustment` of each of `lines`, which have `get_life_cycle_columns(schema)`."""
    if lines.is_empty():
        return np.zeros(0, np.int8)
    name = schema.paid_amount
    amounts = lines[name].to_numpy() if name else np.full(len(lines), np.nan)
    return classify_lines(lines.get_column, amounts, schema)


def is_linking(kinds: np.ndarray) -> np.ndarray:
    """Return a mask of the `Adjustment` values that can change another line's state or amount."""
    return _IS_LINKING[kinds]


def get_life_cycle_columns(schema: ClaimSchema) -> list[str]:
    columns = (
        *(schema.claim, schema.line, schema.payer_claim, schema.original_claim),
        *(schema.frequency_code, schema.status, *schema.parties, schema.procedure),
        *(schema.start_date, schema.paid_date, schema.paid_amount),
        REPEAT_COLUMN if is_paid_by_claim(schema) else None,
    )
    return list(dict.fromkeys(filter(None, columns)))


def resolve_links(links: LineLinks) -> pl.DataFrame:
    """Return `resolve_life_cycle` for the result of `build_links`."""
    states, net_paid, lines = _resolve_states(links)
    replaced_by, claim_groups = np.full((2, len(states)), np.nan)
    if lines is not None:
        claim_groups[lines.rows], replaced_by[lines.rows] = lines.link_versions()
    return pl.DataFrame(
        [
            _STATE_NAMES[pl.Series(states)],
            pl.Series("is_in_force", states == _IN_FORCE),
            pl.Series("net_paid", net_paid, nan_to_null=True),
            pl.Series("replaced_by", replaced_by).cast(pl.UInt32, strict=False),
            pl.Series("claim_group", claim_groups).cast(pl.UInt32, strict=False),
        ]
    )


def resolve_net_amounts(links: LineLinks) -> tuple[np.ndarray, np.ndarray]:
    """Return only `is_in_force` and `net_paid` of `resolve_links`, with NaN for null."""
    states, net_paid, _ = _resolve_states(links)
    return states == _IN_FORCE, net_paid


def _resolve_states(links: LineLinks) -> tuple[np.ndarray, np.ndarray, _LinkedLines | None]:
    """Return each line's state and net paid amount, and the linked lines if there are any."""
    states = np.where(links.amount < 0, _REVERSAL, _INITIAL_STATES[links.kind])
    net_paid = np.where(states == _IN_FORCE, links.amount, 0.0)
    if not len(rows := _find_linkable_lines(links)):
        return states, net_paid, None
    lines = _LinkedLines(links.take(rows), rows, states[rows])
    lines.apply_cancellations()
    lines.apply_replacements()
    states[lines.rows], net_paid[lines.rows] = lines.states, lines.compute_net_amounts()
    return states, net_paid, lines


def _find_linkable_lines(links: LineLinks) -> np.ndarray:
    """Return the rows of the claims that share an id or a service with an adjustment."""
    if not (is_adjustment := is_linking(links.kind)).any():
        return np.zeros(0, np.int64)
    is_linked = is_hash_in(links.service, links.service[is_adjustment])
    id_columns = links.claim, links.payer_claim, links.original_claim
    ids = np.concatenate([column[is_linked] for column in id_columns])
    return np.flatnonzero(
        is_linked | is_hash_in(links.claim, ids) | is_hash_in(links.payer_claim, ids)
    )


def _coalesce_hashes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(first != 0, first, second)


def _find_families(nodes: np.ndarray, *neighbors: np.ndarray) -> np.ndarray:
    """Return the connected component of each of `nodes`. A neighbor of 0 is no edge."""
    hashes = np.concatenate([nodes, *(_coalesce_hashes(ends, nodes) for ends in neighbors)])
    starts, *ends = np.split(RowGroups(hashes).first_rows, len(neighbors) + 1)
    return label_components(len(hashes), np.tile(starts, len(ends)), np.concatenate(ends))[starts]


class _LinkedLines:
    """Lines in families that ids connect, with each original sorted before its versions.

    Attributes
    ----------
    rows, states : array
        Each line's index among all lines, and its state so far.
    """

    def __init__(self, links: LineLinks, rows: np.ndarray, states: np.ndarray) -> None:
        claims, payer_claims, originals = (
            hash_rows(links.owner, ids) * (ids != 0)
            for ids in (links.claim, links.payer_claim, links.original_claim)
        )
        is_adjustment = is_linking(links.kind)
        is_cancellation = links.kind >= Adjustment.REVERSAL.value
        is_replacement = is_adjustment & ~is_cancellation
        nodes = _coalesce_hashes(_coalesce_hashes(payer_claims, claims), hash_rows(rows))
        # A provider may reuse its claim id, which joins two payer's ids only if an adjustment
        # uses it.
        adjusted_ids = _coalesce_hashes(originals, claims)[is_adjustment]
        families = _find_families(nodes, originals, claims * is_hash_in(claims, adjusted_ids))
        named_ids = _coalesce_hashes(
            *(ids * is_hash_in(ids, originals) for ids in (payer_claims, claims))
        )
        versions = hash_rows(
            nodes, links.claim, links.original_claim, links.paid_day, is_replacement
        )
        has_line = links.line != 0
        repeats = RowGroups(versions, links.line).count_cumulative(has_line) - has_line

        order = np.lexsort((links.paid_day, named_ids == 0, is_replacement))
        self._links, self.rows, self.states = links.take(order), rows[order], states[order]
        self._families, self._versions = families[order], hash_rows(versions, repeats)[order]
        self._targets = np.where(is_cancellation, originals, named_ids)[order]
        self._is_cancellation, self._is_replacement = is_cancellation[order], is_replacement[order]
        self._is_original = ~is_adjustment[order]
        self._is_negative, self._is_paired = self.states == _REVERSAL, np.zeros(len(rows), bool)
        self._by_family, self._by_service = map(RowGroups, (self._families, self._links.service))
        self._by_version = RowGroups(self._versions)
        self._has_no_original = ~self._by_family.any(self._is_original)
        # An adjustment is an orphan if its family has no other version that is not a cancellation.
        is_version = ~self._is_cancellation
        is_new_version = is_version & (self._by_version.count_cumulative(is_version) == 1)
        self._is_orphan = self._by_family.sum(is_new_version) <= is_version

    @property
    def _is_in_force(self) -> np.ndarray:
        return self.states == _IN_FORCE

    @property
    def _is_superseded(self) -> np.ndarray:
        return ~self._is_in_force & ~self._is_cancellation

    @property
    def _is_unpaired(self) -> np.ndarray:
        return self._is_cancellation & ~self._is_paired

    def apply_cancellations(self) -> None:
        """Pair each void and reversal with one line, from the closest match to the loosest."""
        if not self._is_cancellation.any():
            return
        links, families, services = self._links, self._families, self._links.service
        is_void = links.kind > Adjustment.REVERSAL.value
        amounts = np.where(np.isnan(links.amount), -1, _round_amounts(np.abs(links.amount), 2))
        amount_bits = amounts.view(np.uint64)
        # A void that precedes the only payment for its service is an original with an updated
        # status. It cancels no other claim, and neither does its own reversal.
        is_restated = (
            (links.kind == Adjustment.LINE_VOID.value)
            & (links.amount > 0)
            & (links.original_claim == 0)
            & (self.rows == self._by_service.min(self.rows))
            & (self._by_service.sum(self._is_in_force) < 2)
            & self._has_no_original
        )
        is_free, is_loose = ~self._find_protected_lines(), self._has_no_original & ~is_restated
        self._is_paired = self._is_negative & RowGroups(services, amount_bits).any(is_restated)
        for keys, can_cancel, can_be_cancelled in (
            ((self._targets, services, amount_bits), self._targets != 0, np.True_),
            ((families, services, amount_bits), np.True_, is_free),
            ((families, services), is_void, is_free),
            ((families, amount_bits), np.True_, is_free),
            ((services, amount_bits), is_loose, is_free),
            ((services,), is_loose & is_void & (amounts <= 0), is_free),
        ):
            if (cancels := self._is_unpaired & can_cancel).any():
                self._pair_lines(RowGroups(*keys), cancels, self._is_in_force & can_be_cancelled)

        # A void of the whole claim spares only a replacement that does not precede it.
        voids_claim = (links.kind == Adjustment.CLAIM_VOID.value) | (is_void & self._is_unpaired)
        times = np.where(links.paid_day != 0, links.paid_day, self.rows)
        is_earlier = ~self._is_replacement | (times < self._by_family.max(times, voids_claim))
        self.states[self._by_family.any(voids_claim) & is_earlier & self._is_in_force] = _VOIDED

    def apply_replacements(self) -> None:
        """Replace each family's earlier versions, then the lines that only their service links."""
        is_whole = self._links.kind == Adjustment.CLAIM_REPLACEMENT.value
        # Where some of a claim's lines were cancelled one by one, its other lines remain.
        is_replaced = self._find_other_versions(self._by_family, is_whole)
        self.states[is_replaced & ~self._by_version.any(self._is_paired)] = _REPLACED
        by_service = self._by_service
        is_loose = self._is_replacement & (self._is_orphan | ~is_whole)
        surplus = by_service.sum(is_loose) - by_service.sum(self._is_superseded)
        is_replaced = self._find_other_versions(by_service, self._is_replacement)
        is_surplus = by_service.count_cumulative(self._is_in_force) <= surplus
        self.states[is_replaced & is_surplus] = _REPLACED

    def compute_net_amounts(self) -> np.ndarray:
        """Subtract each unpaired reversal from the line in force for its service, if any."""
        amounts, is_in_force = self._links.amount, self._is_in_force
        is_unpaired = self._is_unpaired & self._is_negative
        groups = RowGroups(self._families, self._links.service)
        is_first = is_in_force & (groups.count_cumulative(is_in_force) == 1) & self._is_original
        lacks_original = self._has_no_original | (
            (self._links.kind == Adjustment.REVERSAL.value) & ~groups.any(self._is_original)
        )
        net_amounts = np.where(is_in_force | (is_unpaired & lacks_original), amounts, 0.0)
        reversed_amounts = groups.sum(np.where(is_unpaired, amounts, 0.0))
        rows = is_first & groups.any(is_unpaired)
        net_amounts[rows] = _round_amounts(amounts[rows] + reversed_amounts[rows], 6)
        return net_amounts

    def link_versions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each line's `claim_group` and `replaced_by`, with NaN for null."""
        is_adjustment, families = ~self._is_original, self._families
        has_orphan = self._by_service.any(is_adjustment & self._is_orphan)
        groups = self._by_family.min(np.where(has_orphan, self._by_service.min(families), families))
        last = RowGroups(groups, self._links.service).find_last(
            self._is_in_force & self._is_replacement
        )
        return (
            np.where(RowGroups(groups).any(is_adjustment), groups, np.nan),
            np.where(self._is_superseded & (last >= 0), self.rows[last], np.nan),
        )

    def _find_protected_lines(self) -> np.ndarray:
        """Where the original is not among the lines, its reversal must spare its replacement."""
        groups, days = self._by_service, self._links.paid_day
        is_cancellation, is_replacement = self._is_cancellation, self._is_replacement
        return (
            (groups.find_last(is_replacement) == np.arange(len(days)))
            & ~groups.any(self._is_original)
            & groups.any(is_cancellation)
            & (groups.sum(is_cancellation) <= groups.sum(is_replacement))
            & (groups.max(days, is_cancellation) <= groups.max(days, is_replacement))
        )

    def _pair_lines(self, groups: RowGroups, cancels: np.ndarray, is_candidate: np.ndarray) -> None:
        """In each group, cancel as many of the first candidates as there are voids."""
        is_cancelled = is_candidate & (groups.count_cumulative(is_candidate) <= groups.sum(cancels))
        is_used = cancels & (groups.count_cumulative(cancels) <= groups.sum(is_candidate))
        is_reversed = groups.any(cancels & self._is_negative)
        self._is_paired |= is_cancelled | is_used
        self.states[is_cancelled] = np.where(is_reversed[is_cancelled], _REVERSED, _VOIDED)

    def _find_other_versions(self, groups: RowGroups, mask: np.ndarray) -> np.ndarray:
        """Mask the lines in force whose version is not that of the group's last line in `mask`."""
        last = groups.find_last(mask)
        return self._is_in_force & (last >= 0) & (self._versions != self._versions[last])


def _round_amounts(amounts: np.ndarray, decimals: int) -> np.ndarray:
    """Like `np.round`, which overflows on large amounts. From 2**52 on, every float is whole."""
    is_whole = np.abs(amounts) >= 2.0**52
    return np.where(is_whole, amounts, np.where(is_whole, 0, amounts).round(decimals))
