import json
import os
import shutil
import subprocess
import sys

import pytest

from claimsift.runtime import jit

CALLEE_SOURCE = """
from claimsift.runtime.jit import jit_inline

@jit_inline
def add_constant(value):
    return value + {}
"""
CALLER_SOURCE = """
import json, sys
from claimsift.runtime.jit import jit_kernel
from claimsift.signals.nested.callee import add_constant

@jit_kernel
def scale_sum(value):
    return 10 * add_constant(value)

print(json.dumps([scale_sum(1), len(scale_sum.stats.cache_hits), "scipy.linalg" in sys.modules]))
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Run a kernel whose callee, in a nested subpackage, adds `constant`."""
    package = tmp_path / "claimsift"
    (package / "runtime").mkdir(parents=True)
    (package / "signals" / "nested").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "runtime")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER_SOURCE)

    def run_with_constant(constant, **variables):
        (package / "signals" / "nested" / "callee.py").write_text(CALLEE_SOURCE.format(constant))
        command = [sys.executable, "-B", "-c", "import claimsift.caller"]
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    return run_with_constant


def test_changing_a_callee_in_a_nested_package_invalidates_the_cache(run_kernel):
    assert run_kernel(1)[:2] == [20, 0]
    assert run_kernel(2)[:2] == [30, 0]


def test_cached_kernel_loads_without_importing_the_compiler(run_kernel):
    run_kernel(1)
    assert run_kernel(1) == [20, 1, False]


def test_corrupt_cache_files_are_replaced(run_kernel, tmp_path):
    run_kernel(1)
    [caller_index] = tmp_path.glob("cache/*/caller*.nbi")
    [callee_data] = tmp_path.glob("cache/*/callee*.nbc")
    caller_index.write_bytes(b"")
    callee_data.write_bytes(callee_data.read_bytes()[:100])
    assert run_kernel(1)[:2] == [20, 0]
    assert run_kernel(1)[:2] == [20, 1]


def test_kernel_runs_without_a_writable_cache_directory(run_kernel, tmp_path, capfd):
    # A file in place of each directory also stops root, unlike permissions.
    for path in ("cache", "claimsift/__pycache__", "claimsift/signals/nested/__pycache__"):
        (tmp_path / path).touch()
    cache_directory = str(tmp_path / "cache")
    assert run_kernel(1, HOME=cache_directory, XDG_CACHE_HOME=cache_directory)[:2] == [20, 0]
    assert capfd.readouterr().err.count("Set NUMBA_CACHE_DIR") == 1
