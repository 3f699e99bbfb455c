"""`claimsift verdicts` with 100 rows, in a large workspace against a small one.

python -m benchmarks.verdicts [--records COUNT] [--cache DIR]
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl

from benchmarks.timing import print_table
from claimsift import simulate_claims
from claimsift.store import cases
from claimsift.workspace.reader import WorkspaceReader
from tests.server_harness import COMMAND

SMALL_RECORD_COUNT, VERDICT_COUNT, ROUND_COUNT = 100_000, 100, 3


def time_command(*arguments):
    start = perf_counter()
    subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


def create_workspace(directory, record_count):
    claims_path = directory.with_suffix(".parquet")
    simulate_claims(record_count).claims.write_parquet(claims_path)
    time_command("scan", claims_path, "--workspace", directory)
    claims_path.unlink()
    return directory


def prepare_workspace(directory, record_count, cache):
    """Create a workspace at `directory`, or copy the one that an earlier run left in `cache`."""
    if cache is None:
        return create_workspace(directory, record_count)
    if (cached := cache / str(record_count)).exists():
        return shutil.copytree(cached, directory)
    shutil.copytree(create_workspace(directory, record_count), cached)
    return directory


def time_verdicts(directory):
    """Return the seconds to import verdicts of both classes on the top open cases."""
    with WorkspaceReader.open(directory) as reader:
        ids = reader.get_cases(cases.OPEN, limit=VERDICT_COUNT)["id"]
    verdicts = list(islice(cycle(["anomalous", "normal"]), len(ids)))
    pl.DataFrame({"id": ids, "verdict": verdicts}).write_csv(path := directory.with_suffix(".csv"))
    return time_command("verdicts", path, "--workspace", directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="The large record count.")
    parser.add_argument("--cache", type=Path, help="Where to keep the workspaces for later runs.")
    arguments = parser.parse_args()
    record_counts = SMALL_RECORD_COUNT, arguments.records
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=".") as parent:
        directories = [
            prepare_workspace(Path(parent, name), count, arguments.cache)
            for name, count in zip(("small", "large"), record_counts, strict=True)
        ]
        # Otherwise the first commit would wait for the copies to reach the disk.
        os.sync()
        times = np.median([[*map(time_verdicts, directories)] for _ in range(ROUND_COUNT)], axis=0)
    rows = [
        [f"{count:,}", f"{seconds:.1f}", f"{seconds / times[0]:.1f}x"]
        for count, seconds in zip(record_counts, times, strict=True)
    ]
    print_table(["Records", "Seconds", "To the small workspace"], rows)


if __name__ == "__main__":
    main()
