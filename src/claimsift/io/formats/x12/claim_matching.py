"""Matching the 837 claims and 835 payments that share one patient control number."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from claimsift.io.formats.claim_lines import CLAIM_LINE_SCHEMA
from claimsift.io.formats.x12.remittances import (
    PAYMENT_COLUMNS,
    REVERSAL_STATUS,
    compute_payment_cells,
    parse_remittances,
)

# The cells of one claim line. A column that is empty throughout may be absent.
Line = dict[str, Any]
# The lines of one CLM or CLP loop.
Version = list[Line]

# The key of a line's index in the input. A stored line gets that of the line that updates it.
ROW = "row"

_REPLACEMENT, _VOID = "7", "8"
_REPLACED_STATUS = "replaced"
_SUBMITTED_COLUMNS = [name for name in CLAIM_LINE_SCHEMA if name not in PAYMENT_COLUMNS]
# A dependant's id starts with the subscriber's, a hyphen and the checksum of the first name.
_NAME_SUFFIX_LENGTH = 5


@dataclass
class _Claim:
    claim_id: str
    versions: list[Version] = field(default_factory=list)


class ClaimMatcher:
    """Gives each distinct claim its own `claim_id`, and moves payments to the lines that they pay.

    Parameters
    ----------
    stored_lines : iterable of Line
        Every stored version of the lines with this control number, oldest first.
    merges_unmatched : bool
        Whether the payments and reversals of a claim without an 837 are netted too.
    """

    def __init__(self, stored_lines: Iterable[Line], merges_unmatched: bool) -> None:
        self._merges_unmatched = merges_unmatched
        self._claims: dict[str, _Claim] = {}
        self._by_subscriber: dict[str | None, list[_Claim]] = defaultdict(list)
        self._id_numbers = count(2)
        self._output: dict[int, Line] = {}
        self.unmatched_count = 0
        versions: dict[tuple[str, str, str | None], dict[int, Line]] = defaultdict(dict)
        for line in stored_lines:
            key = line["claim_id"], line["source_type"], line.get("frequency_code")
            versions[key][line["claim_line_number"]] = line
        for (claim_id, *_), lines in versions.items():
            version = [lines[number] for number in sorted(lines)]
            claim = self._claims.get(claim_id) or self._add_claim(version[0], claim_id)
            claim.versions.append([line for line in version if not _is_replaced(line)] or version)

    def match_versions(self, versions: Sequence[Version]) -> list[Line]:
        """Return the lines of `versions` that remain, and the stored lines that they update."""
        submissions = [version for version in versions if not _is_payment(version)]
        for version in sorted(submissions, key=_is_adjustment):
            self._add_submission(version)
        for version in sorted(filter(_is_payment, versions), key=_is_reversal):
            self._add_payment(version)
        return list(self._output.values())

    def _add_claim(self, line: Line, claim_id: str | None = None) -> _Claim:
        claim_id = claim_id or line["claim_id"]
        while claim_id in self._claims:
            claim_id = f"{line['claim_id']}~{next(self._id_numbers)}"
        claim = self._claims[claim_id] = _Claim(claim_id)
        self._by_subscriber[line.get("subscriber_id")].append(claim)
        return claim

    def _add_version(self, claim: _Claim, version: Version) -> None:
        claim.versions.append(version)
        for line in version:
            line["claim_id"] = claim.claim_id
        self._emit_lines(version, version[0][ROW])

    def _emit_lines(self, lines: Iterable[Line], row: int) -> None:
        for line in lines:
            line.setdefault(ROW, row)
            self._output[id(line)] = line

    def _add_submission(self, version: Version) -> None:
        claim = self._find_submitted_claim(version) or self._add_claim(version[0])
        earlier = _get_payable_version(claim) if claim.versions else []
        stored = [lines for lines in claim.versions if ROW not in lines[0]]
        self._add_version(claim, version)
        # A file that comes again must give the stored lines, not undo their payments.
        if original := next((lines for lines in stored if _is_resent(version, lines)), None):
            for line, stored_line in zip(version, original, strict=True):
                line |= {name: stored_line.get(name) for name in PAYMENT_COLUMNS}
        elif earlier and (_is_payment(earlier) or _get_payable_version(claim) is version):
            _apply_payments(earlier, version)
            is_paid = any(line.get("remittances") for line in earlier)
            if is_paid or _get_stage(earlier) == _get_stage(version):
                self._mark_replaced(earlier, version)

    def _mark_replaced(self, earlier: Version, version: Version) -> None:
        """Mark the lines of `earlier` that no line of `version` corrects. It has their payments."""
        ids = {(_get_stage(version), line["claim_line_number"]) for line in version}
        for line in earlier:
            if (_get_stage(earlier), line["claim_line_number"]) not in ids:
                line |= compute_payment_cells([]) | {"claim_status": _REPLACED_STATUS}
                self._emit_lines([line], version[-1][ROW])

    def _add_payment(self, payment: Version) -> None:
        claim = self._find_paid_claim(payment)
        has_submission = claim is not None and not all(map(_is_payment, claim.versions))
        self.unmatched_count += not has_submission
        if claim is None or not (has_submission or self._merges_unmatched):
            for line in payment if claim else ():
                line["source_type"] = "835 adjustment"
            self._add_version(claim or self._add_claim(payment[0]), payment)
            return
        version = _get_payable_version(claim)
        _apply_payments(payment, version)
        self._emit_lines(version, payment[0][ROW])

    def _find_submitted_claim(self, version: Version) -> _Claim | None:
        """Return the claim that `version` repeats, corrects, replaces or voids."""
        header, ranked = version[0], []
        for claim in self._by_subscriber[header.get("subscriber_id")]:
            if all(map(_is_payment, claim.versions)):
                if rank := _rank_payment(claim.versions[-1], [version]):
                    ranked.append(((False, False, False, *rank), claim))
                continue
            versions = [lines for lines in claim.versions if not _is_payment(lines)]
            if not _has_equal_cells(header, versions[0][0], ("member_id", "billing_npi")):
                continue
            dated = [v for v in versions if _has_equal_cells(header, v[0], ["claim_start_date"])]
            has_services = any(_list_services(lines) == _list_services(version) for lines in dated)
            is_named = header.get("original_claim_id") in _get_payer_ids(claim.versions)
            if (
                _is_adjustment(version)
                or has_services
                or (dated and all(map(_is_adjustment, versions)))
            ):
                ranked.append(((is_named, has_services, bool(dated)), claim))
        return _select_best(ranked)

    def _find_paid_claim(self, payment: Version) -> _Claim | None:
        subscriber_id = payment[0].get("subscriber_id")
        has_candidates = subscriber_id is not None and len(self._claims) > 1
        claims = self._by_subscriber[subscriber_id] if has_candidates else self._claims.values()
        ranks = ((_rank_payment(payment, c.versions), c) for c in claims)
        return _select_best([(rank, claim) for rank, claim in ranks if rank])


def _select_best(ranked: list[tuple[tuple[bool, ...], _Claim]]) -> _Claim | None:
    """Return the claim with the highest rank, and the latest among equals."""
    return max(reversed(ranked), key=lambda item: item[0])[1] if ranked else None


def _is_payment(version: Version) -> bool:
    return version[0]["source_type"] != "837"


def _is_replaced(line: Line) -> bool:
    return line.get("claim_status") == _REPLACED_STATUS


def _is_reversal(version: Version) -> bool:
    return version[0].get("claim_status") == REVERSAL_STATUS


def _is_adjustment(version: Version) -> bool:
    return version[0].get("frequency_code") in (_REPLACEMENT, _VOID)


def _get_stage(version: Version) -> str | None:
    """In a workspace, a line corrects only the line with its number and stage."""
    is_staged = _is_adjustment(version) and not _is_payment(version)
    return version[0]["frequency_code"] if is_staged else None


def _has_equal_cells(first: Line, second: Line, columns: Iterable[str]) -> bool:
    return all(first.get(name) == second.get(name) for name in columns)


def _is_resent(version: Version, stored: Version) -> bool:
    pairs = zip(version, stored, strict=False)
    return len(version) == len(stored) and all(
        _has_equal_cells(*pair, _SUBMITTED_COLUMNS) for pair in pairs
    )


def _list_services(version: Version) -> list[tuple[str | None, str | None]]:
    return [(line.get("hcpcs_code"), line.get("revenue_center_code")) for line in version]


def _get_payer_ids(versions: Iterable[Version]) -> set[str]:
    cells = (line.get("remittances") for lines in versions for line in lines)
    return {entry.payer_claim_id for cell in cells for entry in parse_remittances(cell)} - {""}


def _get_charge(line: Line) -> float:
    return abs(line.get("charge_amount") or 0.0)


def _get_payable_version(claim: _Claim) -> Version:
    """Return the version in force: an 837 before an 835, and a replacement before its original."""

    def rank_version(version: Version) -> tuple[bool, ...]:
        code = version[0].get("frequency_code")
        return not _is_payment(version), code != _VOID, code == _REPLACEMENT

    return max(reversed(claim.versions), key=rank_version)


def _rank_payment(payment: Version, versions: Sequence[Version]) -> tuple[bool, ...] | None:
    """Return how well a payment agrees with a claim's `versions`, or None if it is for another."""
    header, claim = payment[0], versions[0][0]
    subscriber_id, day = header.get("subscriber_id"), header.get("claim_start_date")
    periods = [(v[0].get("claim_start_date"), v[0].get("claim_end_date")) for v in versions]
    has_day = any(not (day and start) or start <= day <= (end or start) for start, end in periods)
    has_payer_id = header.get("payer_claim_id") in _get_payer_ids(versions)
    has_provider = _has_equal_cells(header, claim, ["billing_npi"])
    charge = sum(map(_get_charge, payment))
    has_charge = any(abs(sum(map(_get_charge, lines)) - charge) < 0.005 for lines in versions)
    has_subscriber = subscriber_id is not None and subscriber_id == claim.get("subscriber_id")
    if not (
        (has_subscriber and (has_payer_id or has_day)) or (has_day and has_provider and has_charge)
    ):
        return None
    length = len(subscriber_id or "") + _NAME_SUFFIX_LENGTH
    has_patient = (header.get("member_id") or "")[:length] == (claim.get("member_id") or "")[
        :length
    ]
    has_services = any(_list_services(lines) == _list_services(payment) for lines in versions)
    return has_payer_id, has_provider, has_charge, has_patient, has_services


def _apply_payments(payment: Version, version: Version) -> None:
    """Add the remittances of `payment` that `version` lacks to its lines.

    A payment that identifies no line is divided among all, in proportion to their charges.
    """
    ledgers = [parse_remittances(line.get("remittances")) for line in version]
    applied_keys = {entry.key for ledger in ledgers for entry in ledger}
    for line, index in zip(payment, _match_lines(payment, version), strict=True):
        for entry in parse_remittances(line.get("remittances")):
            if entry.key in applied_keys:
                continue
            if index is not None:
                ledgers[index].append(entry)
                continue
            shares = entry.split_amounts(list(map(_get_charge, version)))
            for ledger, share in zip(ledgers, shares, strict=True):
                ledger.append(share)
    for line, ledger in zip(version, ledgers, strict=True):
        line |= compute_payment_cells(ledger)


def _match_lines(payment: Version, version: Version) -> Iterator[int | None]:
    """Yield, for each line of `payment`, the index of the line of `version` that it pays."""
    indices: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, line in enumerate(version):
        for key in _list_line_keys(line):
            indices[key].append(index)
    paid_indices: set[int] = set()
    for line in payment:
        candidates = next(filter(None, map(indices.get, _list_line_keys(line))), None)
        if candidates is None:
            yield None
            continue
        index = next((index for index in candidates if index not in paid_indices), candidates[-1])
        paid_indices.add(index)
        yield index


def _list_line_keys(line: Line) -> list[tuple[Any, ...]]:
    """Return the keys by which lines match, from the closest match to the loosest."""
    code = line.get("hcpcs_code") or line.get("revenue_center_code") or line.get("ndc_code")
    if code is None:
        return []
    day, charge = line.get("claim_line_start_date"), _get_charge(line)
    keys = [
        (code, day, charge, line.get("hcpcs_modifier_1")),
        (code, day, charge),
        (code, day),
        (code,),
        (day, charge),
    ]
    control_number = line.get("line_control_number")
    return [("control number", control_number), *keys] if control_number else keys
