"""The only writer of a workspace: its operations on records, verdicts and settings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection

from claimsift.detector.minimum_amount import check_min_amount
from claimsift.errors import InputError
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.records.lookup_join import join_dicts, join_tables
from claimsift.records.lookup_table import LookupTable
from claimsift.records.records import Records
from claimsift.records.table_parsing import to_records
from claimsift.schema.roles import Roles
from claimsift.scoring.signal_vector import SignalVector
from claimsift.store import batches, cases, investigations, lookup_tables, outcomes, stored_settings
from claimsift.store.results import RecordResults
from claimsift.store.subjects import resolve_finding_ids
from claimsift.store.submissions import find_submissions
from claimsift.workspace import checkpoints, ingestion
from claimsift.workspace.code_descriptions import load_writer_descriptions
from claimsift.workspace.deduplication import (
    compute_version_hashes,
    fill_generated_ids,
    find_record_numbers,
    hash_idempotency_key,
)
from claimsift.workspace.external_sort import InMemoryRecords, RecordSource
from claimsift.workspace.file_formats import save_replaced_formats
from claimsift.workspace.growth import GrowthState
from claimsift.workspace.ingestion import IngestResult, Submission
from claimsift.workspace.outcomes import OUTCOMES_EVENT, filter_changed_outcomes, find_entity_column
from claimsift.workspace.reason_text import render_result_reasons
from claimsift.workspace.record_ids import set_id_suffixes
from claimsift.workspace.transactions import TransactionManager
from claimsift.workspace.verdicts import (
    Verdict,
    filter_changed_verdicts,
    rerank_cases,
    store_verdicts,
)
from claimsift.workspace.writer_state import WriterState
lazy from claimsift.workspace.investigations.line_verdicts import derive_reviews
lazy from claimsift.workspace.overpayment_limits import check_overpayments
lazy from claimsift.workspace.refit.automatic import refit_young_workspace
lazy from claimsift.workspace.rescoring.case_bases import close_unsupported_cases
lazy from claimsift.workspace.rescoring.case_updates import RescoreReport, apply_plan
lazy from claimsift.workspace.rescoring.plans import RescorePlan, plan_rescore


class WorkspaceWriter(TransactionManager):
    """A workspace opened for writing. Use it as a context manager, from one thread at a time.

    Other threads use `reader`. The `actor` of each method is the name for the audit trail.

    Parameters
    ----------
    path : str or path-like
        The workspace directory. It is created if missing, and locked against other writers.
    database_url : str, optional
        The database for the store, which is saved for later calls. The default is the saved URL,
        or else SQLite in `path`.
    require_model : bool, default=True
        Whether a missing model file is an error on opening. A refit does not need it.
    """

    def to_records(self, table: Any) -> Records:
        """Convert a table or list of dicts to typed records, adding the lookup tables' columns."""
        roles = self._load_state().fitted_roles
        if isinstance(table, Records):
            return table
        if self.lookup_tables and isinstance(table, list):
            return to_records(join_dicts(table, self.lookup_tables, roles), roles)
        if self.lookup_tables:
            table = join_tables(convert_to_frame(table), self.lookup_tables, lambda: roles)[0]
        return to_records(table, roles)

    def add_records(
        self,
        table: Any,
        actor: str,
        idempotency_key: str | None = None,
        accept_corrections: bool = False,
    ) -> pl.DataFrame:
        """Score and store `table` in row order. Return number, id, score, flagged and reasons.

        A retry with the same `actor` and `idempotency_key` returns the stored results. A row that
        would replace an unrelated record raises `IdConflictError`, unless `accept_corrections`.
        """
        records = self.to_records(table)
        submission = Submission(len(records), idempotency_key, None, accept_corrections)
        ingested = self.ingest_records(records, actor, [submission])
        if ingested.id_suffixes is not None:
            records = set_id_suffixes(records, ingested.id_suffixes)
        numbers = ingested.record_numbers
        ids = pl.Series("id", fill_generated_ids(records.get_ids(), numbers), pl.String)
        results = render_result_reasons(ingested.results.to_frame(), load_writer_descriptions(self))
        results = self.get_record_hits(numbers).apply_to_frame(results, numbers)
        return pl.DataFrame([pl.Series("number", numbers), ids, *results])

    def is_retry(self, records: Records, actor: str, idempotency_key: str | None) -> bool:
        """Whether `actor` has used `idempotency_key`, or each of `records` is a stored version."""
        with self._join_transaction() as (connection, state):
            keys = [hash_idempotency_key(actor, idempotency_key)] if idempotency_key else []
            if find_submissions(connection, keys):
                return True
            version_hashes = compute_version_hashes(records.keys, records.digests)
            return bool(state.load_indexes(connection)[1].find_latest(version_hashes).min() >= 0)

    def ingest_records(
        self,
        records: Records | RecordSource,
        actor: str,
        submissions: Sequence[Submission] = (),
        precomputed: tuple[RecordResults, SignalVector] | None = None,
        on_progress: Callable[[int], object] = lambda count: None,
    ) -> IngestResult:
        """Run `ingestion.ingest_records`. A new workspace is fitted, and a young one may refit."""
        source = InMemoryRecords(records) if isinstance(records, Records) else records
        with self._join_transaction() as (connection, state):
            first_number, is_fit = state.record_count, state.roles is None
            if not (is_fit or source.roles is state.roles or source.roles == state.roles):
                raise InputError("`records` were parsed before a refit changed the roles.")
            old_formats = state.roles.formats if state.roles else {}
            ingested = ingestion.ingest_records(
                connection, state, source, actor, submissions, precomputed, on_progress
            )
            if not (new_numbers := range(first_number, state.record_count)):
                return ingested
            if any(submission.file_name for submission in submissions):
                save_replaced_formats(connection, old_formats, source.roles.formats)
            if is_fit:
                self._complete_first_fit(connection, state, new_numbers)
                return ingested
            growth, unscored_count = state.growth, len(state.growth.unscored_columns)
            stop = growth.observe_records(connection, state.fitted_roles, records, new_numbers)
            if len(growth.unscored_columns) != unscored_count:
                # A rule may have been waiting for the new column.
                state.update_all_hits(connection)
            if stop and refit_young_workspace(self, connection, growth, first_number, stop):
                stored = batches.fetch_records(connection, ingested.record_numbers, ("results",))
                return ingested._replace(results=RecordResults.from_frame(stored["results"]))
            return ingested

    def add_explicit_columns(self, names: Collection[str]) -> None:
        """Store that a user chose the roles of the columns `names`; no refit infers them."""
        with self._join_transaction() as (connection, _):
            stored_names = stored_settings.read_setting(connection, "explicit_columns") or []
            if not set(names).issubset(stored_names):
                all_names = sorted({*stored_names, *names})
                stored_settings.write_settings(connection, explicit_columns=all_names)

    def find_numbers(self, ids: Sequence[str]) -> np.ndarray:
        """Return the record number of the latest version of each id, or -1."""
        with self._join_transaction() as (connection, state):
            key_index = state.load_key_index(connection)
            return batches.mask_deleted(
                connection, find_record_numbers(ids, key_index, state.roles)
            )

    def find_subject_numbers(self, ids: Sequence[str]) -> np.ndarray:
        """Return the subject number of the record, or else the finding, with each id, or -1."""
        with self._join_transaction() as (connection, _):
            return resolve_finding_ids(connection, ids, self.find_numbers(ids))

    def add_verdicts(self, verdicts: Sequence[Verdict], actor: str) -> list[dict[str, Any]]:
        """Store and learn from the verdicts that change a case. Return their history entries."""
        with self._join_transaction() as (connection, state):
            numbers = self.find_subject_numbers([verdict.id for verdict in verdicts])
            entries = filter_changed_verdicts(connection, verdicts, numbers)
            if any(entry["overpayment"] for entry in entries):
                check_overpayments(connection, entries)
            if entries:
                schema = state.read_schema(connection)
                state.log_verdicts(connection, len(entries), actor)
                opened_numbers = store_verdicts(connection, schema, state.last_event, entries)
                state.life_cycle.update_reviewed_cases(
                    connection, schema, opened_numbers, state.record_count
                )
                record_entries = [entry for entry in entries if entry["record_number"] is not None]
                if any(
                    entry["previous"] == cases.ANOMALOUS or entry["verdict"] == cases.NORMAL
                    for entry in record_entries
                ):
                    close_unsupported_cases(connection)
            if investigations.read_rows(connection):
                changed_numbers = {entry["subject_number"] for entry in entries}
                derive_reviews(self, numbers.tolist(), changed_numbers, actor)
            return entries

    def add_outcomes(
        self, column: str, verdicts: Sequence[Verdict], actor: str
    ) -> list[dict[str, Any]]:
        """Store the verdicts that change an entity's outcome. Return their history entries.

        The `id` of each verdict is a value of the entity column `column`.
        """
        with self._join_transaction() as (connection, state):
            column = find_entity_column(state.fitted_roles, column)
            entries = filter_changed_outcomes(connection, state.fitted_roles, column, verdicts)
            if entries:
                detail = {"column": column, "count": len(entries)}
                state.log_event(connection, OUTCOMES_EVENT, detail, actor)
                outcomes.add_outcomes(connection, state.last_event, column, entries)
            return entries

    def rerank_cases(self, numbers: np.ndarray | None = None) -> int:
        """Rescore the cases of the records `numbers` (default: all open). Return their count."""
        with self._join_transaction() as (connection, _):
            return rerank_cases(connection, self.detector, numbers)

    def publish_verdicts(self) -> None:
        """Re-rank the open cases and publish the status.

        Unless a checkpoint is due, the signal sources are neither loaded nor saved.
        """
        with self._join_transaction() as (connection, state):
            model = state.load_ranking_model(connection)
            rerank_cases(connection, model)
            state.publish_status(connection, model)
            if self.is_checkpoint_due:
                self.save_checkpoint()

    def rescore_records(self, actor: str) -> RescoreReport:
        """Open cases on stored records like the confirmed ones, and close those no longer so."""
        with self._join_transaction() as (connection, _):
            self.update_profiles()
            return self.apply_rescore(plan_rescore(connection).with_actor(actor))

    def apply_rescore(self, plan: RescorePlan) -> RescoreReport:
        """Apply a plan that a reader made, as far as the store has not changed since."""
        with self._join_transaction() as (connection, state):
            return apply_plan(connection, state, plan)

    def set_budget(self, budget: float, actor: str) -> None:
        """Set the fraction of subsequent records to flag, strictly between 0 and 1."""
        if not 0 < budget < 1:
            raise InputError(
                f"The budget is a share between 0 and 1, such as 0.02, not {budget:g}."
            )
        with self._join_transaction() as (connection, state):
            if budget == state.budget:
                return
            state.change_count += 1
            if state.roles is not None:
                state.load_detector(connection).budget = budget
                state.log_event(connection, checkpoints.BUDGET_EVENT, budget, actor)
            stored_settings.write_settings(connection, budget=budget)
            state.budget = budget

    def set_min_amount(self, min_amount: float | None, actor: str) -> None:
        """Flag no subsequent record below `min_amount`. None or 0 removes the minimum."""
        check_min_amount(min_amount)
        amount = float(min_amount) if min_amount else None
        with self._join_transaction() as (connection, state):
            if amount == stored_settings.read_setting(connection, "min_amount"):
                return
            state.change_count += 1
            if state.roles is not None:
                state.load_detector(connection).min_amount = amount
                state.log_event(connection, checkpoints.MIN_AMOUNT_EVENT, amount, actor)
            stored_settings.write_settings(connection, min_amount=amount)

    def set_rule(self, rule: str, actor: str) -> None:
        """Set the flagging rule for subsequent records: "budget", or "learner" once mature."""
        with self._join_transaction() as (connection, state):
            if state.roles is None:
                raise InputError(f"The rule {rule} needs a workspace that has been trained.")
            state.load_detector(connection).rule = rule
            state.log_event(connection, checkpoints.RULE_EVENT, rule, actor)

    def set_lookup_tables(self, joins: Sequence[LookupTable], keep_replaced: bool = True) -> None:
        """Set the tables to join to subsequent records. A revert needs `keep_replaced`."""
        with self._join_transaction() as (connection, state):
            state.change_count += 1
            lookup_tables.write_lookup_tables(
                connection, [join.to_stored() for join in joins], keep_replaced
            )
            state.joins = list(joins)

    def set_formats(self, formats: Mapping[str, str]) -> None:
        """Set the formats with which to parse subsequent records. No stored record changes."""
        with self._join_transaction() as (connection, state):
            if formats != state.fitted_roles.formats:
                state.change_count += 1
                roles = state.fitted_roles.to_state() | {"spellings": formats}
                state.roles, state.is_roles_file_stale = Roles.from_state(roles), True
                stored_settings.write_settings(connection, roles=roles, roles_file_stale=True)

    def set_retention(self, days: int | None, actor: str) -> None:
        """Store and log the retention period. `retention.set_retention_days` also applies it."""
        with self._join_transaction() as (connection, state):
            if state.roles is not None:
                state.log_event(connection, "retention", days, actor)
            stored_settings.write_settings(connection, retention_days=days)

    def _complete_first_fit(
        self, connection: Connection, state: WriterState, numbers: range
    ) -> None:
        if numbers.start:
            # The numbers of deleted records are not reused, and a number is a stream position.
            pipeline = state.load_detector(connection).pipeline
            pipeline.skip_positions(numbers.start)
            pipeline.renumber_fit_records(np.array(numbers))
        state.growth = GrowthState.from_first_fit(connection, state.fitted_roles, numbers)
        state.growth.save(connection)
        if self.directory.roles_path.exists():
            self.add_explicit_columns(state.fitted_roles.by_column)
