"""Reading the lists that analysts' rules test values against."""

import re
from pathlib import Path

from claimsift.io.input_file import InputFile
from claimsift.io.read import DEFAULT_READ_OPTIONS, read_frame
from claimsift.io.text_decoding import decode_blocks
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import format_names, normalize_name


def read_list_file(path: Path, list_name: str) -> list[str]:
    """Return the lines of a text file, or a table's only column, or its column `list_name`."""
    input_file = InputFile(path, DEFAULT_READ_OPTIONS)
    if path.suffix.lower() in ("", ".txt", ".csv"):
        lines = b"".join(decode_blocks(input_file, iter([path.read_bytes()]))).decode().split("\n")
        values = [text for line in lines if (text := line.strip().strip('"'))]
        if values and not re.search(r"[,;|\t]", "".join(values)):
            return values[1:] if _has_header(values) else values
    frame = read_frame(path).frame
    names = [name for name in frame.columns if normalize_name(name) == normalize_name(list_name)]
    if not names and frame.width > 1:
        raise input_file.build_error(
            f"the list could be any of the columns {format_names(frame.columns)}. "
            f"Keep only one, or name one {list_name!r}."
        )
    return to_text_column(frame[(names or frame.columns)[0]]).drop_nulls().to_list()


def _has_header(values: list[str]) -> bool:
    """Whether a word precedes codes. An unrecognized header is a value that no line has."""
    has_digits = [bool(re.search(r"\d", text)) for text in values]
    return len(values) > 1 and len(values[0]) > 2 and not has_digits[0] and all(has_digits[1:])
