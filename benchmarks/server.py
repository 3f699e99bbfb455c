"""Scoring over HTTP with durable writes, compared with an empty FastAPI handler.

python -m benchmarks.server [--database URL | --pairs COUNT | --verdicts]
"""

import argparse
import io
import json
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.http_load import build_request, send_requests
from benchmarks.server_edits import compare_with_pairs
from benchmarks.timing import print_table
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.server.api.records_route import ARROW_MEDIA_TYPE
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.writer import WorkspaceWriter
from tests.server_harness import ServerProcess

COLUMN_COUNT, HISTORY_ROW_COUNT, ROUND_COUNT = 30, 50_000, 3
SINGLE_REQUEST_COUNT, BATCH_SIZE, BATCH_COUNT, VERDICT_COUNT = 8_000, 1000, 32, 200

EMPTY_HANDLER_SCRIPT = """
import socket, sys, uvicorn
from fastapi import FastAPI, Response

app = FastAPI()

@app.post("/v1/records")
async def empty():
    return Response()

config = uvicorn.Config(app, log_level="error", access_log=False, server_header=False)
uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def simulate_wide_claims(row_count):
    """Return claims joined with their members, padded to `COLUMN_COUNT` with modifier codes."""
    claims, members, _ = simulate_claims(row_count)
    claims = claims.join(members, on="MemberID", maintain_order="left")
    codes = np.random.default_rng(0).zipf(1.5, (COLUMN_COUNT - claims.width, row_count)) % 40
    return claims.with_columns(
        ("M" + pl.Series(column).cast(pl.String)).alias(f"Modifier{index}")
        for index, column in enumerate(codes, 1)
    )


@contextmanager
def start_empty_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", EMPTY_HANDLER_SCRIPT, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.terminate()


def build_json_requests(claims, token, batch_size):
    return [
        build_request(token, batch.write_json().encode())
        for batch in claims.iter_slices(batch_size)
    ]


def build_single_requests(claims, token, with_idempotency_key=False):
    rows = json.loads(claims.write_json())
    header_lists = [
        [f"Idempotency-Key: {row['ClaimID']}"] if with_idempotency_key else [] for row in rows
    ]
    return [
        build_request(token, json.dumps([row]).encode(), *headers)
        for row, headers in zip(rows, header_lists, strict=True)
    ]


def build_arrow_requests(claims, token):
    requests = []
    for batch in claims.iter_slices(BATCH_SIZE):
        buffer = io.BytesIO()
        batch.write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
        headers = f"Content-Type: {ARROW_MEDIA_TYPE}", f"Accept: {ARROW_MEDIA_TYPE}"
        requests.append(build_request(token, buffer.getvalue(), *headers))
    return requests


def submit_verdicts(client):
    """Submit verdicts of both classes, so that the supervised models affect every score."""
    top_cases = client.get(f"/v1/cases?limit={VERDICT_COUNT}").json()
    verdict_values = cycle(["anomalous", "normal"])
    verdicts = [{"id": case["id"], "verdict": next(verdict_values)} for case in top_cases]
    client.post("/v1/verdicts", json=verdicts).raise_for_status()


def measure_throughput(server, empty_server_url, claims):
    """Return each scenario's records per second by round, and its request latencies."""
    token, sent_count = server.get_token("submit"), 0
    rates: dict[str, list[float]] = {}
    latencies: dict[str, list[float]] = {}

    def take_claims(row_count):
        nonlocal sent_count
        sent_count += row_count
        return claims[sent_count - row_count : sent_count]

    def time_requests(name, url, requests, batch_size):
        seconds, request_latencies = send_requests(url, requests)
        rates.setdefault(name, []).append(batch_size * len(requests) / seconds)
        latencies.setdefault(name, []).extend(request_latencies)

    warm_up_requests = build_single_requests(take_claims(500), token)
    send_requests(empty_server_url, warm_up_requests)
    send_requests(
        server.url,
        warm_up_requests
        + build_json_requests(take_claims(500), token, 500)
        + build_arrow_requests(take_claims(500), token),
    )
    for _ in range(ROUND_COUNT):
        singles = build_single_requests(take_claims(SINGLE_REQUEST_COUNT), token)
        time_requests("Empty FastAPI handler", empty_server_url, singles, 1)
        time_requests("Single records", server.url, singles, 1)
        keyed_requests = build_single_requests(
            take_claims(SINGLE_REQUEST_COUNT), token, with_idempotency_key=True
        )
        time_requests("Single records with an Idempotency-Key", server.url, keyed_requests, 1)
        batches = build_json_requests(take_claims(BATCH_SIZE * BATCH_COUNT), token, BATCH_SIZE)
        time_requests("Batches of 1,000, JSON", server.url, batches, BATCH_SIZE)
        time_requests(
            "Batches of 1,000, Arrow",
            server.url,
            build_arrow_requests(take_claims(BATCH_SIZE * BATCH_COUNT), token),
            BATCH_SIZE,
        )
    submit_verdicts(server.create_client())
    for _ in range(ROUND_COUNT):
        time_requests(
            f"Single records after {VERDICT_COUNT} verdicts",
            server.url,
            build_single_requests(take_claims(SINGLE_REQUEST_COUNT), token),
            1,
        )
    stored_count = server.create_client().get("/v1/status").json()["records"]
    assert stored_count == HISTORY_ROW_COUNT + sent_count, (
        f"{stored_count} records are stored, not {HISTORY_ROW_COUNT + sent_count}"
    )
    return rates, latencies


def compare_acknowledgements(server, claims):
    """Print the latencies of single records and single verdicts, in rounds on one connection."""
    token, client = server.get_token("admin"), server.create_client()
    submit_verdicts(client)
    latencies: dict[str, list[float]] = {"One record": [], "One verdict": []}
    next_case_latencies = []
    for chunk in claims[: ROUND_COUNT * VERDICT_COUNT].iter_slices(VERDICT_COUNT):
        top_cases = client.get(f"/v1/cases?limit={VERDICT_COUNT}").json()
        bodies = [
            json.dumps([{"id": case["id"], "verdict": verdict}]).encode()
            for case, verdict in zip(top_cases, cycle(["anomalous", "normal"]), strict=False)
        ]
        record_requests = build_single_requests(chunk, token)
        verdict_requests = [build_request(token, body, path="/v1/verdicts") for body in bodies]
        latencies["One record"].extend(send_requests(server.url, record_requests, 1)[1])
        latencies["One verdict"].extend(send_requests(server.url, verdict_requests, 1)[1])
        next_case_latencies.append(client.get("/v1/cases?limit=1").elapsed.total_seconds())
    latencies["The next case, after verdicts"] = next_case_latencies
    record_median = np.median(latencies["One record"])
    rows = [
        [
            name,
            *(f"{1000 * function(values):,.1f}" for function in (np.median, np.mean)),
            f"{np.median(values) / record_median:.1f}x",
        ]
        for name, values in latencies.items()
    ]
    print_table(["Request", "Median, ms", "Mean, ms", "To one record"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", help="The URL of an empty PostgreSQL database.")
    parser.add_argument("--pairs", type=int, help="Compare with this many procedure pairs loaded.")
    parser.add_argument("--verdicts", action="store_true", help="Time single verdicts instead.")
    options = parser.parse_args()
    if options.pairs:
        compare_with_pairs(options.pairs)
        return
    claims = simulate_wide_claims(
        HISTORY_ROW_COUNT
        + 1500
        + ROUND_COUNT * (3 * SINGLE_REQUEST_COUNT + 2 * BATCH_SIZE * BATCH_COUNT)
    )
    # The system's temporary directory may be a tmpfs, which would hide disk costs.
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as temporary_directory:
        history_path = Path(temporary_directory, "history.parquet")
        directory = Path(temporary_directory, "workspace")
        claims[:HISTORY_ROW_COUNT].write_parquet(history_path)
        with WorkspaceWriter(directory, options.database) as workspace:
            scan_files(workspace, ScanOptions([history_path], "benchmark"))
        if options.verdicts:
            with ServerProcess(directory) as server:
                compare_acknowledgements(server, claims[HISTORY_ROW_COUNT:])
            return
        with start_empty_server() as empty_server_url, ServerProcess(directory) as server:
            rates, latencies = measure_throughput(
                server, empty_server_url, claims[HISTORY_ROW_COUNT:]
            )
    baseline_rate = np.median(rates["Empty FastAPI handler"])
    rows = [
        [
            name,
            f"{np.median(round_rates):,.0f}",
            f"{np.median(round_rates) / baseline_rate:.2f}x",
            *(f"{1000 * latency:,.1f}" for latency in np.quantile(latencies[name], [0.5, 0.99])),
        ]
        for name, round_rates in rates.items()
    ]
    print_table(["Path", "Records/s", "To the empty handler", "Median, ms", "p99, ms"], rows)


if __name__ == "__main__":
    main()
