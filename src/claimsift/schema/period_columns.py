"""The names of a lookup table's columns that say when a row is in force."""

import re
from collections.abc import Iterable

from claimsift.schema.name_heuristics import get_name_stem

# The two columns that a join with coverage spans adds.
COVERAGE_GAP_COLUMN, COVERAGE_SPAN_COLUMN = "days_outside_coverage", "coverage_span"
# The value of `COVERAGE_GAP_COLUMN` for a member who has no span.
UNLISTED_MEMBER_GAP = -1
DEATH_NAME = re.compile(r"death|deceas|died|(\b|_)dod(\b|_)|死亡", re.I)

_COVERAGE = r"enroll?(ment|ed)?|enrl(mt)?|elig(ibility|ible)?|cover(age|ed)|cov|cvrg|membership"
# A name that the records have too is prefixed with the key, as in `MemberID_StartDate`.
_PREFIX = (
    r"(.*(id|key|no|number|patient|member|mbr)|(?P<coverage>.*?(?:" + _COVERAGE + ")))?"
    r"(plan|policy|benefit|contract|span|period|valid|effective|eff|row|date)*"
)
_SUFFIX = r"(date|dt|day|month|on)?"
_START = re.compile(
    rf"{_PREFIX}(start|strt|begin|beg|bgn|from|effective|eff|inception|enroll?(ment)?){_SUFFIX}"
)
_END = re.compile(
    rf"{_PREFIX}(end|to|thru|through|until|stop|term(ination|inated)?|exp(iry|iration)?"
    rf"|disenroll?(ment)?){_SUFFIX}"
)
_SNAPSHOT = re.compile(
    r"asof|asat|snapshot|extract|yearmonth|yrmo|yyyymm|updated|lastupdate"
    rf"|(^|id|{_COVERAGE}|member|file|load|report(ing)?|record|ref(erence)?|calendar)"
    r"(date|dt|month|year|yr|period)$"
)


def find_span_columns(names: Iterable[str], require_coverage_name: bool = False) -> list[str]:
    """Return the start and the end column among `names`, or an empty list.

    A name such as `enrollment_end` is preferred to one such as `end_date`.
    """
    names, columns = sorted(names), []
    for pattern in (_START, _END):
        matches = {name: pattern.fullmatch(get_name_stem(name)) for name in names}
        candidates = [name for name, match in matches.items() if match and match["coverage"]]
        if not require_coverage_name:
            candidates += [name for name, match in matches.items() if match]
        columns += candidates[:1]
    return columns if len(columns) == 2 else []


def is_snapshot_name(name: str) -> bool:
    return bool(_SNAPSHOT.search(get_name_stem(name)))


def is_start_name(name: str) -> bool:
    return bool(_START.fullmatch(get_name_stem(name)))
