from claimsift.store import batches
from tests.server_harness import to_json_records


def test_posted_record_is_readable_after_merging_with_the_scanned_batch(
    create_site, create_fitted_workspace, database_url, history, later, tmp_path
):
    site = create_site(create_fitted_workspace(tmp_path / "workspace", database_url))
    [result] = site.post("/v1/records", "submit", json=to_json_records(later.head(1))).json()
    site.post("/v1/verdicts", json=[{"id": history["ClaimID"][0], "verdict": "normal"}])
    site.run_on_writer(lambda workspace: workspace.save_checkpoint())
    with site.reader.database.begin_read() as connection:
        assert batches.get_batch_ranges(connection, 0, 1500) == [(0, 1501)]
    for record_id, number in ((history["ClaimID"][-1], 1499), (result["id"], 1500)):
        [version] = site.get(f"/v1/records/{record_id}").json()["versions"]
        assert (version["number"], version["record"]["ClaimID"]) == (number, record_id)
    assert version["score"] == result["score"]
