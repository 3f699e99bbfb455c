import subprocess
import sys

import pytest

from claimsift import Detector
from tests.claim_factory import make_claims

# Prints the outcome of each call in a child, before and after the parent has used Polars.
FORK_SCRIPT = """
import json, os, signal, sys
from pathlib import Path
from claimsift import ClaimsiftError, Detector

detector, rows = Detector.load(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())

def call_in_child(method):
    if not os.fork():
        signal.alarm(120)
        try:
            print(len(method(rows)), flush=True)
        except ClaimsiftError as error:
            print("refused" if "spawn" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()

call_in_child(detector.score)
detector.score(rows)
for method in (detector.score, detector.process, detector.fit, detector.fit_score):
    call_in_child(method)
print(len(detector.score(rows)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_forked_child_scores_or_raises_instead_of_hanging(tmp_path):
    claims, paths = make_claims(500), [tmp_path / "model.npz", tmp_path / "claims.json"]
    Detector().fit(claims).save(paths[0])
    claims.write_json(paths[1])
    output = subprocess.check_output([sys.executable, "-c", FORK_SCRIPT, *paths], text=True)
    assert output.split() == ["500", *["refused"] * 4, "500"]
