"""Published claim layouts, which the TOML files in `layouts` describe.

A file has a `name` and these keys, in whose column names `*` is any text and `#` a number:

- `required`: lists of column names. A table has the layout if it has all names of one list.
- `[fields]`: each field's candidate columns, the preferred first. A list field takes all of them.
- `[roles]`: for a role, further columns that have it.
"""

import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from claimsift.schema.column_names import get_name_sort_key, normalize_name
from claimsift.schema.fields import FIELDS, FieldColumns

# A candidate is skipped if it has fewer values than this fraction of the fullest candidate's.
_DEFAULT_MIN_FILL_RATIO = 0.8
_MIN_FILL_RATIOS = {"service_date": 0.99, "end_date": 0.99, "paid_amount": 0.1, "procedure": 0.1}
# The fields that are left to inference if all their candidates are empty.
_NON_EMPTY_FIELDS = (
    *("claim", "line", "member", "billing_provider", "rendering_provider"),
    *("service_date", "procedure", "paid_amount"),
)


class Layout(NamedTuple):
    name: str
    required: list[list[str]]
    fields: dict[str, list[str]]
    roles: dict[str, list[str]]

    def select_fields(
        self, columns: Collection[str], get_fill_fraction: Callable[[str, str], float | None]
    ) -> FieldColumns:
        """Select among `columns`. `get_fill_fraction(field, column)` is None to exclude one."""
        fields = {}
        for name, patterns in self.fields.items():
            fills = {
                column: fill
                for column in _match_patterns(patterns, columns)
                if (fill := get_fill_fraction(name, column)) is not None
                and (fill or name not in _NON_EMPTY_FIELDS)
            }
            if fills and FIELDS[name].is_list:
                fields[name] = list(fills)
            elif fills:
                min_fill = _MIN_FILL_RATIOS.get(name, _DEFAULT_MIN_FILL_RATIO) * max(fills.values())
                fields[name] = [next(column for column in fills if fills[column] >= min_fill)]
        return fields

    def select_roles(self, columns: Collection[str]) -> dict[str, str]:
        """Return the role of each of `columns` that `[roles]` names."""
        return {
            column: role
            for role, patterns in self.roles.items()
            for column in _match_patterns(patterns, columns)
        }


@cache
def load_layouts() -> list[Layout]:
    """Return the packaged layouts, sorted by file name."""
    paths = sorted(files(__package__).joinpath("layouts").iterdir(), key=lambda path: path.name)
    return [
        Layout(**tomllib.loads(path.read_text(encoding="utf-8")))
        for path in paths
        if path.name.endswith(".toml")
    ]


def find_layout(columns: Iterable[str]) -> Layout | None:
    """Return the first layout that a table with these `columns` has."""
    names = set(map(normalize_name, columns))
    for layout in load_layouts():
        if any(names.issuperset(map(normalize_name, required)) for required in layout.required):
            return layout
    return None


def _match_patterns(patterns: list[str], columns: Collection[str]) -> list[str]:
    """Return the `columns` that match, in any case, in the order of `patterns`."""
    matches = []
    for pattern in patterns:
        regex = _compile_pattern(pattern)
        found = (column for column in columns if regex.fullmatch(column.strip()))
        matches += sorted(found, key=get_name_sort_key)
    return list(dict.fromkeys(matches))


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Separators are optional, except after `*`, so that `*_DT` does not match `WIDT`."""
    tokens = {"*_": ".*[ _]", "*": ".*", "_": "[ _]?", "#": r"\d+"}
    return re.compile(re.sub(r"\*_|[*_#]", lambda match: tokens[match[0]], pattern), re.I)
