"""`Records`: a table's rows as the arrays that the kernels read, with their source cells."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column, hash_values, parse_codes
from claimsift.parsing.dates import format_timestamp, to_datetime_column
from claimsift.parsing.labels import parse_labels
from claimsift.parsing.string_conversion import to_text, to_text_column
from claimsift.records import cell_text
from claimsift.records.cell_text import create_null_column, format_trimmed_cell, strip_zero_fraction
from claimsift.records.content_hashing import compute_content_digests
from claimsift.records.dataframe_adapters import convert_dicts, format_cell
from claimsift.records.raw_cells import build_lossy_frame, mask_lossless_cells
from claimsift.records.repeated_totals import REPEAT_COLUMN, REVERSED, find_marks
from claimsift.records.time_sort import argsort_times
from claimsift.schema.cell_parsing import is_missing_cell
from claimsift.schema.roles import Role, Roles

# Retains the text of cells that failed to parse as a number or date.
UNPARSED_COLUMN = "unread_cells"
ID_SEPARATOR = "#"
# Where this column has a value, it is the last part of the id: the number of a further claim line.
ID_SUFFIX_COLUMN = "id_suffix"

_MIN_RECHUNK_ROWS = 16_384
_CODED_ROLES = (Role.ID, Role.ENTITY, Role.CODE)
_NUMERIC_TYPES: dict[Role | None, Any] = {
    **dict.fromkeys((Role.TIME, Role.DATE), pl.Datetime("us")),
    **dict.fromkeys((Role.AMOUNT, Role.NUMBER), pl.Float64),
}

SourceTable = pl.DataFrame | list[dict[str, Any]]
Cells = pl.Series | list[str | None]


class Records:
    """Rows typed by their roles.

    `numeric_values` has a float64 column for each of `roles.numeric_columns` (NaN if missing,
    dates in seconds since 1970) and `codes` a uint64 column for each of `roles.hashed_columns` (0
    if missing).

    `source` is the input table; in a frame, `parse_codes` has already normalized the code columns,
    and `lossy_cells` has the raw text that this lost. `source_rows` maps records to rows of both.
    """

    # Each record's `Adjustment`, once scoring has normalized the values that mark one.
    adjustments: np.ndarray | None = None
    # The `numeric_values` before that normalization.
    received_values: np.ndarray | None = None

    def __init__(
        self,
        roles: Roles,
        numeric_values: np.ndarray,
        codes: np.ndarray,
        source: SourceTable,
        source_rows: range | np.ndarray | None = None,
        lossy_cells: pl.DataFrame | None = None,
    ) -> None:
        self.roles, self.numeric_values, self.codes = roles, numeric_values, codes
        # The selected rows are gathered from `source` lazily, on first access.
        self._source, self._lossy_source = source, lossy_cells
        self._source_rows = range(len(numeric_values)) if source_rows is None else source_rows

    def __len__(self) -> int:
        return len(self.numeric_values)

    def take(self, rows: slice | np.ndarray | Sequence[int]) -> Records:
        """Return the records selected by a slice, indices or a mask, sharing the source table."""
        current = self._source_rows
        if isinstance(rows, slice) and rows.step in (None, 1):
            if len(current[rows]) == len(current):
                return self
            values, codes, source_rows = self.numeric_values[rows], self.codes[rows], current[rows]
        else:
            rows = np.arange(len(self))[rows]
            values, codes = self.numeric_values.take(rows, axis=0), self.codes.take(rows, axis=0)
            source_rows = rows + current.start if isinstance(current, range) else current[rows]
        subset = Records(self.roles, values, codes, self._source, source_rows, self._lossy_source)
        # Propagate the cached properties that are already computed.
        for name in ("keys", "digests", "adjustments", "received_values"):
            if name in vars(self):
                vars(subset)[name] = vars(self)[name][rows]
        if vars(self).get("unparsed_cells") == {}:
            subset.unparsed_cells = {}
        return subset

    def replace_values(
        self, numeric_values: np.ndarray, codes: np.ndarray, adjustments: np.ndarray
    ) -> Records:
        """Return records with the same ids and source cells, and other arrays for the kernels."""
        # `copy.copy` takes ten times as long.
        records = object.__new__(Records)
        vars(records).update(vars(self))
        records.numeric_values, records.codes = numeric_values, codes
        records.adjustments, records.received_values = adjustments, self.numeric_values
        return records

    def materialize_cells(self) -> Records:
        """Gather the selected source rows now, in one operation, and return `self`."""
        if not isinstance(self._source_rows, range) and not isinstance(self._source, list):
            if self._lossy_source is not None:
                self._lossy_source = self._lossy_source[self._source_rows]
            self._source, self._source_rows = self._input_frame, range(len(self))
            self._column_cache.clear()
        return self

    def attach_lossy_cells(self, lossy_cells: pl.DataFrame) -> Records:
        """Reattach the result of `get_lossy_cells` to records parsed from `to_frame`."""
        source = self._input_frame
        return Records(self.roles, self.numeric_values, self.codes, source, None, lossy_cells)

    @staticmethod
    def concat(chunks: Sequence[Records]) -> Records:
        if len(chunks) == 1:
            return chunks[0]
        source: SourceTable
        lossy_cells = None
        if all(isinstance(chunk._source, list) for chunk in chunks):
            source = [row for chunk in chunks for row in chunk._select_dicts()]
        else:
            source = pl.concat([chunk.to_frame() for chunk in chunks], how="diagonal_relaxed")
            lossy_cells = pl.concat([chunk.get_lossy_cells() for chunk in chunks], how="diagonal")
        numeric_values = np.concatenate([chunk.numeric_values for chunk in chunks])
        codes = np.concatenate([chunk.codes for chunk in chunks])
        return Records(chunks[-1].roles, numeric_values, codes, source, None, lossy_cells)

    @cached_property
    def keys(self) -> np.ndarray:
        """The uint64 hash of each of `get_ids()`; 0 for a record without an id."""
        id_names = self.roles.id_columns
        if not id_names:
            return np.zeros(len(self), np.uint64)
        if len(id_names) == 1 and not self._has_id_suffixes():
            return self.codes[:, self.roles.column_indices[id_names[0]]].copy()
        if self._should_use_python_loop():
            return hash_values(self.get_ids(), self.roles.key_case_rule)
        return hash_column(self._id_column, self.roles.key_case_rule)

    def compute_line_keys(self, line_number: int) -> np.ndarray:
        """Return the `keys` of the records' ids with `line_number` appended."""
        suffix, case_rule = f"{ID_SEPARATOR}{line_number}", self.roles.key_case_rule
        if self._should_use_python_loop():
            return hash_values([text and text + suffix for text in self.get_ids()], case_rule)
        return hash_column(self._id_column + suffix, case_rule)

    @cached_property
    def digests(self) -> np.ndarray:
        """The uint64 hash of each record's content."""
        digests = compute_content_digests(
            self.roles, self.numeric_values, self.codes, self._hash_input_column
        )
        if self.roles.claim_totals:
            # A further line and its reversal both have the amount 0.
            digests += find_marks(self.get_cells(REPEAT_COLUMN), REVERSED)
        return digests

    def get_ids(self) -> list[str | None]:
        """Return each record's id or None. A composite id is joined, as in `CLM17#2`."""
        if not self._should_use_python_loop() or self._has_id_suffixes():
            return self._id_column.to_list()
        id_names, rows = self.roles.id_columns, self.get_dicts()
        if rows is not None and len(id_names) == 1:
            return [
                strip_zero_fraction(format_trimmed_cell(row.get(id_names[0]))) or None
                for row in rows
            ]
        if rows is None:
            components = [[self.get_text(i, name) for name in id_names] for i in range(len(self))]
        else:
            components = [[format_trimmed_cell(row.get(name)) for name in id_names] for row in rows]
        return [
            ID_SEPARATOR.join(map(strip_zero_fraction, texts)) if texts and texts[0] else None
            for texts in components
        ]

    def get_id_bytes(self, width: int) -> np.ndarray:
        ids = np.empty(len(self), f"S{width}")
        self.copy_ids(ids)
        return ids

    def copy_ids(self, output: np.ndarray) -> None:
        """Write each id to the `S` array `output` as truncated UTF-8; empty if it is missing."""
        if self._should_use_python_loop():
            output[:] = [(text or "").encode() for text in self.get_ids()]
        else:
            cell_text.copy_to_fixed_width(self._id_column, output)

    def get_text(self, row: int, column: str) -> str:
        """Return the display text of a cell, which is empty for a missing value."""
        index = self.roles.column_indices.get(column)
        if index is not None and self.roles.by_column[column] not in _CODED_ROLES:
            value = float(self.numeric_values[row, index])
            if value != value:
                return ""
            return format_timestamp(value) if column in self.roles.date_columns else to_text(value)
        source, source_row = self._source, int(self._source_rows[row])
        if isinstance(source, list):
            return self._format_dict_cells([source[source_row]], column)[0] or ""
        if column not in self._column_cache:
            self._column_cache[column] = source.get_column(column, default=None)
        cells = self._column_cache[column]
        return "" if cells is None else format_trimmed_cell(cells[source_row])

    def to_frame(self) -> pl.DataFrame:
        """Return every column as Float64, Datetime or trimmed String, whatever its input type."""
        return self._typed_frame

    def get_lossy_cells(self) -> pl.DataFrame:
        """Return the raw text that `to_frame` loses (see `claimsift.records.raw_cells`)."""
        columns = {}
        if self._lossy_source is not None:
            columns = self._lossy_source[self._get_row_indexer()].to_dict()
        # The code columns of a frame were compared with their raw text when it was parsed.
        compared = {
            *columns,
            *(() if isinstance(self._source, list) else self.roles.hashed_columns),
        }
        for raw in self._input_frame:
            if raw.name not in compared:
                columns[raw.name] = mask_lossless_cells(raw, self._typed_frame[raw.name])
        return build_lossy_frame(columns.values(), self._typed_frame)

    def get_dicts(self) -> list[dict[str, Any]] | None:
        """Return the input rows if the source is a list of dicts, otherwise None."""
        return self._select_dicts() if isinstance(self._source, list) else None

    def get_input_names(self) -> list[str]:
        """Return the input's column names, including those without a role."""
        if isinstance(self._source, list):
            return list(dict.fromkeys(name for row in self._select_dicts() for name in row))
        return self._source.columns

    def get_labels(self) -> np.ndarray:
        """Return 1, 0 or NaN for each record, parsed from the label column."""
        if names := self.roles.get_columns(Role.LABEL):
            return parse_labels(self._get_input_column(names[0]))
        return np.full(len(self), np.nan)

    def get_time_order(self) -> np.ndarray:
        """Return the indices of a stable sort by time, with missing times last."""
        if names := self.roles.get_columns(Role.TIME):
            return argsort_times(self.numeric_values[:, self.roles.column_indices[names[0]]])
        return np.arange(len(self))

    @cached_property
    def unparsed_cells(self) -> dict[str, pl.DataFrame]:
        """By column, the `row` and `text` of the cells that failed to parse as a number or date."""
        by_column = {}
        for index, name in enumerate(self.roles.numeric_columns):
            cells = self._get_input_column(name)
            rows = np.flatnonzero(np.isnan(self.numeric_values[:, index]))
            if len(rows) > cells.null_count():
                texts = to_text_column(cells.gather(rows))
                distinct = texts.drop_nulls().unique()
                if invalid := [t for t in distinct if not is_missing_cell(t, name, self.roles)]:
                    nan_cells = pl.DataFrame({"row": rows, "text": texts})
                    by_column[name] = nan_cells.filter(texts.is_in(invalid))
        return by_column

    @cached_property
    def _column_cache(self) -> dict[str, pl.Series | None]:
        return {}

    @cached_property
    def _typed_frame(self) -> pl.DataFrame:
        extra_names = [name for name in self.get_input_names() if name not in self.roles.by_column]
        names = (*self.roles.by_column, *extra_names)
        frame = pl.DataFrame([self.get_column(name) for name in names])
        # A scored column with the same name takes precedence. The raw cells retain the text.
        if not self.unparsed_cells or UNPARSED_COLUMN in self.roles.column_indices:
            return frame
        unparsed = [
            create_null_column(len(self)).scatter(cells["row"], f"{name}: " + cells["text"])
            for name, cells in self.unparsed_cells.items()
        ]
        unparsed += [frame[UNPARSED_COLUMN]] if UNPARSED_COLUMN in frame else []
        joined = pl.concat_str(unparsed, separator="; ", ignore_nulls=True).replace("", None)
        return frame.with_columns(joined.alias(UNPARSED_COLUMN))

    def get_column(self, name: str) -> pl.Series:
        """Return one column of `to_frame` without building the others."""
        role, index = self.roles.by_column.get(name), self.roles.column_indices.get(name)
        if role in (Role.TIME, Role.DATE):
            return to_datetime_column(name, self.numeric_values[:, index])
        if role in (Role.AMOUNT, Role.NUMBER):
            return pl.Series(name, self.numeric_values[:, index].copy(), nan_to_null=True)
        if isinstance(self._source, list):
            return pl.Series(name, self._format_dict_cells(self._select_dicts(), name), pl.String)
        column = self._get_input_column(name)
        return parse_codes(column) if index is None else column

    def get_cells(self, name: str) -> Cells:
        """Like `get_column`, but a text column of dicts is a list, which is quicker to build."""
        if isinstance(self._source, list) and self.roles.by_column.get(name) not in _NUMERIC_TYPES:
            return self._format_dict_cells(self._select_dicts(), name)
        return self.get_column(name)

    def select_columns(self, names: Sequence[str]) -> pl.DataFrame:
        """Return these columns of `to_frame`. For dicts, this is quicker than `get_column`."""
        if (rows := self.get_dicts()) is None:
            return pl.DataFrame([self.get_column(name) for name in names])
        columns, types = list[list[Any]](), dict[str, Any]()
        for name in names:
            if (role := self.roles.by_column.get(name)) not in _NUMERIC_TYPES:
                types[name] = pl.String
                columns.append(self._format_dict_cells(rows, name))
                continue
            types[name] = _NUMERIC_TYPES[role]
            values = self.numeric_values[:, self.roles.column_indices[name]].tolist()
            is_date = role in (Role.TIME, Role.DATE)
            columns.append([None if v != v else round(v * 1e6) if is_date else v for v in values])
        dicts = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        return pl.from_dicts(dicts, types)

    def _format_dict_cells(self, rows: list[dict[str, Any]], name: str) -> list[str | None]:
        texts = [format_trimmed_cell(row.get(name)) for row in rows]
        rule = self.roles.code_rules.get(name)
        return [(rule.normalize_text(text) if rule and text else text) or None for text in texts]

    @cached_property
    def _input_frame(self) -> pl.DataFrame:
        if isinstance(self._source, list):
            return convert_dicts(self._select_dicts())
        if isinstance(self._source_rows, range) or len(self) < _MIN_RECHUNK_ROWS:
            return self._source[self._get_row_indexer()]
        # Gathering from many chunks is several times slower than rechunking first.
        return self._source.rechunk()[pl.Series(self._source_rows, dtype=pl.get_index_type())]

    def _get_input_column(self, name: str) -> pl.Series:
        """Return one column of `_input_frame` without gathering the others; nulls if absent."""
        is_sliced = isinstance(self._source_rows, range)
        if isinstance(self._source, list) or is_sliced or "_input_frame" in vars(self):
            cells = self._input_frame.get_column(name, default=None)
        else:
            cells = self._source[name][self._get_row_indexer()] if name in self._source else None
        return create_null_column(len(self)).alias(name) if cells is None else cells

    def _hash_input_column(self, name: str) -> np.ndarray:
        case_rule = self.roles.get_case_rule(name)
        if isinstance(self._source, list):
            return hash_values(
                [format_cell(row.get(name)) for row in self._select_dicts()], case_rule
            )
        return hash_column(self._get_input_column(name), case_rule)

    def _get_row_indexer(self) -> slice | np.ndarray:
        rows = self._source_rows
        return slice(rows.start, rows.start + len(rows)) if isinstance(rows, range) else rows

    def _select_dicts(self) -> list[dict[str, Any]]:
        assert isinstance(self._source, list)
        rows = self._source_rows
        if isinstance(rows, range):
            return self._source[rows.start : rows.start + len(rows)]
        return [self._source[row] for row in rows.tolist()]

    def _should_use_python_loop(self) -> bool:
        return isinstance(self._source, list) or len(self) <= 16

    @cached_property
    def _id_column(self) -> pl.Series:
        if not (columns := [self.get_column(name) for name in self.roles.id_columns]):
            return create_null_column(len(self))
        ids = cell_text.join_id_columns(columns, ID_SEPARATOR)
        if self._has_id_suffixes() and ID_SUFFIX_COLUMN not in self.roles.id_columns:
            suffixes = parse_codes(self._get_input_column(ID_SUFFIX_COLUMN))
            ids += (ID_SEPARATOR + cell_text.join_id_columns([suffixes], "")).fill_null("")
        return ids

    def _has_id_suffixes(self) -> bool:
        if isinstance(self._source, list):
            return bool([row for row in self._select_dicts() if ID_SUFFIX_COLUMN in row])
        return ID_SUFFIX_COLUMN in self._source
