"""The sentence for each reason of a finding."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from claimsift.explanations.formatting import (
    format_count,
    format_list,
    format_money,
    format_number,
    format_ratio,
    format_rounded,
)
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template

_Values = Mapping[str, Any]
_MAX_LISTED_PROVIDERS = 6


def _format_share(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 else f"{share:.0%}"


def _format_mean(mean: float) -> str:
    return f"{mean:,.2f}" if mean < 9.995 else f"{mean:,.1f}"


# By reason code: the statement, with {value}, {count} and {codes}, and the format of its values.
_MEASURE_STATEMENTS = {
    "code_share": ("Code {codes} on {value} of {count} visits", _format_share),
    "code_pair_share": ("Codes {codes} together on {value} of {count} visits", _format_share),
    "modifier_share": ("Modifier {codes} on {value} of {count} visits", _format_share),
    "conditional_modifier_share": (
        "Modifier {codes} on {value} of {count} visits with a code that it often accompanies",
        _format_share,
    ),
    "code_level": (
        "Mean level {value} on {count} lines of {codes} (levels from 1, by price)",
        _format_mean,
    ),
    "highest_level_share": (
        "The costliest level on {value} of {count} lines whose code has several levels",
        _format_share,
    ),
    "units_per_line": ("Mean of {value} units on {count} lines of {codes}", _format_mean),
    "paid_per_unit": ("Mean of {value} paid a unit on {count} lines of {codes}", format_money),
    "relative_units": ("Units {value} times their code's mean, on {count} lines", _format_mean),
    "relative_price": ("Paid a unit {value} times its code's mean, on {count} lines", _format_mean),
    "visits_per_member": ("Mean of {value} visits for each of {count} members", _format_mean),
    "monthly_visits_per_member": (
        "Mean of {value} visits a member in each month seen, over {count} such months",
        _format_mean,
    ),
    "units_per_member": ("Mean of {value} units for each of {count} members", _format_mean),
    "paid_per_member": ("Mean of {value} paid for each of {count} members", format_money),
    "paid_per_visit": ("Mean of {value} paid for each of {count} visits", format_money),
}


def _render_measure(reason: Reason) -> str:
    values, (statement, format_value) = reason.values, _MEASURE_STATEMENTS[reason.code]
    codes = format_list(values["codes"]) if values["codes"] else ""
    text = statement.format(
        value=format_value(values["value"]), count=f"{values['count']:,}", codes=codes
    )
    if values["other_value"] is not None:
        window, others = _format_window(values)
        text += f" {window}, against {format_value(values['other_value'])} {others}"
    if values["peer_median"] is not None:
        text += f"; {_format_peers(values, format_value(values['peer_median']))}"
    return text + _format_excess(values)


for _code in _MEASURE_STATEMENTS:
    register_template(_code)(_render_measure)


@register_template("busy_day_visits")
def _render_busy_day_visits(reason: Reason) -> str:
    return _format_busy_days(reason.values, "visits")


@register_template("busy_day_hours")
def _render_busy_day_hours(reason: Reason) -> str:
    return _format_busy_days(reason.values, "hours of procedures")


@register_template("visit_growth")
def _render_visit_growth(reason: Reason) -> str:
    values = reason.values
    return (
        f"{_format_mean(values['value'])} visits a month {_format_window(values)[0]}, against "
        f"{_format_mean(values['other_value'])} before{_format_excess(values)}"
    )


@register_template("new_provider")
def _render_new_provider(reason: Reason) -> str:
    values = reason.values
    quantity = f"of {values['amount_column']}" if values["amount_column"] else "visits"
    return (
        f"Billing only {_format_window(values)[0]}, with "
        f"{format_number(round(values['value']))} {quantity} a month; "
        f"{_format_peers(values, format_number(round(values['peer_median'])))}"
        f"{_format_excess(values)}"
    )


@register_template("shared_members")
def _render_shared_members(reason: Reason) -> str:
    values, providers = reason.values, reason.values["providers"]
    if (unlisted_count := len(providers) - _MAX_LISTED_PROVIDERS) > 1:
        providers = [*providers[:_MAX_LISTED_PROVIDERS], f"{unlisted_count} others"]
    return (
        f"In a group of {format_list(providers)}: {values['member_count']:,} members saw two of "
        f"the group within {values['window_days']} days, about {format_ratio(values['ratio'])} "
        "the overlap that its links to other providers predict"
    )


@register_template("providers_per_code")
def _render_providers_per_code(reason: Reason) -> str:
    values = reason.values
    return (
        f"Code {values['codes'][0]} from {values['value']:,} different {reason.columns[1]} values; "
        f"the {values['peer_count']:,} members with that code average {values['peer_mean']:.1f}"
    )


def _format_busy_days(values: _Values, unit: str) -> str:
    def format_load(key: str) -> str:
        return format_number(round(values[key], 1))

    text = f"{format_load('value')} {unit} on {values['day']}"
    if other_count := values["day_count"] - 1:
        other_days = format_count(other_count, "other day")
        text += f", and {format_load('least_value')} or more on {other_days}"
    text += f", against a median day of {format_load('median_value')}"
    if values["peer_median"] is None:
        return text
    return f"{text}; {_format_peers(values, f'busiest day {format_load("peer_median")}')}"


def _format_peers(values: _Values, median: str) -> str:
    group, peers = values["peer_group"] or "peer", format_count(values["peer_count"], "provider")
    return f"{group} median {median} ({peers})"


def _format_excess(values: _Values) -> str:
    if not values["excess_amount"]:
        return ""
    baseline = "its other months" if values.get("peer_median") is None else "peers"
    return f"; about {format_rounded(values['excess_amount'])} above {baseline}"


def _format_window(values: _Values) -> tuple[str, str]:
    """Return the words for the marked months, and for the other months."""
    first, last = values["first_month"], values["last_month"]
    if last is None:
        return f"since {_format_month(first)}", "before"
    if first is None:
        return f"until {_format_month(last)}", "afterwards"
    if first == last:
        return f"in {_format_month(first)}", "in other months"
    return f"from {_format_month(first)} to {_format_month(last)}", "in other months"


def _format_month(month: str) -> str:
    return f"{date.fromisoformat(f'{month}-01'):%B %Y}"
