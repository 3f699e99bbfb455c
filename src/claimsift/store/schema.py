"""The current table definitions. A change here requires a migration and a new `REVISION`."""

import re
from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Connection,
    Date,
    DateTime,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    event,
    text,
)

REVISION = "0002"

# SQLite's INTEGER has 64 bits, and only a primary key of that exact type aliases the rowid.
_ROW_ID_TYPE = BigInteger().with_variant(Integer, "sqlite")

# PostgreSQL rejects NUL, and no driver encodes the lone surrogates of a non-UTF-8 file name.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class UserText(TypeDecorator[str]):
    """User-supplied text. Characters that a database rejects are stored as U+FFFD."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub("\ufffd", value)


class IdText(UserText):
    """An id, which must round-trip to be found again. NUL is stored as the noncharacter U+FDD0."""

    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufdd0")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\ufdd0", "\0")


def get_utc_now() -> datetime:
    """Return the current time in the form of stored timestamps: a naive datetime in UTC."""
    return datetime.now(UTC).replace(tzinfo=None)


metadata = MetaData()

settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# Every change to the detector other than a record. `record_count` records precede the event.
events = Table(
    "events",
    metadata,
    Column("event", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("record_count", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("at", DateTime, nullable=False),
    Column("actor", UserText, nullable=False),
)

# The records numbered from `first_number`: their typed values, and the raw text that typing lost.
# `raw_cells` is null in a JSON batch, whose `records` hold both. `gaps` lists the unused
# numbers between its records, as 16-bit offsets from `first_number`. Their hashes are 0.
record_batches = Table(
    "record_batches",
    metadata,
    Column("first_number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("record_count", Integer, nullable=False),
    Column("gaps", LargeBinary),
    Column("records", LargeBinary, nullable=False),
    Column("raw_cells", LargeBinary),
)

# What one generation of the detector computed for a batch. The least-read column is last.
batch_results = Table(
    "batch_results",
    metadata,
    Column("first_number", BigInteger, primary_key=True, autoincrement=False),
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("flagged_count", Integer, nullable=False),
    Column("results", LargeBinary, nullable=False),
    Column("signals", LargeBinary, nullable=False),
)

# One 64-bit hash for each record of a batch, so that a search need not decode the batch.
batch_hashes = Table(
    "batch_hashes",
    metadata,
    Column("first_number", BigInteger, primary_key=True, autoincrement=False),
    Column("field", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

# Files and idempotent requests already ingested, with the record number of each of their rows.
# Only a file has an `id`, which is the number of its first transfer, and `added_numbers`: the
# records that it stored and did not merely repeat. Revision 0001 did not record those.
submissions = Table(
    "submissions",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("file_name", UserText),
    Column("row_count", BigInteger, nullable=False),
    Column("at", DateTime, nullable=False),
    Column("actor", UserText, nullable=False),
    Column("record_numbers", LargeBinary, nullable=False),
    Column("id", BigInteger),
    Column("added_numbers", LargeBinary),
)

# The audit trail of the files, lookup tables and reference tables received. Append-only.
transfers = Table(
    "transfers",
    metadata,
    Column("number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("file_name", UserText, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("at", DateTime, nullable=False),
    Column("actor", UserText, nullable=False),
    Column("submission_id", BigInteger),
)

lookup_tables = Table(
    "lookup_tables",
    metadata,
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("name", UserText, nullable=False),
    Column("data", LargeBinary, nullable=False),
    # The table that the latest scan with `--join` replaced by this one, for a revert.
    Column("replaced_name", UserText),
    Column("replaced_data", LargeBinary),
)

# A reference table for each file. The transfer of each has its file name, actor and time.
reference_tables = Table(
    "reference_tables",
    metadata,
    Column("transfer_number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("setting", Text, nullable=False),
    Column("effective_date", Date),
    Column("data", LargeBinary, nullable=False),
)

# Each version of the analysts' rules: the TOML text, and the uploaded lists as JSON. Its event has
# the actor, time and changes. Append-only, but erasing redacts both.
rule_sets = Table(
    "rule_sets",
    metadata,
    Column("version", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("text", UserText, nullable=False),
    Column("lists", Text, nullable=False),
)

_HAS_BASIS = text("basis IS NOT NULL")
# A case's subject is either the latest version of a record (`record_number`, with the record's
# `id`) or a value of an entity column (`entity_column`, with that value as `id`).
# `finding_number` is the finding that an entity's case is, or that a record's case is folded into.
cases = Table(
    "cases",
    metadata,
    Column("case_key", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("record_number", BigInteger),
    Column("entity_column", UserText),
    Column("id", IdText, nullable=False),
    Column("origin", Text, nullable=False),
    Column("score", Double, nullable=False),
    Column("priority", Double, nullable=False),
    Column("flagged", Boolean, nullable=False),
    Column("amount", Double),
    Column("verdict", Text),
    Column("reasons", Text),
    Column("learned_reasons", Text),
    Column("finding_number", BigInteger),
    # When a rescore opened the case, and what it rests on (see `workspace.rescoring.case_bases`).
    Column("rescored_at", DateTime),
    Column("basis", Text),
    CheckConstraint("(record_number IS NULL) <> (entity_column IS NULL)", name="cases_subject"),
    Index("cases_record_number", "record_number", unique=True),
    Index("cases_basis", "verdict", sqlite_where=_HAS_BASIS, postgresql_where=_HAS_BASIS),
)
# With `finding_number`, counting or listing the queue reads no table row.
cases_queue = Index(
    "cases_queue", *cases.c["verdict", "priority", "record_number", "finding_number"]
)

# A copy of the typed values and signals of records with cases (see `store.case_inputs`).
case_inputs = Table(
    "case_inputs",
    metadata,
    Column("block_number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("record_numbers", LargeBinary, nullable=False),
    Column("records", LargeBinary, nullable=False),
    Column("signals", LargeBinary, nullable=False),
)

# Append-only. A null verdict withdraws the previous one. `record_number` is the reviewed version,
# and is null for an entity. `case_key` is null if the case was deleted before revision 0002.
# Each row repeats the `overpayment` and `scheme` that stay in effect.
verdicts = Table(
    "verdicts",
    metadata,
    Column("event", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("case_key", BigInteger),
    Column("record_number", BigInteger),
    Column("id", IdText, nullable=False),
    Column("verdict", Text),
    Column("previous", Text),
    Column("note", UserText),
    Column("overpayment", Double),
    Column("scheme", UserText),
    # The rules that hit the record at the time, each between two line feeds.
    Column("rule_hits", UserText),
    Index("verdicts_case_key", "case_key"),
    Index("verdicts_record_number", "record_number"),
)

# The latest profiles of each entity column, as the frames of `ColumnProfiles`.
profiles = Table(
    "profiles",
    metadata,
    Column("entity_column", UserText, primary_key=True),
    Column("entities", LargeBinary, nullable=False),
    Column("code_mix", LargeBinary, nullable=False),
    Column("links", LargeBinary, nullable=False),
)

# A finding's case holds its entity, reasons and excess amount. A `number` is never reused.
findings = Table(
    "findings",
    metadata,
    Column("number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("case_key", BigInteger, nullable=False),
    Column("is_current", Boolean, nullable=False),
    Column("evidence", Double, nullable=False),
    Column("record_numbers", LargeBinary, nullable=False),
    Column("timeline", Text, nullable=False),
    Column("partner_values", Text, nullable=False),
    # Set for a hit group: its rule, and the hash of its entity's value.
    Column("rule", UserText),
    Column("value_hash", BigInteger),
    Index("findings_value_hash", "value_hash"),
    Index("findings_case_key", "case_key"),
)

# The hits of the active rules and edits on the lines in force. `finding_number` is the hit group.
rule_hits = Table(
    "rule_hits",
    metadata,
    Column("record_number", BigInteger, primary_key=True, autoincrement=False),
    Column("rule", UserText, primary_key=True),
    Column("is_suppression", Boolean, nullable=False),
    Column("amount", Double),
    Column("related_number", BigInteger),
    Column("reasons", Text),
    Column("finding_number", BigInteger),
    Index("rule_hits_finding_number", "finding_number"),
)

# `frame` has a row for each paid claim, frozen at creation. `design` is its sample's, as JSON.
investigations = Table(
    "investigations",
    metadata,
    Column("number", _ROW_ID_TYPE, primary_key=True, autoincrement=False),
    Column("name", UserText, nullable=False),
    Column("owner", UserText, nullable=False),
    Column("status", Text, nullable=False),
    Column("allegation", UserText),
    Column("scheme", UserText),
    Column("source_kind", Text, nullable=False),
    Column("source_id", UserText),
    Column("selection", UserText, nullable=False),
    Column("amount_column", UserText, nullable=False),
    Column("has_payments", Boolean, nullable=False),
    Column("design", Text),
    Column("frame", LargeBinary, nullable=False),
)

# The changes to investigations, with their reviews, notes and recoveries. Append-only, but `text`
# is redacted when records are deleted.
investigation_entries = Table(
    "investigation_entries",
    metadata,
    Column("event", BigInteger, primary_key=True, autoincrement=False),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("investigation", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("text", UserText),
    Column("item", BigInteger),
    Column("verdict", Text),
    Column("amount", Double),
    Column("recovered_on", Date),
    Index("investigation_entries_investigation", "investigation"),
)


def get_private_columns(table: Table) -> list[Column]:
    """Return the columns of `table` that can hold values of a record or of a person."""
    return [
        column
        for column in table.columns
        if isinstance(column.type, Text | UserText | LargeBinary | Double)
        and column.name not in ("field", "verdict", "priority")  # queries filter on these
    ]


@event.listens_for(metadata, "after_create")
def _disable_private_statistics(_: MetaData, connection: Connection, **_options: object) -> None:
    """Prevent PostgreSQL's ANALYZE from copying private values to pg_statistic."""
    if connection.dialect.name == "postgresql":
        for table in metadata.sorted_tables:
            actions = (f'ALTER "{c.name}" SET STATISTICS 0' for c in get_private_columns(table))
            connection.exec_driver_sql(f"ALTER TABLE {table.name} {', '.join(actions)}")
