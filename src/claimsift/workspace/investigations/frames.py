"""Building a frame of paid claims, and comparing it with the records stored since.

The sampling unit is the claim: the lines with one claim id and one member. Its amount is the net
paid amount of its lines in scope, and at most that of the whole claim.
"""

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.parsing.code_hashing import hash_column
from claimsift.parsing.string_conversion import to_text_column
from claimsift.records.cell_text import create_null_column, join_id_columns
from claimsift.records.life_cycle import get_life_cycle_columns, resolve_life_cycle
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, hash_index, stored_settings
from claimsift.store.versions import VersionLinks
from claimsift.workspace.deduplication import fill_generated_ids

# The columns that identify a claim or describe a person's care.
IDENTIFYING_COLUMNS = ("claim", "member", "provider", "service_date", "procedures")

_NUMBER, _CENTS, _IS_IN_FORCE = map(pl.col, ("record_number", "cents", "is_in_force"))
_AMOUNT = pl.min_horizontal(_CENTS.sum(), pl.col("claim_cents").max()).truediv(100).round(2)
_CHANGE_SCHEMA = pl.Schema({"unit": pl.Int64, "current_amount": pl.Float64, "change": pl.String})


def read_claim_schema(connection: Connection) -> ClaimSchema | None:
    """Return the claim schema, or None in a workspace that has discarded its fit."""
    state = stored_settings.read_setting(connection, "claim_schema")
    return state and ClaimSchema.from_state(state)


def build_frame(connection: Connection, schema: ClaimSchema, numbers: np.ndarray) -> pl.DataFrame:
    """Return `Investigation.frame` for the lines `numbers`, which are current versions."""
    lines = load_member_lines(connection, schema, numbers)
    return (
        lines.filter(_NUMBER.is_in(pl.Series(numbers).implode()), _IS_IN_FORCE | (_CENTS != 0))
        .group_by("claim_key", maintain_order=True)
        .agg(
            pl.col("claim", "member", "provider").first(),
            pl.col("service_date").min(),
            procedures=pl.col("procedure").drop_nulls().unique(maintain_order=True).str.join(" "),
            line_count=pl.len().cast(pl.Int64),
            paid_amount=_AMOUNT,
            record_numbers=_NUMBER,
        )
        .filter(pl.col("paid_amount") > 0)
        .sort("service_date", "claim", "member", "provider", maintain_order=True)
        .select(
            pl.int_range(1, pl.len() + 1).alias("unit"),
            pl.exclude("claim_key"),
            stratum=pl.lit(None, pl.Int64),
            sample_order=pl.lit(None, pl.Int64),
            is_deleted=False,
        )
    )


def find_changed_claims(connection: Connection, frame: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `frame` whose amount later records have changed.

    It adds `current_amount`, and `change`: a line's state, such as `voided`, or else `adjusted`.
    """
    units, changes = list_unit_lines(frame), pl.DataFrame(schema=_CHANGE_SCHEMA)
    if len(units) and (schema := read_claim_schema(connection)):
        numbers = VersionLinks.read(connection).get_latest(units["record_number"].to_numpy())
        lines = load_member_lines(connection, schema, numbers)
        change = pl.when(~_IS_IN_FORCE, _CENTS == 0).then("state")
        changes = (
            units.with_columns(record_number=numbers)
            .join(lines, "record_number")
            # A replaced line is now worth what its replacement paid.
            .select("unit", change=change, record_number=pl.coalesce("replaced_by", _NUMBER))
            .unique(["unit", "record_number"])
            .join(lines, "record_number")
            .group_by("unit")
            .agg(pl.col("change").min(), current_amount=_AMOUNT)
        )
    return (
        frame.join(changes, "unit", maintain_order="left")
        .filter(pl.col("current_amount") != pl.col("paid_amount"))
        .with_columns(pl.col("change").fill_null("adjusted"))
    )


def find_claim_records(connection: Connection, numbers: np.ndarray) -> np.ndarray:
    """Return the numbers of every line, version and adjustment of the claims of `numbers`."""
    if not (len(numbers) and (schema := read_claim_schema(connection))):
        return numbers
    links = VersionLinks.read(connection)
    numbers = links.get_latest(numbers)
    is_selected = _NUMBER.is_in(pl.Series(numbers).implode())
    for key in map(pl.col, ("claim_key", "claim_group", "claim_key")):
        is_selected |= key.is_in(key.filter(is_selected).implode()).fill_null(False)
    lines = load_member_lines(connection, schema, numbers).filter(is_selected)
    latest_numbers = links.get_latest(np.arange(len(links.next)))
    return np.flatnonzero(np.isin(latest_numbers, lines["record_number"].to_numpy()))


def list_unit_lines(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the `unit` and `record_number` of each line in scope of the undeleted claims."""
    units = frame.filter(~pl.col("is_deleted")).select("unit", record_number="record_numbers")
    return units.explode("record_number")


def load_member_lines(
    connection: Connection, schema: ClaimSchema, numbers: np.ndarray
) -> pl.DataFrame:
    """Return the current lines of the members who have one of `numbers`, with net amounts."""
    stop = batches.get_next_record_number(connection)
    is_related = np.ones(stop, bool)
    if owner := schema.member or schema.provider:
        hashes = batches.read_hashes(connection, hash_index.get_entity_field(owner), 0, stop)
        is_related = np.isin(hashes, hashes[numbers])
    is_related[hash_index.read_replaced_numbers(connection, 0, stop)] = False
    numbers = np.flatnonzero(is_related)
    numbers = numbers[batches.get_stored_mask(connection, numbers)]
    columns = get_life_cycle_columns(schema)
    records = batches.fetch_records(connection, numbers, ("records",), columns)["records"]

    def get_cells(name: str | None) -> pl.Series:
        return records.get_column(name or "", default=create_null_column(len(numbers)))

    def hash_cells(name: str | None) -> np.ndarray | int:
        return hash_column(get_cells(name), schema.roles.get_lookup_rule(name)) if name else 0

    claim_ids = join_id_columns([to_text_column(get_cells(schema.claim))], "").to_list()
    lines = resolve_life_cycle(records, schema).with_columns(
        pl.col("state").cast(pl.String),
        record_number=numbers,
        replaced_by=pl.lit(pl.Series(numbers)).gather("replaced_by"),
        claim=pl.Series(fill_generated_ids(claim_ids, numbers)),
        member=to_text_column(get_cells(schema.member)),
        provider=to_text_column(get_cells(schema.provider)),
        procedure=to_text_column(get_cells(schema.procedure)),
        service_date=get_cells(schema.start_date).cast(pl.Date),
        cents=(pl.col("net_paid").fill_nan(0).fill_null(0) * 100).round(),
        gross_amount=get_cells(schema.paid_amount).cast(pl.Float64).fill_nan(None),
        claim_hash=hash_cells(schema.claim),
        owner_hash=hash_cells(owner),
    )
    # A line without a claim id is a claim of its own.
    key = pl.struct("owner_hash", "claim_hash", pl.when(claim_hash=0).then(_NUMBER))
    return lines.with_columns(claim_key=_NUMBER.min().over(key), claim_cents=_CENTS.sum().over(key))
