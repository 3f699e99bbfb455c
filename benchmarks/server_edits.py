"""Single records over HTTP with a table of procedure pairs, against the same without one."""

import json
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.edits_sql import build_sql_lines, invent_tables, thin_table, write_pair_files
from benchmarks.http_load import build_request, send_requests
from benchmarks.timing import print_table
from claimsift import simulate_claim_lines
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import ReferenceKind
from claimsift.workspace.reference_tables import add_reference_tables
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.server_harness import ServerProcess

HISTORY_LINE_COUNT, ROUND_COUNT, REQUEST_COUNT = 50_000, 7, 1000
CONNECTION_COUNTS = (1, 16)


def prepare_workspaces(directory, lines, history_count, pair_count):
    """Scan the first lines into the workspaces `plain` and `pairs`, and add the table to one."""
    lines[:history_count].write_parquet(history_path := directory / "history.parquet")
    with WorkspaceWriter(directory / "plain") as workspace:
        scan_files(workspace, ScanOptions([history_path], "benchmark"))
        schema = workspace.reader.get_claim_schema()
    pairs = invent_tables(build_sql_lines(lines, schema), pair_count, seed=0)["ptp"]
    paths = write_pair_files(thin_table(pairs, lines[schema.procedure]), directory)
    with WorkspaceWriter(shutil.copytree(directory / "plain", directory / "pairs")) as workspace:
        tables = [read_reference_file(ReferenceKind.PTP, path, ReadOptions()) for path in paths]
        add_reference_tables(workspace, tables, "benchmark")


def compare_with_pairs(pair_count):
    """Send the same lines to both servers in alternating rounds, and print the median rates."""
    sent_count = (ROUND_COUNT + 1) * REQUEST_COUNT * len(CONNECTION_COUNTS)
    lines = simulate_claim_lines(HISTORY_LINE_COUNT + sent_count, seed=0).lines
    slices, rows = lines[HISTORY_LINE_COUNT:].iter_slices(REQUEST_COUNT), []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(".benchmark", dir=".")))
        prepare_workspaces(directory, lines, HISTORY_LINE_COUNT, pair_count)
        servers = [stack.enter_context(ServerProcess(directory / n)) for n in ("plain", "pairs")]

        def time_round(connection_count):
            bodies = [json.dumps([row]).encode() for row in json.loads(next(slices).write_json())]
            for server in servers:
                requests = [build_request(server.get_token("submit"), body) for body in bodies]
                yield len(bodies) / send_requests(server.url, requests, connection_count)[0]

        for count in CONNECTION_COUNTS:
            rates = [[*time_round(count)] for _ in range(ROUND_COUNT + 1)]
            plain, checked = np.median(rates[1:], axis=0)
            rows.append([count, f"{plain:,.0f}", f"{checked:,.0f}", f"{plain / checked - 1:.0%}"])
        status = servers[1].create_client().get("/v1/status").json()
    print_table(["Connections", "Records/s", f"With {pair_count:,} pairs", "Slower by"], rows)
    print(f"The table hits {status['rule_hits']['ptp'] / status['records']:.1%} of the lines.")
