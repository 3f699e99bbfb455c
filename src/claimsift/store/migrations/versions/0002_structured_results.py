"""Structured reasons, named signals, raw cells, generations, case subjects, transfers, profiles.

This script imports nothing from claimsift: its constants are those of release 0.2.0.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ROW_ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_RENAMED_TABLES = {"codes": "batch_hashes", "deliveries": "submissions", "joins": "lookup_tables"}
_RENAMED_COLUMNS = {
    "events": {"records": "record_count"},
    "batch_hashes": {"first": "first_number"},
    "submissions": {
        "token": "key",
        "content": "fingerprint",
        "name": "file_name",
        "size": "row_count",
        "numbers": "record_numbers",
    },
    "lookup_tables": {"place": "position"},
}
# A stored signal row was the prior logit, these families, and the weight.
_FAMILY_NAMES = (
    *("combination", "far value", "missing", "dates", "duplicate", "repeat", "stay", "circle"),
    *("member activity", "provider activity", "burst", "high for peers", "low for peers"),
    *("code mix", "rare code", "rare pair"),
)
# The code, family and pattern of each sentence. The first match applies.
_SENTENCE_PATTERNS = [
    (code, family, re.compile(pattern, re.DOTALL))
    for code, family, pattern in [
        ("confirmed_cluster", "verdicts", r"Like \S+ confirmed cases?(?P<subject>.*)"),
        ("confirmed_features", "verdicts", r"Reviewers confirmed \w+ like it in (?P<subject>.*)"),
        ("near_confirmed", "verdicts", r"Nearer to the confirmed .*"),
        ("unlike_cleared", "verdicts", r"Unlike the cases .*"),
        ("classifier_prediction", "classifier", r"The learner, .*? marks it(?P<subject>.*)"),
        ("random_sample", "selection", r"Picked at random, .*"),
        ("budget_filler", "selection", r"Nothing stands out; .*"),
        (
            "outlier_cluster",
            "selection",
            r"One of a group of \S+ apart from the rest: (?P<subject>.*)",
        ),
        ("unusual_combination", "combination", r"Unusual combination of values"),
        ("unusual_combination", "combination", r"Unlike the nearest \w+ in (?P<subject>.*)"),
        (
            "duplicate_record",
            "duplicate",
            r"Same (?P<subject>.*) as (?P<related>.+?)(?: \([^(]*? \S+ there\))?"
            r"(?P<offset>, on the same day|, [\d,]+ days? (?:earlier|later))?",
        ),
        (
            "overlapping_stay",
            "stay",
            r"Stay of (?P<subject>.*) overlaps (?P<related>.+) by \S+ days?",
        ),
        (
            "adjacent_stay",
            "stay",
            r"Stay of (?P<subject>.*) runs back to back with (?P<related>.+?)"
            r"(?: at the same (?P<other>.*))?",
        ),
        (
            "many_counterparts",
            "circle",
            r"(?P<subject>.*) has \d+ different values of (?P<other>.*) in (?:one|a|\d+) \w+; .*",
        ),
        ("overused_code", "code mix", r"(?P<subject>.*) on \d+% of its recent \w+; others .*"),
        (
            "activity_burst",
            "burst",
            r"(?P<subject>.*) in (?:one|a|\d+) \w+(?:; its own average is .*|, and none before)",
        ),
        (
            "high_activity",
            "provider activity",
            r"(?P<subject>.*) in (?:one|a|\d+) \w+; (?:.* is usual|one \w+ is usually .*)",
        ),
        (
            "below_peers",
            "low for peers",
            r"(?P<subject>.*) is 1/\S+ of the median of .*? for (?P<other>.*)",
        ),
        (
            "above_peers",
            "high for peers",
            r"(?P<subject>.*) is \S+ the median of .*? for (?P<other>.*)",
        ),
        ("rare_code", "rare code", r"(?P<subject>.*) is on (?:only \S+|none) of \S+ other \w+"),
        (
            "rare_pair",
            "rare pair",
            r"(?P<subject>.*) on (?:only \S+|no) other \w+, where chance .*",
        ),
        ("constant_changed", "far value", r"(?P<subject>.*) is unusual: it is nearly always .*"),
        (
            "out_of_range",
            "far value",
            r"(?P<subject>.*) is \S+(?: the top of)? its usual range, .*",
        ),
        ("missing_values", "missing", r"(?P<subject>.*) (?:is|are) empty, which is unusual"),
        ("dates_out_of_order", "dates", r"(?P<subject>.*) is \S+ days? after (?P<other>.*)"),
        ("unknown", "selection", r"(?P<subject>.*)"),
    ]
]
_CODES_WITHOUT_CELLS = ("duplicate_record", "repeated_procedure", "missing_values")
# The delimiters that end a cell value in a sentence, other than the next column's name.
_CELL_END_PATTERN = r"$|;| \(| for \d+% \(| has | goes with |(?:,| and) (?:its \"|empty |age from )"


class _ReasonParser:
    """Converts the sentences of one workspace to reason states."""

    def __init__(self, claim_schema: dict[str, Any]) -> None:
        self._schema, self._roles = claim_schema, claim_schema["roles"]["columns"]
        names = "|".join(map(re.escape, sorted(self._roles, key=len, reverse=True)))
        self._column_pattern = re.compile(rf"(?<!\w)(?:{names})(?!\w)")
        self._cell_end_pattern = re.compile(rf"{_CELL_END_PATTERN}|(?:,| and| with) (?:{names}) ")

    def encode_sentences(self, sentences: list[str] | None) -> str | None:
        if not sentences:
            return None
        return json.dumps(list(map(self._parse_sentence, sentences)), ensure_ascii=False)

    def _parse_sentence(self, text: str) -> dict[str, Any]:
        code, family, groups = next(
            (code, family, match.groupdict(""))
            for code, family, pattern in _SENTENCE_PATTERNS
            if (match := pattern.fullmatch(text))
        )
        subject, schema = groups.get("subject", ""), self._schema
        columns, cells = self._parse_columns(code, subject)
        values: dict[str, Any] = {"text": text, "cells": cells}
        if code.endswith("_peers"):
            is_ratio = len(columns) == 2 and subject.startswith(" per ".join(columns))
            values["per"] = columns[1] if is_ratio else None
        other_columns, other_cells = self._parse_columns(code, groups.get("other", ""))
        columns += other_columns
        cells |= other_cells
        if code == "outlier_cluster":
            columns = list(cells)
        if code == "high_activity" and columns[:1] == [schema["member"]]:
            family = "member activity"
        if code == "duplicate_record":
            entity_columns = [
                name for name in (schema["member"], schema["provider"]) if name in columns
            ]
            is_procedure_only = columns == [*entity_columns, schema["procedure"]]
            has_other_amount = " there)" in text
            if is_procedure_only and groups["offset"] and not has_other_amount:
                code, family = "repeated_procedure", "repeat"
            else:
                has_amount = has_other_amount or schema["paid_amount"] in columns
                columns = entity_columns + [schema["paid_amount"]] * has_amount
        related_ids = [groups["related"]] if "related" in groups else []
        return {
            "code": code,
            "family": family,
            "columns": columns,
            "values": values,
            "related_record_ids": [
                "" if name in ("an earlier claim", "an earlier record") else name
                for name in related_ids
            ],
        }

    def _parse_columns(self, code: str, phrase: str) -> tuple[list[str], dict[str, str]]:
        """Return the columns that `phrase` names, and the cells that it quotes."""
        quoted_roles = ("time", "date") if code == "dates_out_of_order" else ("entity", "code")
        separator = " is " if code == "outlier_cluster" else " "
        columns, cells, position = [], {}, 0
        while match := self._column_pattern.search(phrase, position):
            column, position = match[0], match.end()
            columns.append(column)
            is_quoted = self._roles[column] in quoted_roles and code not in _CODES_WITHOUT_CELLS
            if is_quoted and phrase.startswith(separator, position):
                start = position + len(separator)
                end = self._cell_end_pattern.search(phrase, start)
                position = end.start() if end else len(phrase)
                cells[column] = phrase[start:position]
        return columns, cells


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        # Retention relies on no copy of a record being left in free pages.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    for old_name, new_name in _RENAMED_TABLES.items():
        op.rename_table(old_name, new_name)
    for table, renames in _RENAMED_COLUMNS.items():
        for old_name, new_name in renames.items():
            op.alter_column(table, old_name, new_column_name=new_name)
    op.drop_index("cases_queue")
    op.drop_index("verdicts_number")
    for table in ("batches", "cases", "verdicts"):
        op.rename_table(table, f"old_{table}")
    tables = _create_tables()
    # A store that was never fitted has no records.
    if claim_schema := _convert_settings(connection):
        parser = _ReasonParser(claim_schema)
        first_column = next(iter(claim_schema["roles"]["columns"]))
        _convert_batches(connection, tables, parser, first_column)
        _convert_cases(connection, tables["cases"], parser)
    op.execute(
        "INSERT INTO verdicts (event, position, case_key, record_number, id, verdict, previous, "
        "note) SELECT v.event, v.place, c.case_key, v.number, v.id, v.verdict, v.previous, v.note "
        "FROM old_verdicts v LEFT JOIN cases c ON c.record_number = v.number"
    )
    for table in ("batches", "cases", "verdicts"):
        op.drop_table(f"old_{table}")
    _add_transfers()
    _add_profiles()
    _add_reference_tables()
    _add_rule_sets()
    _add_investigations()


def _define_key(name: str, column_type: sa.types.TypeEngine) -> sa.Column:
    return sa.Column(name, column_type, primary_key=True, autoincrement=False)


def _define_required(column_type: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _define_optional(column_type: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, column_type) for name in names]


def _create_tables() -> dict[str, sa.Table]:
    tables = [
        op.create_table(
            "record_batches",
            _define_key("first_number", _ROW_ID_TYPE),
            *_define_required(sa.Integer(), "record_count"),
            *_define_optional(sa.LargeBinary(), "gaps"),
            *_define_required(sa.LargeBinary(), "records"),
            *_define_optional(sa.LargeBinary(), "raw_cells"),
        ),
        op.create_table(
            "batch_results",
            _define_key("first_number", sa.BigInteger()),
            _define_key("generation", sa.Integer()),
            *_define_required(sa.Integer(), "flagged_count"),
            *_define_required(sa.LargeBinary(), "results", "signals"),
        ),
        op.create_table(
            "cases",
            _define_key("case_key", _ROW_ID_TYPE),
            *_define_optional(sa.BigInteger(), "record_number"),
            *_define_optional(sa.Text(), "entity_column"),
            *_define_required(sa.Text(), "id", "origin"),
            *_define_required(sa.Double(), "score", "priority"),
            *_define_required(sa.Boolean(), "flagged"),
            *_define_optional(sa.Double(), "amount"),
            *_define_optional(sa.Text(), "verdict", "reasons", "learned_reasons"),
            sa.CheckConstraint(
                "(record_number IS NULL) <> (entity_column IS NULL)", name="cases_subject"
            ),
        ),
        op.create_table(
            "case_inputs",
            _define_key("block_number", _ROW_ID_TYPE),
            *_define_required(sa.LargeBinary(), "record_numbers", "records", "signals"),
        ),
        op.create_table(
            "verdicts",
            _define_key("event", sa.BigInteger()),
            _define_key("position", sa.Integer()),
            *_define_optional(sa.BigInteger(), "case_key", "record_number"),
            *_define_required(sa.Text(), "id"),
            *_define_optional(sa.Text(), "verdict", "previous", "note"),
            *_define_optional(sa.Double(), "overpayment"),
            *_define_optional(sa.Text(), "scheme", "rule_hits"),
        ),
    ]
    op.create_index("cases_record_number", "cases", ["record_number"], unique=True)
    op.create_index("verdicts_case_key", "verdicts", ["case_key"])
    op.create_index("verdicts_record_number", "verdicts", ["record_number"])
    return {table.name: table for table in tables}


def _add_transfers() -> None:
    """Number the stored files from 1, oldest first, and enter them in the audit trail."""
    op.add_column("submissions", sa.Column("id", sa.BigInteger()))
    op.add_column("submissions", sa.Column("added_numbers", sa.LargeBinary()))
    op.add_column("lookup_tables", sa.Column("replaced_name", sa.Text()))
    op.add_column("lookup_tables", sa.Column("replaced_data", sa.LargeBinary()))
    op.create_table(
        "transfers",
        _define_key("number", _ROW_ID_TYPE),
        *_define_required(sa.Text(), "kind", "file_name"),
        *_define_required(sa.BigInteger(), "row_count"),
        *_define_required(sa.DateTime(), "at"),
        *_define_required(sa.Text(), "actor"),
        *_define_optional(sa.BigInteger(), "submission_id"),
    )
    op.execute(
        "UPDATE submissions SET id = files.id FROM (SELECT key, row_number() OVER (ORDER BY at, "
        "key) AS id FROM submissions WHERE file_name IS NOT NULL) AS files "
        "WHERE files.key = submissions.key"
    )
    op.execute(
        "INSERT INTO transfers (number, kind, file_name, row_count, at, actor, submission_id) "
        "SELECT id, 'file', file_name, row_count, at, actor, id FROM submissions "
        "WHERE id IS NOT NULL"
    )


def _add_profiles() -> None:
    op.add_column("cases", sa.Column("finding_number", sa.BigInteger()))
    op.add_column("cases", sa.Column("rescored_at", sa.DateTime()))
    op.add_column("cases", sa.Column("basis", sa.Text()))
    op.create_index(
        "cases_queue", "cases", ["verdict", "priority", "record_number", "finding_number"]
    )
    has_basis = sa.text("basis IS NOT NULL")
    op.create_index(
        "cases_basis", "cases", ["verdict"], sqlite_where=has_basis, postgresql_where=has_basis
    )
    op.create_table(
        "profiles",
        _define_key("entity_column", sa.Text()),
        *_define_required(sa.LargeBinary(), "entities", "code_mix", "links"),
    )
    op.create_table(
        "findings",
        _define_key("number", _ROW_ID_TYPE),
        *_define_required(sa.BigInteger(), "case_key"),
        *_define_required(sa.Boolean(), "is_current"),
        *_define_required(sa.Double(), "evidence"),
        *_define_required(sa.LargeBinary(), "record_numbers"),
        *_define_required(sa.Text(), "timeline", "partner_values"),
        *_define_optional(sa.Text(), "rule"),
        *_define_optional(sa.BigInteger(), "value_hash"),
    )
    op.create_index("findings_value_hash", "findings", ["value_hash"])
    op.create_index("findings_case_key", "findings", ["case_key"])
    op.create_table(
        "rule_hits",
        _define_key("record_number", sa.BigInteger()),
        _define_key("rule", sa.Text()),
        *_define_required(sa.Boolean(), "is_suppression"),
        *_define_optional(sa.Double(), "amount"),
        *_define_optional(sa.BigInteger(), "related_number"),
        *_define_optional(sa.Text(), "reasons"),
        *_define_optional(sa.BigInteger(), "finding_number"),
    )
    op.create_index("rule_hits_finding_number", "rule_hits", ["finding_number"])


def _add_investigations() -> None:
    op.create_table(
        "investigations",
        _define_key("number", _ROW_ID_TYPE),
        *_define_required(sa.Text(), "name", "owner", "status"),
        *_define_optional(sa.Text(), "allegation", "scheme"),
        *_define_required(sa.Text(), "source_kind"),
        *_define_optional(sa.Text(), "source_id"),
        *_define_required(sa.Text(), "selection", "amount_column"),
        *_define_required(sa.Boolean(), "has_payments"),
        *_define_optional(sa.Text(), "design"),
        *_define_required(sa.LargeBinary(), "frame"),
    )
    op.create_table(
        "investigation_entries",
        _define_key("event", sa.BigInteger()),
        _define_key("position", sa.Integer()),
        *_define_required(sa.BigInteger(), "investigation"),
        *_define_required(sa.Text(), "kind"),
        *_define_optional(sa.Text(), "text"),
        *_define_optional(sa.BigInteger(), "item"),
        *_define_optional(sa.Text(), "verdict"),
        *_define_optional(sa.Double(), "amount"),
        *_define_optional(sa.Date(), "recovered_on"),
    )
    op.create_index(
        "investigation_entries_investigation", "investigation_entries", ["investigation"]
    )


def _add_rule_sets() -> None:
    op.create_table(
        "rule_sets",
        _define_key("version", _ROW_ID_TYPE),
        *_define_required(sa.Text(), "text", "lists"),
    )


def _add_reference_tables() -> None:
    op.create_table(
        "reference_tables",
        _define_key("transfer_number", _ROW_ID_TYPE),
        *_define_required(sa.Text(), "kind", "setting"),
        sa.Column("effective_date", sa.Date()),
        *_define_required(sa.LargeBinary(), "data"),
    )


def _convert_settings(connection: sa.Connection) -> dict[str, Any] | None:
    """Return the claim schema, or None if the store was never fitted."""
    table = sa.table("settings", sa.column("name"), sa.column("value"))
    settings = {name: json.loads(value) for name, value in connection.execute(table.select())}
    if "roles" not in settings:
        return None
    roles, entities = settings["roles"]["columns"], settings.pop("entity_columns")
    ids = [name for name, role in roles.items() if role == "id"]
    member, provider = [*entities, None, None][:2]
    # Revision 0001 hashed ids and entities without their letter case.
    identifiers = [name for name, role in roles.items() if role in ("id", "entity")]
    settings["roles"].setdefault("spellings", {}).update(
        dict.fromkeys(identifiers, "case-insensitive")
    )
    # Fields stored only in the model file are empty here, and written with the next checkpoint.
    settings["claim_schema"] = {
        "roles": settings["roles"],
        "claim": ids[0] if len(ids) == 1 else None,
        "line": None,
        "member": member,
        "provider": provider,
        "other_entities": entities[2:],
        "start_date": next((name for name, role in roles.items() if role == "time"), None),
        "end_date": None,
        "paid_amount": settings.pop("amount_column"),
        "procedure": settings.pop("service_column"),
        "code_groups": [],
        "attribute_columns": [],
    }
    del settings["signal_names"]
    record_count, event_count = settings["checkpoint"]
    settings["checkpoint"] = {"record_count": record_count, "event_count": event_count}
    connection.execute(table.delete())
    rows = [{"name": name, "value": json.dumps(value)} for name, value in settings.items()]
    connection.execute(table.insert(), rows)
    return settings["claim_schema"]


def _pop_rows(
    connection: sa.Connection, table_name: str, key: str, page_size: int
) -> Iterator[list[sa.Row]]:
    """Yield a table's rows in pages, deleting each so that SQLite can reuse its space."""
    table = sa.Table(table_name, sa.MetaData(), autoload_with=connection)
    while rows := connection.execute(table.select().order_by(table.c[key]).limit(page_size)).all():
        connection.execute(table.delete().where(table.c[key] <= getattr(rows[-1], key)))
        yield list(rows)


def _convert_batches(
    connection: sa.Connection, tables: dict[str, sa.Table], parser: _ReasonParser, first_column: str
) -> None:
    for rows in _pop_rows(connection, "old_batches", "first", 1):
        first_number, record_count, flagged_count, results, records, signals = rows[0]
        if records[:1] == b"{":
            raw_cells = None
            results, signals = (
                _convert_json_results(results, parser),
                _convert_json_signals(signals),
            )
        else:
            # The raw text was not stored, which a frame of nulls expresses.
            nulls = pl.Series(first_column, dtype=pl.String).clear(record_count)
            raw_cells = _encode_frame(nulls.to_frame())
            results, signals = (
                _convert_arrow_results(results, parser),
                _convert_arrow_signals(signals),
            )
        connection.execute(
            tables["record_batches"].insert(),
            {
                "first_number": first_number,
                "record_count": record_count,
                "records": records,
                "raw_cells": raw_cells,
            },
        )
        connection.execute(
            tables["batch_results"].insert(),
            {
                "first_number": first_number,
                "generation": 1,
                "flagged_count": flagged_count,
                "results": results,
                "signals": signals,
            },
        )


def _encode_frame(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc_stream(None, compression="zstd").getvalue()


def _convert_arrow_results(data: bytes, parser: _ReasonParser) -> bytes:
    # Selecting by name drops the extra `number` column that some batches have.
    frame = pl.read_ipc_stream(data)["score", "flagged", "reasons", "received", "actor", "model"]
    reasons = list(map(parser.encode_sentences, frame["reasons"].to_list()))
    return _encode_frame(frame.with_columns(pl.Series("reasons", reasons, pl.String)))


def _convert_json_results(data: bytes, parser: _ReasonParser) -> bytes:
    batch = json.loads(data)
    results = batch.pop("answers")
    results["reasons"] = list(map(parser.encode_sentences, results["reasons"]))
    return json.dumps(results | batch).encode()


def _split_signals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the prior logits, the weights, and the families with any nonzero score."""
    prior_logits, *family_scores, weights = rows.T.copy()
    families = zip(_FAMILY_NAMES, family_scores, strict=True)
    # Rounding restores the weight as it was before it was stored as float32.
    weights = weights.astype(np.float64).round(6)
    return prior_logits, weights, {name: scores for name, scores in families if scores.any()}


def _convert_arrow_signals(data: bytes) -> bytes:
    prior_logits, weights, families = _split_signals(pl.read_ipc_stream(data)["signals"].to_numpy())
    columns = {f"family:{name}": scores for name, scores in families.items()}
    return _encode_frame(pl.DataFrame({"prior_logit": prior_logits, "weight": weights, **columns}))


def _convert_json_signals(data: bytes) -> bytes:
    batch = json.loads(data)
    rows = np.frombuffer(b64decode(batch["values"]), "<f4").reshape(-1, batch["width"])
    prior_logits, weights, families = _split_signals(rows)
    signals = {
        "prior_logits": prior_logits.tolist(),
        "weights": weights.tolist(),
        "family_scores": {name: scores.tolist() for name, scores in families.items()},
    }
    return json.dumps(signals).encode()


def _convert_cases(connection: sa.Connection, table: sa.Table, parser: _ReasonParser) -> None:
    for rows in _pop_rows(connection, "old_cases", "number", 1000):
        converted = [
            {
                "case_key": row.number + 1,
                "record_number": row.number,
                "id": row.id,
                "origin": "score" if row.flagged else "reviewer",
                "score": row.score,
                "priority": row.priority,
                "flagged": row.flagged,
                "amount": row.amount,
                "verdict": row.verdict,
                "reasons": parser.encode_sentences(json.loads(row.reasons)),
                "learned_reasons": parser.encode_sentences(json.loads(row.learned_reasons or "[]")),
            }
            for row in rows
        ]
        connection.execute(table.insert(), converted)
