"""Comparing a request's records with the workspace's, as a scan compares a file's."""

import re
from pathlib import Path

import polars as pl

from claimsift.errors import InputError
from claimsift.io.history_check import HistoryCheck
from claimsift.io.input_file import InputFile, ReadOptions
from claimsift.records.records import Records
from claimsift.schema.roles import Roles
from claimsift.workspace.history_sample import read_history_sample
from claimsift.workspace.writer import WorkspaceWriter


class RequestCheck:
    """Keeps one `HistoryCheck` for many requests. Use it on the writer thread."""

    def __init__(self, workspace: WorkspaceWriter) -> None:
        self._workspace = workspace
        self._check = HistoryCheck(pl.DataFrame())
        # The workspace's roles and next record number when the history was read.
        self._roles: Roles | None = None
        self._next_number = 0

    def check_records(self, records: Records, options: ReadOptions) -> None:
        """Raise InputError if the `records` of one request contradict the stored ones."""
        workspace = self._workspace
        if workspace.roles is not self._roles or workspace.next_number > 2 * self._next_number:
            self._load_history()
        try:
            self._check.check_records(records, InputFile(Path(), options))
        except InputError as error:
            if workspace.next_number == self._next_number:
                raise InputError(_rename_options(str(error))) from None
            # Only the current history is grounds for a refusal.
            self._load_history()
            self.check_records(records, options)

    def _load_history(self) -> None:
        workspace = self._workspace
        with workspace.begin_transaction() as connection:
            self._check = HistoryCheck(read_history_sample(connection), checks_gaps=False)
        self._roles, self._next_number = workspace.roles, workspace.next_number


def _rename_options(message: str) -> str:
    """Replace the command line's options in `message` by their query parameters."""
    return re.sub(r"add --(read-as|missing) ", lambda m: f"add ?{m[1].replace('-', '_')}=", message)
