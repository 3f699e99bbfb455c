"""Time an investigator's workflow through the library, the command line and HTTP."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import read_text
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.scan import CLAIMSIFT_COMMAND
from benchmarks.timing import print_table, run_command
from claimsift import Workspace, simulate_claim_lines
from claimsift.evaluation.simulator.professional.reference_files import build_reference_files
from tests.server_harness import ServerProcess

# A held-out seed: no default was tuned on its claims.
SEED = 2027
LATER_LINE_COUNT, VERDICT_COUNT, SAMPLE_SIZE = 1000, 100, 30
PROVIDER_COLUMN, MEMBER_COLUMN = "ProviderID", "MemberID"


class Workflow:
    """The input files for `line_count` simulated lines, and the steps through each interface."""

    def __init__(self, directory: Path, line_count: int) -> None:
        self.directory = directory
        simulation = simulate_claim_lines(line_count + LATER_LINE_COUNT, SEED)
        lines = simulation.lines
        lines[:line_count].write_csv(directory / "lines.csv")
        lines[line_count:].write_csv(directory / "later.csv")
        simulation.members.write_csv(directory / "members.csv")
        build_reference_files(simulation)["mue"].write_csv(directory / "mue.csv")
        self.rules = read_text("claimsift.evaluation.simulator.professional", "rules.toml")
        (directory / "rules.toml").write_text(self.rules)
        self.provider = lines[PROVIDER_COLUMN].mode().sort()[0]
        self.member = lines[MEMBER_COLUMN][0]
        self.verdicts = pl.DataFrame()

    def time_library(self) -> dict[str, float]:
        """Also keep the scanned workspace for the server, and choose the verdicts."""
        seconds, directory = {}, self.directory
        run_step = partial(time_step, seconds)
        with Workspace.open(directory / "library") as workspace:
            scan = partial(workspace.scan_files, join=[directory / "members.csv"])
            run_step("Scan", scan, directory / "lines.csv")
            shutil.copytree(directory / "library", directory / "http")
            run_step("1,000 more lines", workspace.scan_files, directory / "later.csv")
            run_step("Status", workspace.get_status)
            cases = run_step("Cases", workspace.get_cases).drop_nulls("LineNumber")
            ids = (cases["ClaimID"] + "#" + cases["LineNumber"].cast(pl.String))[:VERDICT_COUNT]
            verdicts = np.resize(["anomalous", "normal"], len(ids))
            self.verdicts = pl.DataFrame({"id": ids, "verdict": verdicts})
            self.verdicts.write_csv(directory / "verdicts.csv")
            run_step("Rank providers", workspace.rank_entities, PROVIDER_COLUMN)
            run_step("100 verdicts", workspace.add_verdicts, directory / "verdicts.csv")
            run_step("Rescore", workspace.rescore_records)
            run_step("Similar records", workspace.find_similar_records, ids[0])
            run_step("Test rules", workspace.backtest_rules, directory / "rules.toml")
            run_step("Apply rules", workspace.apply_rules, directory / "rules.toml")
            run_step(
                "Add unit limits", workspace.add_reference_tables, "mue", directory / "mue.csv"
            )
            run_step("All records", workspace.get_records)
        return seconds

    def time_commands(self) -> dict[str, float]:
        directory = self.directory
        steps = {
            "Scan": ["scan", directory / "lines.csv", "--join", directory / "members.csv"],
            "1,000 more lines": ["scan", directory / "later.csv"],
            "Status": ["status"],
            "Cases": ["export", directory / "cases.csv"],
            "Rank providers": ["rank", PROVIDER_COLUMN],
            "100 verdicts": ["verdicts", directory / "verdicts.csv"],
            "Rescore": ["rescore"],
            "Similar records": ["rescore", "--like", self.verdicts["id"][0]],
            "Test rules": ["rules", "test", directory / "rules.toml"],
            "Apply rules": ["rules", "apply", directory / "rules.toml"],
            "Add unit limits": ["reference", "add", "mue", directory / "mue.csv"],
            "All records": ["export", "--all", directory / "records.parquet"],
            "Create an investigation": ["investigation", "create", "--provider", self.provider],
            "Draw its sample": ["investigation", "sample", 1, "--size", SAMPLE_SIZE],
            "Write its packet": ["investigation", "export", 1, "--out", directory / "packet.zip"],
            "Erase a member": ["erase", MEMBER_COLUMN, self.member, "--yes"],
            "Back up": ["backup", directory / "backup.zip"],
            "Refit": ["refit", "--yes"],
        }
        workspace_arguments = ["--workspace", directory / "commands"]
        return {
            name: run_command([*CLAIMSIFT_COMMAND, *arguments, *workspace_arguments])[0]
            for name, arguments in steps.items()
        }

    def time_requests(self) -> dict[str, float]:
        later_lines = pl.read_csv(self.directory / "later.csv", infer_schema=False).to_dicts()
        limits = {"file": ("mue.csv", (self.directory / "mue.csv").read_bytes())}
        erasure = {"column": MEMBER_COLUMN, "values": [self.member]}
        steps = {
            "1,000 more lines": ("POST records", {"json": later_lines}),
            "Status": ("GET status", {}),
            "Cases": ("GET cases", {}),
            "Rank providers": ("GET ranking", {"params": {"column": PROVIDER_COLUMN}}),
            "100 verdicts": ("POST verdicts", {"json": self.verdicts.to_dicts()}),
            "Rescore": ("POST rescore", {}),
            "Similar records": ("GET similar", {"params": {"id": self.verdicts["id"][0]}}),
            "Test rules": ("POST rules/test", {"json": {"text": self.rules}}),
            "Apply rules": ("POST rules", {"json": {"text": self.rules}}),
            "Add unit limits": (
                "POST reference-tables",
                {"data": {"kind": "mue"}, "files": limits},
            ),
            "Create an investigation": (
                "POST investigations",
                {"json": {"providers": [self.provider]}},
            ),
            "Draw its sample": ("POST investigations/1/sample", {"json": {"size": SAMPLE_SIZE}}),
            "Write its packet": ("GET investigations/1/packet", {}),
            "Erase a member": ("POST erasures", {"json": erasure}),
        }
        seconds = {}
        with ServerProcess(self.directory / "http") as server:
            client = server.create_client()
            for name, (route, arguments) in steps.items():
                method, path = route.split()
                response = client.request(method, f"/v1/{path}", timeout=600, **arguments)
                seconds[name] = response.raise_for_status().elapsed.total_seconds()
        return seconds


def time_step[Result](
    seconds: dict[str, float], name: str, function: Callable[..., Result], *arguments: object
) -> Result:
    start = time.perf_counter()
    result = function(*arguments)
    seconds[name] = time.perf_counter() - start
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, nargs="+", default=[10_000, 1_000_000])
    columns = {}
    for index, line_count in enumerate(parser.parse_args().lines):
        # The system's temporary directory may be a tmpfs, which would hide disk costs.
        with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as directory:
            if index == 0:
                # Load the library's modules and kernels, which the commands' times include.
                Path(directory, "warm-up").mkdir()
                Workflow(Path(directory, "warm-up"), 10_000).time_library()
            workflow = Workflow(Path(directory), line_count)
            columns[f"Library, {line_count:,}"] = workflow.time_library()
            columns[f"Command, {line_count:,}"] = step_seconds = workflow.time_commands()
            columns[f"HTTP, {line_count:,}"] = workflow.time_requests()
    print_table(
        ["Seconds", *columns],
        (
            [name, *(f"{times[name]:.2f}" if name in times else "" for times in columns.values())]
            for name in step_seconds
        ),
    )


if __name__ == "__main__":
    main()
