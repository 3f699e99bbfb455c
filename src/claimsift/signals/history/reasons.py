"""The reasons for history signals."""

import math

import numpy as np

from claimsift.explanations.reason import Reason
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.signals.base import SignalHit
from claimsift.signals.history import _activity_kernels as activity
from claimsift.signals.history._duplicate_kernels import (
    DUPLICATE,
    OVERLAPPING_STAY,
    REPEATED_PROCEDURE,
)
from claimsift.signals.history._log_kernels import (
    CENTS,
    CODE_BLOOM,
    CODE_HASH,
    CONTENT_HASH,
    END_DAY,
    MEMBER_KEY,
    MISSING_CENTS,
    PROVIDER_KEY,
    START_DAY,
)

_EXACT_MATCH_COLUMNS = [MEMBER_KEY, PROVIDER_KEY, START_DAY, CENTS, CONTENT_HASH]


def is_exact_duplicate(entries: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Whether each log row has the parties, day, amount, codes and numbers of its match."""
    return (entries == matches)[..., _EXACT_MATCH_COLUMNS].all(axis=-1)


def build_match_reason(
    hit: SignalHit, schema: ClaimSchema, entry: list[int], match: list[int], match_id: str
) -> Reason:
    """Explain how the record with the log row `entry` repeats, overlaps or continues `match`."""
    same_entities = [
        column
        for column, key in zip(schema.parties, (MEMBER_KEY, PROVIDER_KEY), strict=False)
        if entry[key] == match[key] != 0
    ]
    days_later, amount_column = entry[START_DAY] - match[START_DAY], schema.paid_amount
    if hit.signal_index == DUPLICATE:
        same_amount = entry[CENTS] == match[CENTS] != MISSING_CENTS
        same_content = entry[CONTENT_HASH] == match[CONTENT_HASH]
        # Equal content implies equal codes, also where `match` has no CODE_HASH.
        same_codes = same_content or entry[CODE_HASH] == match[CODE_HASH]
        has_other_amount = bool(amount_column) and not same_amount and match[CENTS] > 0
        code, columns, groups = "duplicate_record", list(same_entities), schema.record_code_groups
        if amount_column and (same_amount or has_other_amount):
            columns.append(amount_column)
        values = {
            "same_entities": same_entities,
            "same_day": bool(schema.start_date) and days_later == 0,
            "same_amount": same_amount,
            "same_codes": same_codes and entry[CODE_BLOOM] != 0,
            "same_content": same_content,
            "is_exact": bool(is_exact_duplicate(np.array(entry), np.array(match))),
            "amount_column": amount_column,
            "other_amount": match[CENTS] / 100 if has_other_amount else None,
            "code_group": groups[0].name if len(groups) == 1 else None,
            "days_later": days_later,
        }
    elif hit.signal_index == REPEATED_PROCEDURE:
        code, columns = "repeated_procedure", [*same_entities, str(schema.procedure)]
        values = {"days_later": days_later}
    else:
        columns = [str(schema.member)]
        values = {"cells": hit.get_cells(*columns)}
        if hit.signal_index == OVERLAPPING_STAY:
            code = "overlapping_stay"
            overlap_start = max(entry[START_DAY], match[START_DAY])
            values["overlap_days"] = min(entry[END_DAY], match[END_DAY]) - overlap_start
        else:
            code, columns = "adjacent_stay", same_entities or columns
            values["same_provider"] = schema.provider if schema.provider in same_entities else None
    return Reason(code, hit.family, columns, values | {"noun": schema.record_noun}, [match_id])


def build_counterpart_reason(hit: SignalHit, entity: str, counterpart: str, window: int) -> Reason:
    """Explain how many distinct values of `counterpart` the `entity` has in a window."""
    signed_count = hit.explanation_data.item(hit.signal_index)
    count = abs(signed_count)
    values = {
        "cells": hit.get_cells(entity),
        "count": count,
        "is_lower_bound": signed_count < 0,
        "window_days": activity.COUNTERPART_WINDOW_DAYS[window],
        "baseline_count": _compute_baseline_count(hit, count),
    }
    return Reason("many_counterparts", hit.family, [entity, counterpart], values)


def build_activity_reason(
    hit: SignalHit,
    schema: ClaimSchema,
    entity: str,
    kind: int,
    data: list[float],
    median_amount: float,
) -> Reason:
    """Explain an entity's activity signal number `kind`, from the entity's explanation `data`."""
    is_count = kind < activity.TOTAL or kind == activity.COUNT_BURST
    if kind >= activity.COUNT_BURST:
        start = activity.COUNT_BURST_DATA if is_count else activity.TOTAL_BURST_DATA
        code, window, baseline = "activity_burst", int(data[start]), data[start + 1]
    else:
        code, window, baseline = "high_activity", kind % len(activity.WINDOW_DAYS), median_amount
        if is_count:
            baseline = _compute_baseline_count(hit, data[activity.COUNT + window])
    values = {
        "cells": hit.get_cells(entity),
        "count": data[activity.COUNT + window],
        "total": None if is_count else data[activity.TOTAL + window],
        "window_days": activity.WINDOW_DAYS[window],
        "baseline": baseline,
        "noun": schema.record_noun,
    }
    columns = [entity] if is_count else [entity, str(schema.paid_amount)]
    return Reason(code, hit.family, columns, values)


def _compute_baseline_count(hit: SignalHit, count: float) -> float:
    """Return the median count for this procedure, or 0 if most records have fewer than three.

    The statistic is the log count minus the procedure's baseline, and is NaN below a count of 3.
    """
    baseline = count * math.exp(hit.median_statistic - hit.statistic)
    return 0.0 if math.isnan(baseline) else baseline
