import numpy as np
import polars as pl

from claimsift.queries.read_model_cache import ReadModelCache
from claimsift.workspace.removal.erasure import erase_records
from claimsift.workspace.verdicts import Verdict
from tests.claim_factory import make_claim


def assert_read_models_equal(actual, expected):
    assert actual.cases.equals(expected.cases)
    np.testing.assert_array_equal(actual.is_current, expected.is_current)
    for name, values in expected.columns.items():
        np.testing.assert_array_equal(actual.columns[name], values)
    for name, (hashes, counts) in expected.entity_counts.items():
        np.testing.assert_array_equal(
            np.repeat(*actual.entity_counts[name]), np.repeat(hashes, counts)
        )


def test_incremental_update_equals_full_load(workspace, later):
    cache, rng = ReadModelCache(workspace.reader), np.random.default_rng(0)
    cache.get_snapshot()
    for step, chunk in enumerate(later.iter_slices(60)):
        workspace.add_records(chunk.to_dicts() if step % 2 else chunk, "api")
        flagged_ids = workspace.reader.get_cases()["id"].sample(3, seed=step)
        workspace.add_verdicts(
            [
                Verdict(record_id, rng.choice(["anomalous", "normal", "unsure", None]))
                for record_id in (*flagged_ids, chunk["ClaimID"][0])
            ],
            "reviewer",
        )
        if step % 3 == 0:
            workspace.add_records(
                [make_claim(flagged_ids[0], 200 + step, Provider=f"P-new{step}")],
                "api",
                accept_corrections=True,
            )
        assert_read_models_equal(
            cache.get_snapshot(), ReadModelCache(workspace.reader).get_snapshot()
        )


def test_erased_member_is_removed_from_read_model(workspace, history):
    cache, member = ReadModelCache(workspace.reader), history["Member"][0]
    cache.get_snapshot()
    erase_records(workspace, "Member", [member], "admin")
    read_model = cache.get_snapshot()
    retained = history.filter(pl.col("Member") != member)
    assert np.count_nonzero(read_model.is_current) == len(retained)
    assert np.count_nonzero(read_model.columns["Paid"]) == len(retained)
