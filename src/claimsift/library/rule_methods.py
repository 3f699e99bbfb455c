"""The methods of the public `Workspace` for analysts' rules and reference tables."""

import os
import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import date
from pathlib import Path
from typing import Any, Literal

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.library import arguments
from claimsift.library.arguments import PathArgument
from claimsift.parsing.string_conversion import to_text
from claimsift.schema.reference_kinds import CareSetting, ReferenceKind
from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.io.list_files import read_list_file
lazy from claimsift.io.reference_files import read_reference_file
lazy from claimsift.workspace import reference_tables
lazy from claimsift.workspace.analyst_rules import backtest, versions
lazy from claimsift.workspace.writer import WorkspaceWriter

ListArguments = Mapping[str, PathArgument | Iterable[object] | None]


class RuleMethods:
    """A mixin of `Workspace`, with the equivalents of `claimsift rules` and `reference`."""

    path: Path
    actor: str

    def backtest_rules(
        self, path: PathArgument, lists: ListArguments | None = None
    ) -> dict[str, Any]:
        """Return the result of `claimsift rules test --json`. See `apply_rules`."""
        with self._open_reader() as reader:
            return backtest.backtest_rules(reader, _read_update(path, lists or {}))

    def apply_rules(self, path: PathArgument, lists: ListArguments | None = None) -> dict[str, Any]:
        """Replace the active rules, and return the `version` and its `changes`.

        Parameters
        ----------
        path : str or path-like
            A TOML file of all the rules.
        lists : mapping, optional
            By name, the file or the values of a list to upload, or None to remove it.
        """
        update = _read_update(path, lists or {})
        with self._open_writer(may_create=True) as writer:
            return versions.apply_rules(writer, update, self.actor)

    def get_rules(self) -> dict[str, Any]:
        """Return the active rules and all versions, as `claimsift rules list --json` does."""
        if not WorkspaceDirectory(self.path).has_store:
            return versions.describe_rules(None)
        with self._open_reader() as reader:
            return versions.describe_rules(reader)

    def add_reference_tables(
        self,
        kind: str,
        *paths: PathArgument | Iterable[PathArgument],
        effective: date | str | None = None,
        setting: Literal["practitioner", "hospital", "dme", "all"] | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
    ) -> list[dict[str, Any]]:
        """Load tables, as `claimsift reference add` does with the options of these names.

        Return each one's entry of `list_reference_tables`, with `is_new`. A note on the lines
        that it applies to is also a warning.
        """
        if kind not in ReferenceKind:
            raise InputError(f"`kind` must be one of {', '.join(ReferenceKind)}, got {kind!r}.")
        if setting is not None and setting not in CareSetting:
            raise InputError(f"`setting` must be one of {', '.join(CareSetting)}, got {setting!r}.")
        if not (files := [file for item in paths for file in arguments.to_paths(item)]):
            raise InputError("`paths` must name at least one file.")
        tables = [
            read_reference_file(
                ReferenceKind(kind),
                file,
                ReadOptions(encoding, decimal=decimal, sheet=sheet),
                setting=CareSetting(setting) if setting else None,
                effective_date=arguments.parse_date("effective", effective),
            )
            for file in files
        ]
        with self._open_writer(may_create=True) as writer:
            added_tables = reference_tables.add_reference_tables(writer, tables, self.actor)
        for note in dict.fromkeys(n for added in added_tables for n in added.summary["notes"]):
            warnings.warn(note, stacklevel=2)
        return [summary | {"is_new": is_new} for summary, is_new in added_tables]

    def list_reference_tables(self) -> list[dict[str, Any]]:
        """Return the entries of `claimsift reference list --json`, oldest first."""
        if not WorkspaceDirectory(self.path).has_store:
            return []
        with self._open_reader() as reader:
            return reference_tables.list_reference_tables(reader)

    def remove_reference_table(self, table_id: int) -> dict[str, Any]:
        """Remove a table and the hits that depend on it. Return its entry."""
        with self._open_reader(), self._open_writer(may_create=True) as writer:
            return reference_tables.remove_reference_table(writer, table_id, self.actor)

    def _open_reader(self) -> AbstractContextManager[WorkspaceReader]:
        raise NotImplementedError

    def _open_writer(self, may_create: bool = False) -> AbstractContextManager[WorkspaceWriter]:
        raise NotImplementedError


def _read_update(path: PathArgument, lists: ListArguments) -> versions.RuleSetUpdate:
    values: dict[str, list[str] | None] = {}
    for name, items in lists.items():
        if isinstance(items, str | os.PathLike):
            values[name] = read_list_file(arguments.to_paths(items)[0], name)
        else:
            values[name] = None if items is None else list(map(to_text, items))
    return versions.RuleSetUpdate.from_file(arguments.to_paths(path)[0], values)
