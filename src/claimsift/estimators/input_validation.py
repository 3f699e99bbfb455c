"""Validation and encoding of arrays, data frames and dicts with numeric and text columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_array

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.letter_case import CaseRule
from claimsift.parsing.string_conversion import MISSING_WORDS, to_text
from claimsift.parsing.time_zones import convert_arrow_table, convert_pandas_column
from claimsift.runtime.parallel import run_parallel
from claimsift.serialization.state import State

# Column kinds: all missing so far, numeric, and categorical. Model files store these strings.
EMPTY, NUMBER, CODE = "empty", "number", "code"

Column = pl.Series | np.ndarray | list

_NUMBER_TYPES = (Real, Decimal, np.bool_, date, timedelta)
# With fewer rows, threads cost more than they save.
_MAX_SERIAL_ROWS = 5000


@dataclass(frozen=True)
class ColumnarInput:
    """A table as a list of columns. `names` is None if the input has no string column names."""

    names: list[str] | None
    columns: list[Column]

    @classmethod
    def from_table(cls, X: Any, estimator: object = None) -> Self:
        """Convert a pandas, Polars or Arrow table, a list of dicts or a 2D array-like.

        `estimator` is only named in scikit-learn's error messages.
        """
        if isinstance(X, list) and X and isinstance(X[0], Mapping):
            keys = list(dict.fromkeys(key for record in X for key in record))
            table = cls([str(key) for key in keys], [[row.get(key) for row in X] for key in keys])
        elif isinstance(X, pl.DataFrame):
            table = cls(X.columns, list(X.get_columns()))
        elif hasattr(X, "iloc") and X.ndim == 2:
            has_names = all(isinstance(name, str) for name in X.columns)
            columns = [_convert_pandas_series(series) for _, series in X.items()]
            table = cls(list(X.columns) if has_names else None, columns)
        elif hasattr(X, "column_names"):
            return cls.from_table(convert_arrow_table(X))
        else:
            # NumPy would turn the numbers of a mixed list into strings.
            has_strings = isinstance(X, list) and np.asarray(X).dtype.kind == "U"
            dtype = object if has_strings else None
            array = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=estimator)
            return cls(
                None,
                [column if column.dtype.kind in "biuf" else column.tolist() for column in array.T],
            )
        if not table.columns:
            raise InputError("The table has no columns.")
        if table.names and len(set(table.names)) < len(table.names):
            duplicate_name = next(name for name in table.names if table.names.count(name) > 1)
            raise InputError(f"The table has two columns named {duplicate_name!r}.")
        return table

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: np.ndarray) -> Self:
        columns = [
            [column[row] for row in rows] if isinstance(column, list) else column[rows]
            for column in self.columns
        ]
        return type(self)(self.names, columns)


@dataclass
class InputSchema:
    """The names and kinds of the fitted columns. An EMPTY one gets a kind with its first value."""

    names: list[str] | None
    kinds: list[str]

    @classmethod
    def from_input(cls, table: ColumnarInput, categorical: Iterable[str | int] | None) -> Self:
        """Infer each column's kind. The names or indices in `categorical` are always CODE."""
        kinds = [_infer_kind(column) for column in table.columns]
        indices: dict[str | int, int] = {index: index for index in range(len(kinds))}
        indices |= {name: index for index, name in enumerate(table.names or [])}
        for key in [categorical] if isinstance(categorical, str) else categorical or []:
            if key not in indices:
                raise InputError(f"`categorical` names {key!r}, which is not a column.")
            kinds[indices[key]] = CODE
        return cls(table.names, kinds)

    @property
    def column_labels(self) -> list[str]:
        """The column names, or the column indices as strings if there are no names."""
        return self.names or [str(index) for index in range(len(self.kinds))]

    def align_columns(self, table: ColumnarInput, model: str) -> list[Column]:
        """Return the table's columns in the schema's order, matched by name if both have names.

        `model` is the estimator's name, for error messages.
        """
        if self.names and table.names:
            columns_by_name = dict(zip(table.names, table.columns, strict=True))
            if missing_names := [name for name in self.names if name not in columns_by_name]:
                raise InputError(
                    f"The table lacks the column {missing_names[0]!r}, which {model} needs."
                )
            return [columns_by_name[name] for name in self.names]
        if len(table.columns) != len(self.kinds):
            raise InputError(
                f"X has {len(table.columns)} features, but {model} is expecting "
                f"{len(self.kinds)} features as input."
            )
        return table.columns

    def resolve_empty_columns(self, columns: Sequence[Column]) -> Self:
        """Return a copy that infers the kind of each EMPTY column with values in `columns`."""
        pairs = zip(self.kinds, columns, strict=True)
        return type(self)(
            self.names, [_infer_kind(column) if kind == EMPTY else kind for kind, column in pairs]
        )

    def encode_columns(
        self, columns: Sequence[Column], rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Encode columns that are in the schema's order.

        Parameters
        ----------
        columns : sequence of Column
        rows : ndarray of shape (n_rows,), optional
            The row indices to report in errors, if `columns` are a subset of a table's rows.

        Returns
        -------
        ndarray of uint64, of shape (n_columns, n_rows)
            A code's hash (0 if missing), or the bits of a float64 (NaN if missing).
        """
        cells = np.empty((len(columns), len(columns[0])), np.uint64)
        numeric_values, labels = cells.view(np.float64), self.column_labels

        def encode_column(index: int) -> None:
            column, kind = columns[index], self.kinds[index]
            if kind == CODE:
                cells[index] = _hash_codes(column)
            else:
                numeric_values[index] = (
                    np.nan if kind == EMPTY else _convert_to_floats(column, labels[index], rows)
                )

        n_jobs = None if cells.shape[1] > _MAX_SERIAL_ROWS else 1
        run_parallel([partial(encode_column, index) for index in range(len(columns))], n_jobs)
        return cells

    def to_state(self) -> State:
        return {"names": self.names, "kinds": self.kinds}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["names"], state["kinds"])


def set_feature_attributes(estimator: Any, schema: InputSchema) -> None:
    """Set scikit-learn's `n_features_in_`, and set or delete `feature_names_in_`."""
    estimator.n_features_in_ = len(schema.kinds)
    vars(estimator).pop("feature_names_in_", None)
    if schema.names:
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)


def _convert_pandas_series(series: Any) -> Column:
    if series.dtype.kind in "biuf" and isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if series.dtype == object or series.dtype.name == "interval":
        series = series.astype(object)
        return series.where(series.notna(), None).tolist()
    return convert_pandas_column(series)


def _infer_kind(column: Column) -> str:
    if isinstance(column, np.ndarray):
        return EMPTY if np.isnan(column).all() else NUMBER
    if isinstance(column, list):
        present_values = [value for value in column if not _is_missing(value)]
        if not present_values:
            return EMPTY
        return NUMBER if all(isinstance(value, _NUMBER_TYPES) for value in present_values) else CODE
    dtype = column.dtype
    if dtype == pl.Null or (dtype.is_numeric() and column.drop_nans().count() == 0):
        return EMPTY
    return NUMBER if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean else CODE


def _is_missing(value: Any) -> bool:
    return to_text(value).strip().lower() in MISSING_WORDS


def _hash_codes(column: Column) -> np.ndarray:
    if isinstance(column, list):
        return hash_values(column, CaseRule.INSENSITIVE)
    return hash_column(pl.Series(column), CaseRule.INSENSITIVE)


def _convert_to_floats(
    column: Column, name: str, rows: np.ndarray | None
) -> np.ndarray | list[float]:
    """Convert dates and durations to seconds. Adding 0.0 normalizes -0.0 to 0.0."""
    if isinstance(column, np.ndarray):
        return column + 0.0
    if isinstance(column, pl.Series):
        if column.dtype in (pl.Date, pl.Datetime):
            return column.dt.epoch("us").to_numpy() / 1e6
        if column.dtype == pl.Duration:
            return column.dt.total_microseconds().to_numpy() / 1e6
        if _infer_kind(column) != CODE:
            return column.cast(pl.Float64).to_numpy() + 0.0
    indexed_values = enumerate(column) if rows is None else zip(rows, column, strict=True)
    return [_convert_to_float(value, name, row) + 0.0 for row, value in indexed_values]


def _convert_to_float(value: Any, name: str, row: int) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        if _is_missing(value):
            return np.nan
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        timestamp = value if isinstance(value, datetime) else datetime.combine(value, time())
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    raise InputError(
        f"Column {name!r} has held numbers, but row {row} is not one. If the column holds codes, "
        "name it in `categorical`."
    )
