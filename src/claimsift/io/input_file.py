"""The state of an input file that is being read, the user's read options, and the size limits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from claimsift.errors import InputError
from claimsift.parsing.day_numbers import DAY_ORIGINS
from claimsift.schema.column_names import check_name_lengths, format_names, quote_text
from claimsift.schema.roles import DATE_ORDERS, DECIMAL_MARKS

MAX_FILE_COLUMNS = 100_000
MAX_CELL_CHARACTERS = 100_000

# The formats of `--read-as`: a power of ten to multiply by, or no comparison with the history.
SCALE_EXPONENTS = {"cents": -2, "times-100": 2}
AS_WRITTEN = "written"


@dataclass(frozen=True)
class ReadOptions:
    """The user's overrides for properties that are otherwise detected from the file.

    Attributes
    ----------
    encoding : str, optional
        The name of a Python text codec.
    dates : {"day-first", "month-first", "excel-days", "sas-days", "unix-days"}, optional
        The field order of ambiguous dates such as 03/04/2024, or the origin of day numbers.
    decimal : {".", ","}, optional
        The decimal mark of ambiguous numbers such as 1.234.
    sheet : str, optional
        The name of the worksheet to read. The default is the largest visible one.
    column_formats : tuple of (str, str)
        Columns with their formats: "cents", "times-100" or "written".
    missing_texts : tuple of (str, str)
        Columns, each with a text that stands for a missing value.
    """

    encoding: str | None = None
    dates: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    column_formats: tuple[tuple[str, str], ...] = ()
    missing_texts: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.dates not in (None, *(date_formats := (*DATE_ORDERS, *DAY_ORIGINS))):
            raise InputError(f"--dates must be one of {format_names(date_formats)}.")
        for _, column_format in self.column_formats:
            if column_format not in (formats := (*SCALE_EXPONENTS, AS_WRITTEN)):
                raise InputError(
                    f"The format of --read-as must be one of {format_names(formats)}, not "
                    f"{quote_text(column_format)}."
                )
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"--decimal must be one of {format_names(DECIMAL_MARKS)}.")
        try:
            "text".encode(self.encoding or "utf-8")
        except LookupError, ValueError:
            raise InputError(f"--encoding {self.encoding!r} is not a known encoding.") from None


def parse_column_settings(settings: Iterable[str], option: str) -> tuple[tuple[str, str], ...]:
    """Split each `COLUMN=VALUE` of `settings`. `option` appears in the error message."""
    pairs = []
    for setting in settings:
        column, _, value = map(str.strip, setting.rpartition("="))
        if not (column and value):
            raise InputError(f"{option} takes COLUMN=VALUE, not {quote_text(setting)}.")
        pairs.append((column, value))
    return tuple(pairs)


@dataclass
class InputFile:
    """A file that is being read, with the state that reading it updates.

    Attributes
    ----------
    notes : list of str
        Messages for the user, each prefixed with the path and, if there is one, the row.
    progress : float
        The fraction of the file that has been read, from 0 to 1.
    default_decimal : str or None
        The decimal mark to assume for ambiguous numbers, or None if the file implies none.
    """

    path: Path
    options: ReadOptions
    notes: list[str] = field(default_factory=list)
    progress: float = 0.0
    default_decimal: str | None = "."

    def format_location(self, line_number: int | None = None) -> str:
        return f"{self.path}" if line_number is None else f"{self.path}, row {line_number}"

    def build_error(self, message: str, line_number: int | None = None) -> InputError:
        return InputError(f"{self.format_location(line_number)}: {message}")

    def add_note(self, message: str, line_number: int | None = None) -> None:
        self.notes.append(f"{self.format_location(line_number)}: {message}")

    def check_column_names(self, names: list[str]) -> None:
        try:
            check_name_lengths(names)
        except InputError as error:
            raise self.build_error(str(error)) from None

    def check_column_count(self, column_count: int) -> None:
        if column_count > MAX_FILE_COLUMNS:
            raise self.build_error(
                f"it has {column_count:,} columns; the limit is {MAX_FILE_COLUMNS:,}."
            )
