"""Recomputations of the reasons that come from verdicts, labels and the selection of cases."""

import re

from tests.reasons.registry import Between, compute_feature, register_recomputation


def recompute_operands(reason, context):
    operands = []
    for operand in reason.values["operands"]:
        if feature := operand.get("feature"):
            operands.append({"feature": feature, "value": compute_feature(feature, context.row)})
        else:
            operands.append({key: operand[key] for key in operand.keys() & {"column", "family"}})
    columns = [operand["column"] for operand in operands if "column" in operand]
    return {"cells": context.get_cells(*columns), "operands": operands}


def is_counted(context, operand, row):
    """Whether `row` has the code, or a value in the range, that `operand` states."""
    if "column" in operand:
        return context.has_same_code(row, operand["column"])
    value = compute_feature(operand["feature"], row)
    if value is None or operand["value"] is None:
        return value is operand["value"]
    return operand["low"] <= value <= operand["high"]


@register_recomputation("confirmed_features")
def recompute_confirmed_features(reason, context):
    values = recompute_operands(reason, context)
    for expected, stated in zip(values["operands"], reason.values["operands"], strict=True):
        if "family" in stated:
            continue
        counted = [i for i in context.verdicts if is_counted(context, stated, context.rows[i])]
        expected["reviewed_count"] = len(counted)
        expected["confirmed_count"] = sum(context.verdicts[index] for index in counted)
        if "column" in stated:
            expected |= context.build_column_operand(stated["column"])
        elif stated["value"] is not None:
            rows = [context.rows[index] for index in (*counted, context.index)]
            column = [compute_feature(stated["feature"], row) for row in rows]
            expected |= {"low": min(column), "high": max(column)}
    return values


@register_recomputation("confirmed_cluster")
def recompute_confirmed_cluster(reason, context):
    confirmed = [context.rows[index] for index, label in context.verdicts.items() if label]
    values = recompute_operands(reason, context)
    # The cases of a cluster share the codes that the reason names.
    matches = [row for row in confirmed if all(row[c] == context.row[c] for c in values["cells"])]
    return values | {"case_count": Between(2, len(matches))}


@register_recomputation("classifier_prediction")
def recompute_classifier_prediction(reason, context):
    return recompute_operands(reason, context) | {"label_source": "audits"}


@register_recomputation("near_confirmed")
def recompute_near_confirmed(reason, context):
    assert any(context.verdicts.values())
    return {}


@register_recomputation("unlike_cleared")
def recompute_unlike_cleared(reason, context):
    assert 0 in context.verdicts.values()
    return {}


@register_recomputation("outlier_cluster")
def recompute_outlier_cluster(reason, context):
    description, cells = reason.values["description"], context.get_cells(*reason.columns)
    rows = [r for r in context.rows[: context.fit_count] if all(r[c] == cells[c] for c in cells)]
    for column, *bounds in re.findall(r"(\w+) is (-?[\d,.]+) to (-?[\d,.]+)", description):
        low, high = (float(bound.replace(",", "")) for bound in bounds)
        rows = [row for row in rows if low - 0.01 <= row[column] <= high + 0.01]
    # A described range leaves out the tails of the cluster.
    count = Between(0.9 * len(rows), 1.5 * len(rows))
    return {"record_count": count, "description": description, "cells": cells}


@register_recomputation("budget_filler")
@register_recomputation("random_sample")
def recompute_selection(reason, context):
    return {}
