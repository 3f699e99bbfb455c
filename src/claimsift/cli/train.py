"""`claimsift train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from claimsift.cli import options, terminal_output
from claimsift.cli.progress import announce_compilation, show_progress_bar
from claimsift.errors import InputError
lazy from claimsift.estimators.ftrl.maturity import MaturityMetric
lazy from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.scan import ScanOptions
lazy from claimsift.workspace.training import TrainingJob
lazy from claimsift.workspace.writer import WorkspaceWriter


def train_learner(
    file: Annotated[
        Path | None,
        typer.Argument(help="A labelled file. Without one: the verdicts, or the screen's labels."),
    ] = None,
    workspace: options.WorkspaceOption = options.DEFAULT_WORKSPACE,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The file's column of outcomes.")
    ] = None,
    screen: Annotated[
        bool, typer.Option("--screen", help="Use the screen's labels although there are verdicts.")
    ] = False,
    as_described: Annotated[
        bool,
        typer.Option("--as-described", help="Train the published form: adjacent pairs of values."),
    ] = False,
    level: Annotated[float, typer.Option(metavar="SHARE", help="The maturity to reach.")] = 0.8,
    rate_weight: Annotated[
        float, typer.Option(metavar="E", help="The weight of accuracy in maturity, against loss.")
    ] = 0.5,
    passes: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="The most passes over the records.")
    ] = 5,
    ids: options.IdOption = None,
    time: options.TimeOption = None,
    entity: options.EntityOption = None,
    ignore: options.IgnoreOption = None,
    field: options.FieldOption = None,
    encoding: options.EncodingOption = None,
    dates: options.DatesOption = None,
    decimal: options.DecimalOption = None,
    sheet: options.SheetOption = None,
    read_as: options.ReadAsOption = None,
    missing: options.MissingOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Train the learner until it is mature, for `scan --rule learner`."""
    options.require_files(file)
    if file is not None and screen:
        raise InputError("Give a labelled file or --screen, not both.")
    if file is None and label is not None:
        raise InputError("--label names a column of a labelled file: give that file too.")
    maturity, actor = MaturityMetric(rate_weight, level), options.get_actor()
    if file is None:
        # Raises on a missing or empty workspace, which `WorkspaceWriter` would create.
        with WorkspaceReader.open(workspace) as reader:
            reader.get_roles()
    with (
        WorkspaceWriter(workspace) as writer,
        announce_compilation(),
        show_progress_bar() as report_progress,
    ):
        if file is not None:
            new_label = None if writer.roles else label
            role_overrides = options.parse_role_overrides(ids, time, entity, new_label, ignore)
            read_options = options.build_read_options(
                encoding, dates, decimal, sheet, read_as, missing
            )
            scan_options = ScanOptions(
                [file],
                actor,
                role_overrides=role_overrides,
                read_options=read_options,
                fields=options.parse_field_overrides(field),
            )
            training_job = TrainingJob.from_file(writer, scan_options, label, report_progress)
        else:
            training_job = (
                TrainingJob.from_screen(writer) if screen else TrainingJob.from_store(writer)
            )
        report = training_job.run(maturity, passes, as_described, actor, report_progress)
        report["kept_earlier"] = (
            not report["mature"] and writer.detector.status()["maturity"]["mature"]
        )
    if as_json:
        terminal_output.print_json(report)
    else:
        _print_report(report, workspace)


def _print_report(report: dict[str, Any], workspace: Path) -> None:
    steps = f"{report['steps']:,}"
    if report["steps_before"]:
        steps += f", of which {report['steps_before']:,} were done before"
    terminal_output.print_paragraph(f"Trained the learner on {report['rests_on']}")
    terminal_output.print_fields(
        {
            "labels": f"{report['anomalous']:,} anomalous, {report['normal']:,} normal",
            "steps": steps,
            "maturity": report["reason"],
        }
    )
    if report["kept_earlier"]:
        terminal_output.print_paragraph("The earlier, mature learner is kept and still decides.")
    if report["mature"] or report["kept_earlier"]:
        command = ["scan", "FILE", "--rule", "learner"]
        terminal_output.print_next_steps(workspace, [(command, "flag what the learner marks")])
    else:
        terminal_output.print_paragraph(
            "The data ran out first. Add records, or accept a lower maturity with --level. "
            "Verdicts count in the usual score all the same."
        )
