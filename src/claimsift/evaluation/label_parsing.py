"""Maps the values of a label column to anomalous, normal or unknown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.parsing.code_hashing import hash_column, hash_values
from claimsift.parsing.labels import parse_labels
from claimsift.parsing.letter_case import CaseRule
from claimsift.parsing.string_conversion import to_text_column
from claimsift.schema.column_names import format_names, quote_text

_MAX_DISTINCT_VALUES = 50


class ParsedLabels(NamedTuple):
    labels: np.ndarray  # for each record: 1 anomalous, 0 normal, NaN unknown
    counts: dict[str, dict[str, int]]  # record counts by class name, then by value


def parse_label_column(
    column: pl.Series, anomalous: Sequence[str] = (), normal: Sequence[str] = ()
) -> ParsedLabels:
    """Classify the values of `column`, ignoring case and surrounding whitespace.

    `anomalous` and `normal` list the values of each class. If one is empty, that class has the
    values that `parse_labels` recognizes. Any other value is unknown, never normal.
    """
    hashes, first_indices, inverse, counts = np.unique(
        hash_column(column, CaseRule.INSENSITIVE),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    quoted_name = quote_text(column.name)
    if len(hashes) > _MAX_DISTINCT_VALUES:
        raise InputError(
            f"Column {quoted_name} has {len(hashes):,} different values, and a label has at most "
            f"{_MAX_DISTINCT_VALUES}. Is it the right column?"
        )
    raw_values = to_text_column(column.gather(first_indices))
    values = [value.strip() if key else "" for value, key in zip(raw_values, hashes, strict=True)]
    values_hint = f"Its values are {format_names(sorted(values))}."
    for value in (*anomalous, *normal):
        if hash_values([value], CaseRule.INSENSITIVE)[0] not in hashes:
            raise InputError(
                f"Column {quoted_name} has no value {quote_text(value)}. {values_hint}"
            )
    is_anomalous = np.isin(hashes, hash_values(anomalous, CaseRule.INSENSITIVE))
    is_normal = np.isin(hashes, hash_values(normal, CaseRule.INSENSITIVE))
    if (is_anomalous & is_normal).any():
        raise InputError("A value cannot be both --anomalous and --normal.")

    default_labels = parse_labels(raw_values)
    # If 0 or No is listed as anomalous, then 1 or Yes is normal.
    if (default_labels[is_anomalous] == 0).any() or (default_labels[is_normal] == 1).any():
        default_labels = 1 - default_labels
    is_anomalous, is_normal = (
        is_anomalous if anomalous else (default_labels == 1) & ~is_normal,
        is_normal if normal else (default_labels == 0) & ~is_anomalous,
    )
    class_masks = {"anomalous": is_anomalous, "normal": is_normal}
    for class_name, mask in class_masks.items():
        if not mask.any():
            raise InputError(
                f"No value in column {quoted_name} is known to mean {class_name}. {values_hint} "
                f"Name one with --{class_name} VALUE."
            )
    class_masks["unknown"] = ~is_anomalous & ~is_normal
    return ParsedLabels(
        np.select([is_anomalous, is_normal], [1.0, 0.0], np.nan)[inverse],
        {
            class_name: dict(sorted((values[i], int(counts[i])) for i in np.flatnonzero(mask)))
            for class_name, mask in class_masks.items()
        },
    )
