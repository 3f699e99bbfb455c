"""The sentence for each reason code. No other code depends on the wording.

A template is a function from a `Reason` to text. A figure that the model estimates, from a sample
or with decaying weights, is marked "about" or "estimated". Every other figure is exact, and
tests/reasons recomputes it from the input rows.
"""

from collections.abc import Callable

from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.explanations.formatting import (
    format_count,
    format_feature,
    format_feature_name,
    format_feature_value,
    format_list,
    format_number,
    format_ratio,
    format_rounded,
)
from claimsift.explanations.operands import (
    format_cell,
    format_counted_columns,
    format_operand,
    format_operands,
)
from claimsift.explanations.reason import Reason

Template = Callable[[Reason], str]
TEMPLATES: dict[str, Template] = {}
_WINDOW_PHRASES = {1: "in one day", 365: "in a year"}
# The running median of a larger peer group gives little weight to its earliest records.
_PEER_WINDOW = 256


def render_reason(reason: Reason, descriptions: CodeDescriptions = NO_DESCRIPTIONS) -> str:
    """Return the sentence that users read."""
    reason = descriptions.annotate_reason(reason)
    text = reason.values.get("text") or TEMPLATES.get(reason.code, _render_unknown_code)(reason)
    # PostgreSQL and spreadsheets reject this character, which a quoted cell can contain.
    return text.replace("\0", " ")


def register_template(code: str) -> Callable[[Template], Template]:
    """Return a decorator that makes a function the template of the reasons with this `code`."""
    if code in TEMPLATES:
        raise ValueError(f"`code` must be unique, but {code!r} has a template already")
    return lambda template: TEMPLATES.setdefault(code, template)


def _render_unknown_code(reason: Reason) -> str:
    """Render a stored reason of a signal source that this version lacks."""
    return f"Flagged by the signal {reason.family!r}; upgrade claimsift to read the details"


@register_template("analyst_rule")
def _render_analyst_rule(reason: Reason) -> str:
    values = reason.values
    operands = [format_cell(reason, column) for column in reason.columns]
    operands += [f"{name} = {format_number(total)}" for name, total in values["totals"].items()]
    details = "; see ".join([", ".join(operands), *filter(None, reason.related_record_ids)])
    text = ": ".join(filter(None, [f"Rule {values['rule']}", values["message"].rstrip(".")]))
    return f"{text} ({details})" if operands else text


@register_template("duplicate_record")
def _render_duplicate_record(reason: Reason) -> str:
    values = reason.values
    codes = values["code_group"] or "codes"
    matches = [*values["same_entities"], *["day"] * values["same_day"]]
    matches += [values["amount_column"]] * values["same_amount"] + [codes] * values["same_codes"]
    if matches := matches or ["values"] * values["same_content"]:
        text = f"Same {format_list(matches)} as {_format_related(reason)}"
    else:
        text = f"Similar to {_format_related(reason)}"
    if values["other_amount"] is not None:
        text += f" ({values['amount_column']} {format_number(values['other_amount'])} there)"
    return f"{text}, {_format_offset(days)}" if (days := values["days_later"]) else text


@register_template("repeated_procedure")
def _render_repeated_procedure(reason: Reason) -> str:
    offset = _format_offset(reason.values["days_later"])
    return f"Same {format_list(reason.columns)} as {_format_related(reason)}, {offset}"


@register_template("overlapping_stay")
def _render_overlapping_stay(reason: Reason) -> str:
    member, days = format_cell(reason, reason.columns[0]), reason.values["overlap_days"]
    return f"Stay of {member} overlaps {_format_related(reason)} by {format_count(days, 'day')}"


@register_template("adjacent_stay")
def _render_adjacent_stay(reason: Reason) -> str:
    member, provider = format_cell(reason, reason.columns[0]), reason.values["same_provider"]
    suffix = f" at the same {provider}" if provider else ""
    return f"Stay of {member} runs back to back with {_format_related(reason)}{suffix}"


@register_template("many_counterparts")
def _render_many_counterparts(reason: Reason) -> str:
    (entity, counterpart), values = reason.columns, reason.values
    is_single = values["window_days"] == 1 and not values["baseline_count"]
    baseline = 1 if is_single else _format_baseline(values["baseline_count"])
    count = f"{'at least ' if values.get('is_lower_bound') else ''}{values['count']:.0f}"
    return (
        f"{format_cell(reason, entity)} has {count} different values of "
        f"{counterpart} {_format_window(values['window_days'])}; {baseline} is usual"
    )


@register_template("high_activity")
def _render_high_activity(reason: Reason) -> str:
    values = reason.values
    if values["total"] is None:
        return f"{_format_activity(reason)}; {_format_baseline(values['baseline'])} is usual"
    baseline = format_rounded(values["baseline"], 2)
    return f"{_format_activity(reason)}; one {values['noun']} is usually about {baseline}"


@register_template("activity_burst")
def _render_activity_burst(reason: Reason) -> str:
    if baseline := reason.values["baseline"]:
        return f"{_format_activity(reason)}; its own average is {format_rounded(baseline)}"
    return f"{_format_activity(reason)}, and no other in the past year"


@register_template("above_peers")
@register_template("below_peers")
def _render_peer_deviation(reason: Reason) -> str:
    values = reason.values
    feature, median, compared = values["feature"], values["median"], values["compared_value"]
    if reason.code == "below_peers":
        relation = f"1/{format_ratio(median / compared).removesuffix('x')} of"
    else:
        relation = format_ratio(compared / median)
    if denominator := "day" if values["per_day"] else values["per"]:
        subject = f"{format_feature_name(feature)} per {denominator} {format_rounded(compared)}"
    else:
        subject = format_feature(feature, values["value"])
        if feature["since"]:
            # Durations are compared with both end days counted. The estimate nears 1 gradually.
            relation, median = "above", median - 1 if median >= 1.01 else 0
    # Zeros and reversals are not peers, except that a duration of 0 days is one.
    condition = "" if feature["since"] else " above zero"
    # Without a group to keep it stable, the median is only that of the latest records.
    peers = f"recent {values['noun']}s{condition}"
    if values["cells"]:
        group = " with ".join(format_cell(reason, column) for column in values["cells"])
        latest = "the latest of " if values["peer_count"] > _PEER_WINDOW else ""
        peers = f"{group} ({latest}{format_count(values['peer_count'], values['noun'])}{condition})"
    return f"{subject} is {relation} the estimated median of {format_rounded(median)} for {peers}"


@register_template("overused_code")
def _render_overused_code(reason: Reason) -> str:
    entity, code = (format_cell(reason, column) for column in reason.columns)
    values = reason.values
    decimals = 0 if values["peer_fraction"] >= 0.01 else 1
    return (
        f"{entity} has {code} on about {values['fraction']:.0%} of its recent {values['noun']}s; "
        f"others who use it, about {values['peer_fraction']:.{decimals}%}"
    )


@register_template("rare_code")
def _render_rare_code(reason: Reason) -> str:
    values = reason.values
    columns = format_counted_columns(values["operands"])
    return f"{format_operands(reason)[0]} is on {_format_frequency(reason)}{columns}"


@register_template("rare_pair")
def _render_rare_pair(reason: Reason) -> str:
    values, (first, second) = reason.values, format_operands(reason)
    return (
        f"{first} goes with {second} on {_format_frequency(reason)}, where chance would give "
        f"{values['expected_count']:,.0f}{format_counted_columns(values['operands'])}"
    )


@register_template("out_of_range")
def _render_out_of_range(reason: Reason) -> str:
    feature, value, low, high = (reason.values[key] for key in ("feature", "value", "low", "high"))
    limit, side, direction = (high, "less", "high") if value > high else (low, "more", "low")
    is_multiple = 0 < 2 * high <= value < 1e12 * high
    relation = (
        f"{format_ratio(value / high)} the usual limit" if is_multiple else f"unusually {direction}"
    )
    return (
        f"{format_feature(feature, value)} is {relation}: nearly all recent "
        f"{reason.values['noun']}s have {format_feature_value(feature, limit)} or {side}"
    )


@register_template("constant_changed")
def _render_constant_changed(reason: Reason) -> str:
    feature, value = reason.values["feature"], reason.values["value"]
    constant = format_feature_value(feature, reason.values["low"])
    return f"{format_feature(feature, value)} is unusual: it is nearly always {constant}"


@register_template("dates_out_of_order")
def _render_dates_out_of_order(reason: Reason) -> str:
    later, earlier = (format_cell(reason, column) for column in reason.columns)
    return f"{later} is {format_count(reason.values['days'], 'day')} after {earlier}"


@register_template("implausible_date")
def _render_implausible_date(reason: Reason) -> str:
    values = reason.values
    return (
        f"{format_cell(reason, reason.columns[0])} is years away from most {values['noun']}s, "
        f"which are from {values['first_date']} to {values['last_date']}"
    )


@register_template("missing_values")
def _render_missing_values(reason: Reason) -> str:
    names = reason.columns
    if len(names) > 4:
        names = [*names[:3], f"{len(names) - 3} other columns"]
    return f"{format_list(names)} {'is' if len(names) == 1 else 'are'} empty, which is unusual"


@register_template("unusual_combination")
def _render_unusual_combination(reason: Reason) -> str:
    differences = [
        f"{format_operand(reason, operand)} "
        f"(they have about {format_rounded(operand['neighbor_value'], 2)})"
        for operand in reason.values["operands"]
    ]
    if not differences:
        return "Unusual combination of values"
    return f"Unlike otherwise similar {reason.values['noun']}s in {format_list(differences)}"


@register_template("outlier_cluster")
def _render_outlier_cluster(reason: Reason) -> str:
    count, description = reason.values["record_count"], reason.values["description"]
    return f"One of a group of {count:,} apart from the rest: {description}"


@register_template("budget_filler")
def _render_budget_filler(reason: Reason) -> str:
    return "Nothing stands out; picked to fill the budget"


@register_template("random_sample")
def _render_random_sample(reason: Reason) -> str:
    return "Picked at random, to check on what the signals miss"


@register_template("confirmed_cluster")
def _render_confirmed_cluster(reason: Reason) -> str:
    text = f"Like {format_count(reason.values['case_count'], 'confirmed case')}"
    return f"{text} in {format_list(shared)}" if (shared := format_operands(reason)) else text


@register_template("confirmed_pattern")
def _render_confirmed_pattern(reason: Reason) -> str:
    cases_text = format_count(reason.values["case_count"], "confirmed case")
    first, *others = reason.values["operands"]
    if "finding" not in first:
        return f"Like {cases_text} in {format_list(format_operands(reason))}"
    text = f"Part of {first['finding']}, with {format_cell(reason, first['entity'])}"
    text += f"; findings of its kind have {cases_text}"
    return ", all with ".join([text, *(format_operand(reason, operand) for operand in others)])


@register_template("similar_record")
def _render_similar_record(reason: Reason) -> str:
    text = f"Like {reason.related_record_ids[0]}"
    return f"{text} in {format_list(shared)}" if (shared := format_operands(reason)) else text


@register_template("confirmed_features")
def _render_confirmed_features(reason: Reason) -> str:
    features = []
    for operand in reason.values["operands"]:
        text = format_operand(reason, operand)
        if "reviewed_count" in operand:
            counts = f"{operand['confirmed_count']:,} of {operand['reviewed_count']:,} reviewed"
            text += f" ({counts}{format_counted_columns([operand])})"
        features.append(text)
    return f"Reviewers confirmed {reason.values['noun']}s like it in {format_list(features)}"


@register_template("near_confirmed")
def _render_near_confirmed(reason: Reason) -> str:
    return f"Nearer to the confirmed cases than most {reason.values['noun']}s are"


@register_template("unlike_cleared")
def _render_unlike_cleared(reason: Reason) -> str:
    return "Unlike the cases that reviewers cleared"


@register_template("classifier_prediction")
def _render_classifier_prediction(reason: Reason) -> str:
    text = f"The learner, trained on {reason.values['label_source']}, marks it"
    return f"{text} for {format_list(features)}" if (features := format_operands(reason)) else text


def _format_related(reason: Reason) -> str:
    return reason.related_record_ids[0] or f"an earlier {reason.values['noun']}"


def _format_offset(days_later: int) -> str:
    if not days_later:
        return "on the same day"
    return f"{format_count(abs(days_later), 'day')} {'later' if days_later > 0 else 'earlier'}"


def _format_window(days: int) -> str:
    """A window ends at the record: later records of the same day are not counted."""
    return f"{_WINDOW_PHRASES.get(days, f'in {days} days')} up to this one"


def _format_frequency(reason: Reason) -> str:
    values = reason.values
    total = f"{values['total_count']:,.0f}"
    if values["is_estimate"]:
        return f"about {values['count']:,.0f} in {total} recent {values['noun']}s"
    count = f"only {values['count']:,.0f}" if values["count"] else "none"
    return f"{count} of {total} other {values['noun']}s"


def _format_baseline(count: float) -> str:
    return f"about {count:,.0f}" if count > 2 else "1 or 2"


def _format_activity(reason: Reason) -> str:
    entity, *amount_column = reason.columns
    values = reason.values
    activity = format_count(values["count"], values["noun"])
    if values["total"] is not None:
        activity = f"{amount_column[0]} of {format_number(values['total'])} over {activity}"
    return f"{format_cell(reason, entity)} has {activity} {_format_window(values['window_days'])}"
