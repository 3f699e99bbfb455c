"""The reason of a hit group: the lines of one provider that one rule hits."""

from claimsift.explanations.formatting import format_count
from claimsift.explanations.reason import Reason
from claimsift.explanations.templates import register_template
from claimsift.rules.check import RULES_FAMILY


def build_group_reason(rule: str, line_count: int) -> Reason:
    return Reason("rule_hit_group", RULES_FAMILY, [], {"rule": rule, "line_count": line_count})


@register_template("rule_hit_group")
def _render_hit_group(reason: Reason) -> str:
    line_count, rule = reason.values["line_count"], reason.values["rule"]
    return (
        f"{format_count(line_count, 'line')} {'hits' if line_count == 1 else 'hit'} the rule {rule}"
    )
