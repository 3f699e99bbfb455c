"""The figures of each finding's reason, computed from the lines without the profiles' code."""

from typing import NamedTuple
from unittest import mock

import polars as pl
import pytest

from claimsift.profiles import findings
from tests.profiles.line_factory import MINUTES, LineFactory, build_scheme_lines, profile_frame
from tests.reasons.registry import Between, register_recomputation, register_scenario

_VISIT = ["provider", "member", "date"]
_MONTH = pl.col("date").dt.strftime("%Y-%m")
_HAS_LAB_TEST = pl.col("code").eq("L2010").any().over(_VISIT)
_LEVELS = {"V1001": 1, "V1002": 2, "V1003": 3}


def _by_visit(expression):
    return lambda lines, codes: lines.group_by(_VISIT).agg(value=expression(codes))


def _by_line(expression):
    return lambda lines, codes: lines.filter(
        pl.col("code").is_in(codes or list(_LEVELS))
    ).with_columns(value=expression)


def _by_member(expression, *keys):
    return lambda lines, codes: lines.group_by("provider", "member", *keys).agg(value=expression)


_OBSERVERS = {
    "code_share": _by_visit(lambda codes: pl.col("code").eq(codes[0]).any()),
    "modifier_share": _by_visit(lambda codes: pl.col("modifier").eq(codes[0]).any()),
    "conditional_modifier_share": lambda lines, codes: _OBSERVERS["modifier_share"](
        lines.filter(_HAS_LAB_TEST), codes
    ),
    "code_pair_share": _by_visit(lambda codes: pl.col("code").unique().is_in(codes).sum() == 2),
    "code_level": _by_line(pl.col("code").replace_strict(_LEVELS)),
    "highest_level_share": _by_line(pl.col("code") == "V1003"),
    "units_per_line": _by_line(pl.col("units")),
    "paid_per_unit": _by_line(pl.col("paid") / pl.col("units")),
    "relative_units": lambda lines, codes: lines.filter(code="T4010").with_columns(
        value="relative_units"
    ),
    "relative_price": lambda lines, codes: lines.with_columns(value="relative_price"),
    "visits_per_member": _by_member(pl.col("date").n_unique()),
    "monthly_visits_per_member": _by_member(pl.col("date").n_unique(), _MONTH.alias("month")),
    "units_per_member": _by_member(pl.col("units").sum()),
    "paid_per_member": _by_member(pl.col("paid").sum()),
    "paid_per_visit": _by_visit(lambda codes: pl.col("paid").sum()),
}


def _get_peer_values(table, lines, provider):
    specialty = lines.filter(provider=provider)["specialty"][0]
    peers = lines.filter(pl.col("provider") != provider, specialty=specialty)["provider"]
    values = table.filter(pl.col("provider").is_in(peers.implode()))["value"]
    return {"peer_group": specialty, "peer_median": values.median(), "peer_count": len(values)}


def _recompute_measure(lines, provider, reason):
    values, observe = reason.values, _OBSERVERS[reason.code]
    units, prices = pl.col("units"), pl.col("paid") / pl.col("units")
    lines = lines.with_columns(
        relative_units=units / units.mean().over("code"),
        relative_price=prices / prices.mean().over("code"),
    )
    first, last = values["first_month"] or "0", values["last_month"] or "9"
    is_inside = _MONTH.is_between(pl.lit(first), pl.lit(last))
    inside, outside = (
        observe(lines.filter(mask), values["codes"]) for mask in (is_inside, ~is_inside)
    )
    entity_values = inside.filter(provider=provider)["value"]
    # A peer needs ten observations over all dates.
    counts = observe(lines, values["codes"]).group_by("provider").len().filter(pl.col("len") >= 10)
    means = inside.group_by("provider").agg(pl.mean("value")).join(counts, "provider")
    return {
        "value": entity_values.mean(),
        "count": len(entity_values),
        "other_value": outside.filter(provider=provider)["value"].mean(),
    } | _get_peer_values(means, lines, provider)


def _recompute_busy_days(lines, provider, reason):
    hours = (pl.col("code").replace_strict(MINUTES, default=0) * pl.col("units")).sum() / 60
    load = hours if reason.code == "busy_day_hours" else pl.col("member").n_unique()
    days = lines.group_by("provider", "date").agg(value=load)
    entity_values = days.filter(provider=provider).sort("value", "date", descending=[True, False])
    return {
        "value": entity_values["value"][0],
        "day": str(entity_values["date"][0].date()),
        "day_count": (entity_values["value"] >= reason.values["least_value"] - 1e-9).sum(),
        "median_value": entity_values["value"].median(),
    } | _get_peer_values(days.group_by("provider").agg(pl.max("value")), lines, provider)


def _recompute_growth(lines, provider, reason):
    months = lines.filter(provider=provider).unique(_VISIT)["date"].dt.month()
    first, last = (int((reason.values[key] or "12")[-2:]) for key in ("first_month", "last_month"))
    return {
        "value": months.is_between(first, last).sum() / (last - first + 1),
        "other_value": (months < first).sum() / (first - months.min()),
    }


def _recompute_new_provider(lines, provider, reason):
    month = pl.col("date").dt.month()
    rates = lines.group_by("provider").agg(
        value=pl.sum("paid") / (month.max() - month.min() + 1), first_month=_MONTH.min()
    )
    entity_values = rates.filter(provider=provider).drop("provider").row(0, named=True)
    return entity_values | _get_peer_values(rates, lines, provider)


def _recompute_shared_members(lines, provider, reason):
    visits = lines.filter(pl.col("provider").is_in(reason.values["providers"]))
    gap = (pl.col("date") - pl.col("date_right")).dt.total_days().abs()
    pairs = visits.join(visits, "member").filter(
        pl.col("provider") != pl.col("provider_right"), gap <= reason.values["window_days"]
    )
    return {"member_count": pairs["member"].n_unique()}


def _recompute_providers_per_code(lines, member, reason):
    users = (
        lines.filter(code=reason.values["codes"][0]).group_by("member").agg(pl.n_unique("provider"))
    )
    return {
        "value": users.filter(member=member)["provider"].item(),
        "peer_mean": users["provider"].mean(),
        "peer_count": len(users),
    }


_RECOMPUTATIONS = dict.fromkeys(_OBSERVERS, _recompute_measure) | {
    "busy_day_visits": _recompute_busy_days,
    "busy_day_hours": _recompute_busy_days,
    "visit_growth": _recompute_growth,
    "new_provider": _recompute_new_provider,
    "shared_members": _recompute_shared_members,
    "providers_per_code": _recompute_providers_per_code,
}


# These say which lines a reason is about; the figures are recomputed for those lines.
_SELECTORS = {
    "codes",
    "first_month",
    "last_month",
    "least_value",
    "providers",
    "window_days",
    "amount_column",
}


def _recompute_values(reason, context):
    lines, entity = context
    expected = {key: reason.values[key] for key in reason.values.keys() & _SELECTORS}
    expected |= {
        key: pytest.approx(value)
        for key, value in _RECOMPUTATIONS[reason.code](lines, entity, reason).items()
    }
    # The sentences mark these two as estimates.
    if "ratio" in reason.values:
        expected["ratio"] = Between(2, expected["member_count"].expected)
    if "excess_amount" in reason.values:
        providers = reason.values.get("providers", [entity])
        paid = lines.filter(pl.col("provider").is_in(providers))["paid"].sum()
        expected["excess_amount"] = reason.values["excess_amount"] and Between(1, paid)
    return expected


for _code in _RECOMPUTATIONS:
    register_recomputation(_code)(_recompute_values)


class FindingContext(NamedTuple):
    lines: pl.DataFrame
    index: str  # the provider or member


@register_scenario
def generate_findings():
    yield from _iter_finding_reasons(build_scheme_lines())
    # Modifier 25 is billed only beside one test, and by P0 on nearly all such visits.
    factory = LineFactory(5)
    for provider in range(12):
        factory.add_visits(provider, 250, modifier_rate=0.3 if provider else 0.95)
    modifier = pl.when(_HAS_LAB_TEST).then("modifier")
    yield from _iter_finding_reasons(factory.to_frame().with_columns(modifier))


def _iter_finding_reasons(lines):
    with mock.patch.object(findings, "_MAX_REASONS", 100):
        profiles = profile_frame(lines, MINUTES)
    for column_profiles in profiles.values():
        for finding in column_profiles.findings:
            for reason in finding.reasons:
                yield reason, FindingContext(lines, finding.value)
