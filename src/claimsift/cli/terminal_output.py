"""Terminal output: unstyled text that is readable at 80 columns and when piped."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import typer

from claimsift.cli.options import DEFAULT_WORKSPACE

# Control and bidirectional formatting characters, with which input data could alter the display,
# and the lone surrogates of a file name that is not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def sanitize_text(text: object) -> str:
    """Replace the characters that a terminal would interpret with spaces."""
    return _UNPRINTABLE.sub(" ", str(text))


def print_heading(text: str, *, first: bool = False) -> None:
    if not first:
        typer.echo()
    typer.secho(sanitize_text(text), bold=True)


def print_paragraph(text: object, prefix: str = "") -> None:
    """Print `prefix` and the wrapped `text`, with a hanging indent as wide as `prefix`."""
    # textwrap would count a Chinese character as one column.
    width, lines, separator = _get_line_width(), [prefix], ""
    for word in sanitize_text(text).split():
        if separator and _get_display_width(lines[-1] + separator + word) > width:
            lines.append(" " * _get_display_width(prefix) + word)
        else:
            lines[-1] += separator + word
        separator = " "
    typer.echo("\n".join(lines).rstrip())


def print_notes(file: Path, sentences: Sequence[str]) -> None:
    """Print the reader's notes on `file` as a list, without the leading file name."""
    for sentence in sentences:
        print_paragraph(sentence.removeprefix(str(file)).lstrip(":, "), "  - ")


def print_fields(values: Mapping[str, object]) -> None:
    """Print one name and value per line, with the values aligned."""
    names = [sanitize_text(name) for name in values]
    width = max(map(_get_display_width, names), default=0)
    for name, value in zip(names, values.values(), strict=True):
        print_paragraph(value, f"  {name}{' ' * (width - _get_display_width(name))}  ")


def print_table(
    left_columns: Mapping[str, Sequence[object]],
    right_columns: Mapping[str, Sequence[str]],
    reasons: Sequence[Sequence[str]] | None = None,
    optional_columns: Sequence[str] = (),
) -> None:
    """Print numbered rows of left- and right-aligned columns, each followed by its `reasons`.

    The left columns in `optional_columns` are omitted, in that order, until the rows fit a line.
    """
    if reasons is None:
        reasons = [()] * len(next(iter(left_columns.values())))
    columns = [_pad_cells(["", *map(str, range(1, len(reasons) + 1))], ">")]
    columns += [_pad_cells([name, *cells], "<") for name, cells in left_columns.items()]
    columns += [_pad_cells([name, *cells], ">") for name, cells in right_columns.items()]
    header, *rows = ("  " + "  ".join(cells) for cells in zip(*columns, strict=True))
    if optional_columns and _get_display_width(header) > _get_line_width():
        omitted, *others = optional_columns
        remaining = {name: cells for name, cells in left_columns.items() if name != omitted}
        return print_table(remaining, right_columns, reasons, others)
    typer.secho(header.rstrip(), dim=True)
    for row, sentences in zip(rows, reasons, strict=True):
        typer.secho(row.rstrip(), bold=True)
        for sentence in sentences:
            print_paragraph(sentence, " " * (len(columns[0][0]) + 4) + "- ")
    return None


def print_next_steps(workspace: Path, steps: Sequence[tuple[Sequence[str], str]]) -> None:
    """Print suggested commands. Each of `steps` is an argument list and its description."""
    workspace_arguments = [] if workspace == DEFAULT_WORKSPACE else ["--workspace", str(workspace)]
    commands = _pad_cells(
        [shlex.join(["claimsift", *arguments, *workspace_arguments]) for arguments, _ in steps], "<"
    )
    print_heading("Next")
    for command, (_, description) in zip(commands, steps, strict=True):
        if len(command) > 40:
            typer.echo(f"  # {description}\n  {command.rstrip()}")
        else:
            typer.echo(f"  {command}  # {description}")


def print_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, default=_to_json_string))


def _to_json_string(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _pad_cells(cells: Sequence[object], align: str) -> list[str]:
    texts = ["" if cell is None else sanitize_text(cell) for cell in cells]
    texts = [text if len(text) <= 200 else text[:197] + "..." for text in texts]
    width = max(map(_get_display_width, texts))
    paddings = (" " * (width - _get_display_width(text)) for text in texts)
    return [
        text + padding if align == "<" else padding + text
        for text, padding in zip(texts, paddings, strict=True)
    ]


def _get_line_width() -> int:
    return min(max(shutil.get_terminal_size().columns, 60), 110)


def _get_display_width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
