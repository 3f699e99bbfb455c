"""Removing an erased subject's identifiers from every version of the analysts' rules."""

from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any

import numpy as np
import tomli_w
from sqlalchemy import Connection

from claimsift.explanations.reason import ERASED
from claimsift.parsing.code_hashing import hash_values
from claimsift.parsing.code_spelling import respell_code
from claimsift.rules.column_scope import ColumnScope
from claimsift.rules.rule_file import RuleSet, parse_document, parse_rule_set
from claimsift.rules.sql_parser import Node, iter_tokens, parse_expression
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import removal, rule_sets, schema, stored_settings
from claimsift.store.rule_sets import StoredRuleSet
from claimsift.workspace.removal.erasure_scope import ErasureScope
from claimsift.workspace.removal.text_redaction import TextRedactor, is_ambiguous

_EXPRESSION_KEYS = ("when", "where", "sum")


class RuleRedactor:
    """Redacts rules so that they stay valid. A redacted file loses its comments and its layout.

    A short identifier, such as 17, is redacted only where a rule compares it with a key column.
    """

    def __init__(
        self, connection: Connection, scope: ErasureScope, text_redactor: TextRedactor
    ) -> None:
        self._scope, self._redact_text = scope, text_redactor.redact_text
        self._identifiers: dict[str, str] = {}
        self._key_names = set(map(str.lower, scope.values_by_column))
        if state := stored_settings.read_setting(connection, "claim_schema"):
            column_scope = ColumnScope(ClaimSchema.from_state(state))
            self._key_names.update(*map(column_scope.list_names, scope.values_by_column))

    def find_redacted_versions(self, connection: Connection) -> list[StoredRuleSet]:
        """Return the redacted form of each version that names the subject."""
        numbers = range(1, rule_sets.get_rules_version(connection) + 1)
        versions = [rule_sets.read_rule_set(connection, number) for number in numbers]
        parsed = [parse_rule_set(stored.text, stored.lists) for stored in versions]
        # An earlier version can hold a list before a rule tests it.
        key_lists = {name for rule_set in parsed for name in self._iter_key_lists(rule_set)}
        code_lists = {
            name for rule_set in parsed for name in _iter_list_names(rule_set)
        } - key_lists
        self._identifiers = self._rename_identifiers(parsed)
        redacted = [self._redact_version(stored, code_lists) for stored in versions]
        return [new for old, new in zip(versions, redacted, strict=True) if new != old]

    def redact_store(self, connection: Connection) -> None:
        for stored in self.find_redacted_versions(connection):
            rule_sets.write_rule_set(connection, stored)
        for entry in rule_sets.list_rule_versions(connection):
            changes = {k: list(map(self.redact_name, v)) for k, v in entry["changes"].items()}
            if changes != entry["changes"]:
                rule_sets.replace_changes(connection, entry | {"changes": changes})
        # Decided hit groups and verdicts keep the name of a rule that is no longer active.
        for column in (schema.findings.c.rule, schema.verdicts.c.rule_hits):
            removal.redact_column(
                connection, column, lambda text: "\n".join(map(self.redact_name, text.split("\n")))
            )

    def _rename_identifiers(self, rule_sets: Sequence[RuleSet]) -> dict[str, str]:
        """Return an unused name for each list or related total whose name has an identifier."""
        names = {name for rule_set in rule_sets for name in rule_set.lists}
        names.update(name for s in rule_sets for rule in s.rules for name in rule.related)
        unused_names = (name for n in count(1) if (name := f"erased_{n}") not in names)
        return {
            name: next(unused_names) for name in sorted(names) if self.redact_name(name) != name
        }

    def _get_redacted_name(self, name: str) -> str:
        return self._identifiers.get(name.lower(), name)

    def _redact_version(self, stored: StoredRuleSet, code_lists: set[str]) -> StoredRuleSet:
        def redact_list(name: str, values: Sequence[Any]) -> list[Any]:
            texts = list(map(str, values))
            return list(compress(values, ~self._match_texts(texts, name.lower() not in code_lists)))

        document = parse_document(stored.text)
        redacted = {"rule": [self._redact_table(table) for table in document.get("rule", [])]}
        names = [table.get("name") for table in redacted["rule"]]
        for index, table in enumerate(redacted["rule"]):
            if table.get("name") in names[:index]:
                table["name"] = f"erased {index + 1}"
        lists = {
            self._get_redacted_name(name): redact_list(name, v)
            for name, v in document.get("lists", {}).items()
        }
        comments = "\n".join(line.partition("#")[2] for line in stored.text.splitlines())
        text = stored.text
        if (redacted["rule"], lists, self._redact_text(comments)) != (
            document.get("rule", []),
            document.get("lists", {}),
            comments,
        ):
            text = tomli_w.dumps({"lists": lists} if lists else {}) + "".join(
                "\n[[rule]]\n" + tomli_w.dumps(table).replace("\n[", "\n[rule.")
                for table in redacted["rule"]
            )
        uploaded_lists = {
            self._get_redacted_name(name): redact_list(name, values)
            for name, values in stored.lists.items()
        }
        return StoredRuleSet(stored.version, text, uploaded_lists)

    def _redact_table(self, table: dict[str, Any]) -> dict[str, Any]:
        redacted = dict(table)
        for key, value in table.items():
            if isinstance(value, dict):
                redacted[key] = self._redact_table(value)
                if key.lower() == "related":
                    redacted[key] = {
                        self._get_redacted_name(k): v for k, v in redacted[key].items()
                    }
            elif key.lower() in _EXPRESSION_KEYS and value.strip():
                redacted[key] = self._redact_expression(value)
            elif key.lower() == "message" and (message := self._redact_text(value)) != value:
                redacted[key] = message[:500]
            elif key.lower() == "name":
                redacted[key] = self.redact_name(value)
        return redacted

    def redact_name(self, name: str) -> str:
        redacted = self._redact_text(name)
        return name if redacted == name else redacted.replace(ERASED, "erased")[:80]

    def _redact_expression(self, sql: str) -> str:
        positions, key_positions = (
            {node.position for comparison in comparisons for node in comparison.iter_nodes()}
            for comparisons in (_iter_comparisons(sql), self._iter_key_comparisons(sql))
        )
        parts, stop = [], 0
        for token in iter_tokens(sql):
            text, is_key = token.text, token.position in key_positions
            is_code = token.kind in ("text", "number") and token.position in positions
            if (is_code and self._match_texts([text.strip("'")], is_key)[0]) or (
                token.kind == "text" and self._redact_text(text) != text
            ):
                text = f"'{ERASED}'"
            elif token.kind in ("word", "quoted"):
                text = self._identifiers.get(text.strip('"`').lower(), text)
            # What precedes a token is white space and comments.
            parts += [self._redact_text(sql[stop : token.position]), text]
            stop = token.position + len(token.text)
        return "".join(parts)

    def _match_texts(self, texts: Sequence[str], is_key: bool) -> np.ndarray:
        scope, is_match = self._scope, np.zeros(len(texts), bool)
        for column, values in scope.values_by_column.items():
            codes = [respell_code(text, scope.roles.formats.get(column)) for text in texts]
            hashes = hash_values(codes, scope.case_rule)
            is_match |= np.isin(hashes, hash_values(values, scope.case_rule))
        for index in np.flatnonzero(is_match).tolist():
            is_match[index] = is_key or not is_ambiguous(texts[index])
        return is_match

    def _iter_key_comparisons(self, sql: str) -> Iterator[Node]:
        return (node for node in _iter_comparisons(sql) if self._key_names & {*_iter_names(node)})

    def _iter_key_lists(self, rule_set: RuleSet) -> Iterator[str]:
        for rule in rule_set.rules:
            for _, sql in rule.iter_expressions():
                for comparison in self._iter_key_comparisons(sql):
                    yield from _iter_names(comparison)


def _iter_list_names(rule_set: RuleSet) -> Iterator[str]:
    for rule in rule_set.rules:
        for _, sql in rule.iter_expressions():
            yield from _iter_names(parse_expression(sql))


def _iter_names(root: Node) -> Iterator[str]:
    return (node.value.lower() for node in root.iter_nodes() if node.kind in ("list", "name"))


def _iter_comparisons(sql: str) -> Iterator[Node]:
    kinds = ("=", "<>", "IS", "IN", "LIKE", "~")
    return (node for node in parse_expression(sql).iter_nodes() if node.kind in kinds)
