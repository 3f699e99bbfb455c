"""Kill a loaded server at random times, and compare its store with an uninterrupted run.

python -m benchmarks.kills [--kills 50] [--database URL]
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
import numpy as np

from benchmarks.timing import print_table
from claimsift.evaluation.simulator.stream import simulate_claims
from claimsift.store import cases
from claimsift.store.events import get_events_after
from claimsift.workspace.reader import WorkspaceReader
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.server_harness import ServerProcess

HISTORY_ROW_COUNT, LATER_ROW_COUNT, RECORDS_PER_KILL = 3000, 500, 6000
SENDER_COUNT = 6
REQUEST_SIZES = [1] * 20 + [5, 40, 200]
FAULTS = (
    "Records lost or stored twice",
    "Verdicts lost or stored twice",
    "Answers unlike the unbroken run's",
    "Later answers unlike the unbroken run's",
)


class RetryingClients:
    """Clients that retry every unacknowledged request.

    A third of the requests have an idempotency key and no record ids.
    """

    def __init__(self, rows, rng):
        self.unsent_requests: deque[tuple[list, dict]] = deque()
        self.failed_requests: deque[tuple[list, dict]] = deque()
        self.unreviewed_ids: deque[str] = deque()
        self.acknowledged_records, self.acknowledged_verdicts = [], []
        self.retry_count = 0
        self._rng = rng
        start = 0
        for key in count():
            if not (batch := rows[start : (start := start + rng.choice(REQUEST_SIZES))]):
                break
            batch = batch if key % 3 else [row | {"ClaimID": None} for row in batch]
            self.unsent_requests.append((batch, {} if key % 3 else {"Idempotency-Key": str(key)}))
        self._pending_verdict = None

    def send_records(self, client):
        while request := _pop_or_none(self.failed_requests) or _pop_or_none(self.unsent_requests):
            rows, headers = request
            try:
                response = client.post("/v1/records", json=rows, headers=headers)
            except httpx.TransportError:
                self.failed_requests.append(request)
                return
            self.acknowledged_records += zip(rows, response.raise_for_status().json(), strict=True)
            self.unreviewed_ids.append(response.json()[0]["id"])

    def send_verdicts(self, client, is_server_running):
        while self._pending_verdict or is_server_running():
            if not self._pending_verdict and (record_id := _pop_or_none(self.unreviewed_ids)):
                self._pending_verdict = {
                    "id": record_id,
                    "verdict": self._rng.choice(cases.VERDICTS),
                }
            if self._pending_verdict:
                try:
                    client.post("/v1/verdicts", json=[self._pending_verdict]).raise_for_status()
                except httpx.TransportError:
                    return
                self.acknowledged_verdicts.append(self._pending_verdict)
                self._pending_verdict = None
            time.sleep(0.1)


def _pop_or_none(queue):
    try:
        return queue.popleft()
    except IndexError:
        return None


def run_kill_test(directory, kill_count, database_url=None, seed=0):
    """Return counts of kills, acknowledgements and retries, and of each of `FAULTS`."""
    rng = random.Random(seed)
    row_count = HISTORY_ROW_COUNT + kill_count * RECORDS_PER_KILL + LATER_ROW_COUNT
    claims = simulate_claims(row_count, seed).claims
    claims[:HISTORY_ROW_COUNT].write_csv(directory / "history.csv")
    rows = json.loads(claims[HISTORY_ROW_COUNT:].write_json())
    for name, database in (("killed", database_url), ("reference", None)):
        with WorkspaceWriter(directory / name, database) as workspace:
            scan_files(workspace, ScanOptions([directory / "history.csv"], "benchmark"))

    clients, token = RetryingClients(rows[:-LATER_ROW_COUNT], rng), None
    for kill_index in range(kill_count + 1):
        with (
            ServerProcess(directory / "killed") as server,
            ThreadPoolExecutor(SENDER_COUNT + 1) as pool,
        ):
            token = token or server.get_token()
            http_clients = [server.create_client(None) for _ in range(SENDER_COUNT + 1)]
            for http_client in http_clients:
                http_client.headers["Authorization"] = f"Bearer {token}"
            clients.retry_count += len(clients.failed_requests)
            if kill_index == kill_count:
                clients.unsent_requests.clear()
                clients.send_records(http_clients[0])
                clients.send_verdicts(http_clients[0], lambda: False)
                response = http_clients[0].post("/v1/records", json=rows[-LATER_ROW_COUNT:])
                later_results = response.raise_for_status().json()
                break
            senders = [
                pool.submit(clients.send_records, http_client) for http_client in http_clients[1:]
            ]
            is_server_running = lambda process=server.process: process.poll() is None  # noqa: E731
            senders.append(pool.submit(clients.send_verdicts, http_clients[0], is_server_running))
            time.sleep(rng.uniform(0.1, 1.6))
            server.process.kill()
            for sender in senders:
                sender.result()
    activity_counts = {
        "Kills": kill_count,
        "Records acknowledged": len(clients.acknowledged_records),
        "Verdicts acknowledged": len(clients.acknowledged_verdicts),
        "Requests cut off and sent again": clients.retry_count,
    }
    fault_counts = _count_faults(directory, clients, rows[-LATER_ROW_COUNT:], later_results)
    return activity_counts | dict(zip(FAULTS, fault_counts, strict=True))


def _count_faults(directory, clients, later_rows, later_results):
    """Count each of `FAULTS` against a replay of the clients' rows in the server's order."""
    with (
        WorkspaceReader.open(directory / "killed") as reader,
        reader.database.begin_read() as connection,
    ):
        numbers = reader.find_numbers([result["id"] for _, result in clients.acknowledged_records])
        record_counts_by_event = {
            event.number: event.record_count for event in get_events_after(connection, 0)
        }
        history = cases.get_verdict_history(connection)
        stored_count = reader.get_status()["records"] - HISTORY_ROW_COUNT - LATER_ROW_COUNT
    distinct_count = len(np.unique(numbers[numbers >= 0]))
    sent_verdicts, stored_verdicts = (
        Counter((verdict["id"], verdict["verdict"]) for verdict in verdicts)
        for verdicts in (clients.acknowledged_verdicts, history)
    )
    ordered = [clients.acknowledged_records[index] for index in np.argsort(numbers)]
    expected: list[dict] = []
    with WorkspaceWriter(directory / "reference") as workspace, workspace.begin_transaction():

        def score_rows(rows):
            return (
                workspace.add_records(rows, "benchmark").drop("number").to_dicts() if rows else []
            )

        for entry in history:
            stop = record_counts_by_event[entry["event"]] - HISTORY_ROW_COUNT
            preceding = ordered[len(expected) : stop]
            expected += score_rows([row for row, _ in preceding])
            workspace.add_verdicts([Verdict(entry["id"], entry["verdict"])], "benchmark")
        expected += score_rows([row for row, _ in ordered[len(expected) :]])
        expected_later = score_rows(later_rows)
    return (
        abs(len(numbers) - distinct_count) + abs(stored_count - distinct_count),
        ((sent_verdicts - stored_verdicts) + (stored_verdicts - sent_verdicts)).total(),
        sum(
            result != expected_result
            for (_, result), expected_result in zip(ordered, expected, strict=True)
        ),
        sum(
            result != expected_result
            for result, expected_result in zip(later_results, expected_later, strict=True)
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--database", help="The URL of an empty PostgreSQL database.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        counts = run_kill_test(
            Path(temporary_directory), arguments.kills, arguments.database, arguments.seed
        )
    print_table(["", "Count"], [[name, f"{value:,}"] for name, value in counts.items()])
    raise SystemExit(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    main()
