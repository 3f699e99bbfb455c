"""Run every speed benchmark of docs/performance.md in sequence. Use an idle machine."""

import subprocess
import sys

from benchmarks import datasets


def main() -> None:
    data_arguments = ["--data", str(datasets.build_argument_parser(__doc__).parse_args().data)]
    for module, *options in (
        ["scan", *data_arguments],
        ["scan", *data_arguments, "--rows", "1000000", "10000000", "--no-peer"],
        ["scan_lines"],
        ["erasure", *data_arguments],
        ["one_record", *data_arguments],
        ["features"],
        ["profiles", "--only", "speed"],
        ["edits"],
        ["edits", *data_arguments],
        ["rescore", "--only", "speed", "--rows", "1000000"],
        ["x12"],
        ["fhir"],
        ["tables", *data_arguments],
        ["forest", *data_arguments],
        ["learner", *data_arguments],
        ["screen", *data_arguments],
        ["genes", *data_arguments, "--only", "speed"],
        ["genes", *data_arguments, "--only", "scale"],
        ["server"],
        ["server", "--verdicts"],
        ["verdicts"],
        ["pages"],
        ["backfill"],
        ["memory"],
    ):
        print(f"## {module}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *options], check=True)


if __name__ == "__main__":
    main()
