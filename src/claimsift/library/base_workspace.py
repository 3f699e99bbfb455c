"""The part of the public `Workspace` that takes no lock: opening it, and reading."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, Literal, Self

import polars as pl

from claimsift.detector.minimum_amount import check_min_amount
from claimsift.errors import InputError, WorkspaceError
from claimsift.io.write import concat_tables
from claimsift.library import arguments
from claimsift.library.arguments import PARAMETERS, CaseOrder, PathArgument, VerdictFilter
from claimsift.runtime.fork_detection import check_polars_pool
from claimsift.runtime.python_arguments import parse_path, rename_options_in_errors
from claimsift.runtime.user_name import get_user_name
from claimsift.workspace import export
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.queries import entity_ranking
lazy from claimsift.queries.case_queue import CaseFilter, list_all_matches
lazy from claimsift.queries.read_model_cache import ReadModelCache
lazy from claimsift.workspace.finding_cases import find_finding


class BaseWorkspace:
    """The base of `Workspace`, which documents the parameters and adds the methods that write."""

    def __init__(
        self, path: PathArgument, *, actor: str | None = None, database: str | None = None
    ) -> None:
        arguments.check_strings(actor=actor, database=database)
        self.path = parse_path("path", path).absolute()
        self.actor = actor or get_user_name("python")
        self._database_url, self._is_closed = database, False
        with rename_options_in_errors(PARAMETERS):
            WorkspaceDirectory(self.path).check_contents()

    @classmethod
    def open(
        cls,
        path: PathArgument = "claimsift-data",
        *,
        actor: str | None = None,
        database: str | None = None,
    ) -> Self:
        """Return the workspace at `path`. The class documents the parameters."""
        return cls(path, actor=actor, database=database)

    def close(self) -> None:
        """Reject further calls. Every change is already committed."""
        self._is_closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Workspace({str(self.path)!r}, actor={self.actor!r})"

    def get_cases(
        self,
        verdict: VerdictFilter = "any",
        *,
        order: CaseOrder = "priority",
        search: str | None = None,
        signal: str | None = None,
        rule: str | None = None,
        min_amount: float | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        column: str | None = None,
        value: object = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        """Return the cases as `claimsift export` writes them. The audit trail records an export.

        Parameters
        ----------
        verdict : {"any", "open", "anomalous", "normal", "unsure"}, default="any"
        order : {"priority", "expected_loss", "amount", "received"}, default="priority"
        search : str, optional
            Part of an id or a reason, or a whole member, provider or procedure.
        signal : str, optional
            The signal family of one of the reasons, such as "duplicate", or "finding".
        rule : str, optional
            The name of an active rule that hits or suppresses the cases.
        min_amount : float, optional
        since, until : date or str, optional
            Inclusive bounds on the service date.
        column, value : str, optional
            A column of members or providers, and the one whose cases to return.
        limit : int, optional
            The maximum number of cases.
        """
        arguments.check_choice("verdict", verdict, VerdictFilter)
        arguments.check_choice("order", order, CaseOrder)
        arguments.check_strings(search=search, signal=signal, rule=rule, column=column)
        check_min_amount(min_amount)
        entity_value = "" if value is None else str(value)
        if bool(column) != bool(entity_value):
            raise InputError("`column` and `value` select a member or provider together.")
        rows = arguments.parse_limit("limit", limit)
        filters = CaseFilter(
            state="all" if verdict == "any" else verdict,
            order="score" if order == "priority" else order,
            search=(search or "").strip(),
            family=(signal or "").replace("_", " "),
            rule=rule or "",
            min_amount=min_amount,
            since=arguments.parse_date("since", since),
            until=arguments.parse_date("until", until),
            entity_column=column or "",
            entity_value=entity_value,
        )
        with self._open_reader() as reader:
            numbers = list_all_matches(reader, ReadModelCache(reader).get_snapshot(), filters)
            cases = export.build_case_table(reader, numbers[rows])
            name = export.name_case_export(len(cases), numbers[rows])
            export.audit_export(reader, name, len(cases), self.actor)
        return cases

    def get_records(self, *, finding: str | None = None) -> pl.DataFrame:
        """Return the current records with their results, as `claimsift export --all` writes them.

        Parameters
        ----------
        finding : str, optional
            The id of a finding, to return only the lines behind it.
        """
        arguments.check_strings(finding=finding)
        with self._open_reader() as reader:
            numbers = None
            if finding is not None:
                if (stored := find_finding(reader, finding)) is None:
                    raise InputError(f"No finding has the id {finding!r}.")
                numbers = stored.finding.record_numbers.tolist()
            tables = [table.lazy() for table in export.iter_record_tables(reader, numbers)]
            records = concat_tables(tables or [pl.LazyFrame()]).collect()
            export.audit_export(reader, "records", len(records), self.actor)
        return records

    def get_status(self) -> dict[str, Any]:
        """Return the counts, settings and detector status of `claimsift status --json`."""
        with self._open_reader() as reader:
            return reader.get_status()

    def rank_entities(
        self, column: str, by: Literal["score", "excess", "cases"] = "score", top: int | None = None
    ) -> pl.DataFrame:
        """Return the rows of `claimsift rank --json`, highest first.

        Parameters
        ----------
        column : str
            The column of providers, members or the like.
        by : {"score", "excess", "cases"}, default="score"
            Order by all the evidence, by excess amount, or by the rate of cases.
        top : int, optional
            The maximum number of rows.
        """
        arguments.check_strings(column=column)
        arguments.check_choice("by", by, entity_ranking.RankOrder)
        rows = arguments.parse_limit("top", top)
        with self._open_reader() as reader:
            return entity_ranking.load_ranking(reader, column, by).describe_rows(rows)

    @contextmanager
    def _open_reader(self) -> Iterator[WorkspaceReader]:
        self._check_usable()
        with rename_options_in_errors(PARAMETERS), WorkspaceReader.open(self.path) as reader:
            yield reader

    def _check_usable(self) -> None:
        check_polars_pool()
        if self._is_closed:
            raise WorkspaceError(f"This Workspace is closed. Open {self.path} again.")
