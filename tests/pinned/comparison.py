"""Serialization of results, and their comparison with recorded results."""

import json
import lzma
import os

import numpy as np
import polars as pl

STRICT_TOLERANCE = 1e-9
# Models fitted on verdicts use BLAS, whose rounding depends on the processor.
BLAS_TOLERANCE = 1e-3
MAX_REPORTED_DIFFERENCES = 10


def convert_to_json(value):
    """Return `value` as JSON types. A frame becomes a mapping from column name to values."""

    def encode_value(item):
        if isinstance(item, pl.DataFrame):
            return item.to_dict(as_series=False)
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        return item.isoformat()

    return json.loads(json.dumps(value, default=encode_value))


def write_results(path, results):
    path.write_bytes(lzma.compress(json.dumps(convert_to_json(results)).encode()))


def read_results(path):
    return json.loads(lzma.decompress(path.read_bytes()))


def find_differences(actual, expected, tolerance, path="result"):
    """Yield one message for each difference. Keys that only `actual` has are permitted."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(actual[key], value, tolerance, f"{path}[{key!r}]")
            else:
                yield f"{path}: key {key!r} is missing"
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from find_differences(*pair, tolerance, f"{path}[{index}]")
    elif isinstance(expected, list) and isinstance(actual, list):
        yield f"{path}: length {len(actual)}, expected {len(expected)}: {actual!r:.300}"
    elif isinstance(expected, float) and isinstance(actual, float):
        if not (abs(actual - expected) <= tolerance or repr(actual) == repr(expected)):
            yield f"{path}: {actual!r}, expected {expected!r} within {tolerance}"
    elif actual != expected:
        yield f"{path}: {actual!r:.300}, expected {expected!r:.300}"


def assert_matches(actual, expected, tolerance):
    """Compare floats within `tolerance` (0 if CLAIMSIFT_EXACT_PINS=1) and all else exactly."""
    if os.environ.get("CLAIMSIFT_EXACT_PINS") == "1":
        tolerance = 0.0
    differences = list(find_differences(convert_to_json(actual), expected, tolerance))
    if differences:
        lines = [f"{len(differences)} differences:", *differences[:MAX_REPORTED_DIFFERENCES]]
        raise AssertionError("\n".join(lines))
