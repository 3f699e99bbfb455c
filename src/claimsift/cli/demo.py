"""`claimsift demo`."""

from pathlib import Path
from typing import Annotated
lazy from importlib.resources import read_text

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.scan import scan_and_report
from claimsift.cli.serve import PortOption, run_server
from claimsift.errors import WorkspaceError
lazy from claimsift.evaluation.simulator.professional.reference_files import build_reference_files
lazy from claimsift.evaluation.simulator.professional.simulation import simulate_claim_lines
lazy from claimsift.io.input_file import ReadOptions
lazy from claimsift.io.reference_files import read_reference_file
lazy from claimsift.io.write import write_table
lazy from claimsift.workspace.analyst_rules.versions import (
    RuleSetUpdate,
    apply_rules,
    get_rule_version,
)
lazy from claimsift.workspace.reference_tables import add_reference_tables
lazy from claimsift.workspace.scan import ScanOptions
lazy from claimsift.workspace.writer import WorkspaceWriter

# Separate from the default workspace, so that simulated claims never mix with real ones.
DEMO_WORKSPACE = Path("claimsift-demo")


def run_demo(
    workspace: options.WorkspaceOption = DEMO_WORKSPACE,
    claims: Annotated[
        int,
        typer.Option(
            metavar="N", min=1000, max=1_000_000, help="How many claim lines to simulate."
        ),
    ] = 110_000,
    top: options.TopOption = 10,
    port: PortOption = None,
    no_serve: Annotated[bool, typer.Option("--no-serve", help="Stop after the scan.")] = False,
) -> None:
    """Simulate claims with some abuse among them, scan them and serve the queue."""
    data_directory = workspace / "simulated"
    claims_file = data_directory / f"claims-{claims}.csv"
    members_file = data_directory / "members.csv"
    simulation = simulate_claim_lines(claims, seed=0)
    with WorkspaceWriter(workspace) as writer:
        if writer.roles is not None and not (
            claims_file.exists() and writer.roles.by_column.keys() >= set(simulation.lines.columns)
        ):
            raise WorkspaceError(
                f"{workspace} holds other records. Give the demo a new --workspace."
            )
        data_directory.mkdir(mode=0o700, exist_ok=True)
        write_table(simulation.members, members_file)
        write_table(simulation.lines, claims_file)
        tables = []
        for kind, content in build_reference_files(simulation).items():
            write_table(content, path := data_directory / f"invented-{kind}.csv")
            tables.append(read_reference_file(kind, path, ReadOptions()))
        add_reference_tables(writer, tables, options.get_actor())
        # Running the demo again retains the rules that the user has edited.
        if not get_rule_version(writer.reader).version:
            text = read_text("claimsift.evaluation.simulator.professional", "rules.toml")
            (data_directory / "rules.toml").write_text(text)
            apply_rules(writer, RuleSetUpdate(text), options.get_actor())
    providers = simulation.provider_truth
    terminal_output.print_paragraph(
        f"Simulated a year of {claims:,} claim lines from {providers.height:,} providers, "
        f"{providers['scheme'].count():,} of them in schemes that the detector is not told about. "
        "No real person is in them, and the codes, rules and reference tables are invented."
    )
    typer.echo()
    scan_options = ScanOptions([claims_file], options.get_actor(), lookup_paths=[members_file])
    scan_and_report(scan_options, workspace, database_url=None, case_limit=top, as_json=False)
    if not no_serve:
        typer.echo()
        run_server(workspace, port, token_name="demo")
