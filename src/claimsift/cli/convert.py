"""`claimsift convert`."""

from pathlib import Path
from typing import Annotated

import typer

from claimsift.cli import options, terminal_output
from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
lazy from claimsift.io.conversion import convert_files


def run_conversion(
    files: Annotated[
        list[Path],
        typer.Argument(help="X12 or FHIR files, directories or zips, or tables with line slots."),
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A CSV, Parquet, xlsx or JSON Lines file; - for CSV on stdout."
        ),
    ],
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write claims as a table with one row for each line."""
    options.require_files(*files)
    is_stdout = str(out) == "-"
    if as_json and is_stdout:
        raise InputError("Standard output cannot carry both the table and --json.")
    read_options = options.build_read_options(encoding, None, None, sheet)
    row_count, notes = convert_files(files, out, read_options)
    if as_json:
        terminal_output.print_json({"out": out, "rows": row_count, "notes": notes})
        return
    for note in notes:
        typer.echo(f"Note: {terminal_output.sanitize_text(note)}", err=True)
    if not is_stdout:
        lines = format_count(row_count, "line")
        terminal_output.print_paragraph(f"Wrote {lines} to {out}.")
