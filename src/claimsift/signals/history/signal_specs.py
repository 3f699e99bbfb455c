"""The history signals, in the order of the kernel's statistics. A weight of 0 disables one."""

import math
from functools import partial

from claimsift.schema.claim_schema import ClaimSchema
from claimsift.signals.base import SignalFamily, SignalSpec
from claimsift.signals.history import _activity_kernels as activity
from claimsift.signals.history._duplicate_kernels import MATCH_SIGNAL_COUNT

FAMILIES = (
    SignalFamily("duplicate", 2.0, is_conclusive=True),
    SignalFamily("repeat", 0.2, topic="duplicate"),
    SignalFamily("stay", 0.7, topic="duplicate"),
    SignalFamily("circle", 1.0),
    SignalFamily("member activity", 1.0, topic="burst"),
    SignalFamily("provider activity", 0.2, topic="burst"),
    SignalFamily("burst", 1.0),
)
# The origin of a log count: two of anything is not yet evidence.
_LOG_TWO = math.log(2)
# An exact duplicate's statistic is 4, less its procedure's baseline. A day later it is at most 3.3.
_EXACT_DUPLICATE_LEVEL = 3.5


def get_windowed_entities(schema: ClaimSchema) -> list[str]:
    """Return the entities that have activity signals, which need a time column."""
    return schema.entities if schema.start_date else []


def has_unknown_members(schema: ClaimSchema) -> bool:
    """Whether the first timeline is not a member's, so that its records are of many members."""
    return schema.member is None and bool(schema.entities)


def get_first_activity_signal(counterpart_pair_count: int) -> int:
    return MATCH_SIGNAL_COUNT + activity.COUNTERPART_SIGNAL_COUNT * counterpart_pair_count


def build_signal_specs(schema: ClaimSchema, counterpart_pairs: list[list[int]]) -> list[SignalSpec]:
    is_comparable = bool(schema.paid_amount or schema.record_code_groups)
    is_identified = schema.start_date and not has_unknown_members(schema)
    has_procedures = bool(schema.start_date and schema.member and schema.procedure)
    has_stays = bool(schema.end_date and schema.member)
    member_spec = partial(SignalSpec, boost=0.5, columns=(schema.member,) if schema.member else ())
    specs = [
        SignalSpec(
            "duplicate",
            # An equal record may well be a second purchase, or another patient's service.
            is_comparable * (1.0 if is_identified else 0.15),
            unit=0.5,
            boost=1.0,
            conclusive_level=_EXACT_DUPLICATE_LEVEL if has_procedures else None,
        ),
        member_spec("repeat", has_procedures, unit=0.7),
        member_spec("stay", has_stays, unit=0.5),
        member_spec("stay", has_stays, unit=0.5),
    ]
    for pair in counterpart_pairs:
        columns = tuple(schema.entities[index] for index in pair)
        spec = SignalSpec("circle", unit=0.15, boost=1.0, origin=_LOG_TWO, columns=columns)
        specs += [spec] * activity.COUNTERPART_SIGNAL_COUNT
    for entity in get_windowed_entities(schema):
        specs += _build_activity_specs(schema, entity)
    return specs


def build_baseline_pairs(schema: ClaimSchema, counterpart_pair_count: int) -> list[tuple[int, int]]:
    """Return (signal, signal whose baseline is subtracted from it) for the member's signals.

    An amount total takes the baseline of the count over the same window.
    """
    first = get_first_activity_signal(counterpart_pair_count)
    pairs = [(signal, signal) for signal in range(first)]
    if get_windowed_entities(schema):
        for signal in range(first, first + len(activity.WINDOW_DAYS)):
            pairs += [(signal + activity.COUNT, signal), (signal + activity.TOTAL, signal)]
        burst = first + activity.COUNT_BURST
        pairs += [(burst, burst), (first + activity.TOTAL_BURST, burst)]
    return pairs


def _build_activity_specs(schema: ClaimSchema, entity: str) -> list[SignalSpec]:
    # Members are comparable with each other. Providers differ in size, which is not evidence.
    is_member, has_amount = entity == schema.member, schema.paid_amount is not None
    family = "member activity" if is_member else "provider activity"
    window_weights = (1.0, 1.0, 1.0, 0.3) if is_member else (1.0, 0.3, 0.1, 0.1)
    burst_weight = 1.0 if entity in schema.parties else 0.4
    count_spec = partial(SignalSpec, columns=(entity,))
    total_spec = partial(SignalSpec, columns=(entity, schema.paid_amount or entity))
    return [
        *(count_spec(family, weight, 0.15, is_member, _LOG_TWO) for weight in window_weights),
        *(total_spec(family, 0.2 * weight * has_amount, unit=0.5) for weight in window_weights),
        count_spec("burst", burst_weight, unit=0.12, boost=1.0),
        total_spec("burst", 0.2 * burst_weight * has_amount, unit=0.4, boost=0.5),
    ]
