"""Recomputations of the reasons that cite an entity's earlier records."""

from statistics import median

import pytest

from tests.reasons.registry import Between, get_day, register_recomputation


def get_stay(context, row):
    return get_day(row[context.schema.start_date]), get_day(row[context.schema.end_date])


def find_match(reason, context):
    """Return the row that `reason` names, and how many days after it the record starts."""
    [claim_id] = reason.related_record_ids
    match = context.find_earlier_row(claim_id)
    return match, get_stay(context, context.row)[0] - get_stay(context, match)[0]


def select_window(context, entity, days):
    """Return the entity's rows in the `days` that end on the record's day, up to the record."""
    row, time = context.row, context.schema.start_date
    return [
        other
        for other in context.rows[: context.index + 1]
        if other[entity] == row[entity] and 0 <= get_day(row[time]) - get_day(other[time]) < days
    ]


def select_in_force(context, rows):
    """Return `rows` without each reversal and the first claim with its service and amount."""
    schema, paid, in_force = context.schema, context.schema.paid_amount, []
    service = [*schema.parties, schema.start_date, schema.procedure]
    for row in rows:
        if (row[paid] or 0) >= 0:
            in_force.append(row)
            continue
        for other in in_force:
            if other[paid] == -row[paid] and all(other[name] == row[name] for name in service):
                in_force.remove(other)
                break
    return in_force


def measure_activity(context, rows):
    """Return the number of claims in force, and their amount."""
    amounts = [row[context.schema.paid_amount] or 0 for row in select_in_force(context, rows)]
    return len(amounts), sum(amounts)


@register_recomputation("duplicate_record")
def recompute_duplicate_record(reason, context):
    row, schema, (match, days_later) = context.row, context.schema, find_match(reason, context)
    paid, entities = schema.paid_amount, [schema.member, schema.provider]
    groups = [group.columns for group in schema.record_code_groups]
    same_codes = all(
        sorted(filter(None, map(row.get, names))) == sorted(filter(None, map(match.get, names)))
        for names in groups
    )
    same_entities = [name for name in entities if row[name] == match[name]]
    same_amount, same_content = (
        row[paid] == match[paid],
        same_codes and row["Units"] == match["Units"],
    )
    return {
        "same_entities": same_entities,
        "same_day": days_later == 0,
        "same_amount": same_amount,
        "same_codes": same_codes,
        "same_content": same_content,
        "is_exact": same_entities == entities and not days_later and same_amount and same_content,
        "amount_column": paid,
        "other_amount": None if same_amount else match[paid],
        "code_group": None,
        "days_later": days_later,
    }


@register_recomputation("repeated_procedure")
def recompute_repeated_procedure(reason, context):
    match, days_later = find_match(reason, context)
    assert all(match[name] == context.row[name] for name in reason.columns)
    return {"days_later": days_later}


@register_recomputation("overlapping_stay")
def recompute_overlapping_stay(reason, context):
    member, (match, _) = context.schema.member, find_match(reason, context)
    assert match[member] == context.row[member]
    nights, other_nights = (set(range(*get_stay(context, row))) for row in (context.row, match))
    return {"cells": context.get_cells(member), "overlap_days": len(nights & other_nights)}


@register_recomputation("adjacent_stay")
def recompute_adjacent_stay(reason, context):
    schema, (match, _) = context.schema, find_match(reason, context)
    first, second = sorted(get_stay(context, row) for row in (context.row, match))
    assert second[0] - first[1] in (0, 1)
    assert all(match[name] == context.row[name] for name in (schema.member, schema.provider))
    return {"cells": context.get_cells(schema.member), "same_provider": schema.provider}


@register_recomputation("many_counterparts")
def recompute_many_counterparts(reason, context):
    (entity, counterpart), days = reason.columns, reason.values["window_days"]
    rows = select_window(context, entity, days)
    count = len({row[counterpart] for row in select_in_force(context, rows)} - {None})
    is_lower_bound = len(rows) > 49
    return {
        "cells": context.get_cells(entity),
        "count": Between(2, count) if is_lower_bound else count,
        "is_lower_bound": is_lower_bound,
        "window_days": days,
        # In these tables, most members have one or two providers in any window.
        "baseline_count": Between(0, 2),
    }


def recompute_activity(reason, context):
    entity, days = reason.columns[0], reason.values["window_days"]
    count, total = measure_activity(context, select_window(context, entity, days))
    return {
        "cells": context.get_cells(entity),
        "count": count,
        "total": pytest.approx(total) if len(reason.columns) > 1 else None,
        "window_days": days,
    }


@register_recomputation("high_activity")
def recompute_high_activity(reason, context):
    values = recompute_activity(reason, context)
    if values["total"] is not None:
        amounts = [row[reason.columns[1]] or 0 for row in context.rows[: context.fit_count]]
        return values | {"baseline": pytest.approx(median(a for a in amounts if a > 0))}
    # The usual count is estimated for the procedure, from the recent records of all entities.
    return values | {"baseline": Between(0, max(2 * values["count"], 2))}


@register_recomputation("activity_burst")
def recompute_activity_burst(reason, context):
    entity, days = reason.columns[0], reason.values["window_days"]
    year, window = (select_window(context, entity, length) for length in (365, days))
    measure = len(reason.columns) - 1
    earlier = measure_activity(context, year)[measure] - measure_activity(context, window)[measure]
    active_days = get_stay(context, context.row)[0] + 1 - min(get_stay(context, r)[0] for r in year)
    average = earlier / max(active_days - days, 7) * days
    return recompute_activity(reason, context) | {"baseline": pytest.approx(average)}
