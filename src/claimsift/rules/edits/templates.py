"""The sentence for each edit's reason."""

from claimsift.explanations.formatting import format_number
from claimsift.explanations.operands import format_cell
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template

_SETTING_NAMES = {"all": "", "dme": "DME "}


@register_template("procedure_pair")
def _render_procedure_pair(reason: Reason) -> str:
    values = reason.values
    modifier = "neither line has a modifier that" if values["indicator"] else "no modifier"
    if values["indicator"] and values["has_anatomic_modifier"]:
        modifier = "both lines have the same anatomic modifier and no other that"
    return (
        f"{format_cell(reason, reason.columns[0])} is not payable with {values['code']} on "
        f"{reason.related_record_ids[0] or 'another line'}, for the same member, provider and "
        f"day, and {modifier} bypasses the edit ({_format_source(reason, 'PTP')})"
    )


@register_template("unit_limit")
def _render_unit_limit(reason: Reason) -> str:
    values = reason.values
    units = f"{format_number(values['units'])} {'unit' if values['units'] == 1 else 'units'}"
    if values["line_count"] > 1:
        units += f" over {values['line_count']:,} lines of the same member, provider and day"
    if values["day_count"] > 1:
        units += f", with this line's units averaged over its {values['day_count']:,} days"
    return (
        f"{format_cell(reason, reason.columns[0])} has {units}; the limit is {values['limit']:,} "
        f"a {'line' if values['indicator'] == 1 else 'day'} ({_format_source(reason, 'MUE')})"
    )


@register_template("missing_primary_code")
def _render_missing_primary_code(reason: Reason) -> str:
    count, code = reason.values["primary_count"], reason.values["second_code"]
    primaries = f"any of its {count:,} primary codes, such as" if count > 1 else "its primary code"
    return (
        f"{format_cell(reason, reason.columns[0])} is an add-on code, and no line of the same "
        f"member, provider and day has {primaries} {code}"
    )


@register_template("excluded_provider")
def _render_excluded_provider(reason: Reason) -> str:
    values = reason.values
    period = f"from {values['start']}" + (f" to {values['end']}" if values["end"] else "")
    authority = f" (exclusion type {values['exclusion_type']})" if values["exclusion_type"] else ""
    return f"{format_cell(reason, reason.columns[0])} is on the exclusion list {period}{authority}"


def _format_source(reason: Reason, edit: str) -> str:
    values = reason.values
    text = _SETTING_NAMES.get(values["setting"], f"{values['setting']} ") + edit
    if values["start"]:
        text += f" effective {values['start']}"
    elif values.get("edition"):
        text += f" of {values['edition']}, the earliest edition loaded"
    return f"{text}: {values['rationale']}" if values["rationale"] else text
