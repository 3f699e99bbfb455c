"""Hit groups: the hits of one rule on one provider's lines are one finding in the queue.

A verdict on a group covers the hits that it has then. Later hits form a new group.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from math import log10
from operator import attrgetter

import numpy as np
from sqlalchemy import Connection

from claimsift.parsing.code_hashing import hash_values
from claimsift.profiles.results import Finding
from claimsift.rules.hit_groups import build_group_reason
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, hit_groups, profiles, rule_hits, stored_settings
from claimsift.store import schema as tables
from claimsift.store.database import iter_chunks
from claimsift.store.profiles import StoredFinding
from claimsift.store.rule_hits import Hit
from claimsift.store.subjects import FINDING_OFFSET, is_finding, select_record_numbers

_FINDINGS, _HITS, _CASES = tables.findings, tables.rule_hits, tables.cases
# The score is 0.65 for one line, 0.8 for 10 and 0.89 for 100, so groups mix with the other cases.
_BASE_EVIDENCE, _EVIDENCE_PER_DECADE = -log10(0.35), 0.25

# The rule, and the hash of the provider.
_GroupKey = tuple[str, int]


def store_hits(
    connection: Connection,
    schema: ClaimSchema,
    old_hits: Sequence[Hit],
    new_hits: Sequence[Hit],
    providers: Sequence[str],
    allocate_numbers: Callable[[int], list[int]],
) -> None:
    """Replace `old_hits` with `new_hits`, whose lines have `providers`, and update the groups."""
    # Without a provider, each rule has one group, whose column is empty.
    column, hits_by_key = schema.provider or "", defaultdict(list)
    keys = _compute_keys(schema, new_hits, providers)
    for key, hit in zip(keys, new_hits, strict=True):
        hits_by_key[key].append(hit)
    stored_groups = _read_groups(connection, column, hits_by_key.keys())
    open_numbers = {key: stored.number for key, stored in stored_groups if not stored.verdict}
    # A hit stays in its group, and returns to one that was decided before its rule was removed.
    member_numbers: dict[_GroupKey, dict[int, int]] = defaultdict(dict)
    for key, stored in stored_groups:
        members = stored.finding.record_numbers
        members = members[np.isin(members, [hit.record_number for hit in hits_by_key[key]])]
        member_numbers[key] |= dict.fromkeys(members.tolist(), stored.number)
    missing_keys = [
        key
        for key, hits in hits_by_key.items()
        if key not in open_numbers
        and not all(hit.is_suppression or hit.record_number in member_numbers[key] for hit in hits)
    ]
    new_groups = []
    if missing_keys:
        values = dict(zip(keys, providers, strict=True))
        missing_keys.sort(key=lambda key: (key[0], values[key]))
        open_numbers.update(zip(missing_keys, allocate_numbers(len(missing_keys)), strict=True))
        rows = [(open_numbers[key], *key, values[key]) for key in missing_keys]
        new_groups = hit_groups.add_groups(connection, column, rows)
    grouped_hits = {
        hit
        if hit.is_suppression
        else Hit(*hit[:-1], member_numbers[key].get(hit.record_number) or open_numbers[key])
        for key, hits in hits_by_key.items()
        for hit in hits
    }
    removed, added = [*set(old_hits) - grouped_hits], [*grouped_hits.difference(old_hits)]
    added.sort(key=attrgetter("record_number", "rule"))
    if removed or added:
        rule_hits.replace_hits(connection, removed, added)
        stale_numbers = {hit.finding_number or 0 for hit in removed}
        extensible = [
            stored
            for _, stored in stored_groups
            if stored.is_current and not stored.verdict and stored.number not in stale_numbers
        ]
        if new_groups:
            reviewed_numbers = hit_groups.list_groups_with_reviewed_lines(connection)
            extensible += [stored for stored in new_groups if stored.number not in reviewed_numbers]
        extended_numbers = _extend_open_groups(connection, extensible, added)
        stale_numbers |= {hit.finding_number or 0 for hit in added} - extended_numbers
        update_groups(connection, stale_numbers)


def update_groups(connection: Connection, finding_numbers: Collection[int]) -> None:
    """Give these groups the lines, amount and priority that their stored hits imply.

    A group leaves the queue once each of its hits is decided, unless it has been reviewed itself.
    """
    for numbers in iter_chunks(sorted(finding_numbers)):
        hits = rule_hits.read_hit_verdicts(connection, numbers)
        rows_by_group = defaultdict(list)
        for record_number, _, number, amount, verdict in hits.iter_rows():
            rows_by_group[number].append((record_number, amount, verdict))
        updates = []
        for stored in profiles.read_findings(connection, _FINDINGS.c.number.in_(numbers)):
            if rows := rows_by_group.get(stored.number):
                record_numbers, amounts, _ = zip(*rows, strict=True)
                stored = stored._replace(finding=_build_finding(stored, record_numbers, amounts))
            is_open = any(verdict is None for *_, verdict in rows or ())
            updates.append(stored._replace(is_current=is_open or bool(rows and stored.verdict)))
        _write_groups(connection, updates)
    # Readers reload the groups and the suppressed records when this setting changes.
    revision = stored_settings.read_setting(connection, "hit_revision") or 0
    stored_settings.write_settings(connection, hit_revision=revision + 1)


def apply_verdicts(connection: Connection, subject_numbers: Sequence[int]) -> None:
    """Update the groups that these records and findings are in or are, and their rules' others."""
    finding_numbers = [number - FINDING_OFFSET for number in filter(is_finding, subject_numbers)]
    rules = hit_groups.find_group_rules(connection, finding_numbers)
    hits = rule_hits.read_hits(connection, select_record_numbers(subject_numbers))
    rules |= {hit.finding_number: hit.rule for hit in hits if hit.finding_number}
    if rules:
        update_groups(connection, rules)
        hit_groups.update_priorities(
            connection, hit_groups.list_case_rules(connection, {*rules.values()})
        )


def remove_obsolete_groups(connection: Connection) -> None:
    """After a removal, delete what the groups without hits say about the removed records."""
    has_hits = _FINDINGS.c.number.in_(
        _HITS.select().with_only_columns(_HITS.c.finding_number).where(~_HITS.c.is_suppression)
    )
    obsolete, reduced = [], []
    for stored in profiles.read_findings(connection, _FINDINGS.c.rule.is_not(None), ~has_hits):
        numbers = stored.finding.record_numbers
        numbers = numbers[batches.get_stored_mask(connection, numbers)].tolist()
        if not (stored.verdict and numbers):
            obsolete.append(stored)
        elif len(numbers) < len(stored.finding.record_numbers):
            reduced.append(stored._replace(finding=_build_finding(stored, numbers, [])))
    profiles.update_findings(connection, reduced)
    profiles.delete_findings(connection, obsolete)


def _extend_open_groups(
    connection: Connection, groups: Sequence[StoredFinding], new_hits: Sequence[Hit]
) -> set[int]:
    """Add hits to the open `groups` without reading their hits. Return the numbers of those."""
    hits_by_group, updates = defaultdict(list), []
    for hit in new_hits:
        hits_by_group[hit.finding_number].append(hit)
    for stored in groups:
        if hits := hits_by_group[stored.number]:
            numbers = np.append(stored.finding.record_numbers, [hit.record_number for hit in hits])
            amounts = [stored.finding.excess_amount, *(hit.amount for hit in hits)]
            finding = _build_finding(stored, numbers, amounts)
            updates.append(stored._replace(finding=finding, is_current=True))
    _write_groups(connection, updates)
    return {stored.number for stored in updates}


def _write_groups(connection: Connection, groups: Sequence[StoredFinding]) -> None:
    if groups:
        profiles.update_findings(connection, groups)
        hit_groups.update_priorities(connection, {s.case_key: s.rule or "" for s in groups})


def _compute_keys(
    schema: ClaimSchema, hits: Sequence[Hit], providers: Sequence[str]
) -> list[_GroupKey]:
    hashes = [0] * len(hits)
    if schema.provider and hits:
        case_rule, distinct = schema.roles.get_lookup_rule(schema.provider), list({*providers})
        distinct_hashes = hash_values(distinct, case_rule).view(np.int64).tolist()
        hashes = [*map(dict(zip(distinct, distinct_hashes, strict=True)).__getitem__, providers)]
    return [(hit.rule, value_hash) for hit, value_hash in zip(hits, hashes, strict=True)]


def _read_groups(
    connection: Connection, column: str, keys: Collection[_GroupKey]
) -> list[tuple[_GroupKey, StoredFinding]]:
    """Return the groups with these keys, decided ones last."""
    found = [
        ((stored.rule or "", stored.value_hash or 0), stored)
        for hashes in iter_chunks(sorted({value_hash for _, value_hash in keys}))
        for stored in profiles.read_findings(
            connection, _FINDINGS.c.value_hash.in_(hashes), _CASES.c.entity_column == column
        )
    ]
    found.sort(key=lambda item: (bool(item[1].verdict), item[1].number))
    return [(key, stored) for key, stored in found if key in keys]


def _build_finding(
    stored: StoredFinding,
    record_numbers: Sequence[int] | np.ndarray,
    amounts: Sequence[float | None],
) -> Finding:
    cents = [round(100 * amount) for amount in amounts if amount is not None]
    return Finding(
        stored.finding.column,
        stored.finding.value,
        _BASE_EVIDENCE + _EVIDENCE_PER_DECADE * log10(len(record_numbers)),
        [build_group_reason(stored.rule or "", len(record_numbers))],
        np.sort(record_numbers),
        sum(cents) / 100 if cents else None,
        stored.finding.timeline,
        [],
    )
