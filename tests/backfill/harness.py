"""An input directory, an output directory and a workspace for backfill tests."""

import polars as pl

from claimsift.backfill.job import BackfillOptions, run_backfill
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter


class BackfillHarness:
    def __init__(self, directory):
        self.directory = directory
        self.input_directory = directory / "input"
        self.output_directory = directory / "output"
        self.workspace_path = directory / "workspace"
        self.input_directory.mkdir()

    def scan_frame(self, frame, **scan_options):
        input_path, output_path = self.directory / "scan.csv", self.directory / "scan.parquet"
        frame.write_csv(input_path)
        with WorkspaceWriter(self.workspace_path) as workspace:
            scan_files(workspace, ScanOptions([input_path], "analyst", output_path, **scan_options))
        return pl.read_parquet(output_path)

    def write_input_files(self, *frames):
        """Replace the input by one file for each frame, alternating CSV and Parquet."""
        for path in self.input_directory.iterdir():
            path.unlink()
        for index, frame in enumerate(frames):
            if index % 2:
                frame.write_parquet(self.input_directory / f"claims-{index}.parquet")
            else:
                frame.write_csv(self.input_directory / f"claims-{index}.csv")

    def run_backfill(
        self,
        runner=None,
        progress=lambda stage, fraction: None,
        learn=False,
        database_url=None,
        **scan_options,
    ):
        """Return the output table, and set `self.report`."""
        scan = ScanOptions([self.input_directory], "analyst", self.output_directory, **scan_options)
        options = BackfillOptions(scan, self.workspace_path, database_url, learn)
        self.report = run_backfill(options, runner, progress)
        return pl.read_parquet(self.output_directory)

    def get_status(self):
        with WorkspaceWriter(self.workspace_path) as workspace:
            return workspace.reader.get_status()


def copy_row(frame, row_index, **overrides):
    """Return one row of `frame`, with the columns in `overrides` set to other values."""
    return frame[row_index].with_columns(
        pl.lit(value).cast(frame.schema[name]).alias(name) for name, value in overrides.items()
    )


def get_reasons(output, claim_id):
    """Return the reasons of the last row that has `claim_id`."""
    return output.filter(ClaimID=claim_id)["reasons"][-1].to_list()
