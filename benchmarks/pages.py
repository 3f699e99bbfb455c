"""Latency of each review page on a large workspace of simulated claims, over loopback HTTP."""

import argparse
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from html import unescape
from pathlib import Path

import httpx
import numpy as np
import polars as pl

from benchmarks.timing import print_table
from claimsift.evaluation.simulator.stream import ClaimStream, simulate_claims
from claimsift.io.write import TableWriter
from claimsift.store import cases
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.server_harness import ServerProcess

VERDICT_COUNT, VERDICT_BATCH_SIZE = 1000, 50
NEW_RECORD_COUNT = 100


def build_workspace(directory: Path, record_count: int, budget: float) -> None:
    stream = ClaimStream(record_count)
    abusive_ids: set[str] = set()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        WorkspaceWriter(directory) as workspace,
    ):
        claims_path = Path(temporary_directory, "claims.parquet")
        members_path = Path(temporary_directory, "members.parquet")
        stream.members.write_parquet(members_path)
        with TableWriter(claims_path) as writer:
            for chunk, truth in stream:
                writer.write(chunk)
                abusive_ids.update(truth.filter(pl.col("scheme").is_not_null())["ClaimID"])
        scan_files(
            workspace,
            ScanOptions([claims_path], "simulator", lookup_paths=[members_path], budget=budget),
        )
        top_cases = workspace.reader.get_cases(cases.OPEN, limit=VERDICT_COUNT)
        for chunk in top_cases.iter_slices(VERDICT_BATCH_SIZE):
            verdicts = [
                Verdict(claim_id, cases.ANOMALOUS if claim_id in abusive_ids else cases.NORMAL)
                for claim_id in chunk["id"]
            ]
            workspace.add_verdicts(verdicts, "simulator")


def time_pages(client: httpx.Client, round_index: int) -> Iterator[tuple[str, float]]:
    """Yield each page's name and latency in ms. `round_index` selects the cases and entities."""
    latencies_ms = {}

    def load_page(name: str, url: str, **form: object) -> str:
        start = time.perf_counter()
        response = client.post(url, data=form) if form else client.get(url)
        latencies_ms[name] = 1000 * (time.perf_counter() - start)
        return response.headers["location"] if form else response.raise_for_status().text

    def select_row_link(page: str) -> str:
        links = re.findall(r'href="([^"]+)" data-opens-row', page)
        return unescape(links[round_index % len(links)])

    queue = load_page("Queue", "/")
    new_claims = simulate_claims(NEW_RECORD_COUNT, seed=round_index).claims
    new_claims = new_claims.with_columns(pl.col("ClaimID") + f"-{time.time_ns()}")
    headers = {"Content-Type": "application/json"}
    client.post("/v1/records", content=new_claims.write_json(), headers=headers).raise_for_status()
    load_page(f"Queue, after {NEW_RECORD_COUNT} new records", "/")
    load_page("Queue, page 50", "/?page=50")
    queue_by_amount = load_page("Queue by money at stake", "/?order=amount")
    load_page("Queue, words in the reasons", "/?search=median+procedure")
    load_page("Queue, an id", f"/?search=C{1 + round_index * 97:09}")
    load_page("Queue, three filters", "/?kind=high+for+peers&least=50&since=2022-06-01")
    load_page("Case", select_row_link(queue))
    load_page("Case, of the largest", select_row_link(queue_by_amount))
    load_page("Case with a duplicate", select_row_link(client.get("/?kind=duplicate").text))
    for name in ("Provider", "Member"):
        load_page(name, select_row_link(load_page(f"{name}s, ranked", f"/ranking?column={name}ID")))
    if "data-opens-row" in (groups := load_page("Suspect groups", "/groups")):
        load_page("A suspect group", select_row_link(groups))
    for name in ("Health", "Audit", "Files"):
        load_page(name, f"/{name.lower()}")
    next_case = client.get(load_page("Next case", "/next", note="")).text
    subject_number = re.findall(r'name="number" value="(\d+)"', next_case)[0]
    last_seen_event = re.findall(r'name="seen" value="(\d+)"', queue)[0]
    redirect_url = load_page(
        "A verdict",
        "/verdicts",
        number=subject_number,
        verdict="normal",
        seen=last_seen_event,
        then="next",
    )
    load_page("The case after a verdict", redirect_url)
    load_page("Undo", "/undo", event=redirect_url.rpartition("=")[2])
    yield from latencies_ms.items()


def benchmark_pages(directory: Path, round_count: int) -> None:
    with WorkspaceReader.open(directory) as reader:
        status = reader.get_status()
    latencies_ms = defaultdict(list)
    with ServerProcess(directory) as server:
        client, start = server.create_client(), time.perf_counter()
        client.get("/?search=first").raise_for_status()
        first_page_seconds = time.perf_counter() - start
        for round_index in range(round_count):
            for name, milliseconds in time_pages(client, round_index):
                latencies_ms[name].append(milliseconds)
    print(f"{status['records']:,} records and {sum(status['cases'].values()):,} cases.")
    print(f"The first page came {first_page_seconds:.1f} s after the server began to listen.\n")
    rows = (
        [name, *(f"{value:.0f}" for value in (samples[0], np.median(samples), max(samples)))]
        for name, samples in latencies_ms.items()
    )
    print_table(["Page", "First, ms", "Median, ms", "Slowest, ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5_000_000)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--workspace", type=Path, help="Built if it is missing, and kept.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.workspace or Path(temporary_directory, "workspace")
        if not directory.exists():
            build_workspace(directory, options.records, options.cases / options.records)
        benchmark_pages(directory, options.rounds)


if __name__ == "__main__":
    main()
