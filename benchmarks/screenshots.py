"""Take the README's screenshots, of simulated claims with verdicts from the simulator's truth."""

import argparse
import io
import tempfile
from pathlib import Path

import polars as pl
from PIL import Image

from claimsift.evaluation.simulator.professional.simulation import simulate_claim_lines
from claimsift.store import cases, schema
from claimsift.workspace.scan import ScanOptions, scan_files
from claimsift.workspace.verdicts import Verdict
from claimsift.workspace.writer import WorkspaceWriter
from tests.chromium import launch_chromium
from tests.server_harness import ServerProcess

LINES_PER_FILE, REVIEWS_PER_FILE = 22_000, 60
VIEWPORT = {"width": 1320, "height": 840}


def build_workspace(directory: Path) -> Path:
    """Scan the demo's lines in several files, and review the top line cases between scans."""
    simulation = simulate_claim_lines(seed=0)
    abusive_lines = simulation.line_truth.filter(pl.col("scheme").is_not_null())
    abusive_ids = set(abusive_lines.select(pl.format("{}#{}", "ClaimID", "LineNumber")).to_series())
    simulation.members.write_csv(members_path := directory / "members.csv")
    with WorkspaceWriter(directory / "workspace") as workspace:
        for index, chunk in enumerate(simulation.lines.iter_slices(LINES_PER_FILE)):
            if index:
                is_unfolded = schema.cases.c.finding_number.is_(None)
                top = workspace.reader.get_cases(cases.OPEN, is_unfolded, limit=REVIEWS_PER_FILE)
                verdicts = [
                    Verdict(line_id, cases.ANOMALOUS if line_id in abusive_ids else cases.NORMAL)
                    for line_id in top["id"]
                ]
                workspace.add_verdicts(verdicts, "simulator")
                workspace.rerank_cases()
            chunk.write_csv(file := directory / f"claims-{index + 1:02}.csv")
            scan_files(workspace, ScanOptions([file], "simulator", lookup_paths=[members_path]))
    return directory / "workspace"


def save_screenshot(png_bytes: bytes, path: Path) -> None:
    """Save as a palette PNG, which is a third of the size."""
    Image.open(io.BytesIO(png_bytes)).convert("RGB").quantize(
        method=Image.Quantize.MAXCOVERAGE
    ).save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("docs/images"))
    output_directory = parser.parse_args().out
    with (
        tempfile.TemporaryDirectory() as directory,
        ServerProcess(build_workspace(Path(directory))) as server,
        launch_chromium() as browser,
    ):
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(server.get_sign_in_url("review", "reviewer"))
        save_screenshot(page.screenshot(), output_directory / "queue.png")
        page.goto(f"{server.url}/?kind=duplicate&search=day,+Paid&order=amount")
        page.locator("[data-opens-row]").first.click()
        page.wait_for_selector("#record")
        save_screenshot(page.screenshot(), output_directory / "case.png")
        page.goto(f"{server.url}/?kind=finding&search=modifier")
        page.locator("[data-row] a.plain").first.click()
        page.wait_for_selector("#code-mix")
        save_screenshot(page.screenshot(), output_directory / "provider.png")
        page.goto(f"{server.url}/health")
        save_screenshot(page.screenshot(), output_directory / "health.png")


if __name__ == "__main__":
    main()
