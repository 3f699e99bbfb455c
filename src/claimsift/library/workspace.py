"""The public `Workspace`: the commands' functions, with Python arguments and Polars results."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from claimsift.detector.pandas_frames import convert_unnamed_index
from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.memory_table import MemoryTable
from claimsift.library import arguments
from claimsift.library.arguments import PARAMETERS, PathArgument, ScanArguments
from claimsift.library.base_workspace import BaseWorkspace
from claimsift.library.rule_methods import RuleMethods
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.runtime.python_arguments import parse_path, rename_options, rename_options_in_errors
from claimsift.runtime.temporary_directories import open_temporary_directory
from claimsift.workspace.deduplication import ID_COLUMN
lazy from claimsift.workspace import scan
lazy from claimsift.workspace.removal import retention
lazy from claimsift.workspace.rescoring.similar_records import find_similar_records
lazy from claimsift.workspace.verdict_import.import_reports import apply_outcomes, apply_verdicts
lazy from claimsift.workspace.verdict_import.outcome_files import read_outcomes
lazy from claimsift.workspace.verdict_import.verdict_files import read_verdicts
lazy from claimsift.workspace.writer import WorkspaceWriter


class Workspace(BaseWorkspace, RuleMethods):
    """A directory of scored records, cases and verdicts, shared with the commands and the server.

    It holds no lock or connection between calls. A method that reads sees the last commit, also
    beside a running server. A method that writes is one transaction, and raises `WorkspaceError`
    while a server or another command is writing.

    Parameters
    ----------
    path : str or path-like
        The workspace directory. The first scan creates it.
    actor : str, optional
        The name that the audit trail records. The default is the login name.
    database : str, optional
        The URL of a PostgreSQL database for a new workspace's store. The first scan saves it.

    Examples
    --------
    >>> with Workspace.open("claimsift-data") as workspace:  # doctest: +SKIP
    ...     workspace.scan_files("claims.csv")
    ...     workspace.add_verdicts(workspace.get_cases(limit=2), [1, 0])
    """

    def scan_files(
        self,
        *paths: PathArgument | Iterable[PathArgument],
        out: PathArgument | None = None,
        **options: Unpack[ScanArguments],
    ) -> pl.DataFrame:
        """Score and store files, as `claimsift scan` does. If one is invalid, none is stored.

        Parameters
        ----------
        *paths : str, path-like or iterable of them
            CSV, Parquet, xlsx, JSON Lines, X12 or FHIR files, in order.
        out : str or path-like, optional
            A file for every row with its score, flag and reasons.
        budget, min_amount : float, optional
            The fraction of records to flag, and the smallest amount. Both are remembered.
        rule : {"budget", "learner"}, default="budget"
        roles : mapping of str to str, or path, optional
            The roles of some columns, such as ``{"ClaimID": "id"}``, or a `roles.toml`.
        fields : mapping of str to str or list of str, optional
            The columns of some claim fields, such as ``{"member": "PatientID"}``.
        join, join_key : str or list of str, optional
            Files of members' or providers' columns, and their keys as ``COLUMN[=COLUMN]``.
        source : str, optional
            Where the files come from. Ids are unique within a source.
        accept_corrections : bool, default=False
            Whether rows may replace unrelated records that have their ids.
        encoding, dates, decimal, sheet : str, optional
            How to read the files, as in the command's options of those names.
        read_as, missing : mapping of str to str, optional
            By column: a format such as "cents", and the text or texts that stand for no value.

        Returns
        -------
        DataFrame
            A row for each file: `file`, the counts `rows`, `new`, `corrections`, `repeats` and
            `flagged`, and `notes` on how it was read.
        """
        if not (files := [file for item in paths for file in arguments.to_paths(item)]):
            raise InputError("`paths` must name at least one file.")
        scan_options = arguments.build_scan_options(files, self.actor, options)
        if out is not None:
            scan_options = replace(scan_options, output_path=parse_path("out", out))
        with self._open_writer(may_create=True) as writer:
            reports = _run_scan(writer, scan_options)
        rows = [report.to_json_object() for report in reports]
        return pl.DataFrame(rows, schema_overrides={"notes": pl.List(pl.String)})

    def scan_table(
        self, table: Any, name: str = "<table>", **options: Unpack[ScanArguments]
    ) -> pl.DataFrame:
        """Like `scan_files` for a table in memory. Return its rows as `out` would hold them.

        Each note on how it was read is a warning. A pandas index is kept in the first columns,
        named as by `reset_index`, unless it is the default one. Only a named index is scanned.

        Parameters
        ----------
        table : Polars, pandas or Arrow table, or list of dicts
        name : str, default="<table>"
            Its name in messages and in `claimsift submissions list`.
        **options
            As in `scan_files`.
        """
        arguments.check_strings(name=name)
        scan_options = arguments.build_scan_options([Path(name)], self.actor, options)
        batches = MemoryTable(convert_to_frame(table), name).open_batches(scan_options.read_options)
        with (
            self._open_writer(may_create=True) as writer,
            open_temporary_directory(".claimsift-", self.path, None) as directory,
        ):
            path = directory / "scored.parquet"
            scan_options = replace(scan_options, output_path=path, prefetched_reader=batches)
            [report] = _run_scan(writer, scan_options)
            scored = pl.read_parquet(path.read_bytes())
        notes = [*report.notes]
        if (index := convert_unnamed_index(table)) is not None:
            if len(index) == len(scored):
                scored = index.hstack(scored)
            else:
                notes.append("The result has other rows than `table`, so it lacks the index.")
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return scored

    def add_verdicts(
        self,
        subjects: Any,
        verdicts: Any = None,
        *,
        entity: str | None = None,
        id_column: str | None = None,
        verdict_column: str | None = None,
        source: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> dict[str, Any]:
        """Store and learn verdicts and re-rank the open cases, as `claimsift verdicts` does.

        A verdict is 1, True or "anomalous"; 0, False or "normal"; "unsure"; or "withdrawn". A
        missing one changes nothing. If any row is invalid, none is stored.

        Parameters
        ----------
        subjects : table, path, mapping or sequence
            A table or file with ids, verdicts and optionally notes; a mapping or pandas Series
            from id to verdict; or, with `verdicts`, ids or rows of `get_cases` or `rank_entities`.
        verdicts : verdict or sequence of them, optional
            One for all of `subjects`, or one for each.
        entity : str, optional
            A column of providers or members, if the ids are its values.
        id_column, verdict_column : str, optional
            The columns of a table or file, if their names are unusual.
        source : str, optional
            The source that the records were scanned under.
        encoding, sheet : str, optional
            How to read a file.

        Returns
        -------
        dict
            `taken`, the count of each verdict that was stored; the counts `changed`, `repeated`,
            `blank` and `reranked`; and `notes`.
        """
        arguments.check_strings(entity=entity, id_column=id_column, verdict_column=verdict_column)
        arguments.check_strings(source=source, encoding=encoding, sheet=sheet)
        table = arguments.build_verdict_table(
            subjects, verdicts, id_column or entity or ID_COLUMN, is_entity=entity is not None
        )
        verdict_column = verdict_column if verdicts is None else "verdict"
        with self._open_writer() as writer:
            read_arguments = table, ReadOptions(encoding, sheet=sheet)
            if entity is None:
                parsed = read_verdicts(writer, *read_arguments, id_column, verdict_column, source)
                return apply_verdicts(writer, parsed, self.actor)
            parsed = read_outcomes(
                writer.reader, *read_arguments, entity, id_column, verdict_column
            )
            return apply_outcomes(writer, entity, parsed, self.actor)

    def rescore_records(self, like: str | int | None = None) -> dict[str, Any]:
        """Open cases on stored records like the confirmed ones, as `claimsift rescore` does.

        Parameters
        ----------
        like : str or int, optional
            The id of a record, to open cases on those similar to it instead.

        Returns
        -------
        dict
            The counts `opened` and `closed`, `opened_ids`, and their net paid `opened_amount`.
        """
        with self._open_writer() as writer:
            if like is None:
                return writer.rescore_records(self.actor).to_dict()
            plan = find_similar_records(writer.reader, str(like)).plan
            return writer.apply_rescore(plan.with_actor(self.actor)).to_dict()

    def find_similar_records(self, record_id: str | int) -> dict[str, Any]:
        """Return the records like `record_id`, as `claimsift rescore --like` does.

        Returns
        -------
        dict
            Their `description`, `count` and `total_paid`, and `records` with `id` and `net_paid`.
        """
        with self._open_reader() as reader:
            return find_similar_records(reader, str(record_id)).to_dict()

    @contextmanager
    def _open_writer(self, may_create: bool = False) -> Iterator[WorkspaceWriter]:
        self._check_usable()
        if not may_create:
            with self._open_reader() as reader:
                reader.get_settings()
        with (
            rename_options_in_errors(PARAMETERS),
            WorkspaceWriter(self.path, self._database_url) as writer,
        ):
            yield writer


def _run_scan(writer: WorkspaceWriter, options: scan.ScanOptions) -> list[scan.FileReport]:
    reports = scan.scan_files(writer, options)
    retention.delete_expired(writer, options.actor)
    return [
        report._replace(notes=[rename_options(note, PARAMETERS) for note in report.notes])
        for report in reports
    ]
