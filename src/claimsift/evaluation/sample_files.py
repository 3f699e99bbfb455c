"""Reads a table of samples, such as gene expression, with samples as rows or as columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.read import read_frame
from claimsift.parsing.string_conversion import to_text
from claimsift.schema.column_names import format_names, match_columns, quote_text
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name
from claimsift.schema.roles import find_column

_ID_NAME_PATTERN = re.compile(
    r"(?i:^(index|no|(sample|patient).?(no|number)?)?$|^unnamed|(^|[\W_])id$|编号$|序号$)"
    r"|[a-z]I[Dd]$"
)
# This many increasing integers indicate a row counter, which leaks the label of a sorted file.
_MIN_COUNTER_ROWS = 10
_MAX_CODE_CARDINALITY = 10
# `None` and `-` are excluded because they are plausible class names.
_MISSING_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "?"}


@dataclass(frozen=True)
class Samples:
    """Aligned sample names, features and labels, with notes for the user on how they were read."""

    names: list[str]
    features: pl.DataFrame
    labels: list[str]  # empty for unlabelled samples
    notes: list[str]


@dataclass
class SampleFile:
    """A table whose samples are rows, or whose samples are columns beside a column of genes."""

    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    id_column: str | None = None
    ignored: Sequence[str] = ()

    def __post_init__(self) -> None:
        frame, self._line_numbers, self._notes = read_frame(
            self.path, self.options, parse_numbers=True
        )
        self._frame = frame.drop([_find_column(name, frame, self.path) for name in self.ignored])
        if self._frame.width < 2:
            raise InputError(f"{self.path}: it needs at least two columns.")
        self._id_name = self.id_column and _find_column(self.id_column, self._frame, self.path)
        # The row keys are sample names, or gene names if the samples are columns.
        self._key_column = self._id_name or _find_key_column(self._frame)
        self._row_keys = _convert_to_strings(self._frame[self._key_column])

    def load_with_label_column(self, label: str) -> Samples:
        """Load samples from the rows, with their classes in the column `label`."""
        column = _find_column(label, self._frame, self.path)
        names, features = self._extract_row_samples(self._frame.drop(column))
        return self._build_labeled_samples(
            names, self._drop_unusable_columns(features), _convert_to_strings(self._frame[column])
        )

    def load_with_label_file(self, path: Path, label: str | None) -> Samples:
        """Load samples whose classes are in the column `label` of the file at `path`.

        The orientation is inferred from where the sample names match. `label` may be None if that
        file has two columns.
        """
        candidate_names = {
            _normalize_name(name) for name in (*self._frame.columns, *self._row_keys)
        }
        column, labels = _read_label_file(path, label, candidate_names, self.options.encoding)
        header_match_count = sum(_normalize_name(name) in labels for name in self._frame.columns)
        row_match_count = sum(_normalize_name(name) in labels for name in self._row_keys)
        if not header_match_count and not row_match_count:
            raise InputError(
                f"{path}: it should name the samples, but none of them is in the header or the "
                f"column {quote_text(self._key_column)} of {self.path}. Name another "
                f"column with --id."
            )
        if header_match_count == row_match_count:
            raise InputError(
                f"{self.path}: both its header and its first column match the samples in {path}. "
                "Give the samples names that no gene has."
            )
        if header_match_count > row_match_count:
            names, features = self._extract_column_samples()
        else:
            # A copy of the labels among the features would leak the target.
            label_columns = match_columns([column], self._frame.columns)
            names, features = self._row_keys, self._frame.drop({self._key_column, *label_columns})
            features = self._drop_unusable_columns(features)
        if absent_count := len(labels.keys() - map(_normalize_name, names)):
            self._notes.append(f"{path}: {absent_count:,} of its samples are not in {self.path}.")
        return self._build_labeled_samples(
            names, features, [labels.get(_normalize_name(name), "") for name in names]
        )

    def load_unlabeled(self, columns: Sequence[str], required: Iterable[str]) -> Samples:
        """Load `columns` in order. An absent one is null, unless it is `required`."""
        header_match_count = _count_common_names(columns, self._frame.columns)
        is_transposed = _count_common_names(columns, self._row_keys) > header_match_count
        names, features = self._extract_column_samples() if is_transposed else ([], self._frame)
        matches = {
            name: file_column
            for file_column, name in match_columns(columns, features.columns).items()
        }
        if missing_columns := [name for name in required if name not in matches]:
            raise InputError(
                f"{self.path}: it lacks {format_names(missing_columns)}, which the model uses."
            )
        names = names or self._extract_row_samples(features.drop(matches.values()))[0]
        null_column = pl.Series([None] * len(names), dtype=pl.Float64)
        ordered = {
            name: features[matches[name]] if name in matches else null_column for name in columns
        }
        return Samples(names, _cast_non_numeric(pl.DataFrame(ordered)), [], self._notes)

    def _extract_row_samples(self, frame: pl.DataFrame) -> tuple[list[str], pl.DataFrame]:
        name_columns = (column.name for column in frame if _is_name_column(column))
        has_id_column = self._id_name in frame.columns
        column = self._id_name if has_id_column else next(name_columns, None)
        if column is not None:
            return _convert_to_strings(frame[column]), frame.drop(column)
        return [f"row {line_number}" for line_number in self._line_numbers], frame

    def _extract_column_samples(self) -> tuple[list[str], pl.DataFrame]:
        value_frame = self._frame.drop(self._key_column)
        sample_columns = [name for name, dtype in value_frame.schema.items() if dtype.is_numeric()]
        if not sample_columns:
            raise InputError(f"{self.path}: no sample's column holds numbers.")
        if text_columns := [name for name in value_frame.columns if name not in sample_columns]:
            self._notes.append(
                f"{self.path}: left out {format_names(text_columns)}, which hold(s) text."
            )
        self._notes.append(f"{self.path}: read with genes as rows and samples as columns.")
        values = value_frame.select(sample_columns).to_numpy().astype(np.float64)
        # `na` and `nan` are genes of the fruit fly.
        genes = [to_text(cell).strip() for cell in self._frame[self._key_column]]
        return sample_columns, pl.DataFrame(
            dict(zip(_deduplicate_names(genes), values, strict=True))
        )

    def _drop_unusable_columns(self, features: pl.DataFrame) -> pl.DataFrame:
        for is_unusable, description in (
            (_is_name_column, "names"),
            (_is_row_counter, "a count of the rows"),
            (_is_personal_column, "personal"),
        ):
            if unusable := [column.name for column in features if is_unusable(column)]:
                self._notes.append(
                    f"{self.path}: left out {format_names(unusable)} as {description}."
                )
                features = features.drop(unusable)
        return features

    def _build_labeled_samples(
        self, names: list[str], features: pl.DataFrame, labels: list[str]
    ) -> Samples:
        rows = [row for row, label in enumerate(labels) if label]
        if len(rows) < len(labels):
            unlabeled_names = [name for name, label in zip(names, labels, strict=True) if not label]
            self._notes.append(
                f"{self.path}: left out {format_names(unlabeled_names)}, with no label."
            )
        # `Tumour` and `tumour ` are one class, named by its most frequent variant.
        class_names: dict[str, str] = {}
        for label, _ in Counter(labels[row] for row in rows).most_common():
            class_names.setdefault(_normalize_name(label), label)
        if len(class_names) < 2:
            description = (
                f"only {format_names(class_names.values())}" if class_names else "no class"
            )
            raise InputError(
                f"{self.path}: the labels hold {description}; at least two are needed."
            )
        if len(class_names) > max(len(rows) / 2, 2):
            raise InputError(
                f"{self.path}: {len(rows):,} samples have {len(class_names):,} different labels. "
                "Labels must be classes, not names or measurements."
            )
        if not features.width:
            raise InputError(f"{self.path}: it has no column to learn from.")
        classes = [class_names[_normalize_name(labels[row])] for row in rows]
        labeled_features = features if len(rows) == len(labels) else features[rows]
        return Samples(
            [names[row] for row in rows], _cast_non_numeric(labeled_features), classes, self._notes
        )


def _read_label_file(
    path: Path, label: str | None, candidate_names: set[str], encoding: str | None
) -> tuple[str, dict[str, str]]:
    """Return the label column's name and the labels by normalized sample name."""
    frame, line_numbers, _ = read_frame(path, ReadOptions(encoding))
    if frame.width < 2 or (label is None and frame.width > 2):
        raise InputError(
            f"{path}: it should have two columns, sample and label. If it has more, choose the "
            f"label with --label. Its columns are {format_names(frame.columns)}."
        )
    strings = {column.name: _convert_to_strings(column) for column in frame}
    sample_column = max(
        strings, key=lambda name: len(candidate_names & set(map(_normalize_name, strings[name])))
    )
    other_columns = frame.drop(sample_column)
    column = other_columns.columns[0] if label is None else _find_column(label, other_columns, path)
    rows = list(zip(strings[sample_column], strings[column], line_numbers.tolist(), strict=True))
    class_names = set(map(_normalize_name, strings[column]))
    if _normalize_name(sample_column) in candidate_names and _normalize_name(column) in class_names:
        rows.append((sample_column, column, 1))  # The file has no header.
    labels: dict[str, str] = {}
    for name, text, line_number in rows:
        if not (name and text):
            continue
        first_label = labels.setdefault(_normalize_name(name), text)
        if _normalize_name(first_label) != _normalize_name(text):
            raise InputError(
                f"{path}, row {line_number}: the sample {quote_text(name)} has two labels."
            )
    return column, labels


def _find_column(name: str, frame: pl.DataFrame, path: Path) -> str:
    try:
        return find_column(name, frame.columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _convert_to_strings(column: pl.Series) -> list[str]:
    strings = (to_text(cell).strip() for cell in column)
    return ["" if text.casefold() in _MISSING_MARKERS else text for text in strings]


def _normalize_name(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _count_common_names(left: Iterable[str], right: Iterable[str]) -> int:
    return len(set(map(_normalize_name, left)) & set(map(_normalize_name, right)))


def _deduplicate_names(genes: list[str]) -> list[str]:
    """Number repeated names, as several probes may measure one gene: `TP53`, `TP53 (2)`."""
    counts: Counter[str] = Counter()
    names = []
    for gene in genes:
        key = _normalize_name(gene)
        counts[key] += 1
        names.append(gene if gene and counts[key] == 1 else f"{gene} ({counts[key]})")
    return names


def _find_key_column(frame: pl.DataFrame) -> str:
    return next((column.name for column in frame if _has_key_values(column)), frame.columns[0])


def _has_key_values(column: pl.Series) -> bool:
    """Return whether the values are strings or integers, which measurements rarely are."""
    return not column.dtype.is_float() or bool((column.drop_nulls() % 1 == 0).all())


def _is_name_column(column: pl.Series) -> bool:
    if _ID_NAME_PATTERN.search(column.name):
        return _has_key_values(column)
    return column.dtype == pl.String and column.n_unique() == len(column)


def _is_row_counter(column: pl.Series) -> bool:
    if not column.dtype.is_numeric() or len(column) < _MIN_COUNTER_ROWS or not column.is_sorted():
        return False
    values = column.to_numpy()
    return bool(np.all(np.diff(values) > 0) and np.all(values % 1 == 0))


def _is_personal_column(column: pl.Series) -> bool:
    """Measurements are exempt, because a gene name such as NIN can resemble a personal field."""
    is_measurement = column.dtype.is_numeric() and column.n_unique() > _MAX_CODE_CARDINALITY
    return not is_measurement and categorize_name(column.name) is ColumnNameCategory.PRIVATE


def _cast_non_numeric(features: pl.DataFrame) -> pl.DataFrame:
    """Convert non-numeric columns to strings, so that a workbook matches the equivalent CSV."""
    non_numeric = [name for name, dtype in features.schema.items() if not dtype.is_numeric()]
    strings = [
        pl.Series(name, _convert_to_strings(features[name]), pl.String) for name in non_numeric
    ]
    return features.with_columns(strings) if strings else features
