"""Recomputations of the reasons that compare a record's values and codes with other records'."""

from statistics import mean, quantiles

import pytest

from tests.reasons.registry import Between, compute_feature, get_day, register_recomputation


def compute_column(feature, rows):
    return [value for row in rows if (value := compute_feature(feature, row)) is not None]


def estimate_quantile(values, low_fraction, high_fraction):
    """Return the range in which an estimate of a quantile between these fractions must lie."""
    values = sorted(values)
    return Between(*(values[round(f * (len(values) - 1))] for f in (low_fraction, high_fraction)))


@register_recomputation("above_peers")
@register_recomputation("below_peers")
def recompute_peer_deviation(reason, context):
    feature, per, per_day = (reason.values[key] for key in ("feature", "per", "per_day"))
    stay = {"column": context.schema.end_date, "since": context.schema.start_date, "is_age": False}

    def compute_ratio(row):
        # A duration counts both of its end days.
        value = (compute_feature(feature, row) or 0) + bool(feature["since"])
        denominator = compute_feature(stay, row) + 1 if per_day else row[per] if per else 1
        return value / denominator if value > 0 and (denominator or 0) > 0 else 0

    columns = list(reason.values["cells"])
    # The records of the fit are all counted before any is scored.
    rows = context.other_rows + [context.row] * (context.index < context.fit_count)
    peers = [row for row in rows if all(row[name] == context.row[name] for name in columns)]
    ratios = list(filter(None, map(compute_ratio, peers)))
    lower_quartile, _, upper_quartile = quantiles(ratios)
    assert (compute_ratio(context.row) > reason.values["median"]) == (reason.code == "above_peers")
    return {
        "feature": feature,
        "value": compute_feature(feature, context.row),
        "per": per,
        "per_day": per_day,
        "compared_value": pytest.approx(compute_ratio(context.row)),
        "median": Between(0.9 * lower_quartile, 1.1 * upper_quartile),
        "cells": context.get_cells(*columns),
        "peer_count": len(ratios),
    }


@register_recomputation("overused_code")
def recompute_overused_code(reason, context):
    (entity, code), row = reason.columns, context.row
    uses_by_entity = {}
    for other in context.rows[: context.index + 1]:
        uses_by_entity.setdefault(other[entity], []).append(other[code] == row[code])
    uses = uses_by_entity[row[entity]]
    entity_fractions = [mean(uses[-length:]) for length in (50, 150, 450)]
    fractions = [mean(uses) for uses in uses_by_entity.values() if any(uses)]
    return {
        "cells": context.get_cells(entity, code),
        "fraction": Between(min(entity_fractions) - 0.03, max(entity_fractions) + 0.03),
        "peer_fraction": Between(min(fractions), max(fractions)),
    }


def recompute_code_operands(reason, context):
    """Return the values that both frequency reasons have, and each operand's mask of the rows."""
    operands, masks, rows = [], [], context.other_rows
    for operand in reason.values["operands"]:
        if column := operand.get("column"):
            operands.append(context.build_column_operand(column))
            masks.append([context.has_same_code(row, column) for row in rows])
        else:
            age = operand["feature"]
            low = compute_feature(age, context.row) // 10 * 10
            operands.append({"feature": age, "low": low, "high": low + 9})
            masks.append([low <= compute_feature(age, row) < low + 10 for row in rows])
    values = {
        "cells": context.get_cells(*(item["column"] for item in operands if "column" in item)),
        "operands": operands,
        "count": sum(map(all, zip(*masks, strict=True))),
        "total_count": len(rows),
        "is_estimate": False,
    }
    return values, masks


@register_recomputation("rare_code")
def recompute_rare_code(reason, context):
    return recompute_code_operands(reason, context)[0]


@register_recomputation("rare_pair")
def recompute_rare_pair(reason, context):
    values, (first, second) = recompute_code_operands(reason, context)
    return values | {"expected_count": pytest.approx(sum(first) * sum(second) / len(first))}


@register_recomputation("out_of_range")
@register_recomputation("constant_changed")
def recompute_range(reason, context):
    feature = reason.values["feature"]
    values = compute_column(feature, context.other_rows)
    return {
        "feature": feature,
        "value": compute_feature(feature, context.row),
        "low": estimate_quantile(values, 0, 0.02),
        "high": estimate_quantile(values, 0.98, 1),
    }


@register_recomputation("dates_out_of_order")
def recompute_dates_out_of_order(reason, context):
    later, earlier = (get_day(context.row[name]) for name in reason.columns)
    assert later > earlier
    return {"cells": context.get_cells(*reason.columns), "days": pytest.approx(later - earlier)}


@register_recomputation("implausible_date")
def recompute_implausible_date(reason, context):
    [column] = reason.columns
    dates = [str(row[column])[:10] for row in context.other_rows]
    return {
        "cells": context.get_cells(column),
        "first_date": estimate_quantile(dates, 0, 0.2),
        "last_date": estimate_quantile(dates, 0.7, 1),
    }


@register_recomputation("missing_values")
def recompute_missing_values(reason, context):
    for name in reason.columns:
        assert context.row[name] is None
        assert mean(row[name] is None for row in context.other_rows) < 0.35
    return {}


@register_recomputation("unusual_combination")
def recompute_unusual_combination(reason, context):
    operands = []
    for feature in (operand["feature"] for operand in reason.values["operands"]):
        values = compute_column(feature, context.other_rows)
        operands.append(
            {
                "feature": feature,
                "value": compute_feature(feature, context.row),
                # The mean of the nearest records in a random sample, in single precision.
                "neighbor_value": Between(min(values) - 1e-3, max(values) + 1e-3),
            }
        )
    return {"operands": operands}
