"""Findings: an entity's deviations, merged so that one scheme is one case."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from claimsift.profiles.deviations import Deviation, EvidenceSet
from claimsift.profiles.lines import EncodedColumn, ProfileLines
from claimsift.profiles.results import Finding, get_reason_key

_MAX_DEVIATIONS_PER_SET = 5
_MAX_REASONS = 5
_MAX_REASONS_PER_CODE = 3
_MIN_MERGED_OVERLAP = 0.5
# These name a scheme, and their excess is only the part of the payment that the scheme adds.
_EXPLANATORY_CODES = (
    "code_level",
    "highest_level_share",
    "modifier_share",
    "conditional_modifier_share",
)


def build_findings(
    lines: ProfileLines,
    column: str,
    entities: EncodedColumn,
    evidence_sets: Sequence[EvidenceSet],
    max_p_value: float,
) -> list[Finding]:
    """Return the findings about the `entities` of `column`, the strongest first."""
    findings = []
    for entity, deviations in sorted(_collect_deviations(evidence_sets, max_p_value).items()):
        builders: list[_FindingBuilder] = []
        deviations.sort(key=lambda pair: -pair[0] * _get_preference(pair[1]))
        for evidence, deviation in deviations:
            if not any(builder.merge_deviation(evidence, deviation) for builder in builders):
                builders.append(_FindingBuilder(lines, evidence, deviation))
        findings += [builder.to_finding(column, entities.texts, entity) for builder in builders]
    return sorted(findings, key=lambda finding: -finding.evidence)


def _get_preference(deviation: Deviation) -> int:
    """Return the factor on its evidence with which a deviation competes to lead a finding."""
    return 1 + deviation.is_specific + 2 * (deviation.reason.code in _EXPLANATORY_CODES)


def _collect_deviations(
    evidence_sets: Sequence[EvidenceSet], max_p_value: float
) -> dict[int, list[tuple[float, Deviation]]]:
    """Return each entity's significant deviations, with their evidence as in `Finding`."""
    deviations = defaultdict(list)
    grouped_entities: set[int] = set()
    for _, entities, evidence, describe in evidence_sets:
        significant = np.flatnonzero(evidence >= -np.log(max_p_value))
        counts: Counter[int] = Counter()
        for index in significant[np.argsort(-evidence[significant].round(6), kind="stable")]:
            entity = int(entities[index])
            if counts[entity] == _MAX_DEVIATIONS_PER_SET or not (deviation := describe(index)):
                continue
            # A group of providers is one finding, under the one with the most evidence.
            if deviation.partners and entity in grouped_entities:
                continue
            grouped_entities.update(deviation.partners)
            counts[entity] += 1
            deviations[entity].append((round(float(evidence[index] / np.log(10)), 6), deviation))
    return deviations


class _FindingBuilder:
    def __init__(self, lines: ProfileLines, evidence: float, main: Deviation) -> None:
        self.lines, self.evidence, self.main = lines, evidence, main
        self.reasons, self.rows, self.excess_amount = [main.reason], main.rows, main.excess_amount

    def merge_deviation(self, evidence: float, deviation: Deviation) -> bool:
        """Add `deviation` and return True, unless it seems to be about another scheme."""
        if deviation.partners:
            return False
        reason = deviation.reason
        visits, main_visits = (np.unique(self.lines.visits[r]) for r in (deviation.rows, self.rows))
        overlap = np.isin(visits, main_visits).sum() / min(len(visits), len(main_visits))
        codes = {code for other in self.reasons for code in other.values.get("codes", ())}
        is_same_scheme = overlap >= _MIN_MERGED_OVERLAP or not deviation.is_specific
        is_same_scheme |= not codes.isdisjoint(reason.values.get("codes", ()))
        if not is_same_scheme and reason.code != self.main.reason.code:
            return False
        is_repeated = get_reason_key(reason) in map(get_reason_key, self.reasons)
        if reason.code == self.main.reason.code and not np.isin(deviation.rows, self.rows).any():
            self.rows = np.union1d(self.rows, deviation.rows)
            if self.excess_amount is not None:
                self.excess_amount = round(self.excess_amount + (deviation.excess_amount or 0), 2)
        elif reason.values.get("excess_amount"):
            # Its amount overlaps that of the main reason, so it is not part of the finding's.
            reason = replace(reason, values={**reason.values, "excess_amount": None})
        same_code_count = sum(other.code == reason.code for other in self.reasons)
        if not is_repeated and same_code_count < _MAX_REASONS_PER_CODE:
            self.reasons.append(reason)
        self.evidence = max(self.evidence, evidence)
        return True

    def to_finding(self, column: str, values: list[str], entity: int) -> Finding:
        return Finding(
            column,
            values[entity],
            self.evidence,
            self.reasons[:_MAX_REASONS],
            np.sort(self.lines.record_numbers[self.rows]),
            self.excess_amount,
            self.main.timeline,
            [values[partner] for partner in self.main.partners],
        )
