"""Wide claim tables, whose numbered columns hold several lines in one row."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import normalize_name
from claimsift.schema.known_layouts import find_layout
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.schema.slot_names import (
    LINE_COLUMN,
    SLOT_NAME_PATTERNS,
    get_line_name,
    is_service_name,
)

# Numbered columns that describe the claim, unless their name has "line" or "pointer".
_HEADER_LIST_NAME = re.compile(r"^(?!.*(line|pointer|ptr)).*(diag|dgns|dx|icd|poa|addr)")
_UNUSED_CELL = r"(?i)^([\s$.,~0-]*|na|n/a|nan|null|none)$"
_USAGE_CATEGORIES = (ColumnNameCategory.AMOUNT, ColumnNameCategory.PARTY_KEY)

# Each field's column in the claim-line table. `{}` is the position in a list field.
_STANDARD_NAMES = {
    "claim": "claim_id",
    "member": "member_id",
    "billing_provider": "billing_npi",
    "rendering_provider": "rendering_npi",
    "service_date": "claim_start_date",
    "end_date": "claim_end_date",
    "paid_date": "paid_date",
    "procedure": "hcpcs_code",
    "modifiers": "hcpcs_modifier_{}",
    "diagnoses": "diagnosis_code_{}",
    "units": "service_unit_quantity",
    "place_of_service": "place_of_service_code",
    "billed_amount": "charge_amount",
    "allowed_amount": "allowed_amount",
    "paid_amount": "paid_amount",
}

# For each column of a line, the wide table's column in each slot.
LineSlots = dict[str, list[str]]


def find_line_slots(names: Sequence[str]) -> LineSlots:
    """Return the slots, if `names` has a procedure and an amount for each of 1, 2, 3 and so on."""
    candidates = [_find_slots(names, pattern) for pattern in SLOT_NAME_PATTERNS]
    slots = max(candidates, key=lambda slots: sum(map(len, slots.values())))
    slot_names = {name for columns in slots.values() for name in columns}
    header_names = [name for name in names if name not in slot_names]
    if not slots or ColumnNameCategory.LINE in map(categorize_name, header_names):
        return {}
    used_names = set(map(normalize_name, header_names))
    return {
        f"line_{name}" if normalize_name(name) in used_names else name: columns
        for name, columns in slots.items()
    }


def expand_line_slots(chunk: Chunk) -> Chunk:
    """Return one row for each used slot, numbered in `LINE_COLUMN`, with the header repeated.

    A row that uses no slot gives its first. A chunk without slots is returned unchanged. The
    result depends only on each row and the column names, so chunks may have any size.
    """
    frame = chunk.frame
    if not (slots := find_line_slots(frame.columns)):
        return chunk
    usage_columns = [
        columns
        for name, columns in slots.items()
        if is_service_name(name) or categorize_name(name) in _USAGE_CATEGORIES
    ]
    is_used = np.column_stack(
        [
            np.any([_find_used_cells(frame[name]) for name in slot_columns], axis=0)
            for slot_columns in zip(*usage_columns, strict=True)
        ]
    )
    is_used[:, 0] |= ~is_used.any(axis=1)
    rows, slot_indices = is_used.nonzero()
    cell_indices = slot_indices * frame.height + rows
    header = frame.drop(pl.selectors.by_name(*slots.values()))
    columns = [
        *(column.gather(rows) for column in header),
        pl.Series(LINE_COLUMN, slot_indices + 1),
        *(
            _concat_columns([frame[column] for column in columns]).gather(cell_indices).alias(name)
            for name, columns in slots.items()
        ),
    ]
    return Chunk(pl.DataFrame(columns), chunk.line_numbers[rows])


def convert_wide_chunk(chunk: Chunk) -> Chunk:
    """Like `expand_line_slots`, with a known layout's fields named as in the claim-line table."""
    lines = expand_line_slots(chunk)
    frame = lines.frame
    if lines is chunk or (layout := find_layout(frame.columns)) is None:
        return lines
    fields = layout.select_fields(frame.columns, lambda field_name, column: 1.0)
    sources = {
        standard_name.format(position): column
        for field_name, standard_name in _STANDARD_NAMES.items()
        for position, column in enumerate(fields.get(field_name, ()), start=1)
    }
    columns = [frame[column].alias(name) for name, column in sources.items()]
    used_names = {*sources, *sources.values()}
    columns += [column for column in frame if column.name not in used_names]
    return lines._replace(frame=pl.DataFrame(columns))


def _find_slots(names: Sequence[str], pattern: re.Pattern[str]) -> LineSlots:
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for name in names:
        if match := pattern.fullmatch(name):
            line_name = get_line_name(match)
            if not _HEADER_LIST_NAME.search(normalize_name(line_name)):
                numbered[line_name][int(match[2])] = name
    for service_name in filter(is_service_name, numbered):
        numbers = range(1, len(numbered[service_name]) + 1)
        slots = {
            name: [columns[number] for number in numbers]
            for name, columns in numbered.items()
            if name and columns.keys() == set(numbers)
        }
        has_amount = ColumnNameCategory.AMOUNT in map(categorize_name, slots)
        if len(numbers) > 1 and service_name in slots and has_amount:
            return slots
    return {}


def _find_used_cells(cells: pl.Series) -> np.ndarray:
    texts = to_text_column(cells)
    distinct = texts.unique().drop_nulls()
    used_texts = distinct.filter(~distinct.str.contains(_UNUSED_CELL))
    return texts.is_in(used_texts.implode()).fill_null(False).to_numpy()


def _concat_columns(columns: list[pl.Series]) -> pl.Series:
    """Concatenate, as text if the columns that have values differ in dtype."""
    dtypes = {column.dtype for column in columns if column.count()}
    if len(dtypes) != 1:
        return pl.concat(map(to_text_column, columns))
    [dtype] = dtypes
    return pl.concat(column.cast(dtype) for column in columns)
