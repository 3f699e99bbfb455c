"""Parsing of label cells to 1 (anomalous), 0 (normal) or NaN."""

import re
from math import nan

import numpy as np
import polars as pl

from claimsift.parsing.numbers import ParseCandidates, normalize_text, parse_remaining_cells
from claimsift.parsing.string_conversion import to_text_column

_ANOMALOUS_WORDS = (
    "1 true t yes y anomalous anomaly abnormal outlier fraud fraudulent 是 异常 欺诈 违规"
)
_NORMAL_WORDS = (
    "0 false f no n normal ok inlier legit legitimate genuine nonfraud notfraud nofraud "
    "否 正常 合规"
)
_LABELS = dict.fromkeys(_ANOMALOUS_WORDS.split(), 1.0) | dict.fromkeys(_NORMAL_WORDS.split(), 0.0)


def find_label_columns(labels: np.ndarray, frame: pl.DataFrame) -> list[str]:
    """Return the columns that equal `labels` in every row. As features they would leak labels."""
    if not np.any(labels == 1):
        return []
    positive_rows = np.flatnonzero(labels == 1)[:100]
    return [
        column.name
        for column in frame
        if not column.dtype.is_nested()
        and np.all(parse_labels(column[positive_rows]) == 1)
        and np.array_equal(parse_labels(column), labels, equal_nan=True)
    ]


def parse_labels(cells: pl.Series) -> np.ndarray:
    """Return 1 for anomalous, 0 for normal and NaN for any other cell, such as `unkn`."""
    texts = to_text_column(cells)
    labels = np.full(len(texts), nan)
    candidates = ParseCandidates(labels, labels)
    return parse_remaining_cells(candidates, texts, texts.is_not_null(), _parse_label).first


def _parse_label(text: object) -> tuple[float, float]:
    word = re.sub(r"(?<=[a-z])[-_ ]|[.,]0*$", "", normalize_text(str(text)))
    return _LABELS.get(word, nan), nan
