"""The recomputation of a hit group's reason. Its scenario is a workspace with one rule."""

import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from claimsift.store import profiles
from claimsift.workspace.rule_hits.active_checks import CheckLoader
from claimsift.workspace.writer import WorkspaceWriter
from tests.backfill.harness import BackfillHarness
from tests.claim_factory import make_claims
from tests.reasons.registry import register_recomputation, register_scenario
from tests.workspace.toy_checks import EXCLUDED


class GroupContext(NamedTuple):
    rows: list
    index: str  # the provider


@register_recomputation("rule_hit_group")
def recompute_hit_group(reason, context):
    line_count = sum(row["Provider"] == context.index for row in context.rows)
    return {"rule": "excluded", "line_count": line_count}


@register_scenario
def generate_hit_groups():
    claims = make_claims(200)
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(CheckLoader, "load_checks", return_value=[EXCLUDED]),
    ):
        harness = BackfillHarness(Path(directory))
        harness.scan_frame(claims)
        with (
            WorkspaceWriter(harness.workspace_path) as writer,
            writer.begin_transaction() as connection,
        ):
            groups = profiles.read_findings(connection, ~profiles.IS_FROM_PROFILE)
    for stored in groups:
        yield stored.finding.reasons[0], GroupContext(claims.to_dicts(), stored.finding.value)
