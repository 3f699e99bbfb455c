"""Type checks for the public functions, and messages that name parameters instead of options."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from claimsift.errors import ClaimsiftError, IdConflictError, InputError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# Users' text and whole commands are matched first, so that options within them are not renamed.
_OPTION = re.compile(
    rf"(?<!\w)(?:{_QUOTED})|`claimsift [^`]*`|: claimsift .*"
    r"|(?<![\w/-])(?P<option>--[a-z-]+[a-z])"
    r"(?: (?:(?P<metavariable>NAME|FILE|COLUMN(?:\[?=COLUMN\]?)?)(?![\w=])"
    r"|(?P<choice>\w+-(?:first|days)|cp\d+|[.,](?= ))"
    rf"|(?P<pair>[\w.-]+=[\w.=-]*[\w=]|(?=['\"][^=]*=)(?:{_QUOTED}))))?"
)


def check_type(name: str, value: object, types: Any, description: str) -> None:
    """Raise `InputError` unless the parameter `name` is None or an instance of `types`."""
    if not (value is None or isinstance(value, types)):
        raise InputError(f"`{name}` must be {description}, got {value!r:.80}.")


def parse_path(name: str, value: Any) -> Path:
    """Return the parameter `name` as a path, with a leading `~` expanded as a shell would."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{name}` must be a str or Path, got {type(value).__name__}.")
    # `Path.expanduser` raises on a file name such as "~claims.csv".
    return Path(os.path.expanduser(value))  # noqa: PTH111


def rename_options(message: str, parameters: Mapping[str, str]) -> str:
    """Replace each command option in `message` by its value in `parameters`, if it has one."""

    def format_parameter(match: re.Match[str]) -> str:
        if (name := parameters.get(match["option"])) is None:
            return match[0]
        if pair := match["pair"]:
            column, _, value = (pair[1:-1] if pair[0] in "'\"" else pair).partition("=")
            return f"`{name}={ {column: value}!r}`"
        if value := match["metavariable"] or match["choice"]:
            return f"`{name}={value!r}`"
        return f"`{name}`"

    return _OPTION.sub(format_parameter, message)


@contextmanager
def rename_options_in_errors(parameters: Mapping[str, str]) -> Iterator[None]:
    """Apply `rename_options` to the message of a `ClaimsiftError` that the block raises."""
    try:
        yield
    except IdConflictError as error:
        raise InputError(rename_options(str(error), parameters)) from None
    except ClaimsiftError as error:
        if (message := rename_options(str(error), parameters)) != str(error):
            error.args = (message,)
        raise
