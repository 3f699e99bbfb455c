from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.claim_factory import make_claim


def test_id_with_nul_is_found_and_differs_from_its_prefix(
    scan_tables, history, workspace_directory, database_url
):
    ids = ["X\0Y", "X"]
    scan_tables(history[:600], url=database_url)
    with WorkspaceWriter(workspace_directory, database_url) as workspace:
        rows = [make_claim(ids[0], 100, Paid=9e5), make_claim(ids[1], 100)]
        assert workspace.add_records(rows, "api")["id"].to_list() == ids
        assert workspace.reader.find_numbers([*ids, "X\0Z"]).tolist() == [600, 601, -1]
        # The queue shows the stored id, which a reviewer's verdict sends back.
        [case_id] = workspace.reader.get_cases().filter(record_number=600)["id"]
        workspace.add_verdicts([Verdict(case_id, "anomalous")], "ann")
        assert workspace.reader.get_verdict_history(600)[0]["verdict"] == "anomalous"
