"""Running a `claimsift` command in this process, which saves seconds of imports each time."""

import contextlib
import io
import sys
from subprocess import CompletedProcess
from unittest.mock import patch

from claimsift.cli.app import main


def run_in_process(*arguments, working_directory=".", stdin_text=""):
    """Return the exit code and the output as text, as `subprocess.run` would."""
    argv = ["claimsift", *map(str, arguments)]
    stdin = io.TextIOWrapper(io.BytesIO(stdin_text.encode()), "utf-8")
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    exit_code = 0
    with (
        contextlib.chdir(working_directory),
        patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr),
    ):
        try:
            main()
        except SystemExit as error:
            exit_code = error.code
    output = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    return CompletedProcess(argv, exit_code, *output)
