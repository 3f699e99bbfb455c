from math import nan

import numpy as np
import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.evaluation.label_parsing import parse_label_column


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["Yes", "No", " yes ", None], {}, [1, 0, 1, nan]),
        (["fraud", "ok", "unkn"], {}, [1, 0, nan]),
        (["fraud", "ok", "unkn"], {"anomalous": ["FRAUD"]}, [1, 0, nan]),
        ([1.0, 0.0, None], {}, [1, 0, nan]),
        ([True, False], {}, [1, 0]),
        (["0", "1"], {"anomalous": ["0"]}, [1, 0]),
        (["No", "Yes"], {"normal": ["yes"]}, [1, 0]),
        (["2", "1"], {"anomalous": ["2"], "normal": ["1"]}, [1, 0]),
        (["abuse", "fraud", "ok", "open"], {"anomalous": ["abuse", "fraud"]}, [1, 1, 0, nan]),
        (["x", "", None, "NA"], {"anomalous": ["x"], "normal": [""]}, [1, 0, 0, 0]),
    ],
)
def test_parses_common_and_explicit_label_values(values, options, expected):
    np.testing.assert_array_equal(parse_label_column(pl.Series(values), **options).labels, expected)


def test_counts_values_by_class():
    counts = parse_label_column(pl.Series(["fraud", "ok", "OK ", "unkn", None])).counts
    assert counts == {"anomalous": {"fraud": 1}, "normal": {"ok": 2}, "unknown": {"": 1, "unkn": 1}}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["refused", "upheld"], {}, "'refused', 'upheld'. Name one with --anomalous"),
        (["fraud", "unkn"], {"anomalous": ["fraud"]}, "Name one with --normal"),
        (["fraud", "ok"], {"anomalous": ["farud"]}, "has no value 'farud'"),
        (["a", "b"], {"anomalous": ["a"], "normal": ["A"]}, "cannot be both"),
        (list(range(200)), {}, "200 different values"),
    ],
)
def test_rejects_ambiguous_or_invalid_labels(values, options, message):
    with pytest.raises(InputError, match=message):
        parse_label_column(pl.Series("Outcome", values), **options)
