"""The life cycle of the stored claims, and keeping the cases and their amounts in step with it."""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import numpy as np
import polars as pl
from sqlalchemy import Connection, bindparam

from claimsift.records.adjustments import classify_records
from claimsift.records.life_cycle import (
    LineState,
    get_life_cycle_columns,
    resolve_links,
)
from claimsift.records.line_links import LineLinks, build_links
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.runtime.parallel import get_thread_count, run_parallel
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.store import batches, cases, hash_index, stored_settings
from claimsift.store import schema as tables
from claimsift.store.results import RecordResults, decode_reasons
from claimsift.workspace.record_writer import build_cases
from claimsift.workspace.stored_lines import iter_lines

_ALL_ROWS = slice(None)
_MAX_LINK_CHUNKS = 32
_MAX_LISTED_NUMBERS = 10_000
_DUPLICATE_FAMILIES = ("duplicate", "repeat")
_UPDATE_CASE = tables.cases.update().where(tables.cases.c.record_number == bindparam("number"))


def load_life_cycle(connection: Connection, schema: ClaimSchema) -> pl.DataFrame:
    """Return `record_number` and `resolve_life_cycle` for the current version of every record.

    `replaced_by` is a record number.
    """
    stop = batches.get_next_record_number(connection)
    return _resolve_lines(_append_links(connection, schema, None, 0, stop)).select(
        "record_number", "state", "is_in_force", "net_paid", "replaced_by", "claim_group"
    )


class LifeCycleTracker:
    """Updates the cases of the members whose claims have adjustments.

    It loads nothing in a workspace without adjustments. In any other, it holds each record's
    `build_links`, and reads those of new records only when they can change a case.
    """

    def __init__(self, has_adjustments: bool) -> None:
        self.has_adjustments = has_adjustments
        self._links: pl.DataFrame | None = None
        self._loaded_count = 0
        # The ids and services of the adjustments, and of the lines that have ever had a case.
        self._adjustment_keys, self._case_keys = set[int](), set[int]()
        self._changed_links: list[LineLinks] = []

    def observe_records(
        self, records: Records, schema: ClaimSchema, flagged: np.ndarray, is_correction: np.ndarray
    ) -> None:
        """Note which of these new records can change a case."""
        kinds = classify_records(records, schema)
        if not (self.has_adjustments or self._changed_links or kinds.any()):
            return
        if len(rows := ((kinds != 0) | flagged | is_correction).nonzero()[0]):
            links = build_links(records.take(rows), schema)
            self._adjustment_keys |= _get_keys(links, kinds[rows] != 0)
            self._case_keys |= _get_keys(links, flagged[rows])
            self._changed_links.append(links)

    def set_links(
        self, connection: Connection, numbers: np.ndarray, links: LineLinks, stop: int
    ) -> None:
        """Take the `links` of all the current records, `numbers`, instead of loading them."""
        if self._links is None:
            self._links = _add_flags(connection, links.to_frame(), numbers)
            self._loaded_count = stop
            self._index_links(connection, self._links)

    def update_cases(self, connection: Connection, schema: ClaimSchema, stop: int) -> None:
        """Apply the observed records, which are among those numbered below `stop`."""
        if not self._changed_links:
            return
        if self._links is None:
            self._load_links(connection, schema, stop)
        changed = LineLinks(*map(np.concatenate, zip(*self._changed_links, strict=True)))
        self._changed_links = []
        if keys := _get_keys(changed) & self._adjustment_keys & self._case_keys:
            is_affected = np.isin(_get_key_array(changed), np.array(list(keys), np.uint64))
            owners = pl.Series(changed.owner[is_affected.any(axis=1)])
            links = self._load_links(connection, schema, stop)
            links = links.filter(pl.col("owner").is_in(owners.implode()))
            _update_cases(connection, schema, _resolve_lines(links))

    def update_reviewed_cases(
        self, connection: Connection, schema: ClaimSchema, numbers: np.ndarray, stop: int
    ) -> None:
        """Apply verdicts on the records `numbers`, which may have opened or reopened cases."""
        if self.has_adjustments and len(numbers):
            links = self._load_links(connection, schema, stop)
            reviewed = links.filter(pl.col("record_number").is_in(pl.Series(numbers).implode()))
            self._changed_links.append(LineLinks.from_frame(reviewed))
            self._case_keys |= _get_keys(self._changed_links[-1])
            self.update_cases(connection, schema, stop)

    def observe_cases(
        self, connection: Connection, schema: ClaimSchema, numbers: np.ndarray, stop: int
    ) -> None:
        """Note new cases on `numbers`, which were in force when this tracker had loaded nothing."""
        if self._links is not None:
            self.update_reviewed_cases(connection, schema, numbers, stop)

    def update_all_cases(self, connection: Connection, schema: ClaimSchema, stop: int) -> None:
        """Apply every stored record, after a refit or a removal."""
        had_adjustments = self.has_adjustments
        links = self._load_links(connection, schema, stop)
        if len(links) and (had_adjustments or self.has_adjustments):
            _update_cases(connection, schema, _resolve_lines(links))
        if not self.has_adjustments:
            self._links, self._loaded_count = None, 0

    def _load_links(self, connection: Connection, schema: ClaimSchema, stop: int) -> pl.DataFrame:
        is_first_load = self._links is None
        links = self._links = _append_links(
            connection, schema, self._links, self._loaded_count, stop
        )
        self._loaded_count = stop
        if is_first_load:
            self._index_links(connection, links)
        return links

    def _index_links(self, connection: Connection, links: pl.DataFrame) -> None:
        case_numbers = cases.get_case_summaries(connection)["record_number"].implode()
        is_case = pl.col("flagged") | pl.col("record_number").is_in(case_numbers)
        self._case_keys = _get_keys(LineLinks.from_frame(links.filter(is_case)))
        self._adjustment_keys = _get_keys(LineLinks.from_frame(links.filter(pl.col("kind") != 0)))
        if self.has_adjustments != bool(self._adjustment_keys):
            self.has_adjustments = not self.has_adjustments
            stored_settings.write_settings(connection, has_adjustments=self.has_adjustments)


def _get_key_array(links: LineLinks) -> np.ndarray:
    return np.column_stack([links.service, links.claim, links.payer_claim, links.original_claim])


def _get_keys(links: LineLinks, rows: np.ndarray | slice = _ALL_ROWS) -> set[int]:
    """Return the hashes by which `rows` can be linked to other lines."""
    return set(_get_key_array(links)[rows].ravel().tolist()) - {0}


def _append_links(
    connection: Connection, schema: ClaimSchema, links: pl.DataFrame | None, start: int, stop: int
) -> pl.DataFrame:
    """Return `links` with those of the records in [`start`, `stop`), less the versions replaced."""
    if links is None:
        links = build_links(pl.DataFrame(), schema).to_frame()
        links = links.with_columns(record_number=np.zeros(0, np.int64), flagged=np.zeros(0, bool))
    links = pl.concat([links, *_iter_links(connection, schema, start, stop)])
    if len(replaced := pl.Series(hash_index.read_replaced_numbers(connection, start, stop))):
        links = links.filter(~pl.col("record_number").is_in(replaced.implode()))
    return links.rechunk() if links.n_chunks() > _MAX_LINK_CHUNKS else links


def _iter_links(
    connection: Connection, schema: ClaimSchema, start: int, stop: int
) -> Iterator[pl.DataFrame]:
    def encode_lines(lines: pl.DataFrame, numbers: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        return build_links(lines.rechunk(), schema).to_frame(), numbers

    chunks = iter_lines(connection, get_life_cycle_columns(schema), start, stop)
    for concurrent_chunks in batched(chunks, get_thread_count(), strict=False):
        tasks = [partial(encode_lines, *chunk) for chunk in concurrent_chunks]
        for links, numbers in run_parallel(tasks):
            yield _add_flags(connection, links, numbers)


def _add_flags(connection: Connection, links: pl.DataFrame, numbers: np.ndarray) -> pl.DataFrame:
    """Return the `links` of the records `numbers` with `record_number` and `flagged`."""
    results = batches.fetch_records(connection, numbers, ("results",), ["flagged"])["results"]
    return links.with_columns(record_number=numbers, flagged=results["flagged"])


def _resolve_lines(links: pl.DataFrame) -> pl.DataFrame:
    lines = links.hstack(resolve_links(LineLinks.from_frame(links)))
    return lines.with_columns(replaced_by=pl.col("record_number").gather("replaced_by"))


def _update_cases(connection: Connection, schema: ClaimSchema, lines: pl.DataFrame) -> None:
    """Open, close and revalue the cases of the resolved `lines`. A reviewed case stays."""
    lines = _plan_cases(connection, lines)
    opened, closed = lines.filter("is_opened"), lines.filter("is_closed")["record_number"]
    is_revalued = pl.col("is_stored") & pl.col("at_stake").ne_missing(pl.col("case_amount"))
    revalued = lines.filter(is_revalued).select(number="record_number", amount="at_stake")
    if len(revalued):
        connection.execute(_UPDATE_CASE, revalued.to_dicts())
    if len(opened):
        numbers, sources = opened["record_number"].to_numpy(), opened["flag_source"].to_numpy()
        frame = batches.fetch_records(connection, numbers, ("records",))["records"]
        results = batches.fetch_records(connection, sources, ("results",))["results"]
        new_cases = build_cases(
            numbers, to_records(frame, schema.roles), RecordResults.from_frame(results), schema
        )
        pairs = zip(new_cases, opened["at_stake"], strict=True)
        cases.add_cases(connection, [case._replace(amount=amount) for case, amount in pairs])
    cases.delete_cases(connection, closed.to_list())
    if len(revalued) or len(opened) or len(closed):
        cases.advance_case_revision(connection)


def _plan_cases(connection: Connection, lines: pl.DataFrame) -> pl.DataFrame:
    """Add whether each line's case is to be opened or closed, and the amount that is at stake."""
    number, verdict, flagged = map(pl.col, ("record_number", "verdict", "flagged"))
    is_few = len(lines) <= _MAX_LISTED_NUMBERS
    conditions = (
        [tables.cases.c.record_number.in_(lines["record_number"].to_list())] if is_few else []
    )
    stored = cases.get_case_summaries(connection, *conditions)
    stored = stored.select(number, verdict, case_amount="amount", is_stored=True)
    is_rebill = number.is_in(_find_rebills(connection, lines))
    lines = lines.join(stored, "record_number", "left", maintain_order="left").with_columns(
        pl.col("is_stored").fill_null(False),
        flagged=flagged & ~is_rebill,
        needs_no_case=is_rebill | ~(pl.col("is_in_force") | (pl.col("state") == LineState.DENIED)),
    )
    # A replacement with the same service and amount has not answered the flag, so it gets the case.
    earlier = lines.filter(flagged & verdict.is_null()).select(
        "amount", record_number="replaced_by", earlier_number=number
    )
    earlier = earlier.unique("record_number", keep="last")
    lines = lines.join(earlier, ["record_number", "amount"], "left", maintain_order="left")
    lines = lines.with_columns(
        flag_source=pl.when(flagged).then(number).otherwise("earlier_number")
    )
    is_stored, needs_no_case = pl.col("is_stored"), pl.col("needs_no_case")
    is_case = is_stored | pl.col("flag_source").is_not_null()
    # A verdict also covers the money of a replacement that has no case of its own.
    later = lines.filter(~is_case).select(replaced_by=number, later_net_paid="net_paid")
    return lines.join(later, "replaced_by", "left", maintain_order="left").with_columns(
        is_opened=is_case & ~is_stored & ~needs_no_case,
        is_closed=is_stored & verdict.is_null() & needs_no_case,
        at_stake=pl.when(pl.col("amount").is_finite()).then(
            pl.coalesce("later_net_paid", "net_paid")
        ),
    )


def _find_rebills(connection: Connection, lines: pl.DataFrame) -> list[int]:
    """Return the lines that were flagged as duplicates of a line that has since been cancelled."""
    is_in_force = pl.col("is_in_force")
    is_cancelled = pl.col("state").is_in([LineState.VOIDED.value, LineState.REVERSED.value])
    is_alone = (is_cancelled.any() & (is_in_force.sum() == 1)).over("service")
    numbers = lines.filter(pl.col("flagged") & is_in_force & is_alone)["record_number"].to_numpy()
    if not len(numbers):
        return []
    results = batches.fetch_records(connection, numbers, ("results",), ["reasons"])["results"]
    return [
        number
        for number, reasons in zip(numbers.tolist(), results["reasons"], strict=True)
        if any(
            reason.family in _DUPLICATE_FAMILIES and reason.values.get("days_later") == 0
            for reason in decode_reasons(reasons)[:1]
        )
    ]
