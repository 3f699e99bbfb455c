"""Reading the active version of the analysts' rules."""

from sqlalchemy import Connection

from claimsift.rules.check import Check
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import rule_sets, stored_settings
lazy from claimsift.rules.analyst_rules import build_rule_checks, find_rule_errors
lazy from claimsift.rules.rule_file import RuleSet, parse_rule_set


def read_active_rules(connection: Connection) -> RuleSet:
    stored = rule_sets.read_rule_set(connection)
    return parse_rule_set(stored.text, stored.lists)


def load_rule_checks(connection: Connection, schema: ClaimSchema) -> list[Check]:
    """Compile the active rules that fit `schema`.

    Cache the result until `store.rule_sets.get_rules_version` changes, or a refit or erasure runs.
    """
    if not rule_sets.get_rules_version(connection):
        return []
    rule_set = read_active_rules(connection)
    unscored_columns = stored_settings.read_setting(connection, "unscored_columns") or []
    return build_rule_checks(rule_set.rules, schema, rule_set.lists, unscored_columns)


def find_column_errors(connection: Connection, rule_set: RuleSet) -> dict[str, str]:
    """Return the error of each rule that does not fit the columns; none before the first fit."""
    settings = stored_settings.read_settings(connection)
    if "claim_schema" not in settings:
        return {}
    schema = ClaimSchema.from_state(settings["claim_schema"])
    unscored_columns = settings.get("unscored_columns", [])
    return find_rule_errors(rule_set.rules, schema, rule_set.lists, unscored_columns)
