"""The versions of the analysts' rules. The last one is active."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from claimsift.store import schema

# Its detail has the `version` and its `changes`.
RULES_EVENT = "rules"

_RULE_SETS, _EVENTS = schema.rule_sets, schema.events


class StoredRuleSet(NamedTuple):
    """`text` is the TOML file, and `lists` the uploaded lists."""

    version: int
    text: str
    lists: Mapping[str, Sequence[str]]


def get_rules_version(connection: Connection) -> int:
    """Return the active version, or 0 if no rules were ever applied."""
    return connection.scalar(select(func.max(_RULE_SETS.c.version))) or 0


def read_rule_set(connection: Connection, version: int | None = None) -> StoredRuleSet:
    """Return `version` (default: the active one). A version that does not exist is empty and 0."""
    version = get_rules_version(connection) if version is None else version
    query = select(*_RULE_SETS.c["text", "lists"]).where(_RULE_SETS.c.version == version)
    if (row := connection.execute(query).first()) is None:
        return StoredRuleSet(0, "", {})
    return StoredRuleSet(version, row.text, json.loads(row.lists))


def write_rule_set(connection: Connection, rule_set: StoredRuleSet) -> None:
    """Add a version. Only erasure overwrites one."""
    connection.execute(_RULE_SETS.delete().where(_RULE_SETS.c.version == rule_set.version))
    row = {"version": rule_set.version, "text": rule_set.text, "lists": json.dumps(rule_set.lists)}
    connection.execute(_RULE_SETS.insert(), row)


def list_rule_versions(connection: Connection) -> list[dict[str, Any]]:
    """Return the `version`, `changes`, `event`, `at` and `actor` of each version, newest first."""
    query = select(_EVENTS).where(_EVENTS.c.kind == RULES_EVENT).order_by(_EVENTS.c.event.desc())
    return [
        json.loads(row.detail) | {"event": row.event, "at": row.at, "actor": row.actor}
        for row in connection.execute(query)
    ]


def replace_changes(connection: Connection, entry: Mapping[str, Any]) -> None:
    """Overwrite the `changes` of an entry of `list_rule_versions`. Only erasure does."""
    detail = json.dumps({"version": entry["version"], "changes": entry["changes"]})
    connection.execute(
        _EVENTS.update().where(_EVENTS.c.event == entry["event"]), {"detail": detail}
    )
