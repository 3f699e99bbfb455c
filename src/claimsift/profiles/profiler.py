"""Runs every test on a table of claim lines, and combines the results for each entity."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
import polars as pl

from claimsift.profiles.busy_days import run_busy_day_tests
from claimsift.profiles.deviations import EvidenceSet
from claimsift.profiles.findings import build_findings
from claimsift.profiles.growth import run_growth_tests
from claimsift.profiles.line_table import LineTable
from claimsift.profiles.lines import ProfileLines
from claimsift.profiles.measure_tests import run_measure_tests
from claimsift.profiles.measures import iter_measures
from claimsift.profiles.members import run_member_tests
from claimsift.profiles.peer_groups import PeerGroups
from claimsift.profiles.results import ColumnProfiles, Finding, get_reason_key
from claimsift.profiles.shared_members import SharedMemberGraph
from claimsift.profiles.summaries import summarize_code_mix, summarize_entities
from claimsift.runtime.parallel import run_parallel

# The chance that an honest provider has any finding, if the tests' models hold.
FALSE_FINDING_RATE = 0.01
# Honest practices differ most in these topics, so a deviation there is less often a scheme.
_TOPIC_WEIGHTS = {"codes": 0.3, "prices": 0.5, "intensity": 0.5}
# Members are many and each matters little, so their rate is a count for the whole table.
_FALSE_MEMBER_FINDING_COUNT = 0.5
# A test needs up to 100 bytes for each line. This limits the lines of the tests held at once.
_MAX_CONCURRENT_LINES = 24_000_000


def compute_profiles(
    table: LineTable, procedure_minutes: Mapping[str, float] | None = None
) -> dict[str, ColumnProfiles]:
    """Profile the billing providers, the rendering providers and the members of claim lines.

    Parameters
    ----------
    table : LineTable
        The lines that are in force. The result does not depend on their order.
    procedure_minutes : mapping, optional
        The minutes that one unit of each upper-case procedure code takes.

    Returns
    -------
    dict
        The profiles by column; empty unless a line has a provider, a member and a date.
    """
    providers: dict[str, ColumnProfiles] = {}
    members: dict[str, ColumnProfiles] = {}
    for column in table.providers:
        if not (table.schema.member and (lines := table.sort_lines(column))):
            continue
        tasks = [partial(_profile_providers, lines, procedure_minutes or {})]
        if not providers:
            tasks.append(partial(_profile_members, lines, table.schema.member))
        profiles, *member_profiles = _run_tasks(tasks, len(lines))
        if member_profiles:
            members = {table.schema.member: member_profiles[0]}
        del lines, tasks
        earlier_findings = [finding for other in providers.values() for finding in other.findings]
        findings = [f for f in profiles.findings if not _is_repeat(f, earlier_findings)]
        providers[column] = profiles._replace(findings=findings)
    return providers | members


def _profile_providers(
    lines: ProfileLines, procedure_minutes: Mapping[str, float]
) -> ColumnProfiles:
    groups = PeerGroups(lines)
    measure_tasks = (
        partial(run_measure_tests, measure, lines, groups, FALSE_FINDING_RATE)
        for measure in iter_measures(lines)
    )
    tasks: list[Callable[[], Any]] = [
        partial(_run_tasks, measure_tasks, len(lines)),
        partial(SharedMemberGraph, lines, groups),
        partial(run_busy_day_tests, lines, groups, procedure_minutes),
        partial(run_growth_tests, lines, groups),
    ]
    measure_tests, graph, *volume_tests = _run_tasks(tasks, len(lines))
    tests = _weight_tests([*chain(*measure_tests, *volume_tests), *graph.run_tests()])
    column = lines.provider_column
    outputs: list[Callable[[], Any]] = [
        partial(build_findings, lines, column, lines.providers, tests, FALSE_FINDING_RATE),
        partial(summarize_entities, lines, lines.providers, column),
        partial(summarize_code_mix, lines, groups),
        graph.get_links,
    ]
    findings, entities, code_mix, links = _run_tasks(outputs, len(lines))
    entities = entities.with_columns(
        *_combine_evidence(tests, lines.provider_count),
        peer_group=pl.Series(groups.names, dtype=pl.String).gather(groups.indices),
        peer_group_index=groups.indices,
        peer_count=groups.sizes[groups.indices] - groups.is_eligible,
    )
    return ColumnProfiles(entities, code_mix, links, findings)


def _run_tasks[T](tasks: Iterable[Callable[[], T]], line_count: int) -> list[T]:
    """Run `tasks` concurrently, taking as many at a time as the memory for `line_count` allows."""
    groups = batched(tasks, max(_MAX_CONCURRENT_LINES // line_count, 1), strict=False)
    return [*chain.from_iterable(map(run_parallel, groups))]


def _profile_members(lines: ProfileLines, column: str) -> ColumnProfiles:
    tests, member_count = run_member_tests(lines), len(lines.members.texts)
    rate = min(_FALSE_MEMBER_FINDING_COUNT / member_count, FALSE_FINDING_RATE)
    entities = summarize_entities(lines, lines.members, column).with_columns(
        _combine_evidence(tests, member_count)
    )
    findings = build_findings(lines, column, lines.members, tests, rate)
    return ColumnProfiles(entities, pl.DataFrame(), pl.DataFrame(), findings)


def _weight_tests(tests: list[EvidenceSet]) -> list[EvidenceSet]:
    """Apply Bonferroni's correction, dividing the allowance between the topics by their weights."""
    counts = Counter(results.topic for results in tests)
    weights = {topic: _TOPIC_WEIGHTS.get(topic, 1) for topic in counts}
    shares = {topic: weights[topic] / sum(weights.values()) / counts[topic] for topic in counts}
    return [r._replace(evidence=r.evidence + np.log(shares[r.topic])) for r in tests]


def _combine_evidence(tests: Sequence[EvidenceSet], entity_count: int) -> list[pl.Series]:
    """Sum the reciprocals of the corrected p-values, which is valid for dependent tests too."""
    by_topic: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(entity_count))
    for results in tests:
        maxima = np.full(entity_count, -np.inf)
        np.maximum.at(maxima, results.entities, results.evidence)
        by_topic[f"evidence_{results.topic}"] += np.exp(maxima)
    sums = {"evidence": sum(by_topic.values(), np.zeros(entity_count)), **by_topic}
    return [pl.Series(name, np.log10(1 + total).round(6)) for name, total in sums.items()]


def _is_repeat(finding: Finding, earlier_findings: Sequence[Finding]) -> bool:
    """A solo practice has the same findings as a billing and as a rendering provider."""
    numbers, keys = finding.record_numbers, set(map(get_reason_key, finding.reasons))
    for other in earlier_findings:
        if not {r.code for r in other.reasons} & {r.code for r in finding.reasons}:
            continue
        # Each of the two may add the lines of other codes to those of a statement that both make.
        fraction = 0.5 if keys.isdisjoint(map(get_reason_key, other.reasons)) else 0.25
        shared = np.intersect1d(numbers, other.record_numbers, assume_unique=True)
        if len(shared) >= fraction * len(numbers):
            return True
    return False
