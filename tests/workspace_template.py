"""A workspace that is scanned once on each database, and copied for each test."""

import shutil

from sqlalchemy import make_url

from claimsift.workspace.directory import WorkspaceDirectory
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.databases import create_postgres_database


class WorkspaceTemplate:
    """A workspace that has scanned the file `path`. Its directories are created beside it."""

    def __init__(self, path):
        self.path = path
        self._postgres_name = None

    def get_sqlite_directory(self):
        directory = self.path.with_name("sqlite")
        return directory if directory.exists() else self._scan_file(directory, None)

    def copy_to(self, directory, url=None):
        """Copy the workspace to `directory`, and its store over the empty database `url`."""
        if url is None:
            return shutil.copytree(self.get_sqlite_directory(), directory)
        parsed_url, template_directory = make_url(url), self.path.with_name("postgres")
        socket = parsed_url.query["host"]
        if self._postgres_name is None:
            template_url = create_postgres_database(socket)
            self._scan_file(template_directory, template_url)
            self._postgres_name = make_url(template_url).database
        create_postgres_database(socket, parsed_url.database, self._postgres_name)
        shutil.copytree(template_directory, directory)
        WorkspaceDirectory(directory).database_url_path.write_text(url)
        return directory

    def _scan_file(self, directory, url):
        with WorkspaceWriter(directory, url) as workspace:
            scan_files(workspace, ScanOptions([self.path], "analyst"))
        return directory
