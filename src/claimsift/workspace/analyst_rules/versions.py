"""Applying a version of the rules, and describing the stored ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from claimsift.errors import InputError
from claimsift.rules.rule_file import Lists, RuleError, RuleSet, parse_identifier, parse_rule_set
from claimsift.schema.column_names import quote_text
from claimsift.store import rule_sets
from claimsift.store.rule_sets import StoredRuleSet
from claimsift.workspace.active_rules import find_column_errors, read_active_rules
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.writer import WorkspaceWriter

MAX_LIST_VALUES = 1_000_000


class VersionConflictError(InputError):
    """Another version was applied after the one that an update is based on."""


class RuleSetUpdate(NamedTuple):
    """The TOML `text` of all rules, and the uploaded `lists` to replace; None removes one.

    The other uploaded lists of the active version are retained. Errors start with `source`.
    """

    text: str
    lists: Mapping[str, Sequence[str] | None] = {}
    source: str = "The rules"

    @classmethod
    def from_file(cls, path: Path, lists: Mapping[str, Sequence[str] | None]) -> RuleSetUpdate:
        try:
            return cls(path.read_text("utf-8-sig"), lists, str(path))
        except UnicodeError:
            raise InputError(f"{path}: a TOML file must be saved as UTF-8.") from None

    def build_rule_set(self, connection: Connection | None) -> RuleSet:
        """Return the rule set, or raise `RuleError`. With a `connection`, check its columns too."""
        try:
            lists = self.merge_lists(
                rule_sets.read_rule_set(connection).lists if connection else {}
            )
            rule_set = parse_rule_set(self.text.replace("\r\n", "\n"), lists)
            if connection and (errors := find_column_errors(connection, rule_set)):
                raise RuleError(" Also ".join(errors.values()))
        except RuleError as error:
            raise RuleError(f"{self.source}: {error}") from None
        return rule_set

    def merge_lists(self, stored_lists: Lists) -> Lists:
        lists = dict(stored_lists)
        for spelling, values in self.lists.items():
            name = parse_identifier(spelling, "a list")
            if values is None:
                lists.pop(name, None)
                continue
            lists[name] = [text for text in dict.fromkeys(map(str.strip, values)) if text]
            if len(lists[name]) > MAX_LIST_VALUES:
                raise RuleError(f"the list {quote_text(name)} has over {MAX_LIST_VALUES:,} values.")
        return lists


def apply_rules(
    workspace: WorkspaceWriter, update: RuleSetUpdate, actor: str, base_version: int | None = None
) -> dict[str, Any]:
    """Make `update` the active rules, for the stored records too.

    Return the active `version` and its `changes`, which are None if it already equals `update`.
    If `base_version` is passed and is no longer active, raise `VersionConflictError`.
    """
    with workspace.begin_transaction() as connection:
        version = rule_sets.get_rules_version(connection)
        if base_version not in (None, version):
            raise VersionConflictError(
                f"These rules are based on version {base_version}, but version {version} is active."
            )
        old, new = read_active_rules(connection), update.build_rule_set(connection)
        if old == new:
            return {"version": version, "changes": None}
        detail = {"version": version + 1, "changes": compare_rule_sets(old, new)}
        workspace.log_event(rule_sets.RULES_EVENT, detail, actor)
        stored = StoredRuleSet(version + 1, new.text, new.uploaded_lists)
        rule_sets.write_rule_set(connection, stored)
        workspace.reload_checks()
    return detail


def compare_rule_sets(old: RuleSet, new: RuleSet) -> dict[str, list[str]]:
    """Name the rules `added`, `changed` and `removed`, and the changed `lists`."""
    before, after = ({rule.name: rule for rule in rule_set.rules} for rule_set in (old, new))
    list_names = sorted({*old.lists, *new.lists})
    return {
        "added": [name for name in after if name not in before],
        "changed": [name for name, rule in after.items() if before.get(name, rule) != rule],
        "removed": [name for name in before if name not in after],
        "lists": [name for name in list_names if old.lists.get(name) != new.lists.get(name)],
    }


def describe_rules(reader: WorkspaceReader | None) -> dict[str, Any]:
    """Return the active `version`, its `text`, `rules` and `lists`, and all `versions`.

    A rule with an `error` does not fit the columns, and is inactive until it does.
    """
    rule_set, errors, versions = parse_rule_set("", {}), {}, []
    if reader:
        with reader.database.begin_read() as connection:
            rule_set = read_active_rules(connection)
            errors = find_column_errors(connection, rule_set)
            versions = rule_sets.list_rule_versions(connection)
    return {
        "version": versions[0]["version"] if versions else 0,
        "text": rule_set.text,
        "rules": [
            {
                "name": rule.name,
                "action": rule.action,
                "when": rule.when,
                "message": rule.message,
                "start_date": rule.start_date,
                "end_date": rule.end_date,
                "error": errors.get(rule.name),
            }
            for rule in rule_set.rules
        ],
        "lists": {name: len(values) for name, values in rule_set.lists.items()},
        "versions": versions,
    }


def get_rule_version(reader: WorkspaceReader, version: int | None = None) -> StoredRuleSet:
    """Return the text and the uploaded lists of `version`, or of the active one."""
    with reader.database.begin_read() as connection:
        if version is not None and not 0 < version <= rule_sets.get_rules_version(connection):
            raise InputError(f"The rules have no version {version}.")
        return rule_sets.read_rule_set(connection, version)


def list_inactive_rules(reader: WorkspaceReader) -> list[str]:
    """Return a sentence for each active rule that does not fit the columns."""
    return [f"Not running: {r['error']}" for r in describe_rules(reader)["rules"] if r["error"]]
