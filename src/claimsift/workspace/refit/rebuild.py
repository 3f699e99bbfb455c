"""The steps of a refit, in one transaction."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from claimsift.detector.detector import Detector
from claimsift.errors import InputError
from claimsift.records.lookup_join import merge_lookup_tables
from claimsift.records.lookup_table import LookupTable
from claimsift.schema.column_names import match_columns
from claimsift.schema.fields import FieldOverrides, retain_fields
from claimsift.schema.format_resolution import ParseOptions
from claimsift.schema.roles import ClaimTotals, Role, Roles
from claimsift.store import batch_writer, batches, cases, stored_settings
from claimsift.workspace.refit import role_selection
from claimsift.workspace.refit.case_formats import update_case_formats
from claimsift.workspace.refit.reindexing import reindex_records
from claimsift.workspace.refit.rescoring import RescoringJob
from claimsift.workspace.transfer_log import log_lookup_tables
lazy from claimsift.workspace.export import ProgressCallback
lazy from claimsift.workspace.writer import WorkspaceWriter

_DEFAULT_PARSE_OPTIONS = ParseOptions()


class RefitResult(NamedTuple):
    """What a refit did. `changed_roles` has the new role of each added or changed column."""

    record_count: int
    open_case_count: int
    reviewed_case_count: int
    changed_roles: dict[str, Role]
    is_learner_discarded: bool


class AutomaticRefit(NamedTuple):
    stop: int  # fit as if only the records below this number had arrived, then process the rest
    first_new_number: int  # the first record of the running ingestion
    inferred_columns: Sequence[str]  # the columns whose roles are inferred again


def refit_workspace(
    workspace: WorkspaceWriter,
    actor: str,
    *,
    role_overrides: Mapping[str, Role] | None = None,
    formats: Mapping[str, str] | None = None,
    fields: FieldOverrides | None = None,
    claim_totals: ClaimTotals | None = None,
    joins: Sequence[LookupTable] = (),
    add_columns: bool = False,
    dropped_columns: Sequence[str] = (),
    automatic: AutomaticRefit | None = None,
    parse_options: ParseOptions = _DEFAULT_PARSE_OPTIONS,
    progress: ProgressCallback = lambda stage, fraction: None,
) -> RefitResult:
    """Rebuild the detector, the latest results and the open cases from the stored records.

    It joins the open transaction, if any, and never loads the old model file. Verdicts, reviewed
    cases, the audit trail and each record's first result are kept. A learner trained by
    `claimsift train` is discarded, because its inputs were the old detector's signals. If no record
    is stored, the workspace becomes unfitted, and its next input is a first fit.

    Parameters
    ----------
    role_overrides
        New roles, by column. Other columns keep theirs.
    formats
        Date orders and decimal marks with which to parse these columns' raw cells again.
    fields
        All the claim fields that the user sets. The default is those of the fit.
    claim_totals
        Replaces `Roles.claim_totals`.
    joins
        Lookup tables to join to the stored records. Each replaces a kept table if it has all of
        that table's columns, and is otherwise added.
    add_columns
        Whether to infer a role for each stored column that has none.
    dropped_columns
        Optional columns that lose their role.
    automatic
        Set only by a young workspace that refits itself during an ingestion.
    parse_options
        The formats for ambiguous cells in the columns that become numbers or dates.
    """
    with workspace.begin_refit() as (connection, state):
        fitted, settings = state.fitted_roles, stored_settings.read_settings(connection)
        is_trained = bool(settings.get("detector", {}).get("maturity", {}).get("rests_on"))
        if not (record_count := batches.count_records(connection)[0]):
            if role_overrides or joins or fields not in (None, fitted.fields):
                raise InputError("No record is stored. Give the roles or tables to the next scan.")
            state.log_event(connection, "refit", {"records": 0, "roles": {}}, actor)
            state.discard_fit(connection)
            return RefitResult(0, 0, 0, {}, is_trained)

        stop, first_new_number, inferred_names = automatic or AutomaticRefit(
            state.record_count, state.record_count, ()
        )
        batch_writer.merge_small_batches(connection, 0)
        roles, overrides = fitted, dict(role_overrides or {})
        lookup_tables = merge_lookup_tables(workspace.lookup_tables, joins)
        if overrides or joins or add_columns or inferred_names or fields is not None:
            table, joined_names = role_selection.sample_table(connection, fitted, joins, stop)
            overrides = role_selection.match_overrides(overrides, table.columns)
            fields, overrides = role_selection.resolve_fields(
                fitted.fields if fields is None else fields, overrides, fitted, table.columns
            )
            inferred_names = list(match_columns(inferred_names, table.columns))
            if add_columns:
                excluded_names = [*fitted.by_column, *state.growth.omitted_columns]
                inferred_names += role_selection.find_new_columns(table.columns, excluded_names)
            # A replaced lookup table may have brought further columns.
            lookup_names = {
                name
                for join in workspace.lookup_tables
                for name in (*join.frame.columns, *join.coverage_columns)
            }
            joined_names += [
                name
                for name in (*inferred_names, *overrides)
                if name in lookup_names and name not in fitted.by_column
            ]
            roles = role_selection.select_roles(
                table, joined_names, fitted, overrides, inferred_names, fields
            )
        if claim_totals:
            roles = roles.replace(claim_totals=claim_totals)
        if dropped_columns:
            roles = _drop_optional_columns(roles, dropped_columns)
        if formats:
            roles = Roles.from_state(roles.to_state() | {"spellings": {**roles.formats, **formats}})
        roles = update_case_formats(connection, roles, stop)
        # This precedes any change to `state`, so that a caller can recover from its errors.
        roles, versions = reindex_records(
            connection, fitted, roles, joins, parse_options, partial(progress, "Reading records")
        )

        if joins:
            workspace.set_lookup_tables(lookup_tables, keep_replaced=False)
            log_lookup_tables(connection, joins, actor)
        changed_roles = {
            name: role
            for name, role in roles.by_column.items()
            if fitted.by_column.get(name) is not role
        }
        detail = {"records": record_count, "roles": changed_roles}
        state.log_event(connection, "refit", detail, actor)
        detector = Detector(settings["budget"], roles=roles, min_amount=settings.get("min_amount"))
        RescoringJob(
            connection, detector, roles, versions, state.last_event, stop, first_new_number
        ).run(partial(progress, "Scoring"))
        state.replace_fit(connection, detector)
        state.growth.record_refit(
            connection, state.growth.unscored_columns if add_columns else roles.by_column
        )
        workspace.add_explicit_columns(overrides)
        if detector.pipeline.feedback.ensemble is not None:
            workspace.rerank_cases()
    # Leaving `begin_refit` closes cases and folds others into findings, so the count follows it.
    with workspace.begin_transaction() as connection:
        counts = cases.count_by_verdict(connection)
    open_count, reviewed_count = counts.pop("open"), sum(counts.values())
    return RefitResult(record_count, open_count, reviewed_count, changed_roles, is_trained)


def _drop_optional_columns(roles: Roles, names: Sequence[str]) -> Roles:
    by_column = {name: role for name, role in roles.by_column.items() if name not in names}
    return roles.replace(
        by_column=by_column,
        formats={name: text for name, text in roles.formats.items() if name not in names},
        optional=[name for name in roles.optional_columns if name not in names],
        fields=retain_fields(roles.fields, by_column),
    )
