"""JSON encoding of small batches, which is thirty times faster to write than Arrow with zstd.

A server commits small batches hundreds of times a second. JSON batches decode to the same
frames as Arrow batches, and merging converts them to Arrow. Imports are lazy, because most
commands read no JSON batch.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
lazy from pydantic_core import from_json, to_json

from claimsift.store.results import RESULT_SCHEMA, RecordResults
lazy from claimsift.parsing.dates import to_datetime_column
lazy from claimsift.records.dataframe_adapters import convert_to_frame, format_cell
lazy from claimsift.records.raw_cells import build_lossy_frame, mask_lossless_cells
lazy from claimsift.records.records import Records
lazy from claimsift.records.table_parsing import to_records
lazy from claimsift.schema.roles import Roles
lazy from claimsift.scoring.signal_vector import SignalVector

_MAX_JSON_ROWS = 512

_JSON_TYPES = {str, int, float, bool, type(None), list, dict}
_PROVENANCE_SCHEMA = pl.Schema(
    {"received": pl.Datetime("us"), "actor": pl.String(), "model": pl.Int64()}
)


def can_encode(records: Records) -> bool:
    return (
        len(records) <= _MAX_JSON_ROWS
        and records.get_dicts() is not None
        and not records.unparsed_cells
    )


def is_json(data: bytes) -> bool:
    """Distinguish a JSON batch from an Arrow stream, which begins with 0xFF."""
    return data[:1] == b"{"


def encode_records(records: Records) -> bytes:
    rows = records.get_dicts() or []
    if not _JSON_TYPES.issuperset(map(type, chain.from_iterable(map(dict.values, rows)))):
        rows = [{name: format_cell(value) for name, value in row.items()} for row in rows]
    # Store the values as scored, so that an ambiguous cell such as 03/04/2024 is not parsed again.
    encoded = b64encode(records.numeric_values.astype("<f8").tobytes()).decode()
    return to_json({"roles": records.roles.to_state(), "cells": rows, "numbers": encoded})


def encode_results(results: RecordResults, provenance: Mapping[str, Any]) -> bytes:
    """`provenance` has the `received`, `actor` and `model` common to all the records."""
    return to_json(
        {
            "score": results.scores.tolist(),
            "flagged": results.flagged.tolist(),
            "reasons": results.encoded_reasons.tolist(),
            "received": provenance["received"].isoformat(),
            "actor": provenance["actor"],
            "model": provenance["model"],
        }
    )


def encode_signals(signals: SignalVector) -> bytes:
    columns = zip(signals.family_names, signals.family_scores.T.tolist(), strict=True)
    return to_json(
        {
            "prior_logits": signals.prior_logits.tolist(),
            "weights": signals.weights.tolist(),
            "family_scores": {name: scores for name, scores in columns if any(scores)},
        }
    )


def decode_batches(
    blobs_by_part: Mapping[str, Sequence[bytes]], columns: list[str] | None = None
) -> dict[str, pl.DataFrame]:
    """Decode each part of several batches to one frame, in little more time than one batch.

    With `columns`, the frame of the records may have only those.
    """
    frames = {}
    # One blob holds both the records and their raw cells.
    if blobs := blobs_by_part.get("records") or blobs_by_part.get("raw_cells"):
        frames = _decode_records(_parse_blobs(blobs), columns, "raw_cells" in blobs_by_part)
    if blobs := blobs_by_part.get("results"):
        frames["results"] = _decode_results(_parse_blobs(blobs))
    if blobs := blobs_by_part.get("signals"):
        frames["signals"] = _decode_signals(_parse_blobs(blobs))
    return frames


def _parse_blobs(blobs: Sequence[bytes]) -> list[dict[str, Any]]:
    return from_json(b"[" + b",".join(blobs) + b"]")


def _decode_records(
    batches: list[dict[str, Any]], columns: list[str] | None, with_raw_cells: bool
) -> dict[str, pl.DataFrame]:
    roles = Roles.from_state(batches[-1]["roles"])
    rows = [row for batch in batches for row in batch["cells"]]
    data = b"".join(b64decode(batch["numbers"]) for batch in batches)
    numeric_values = np.frombuffer(data, "<f8").reshape(len(rows), -1)
    if columns and not with_raw_cells and roles.column_indices.keys() >= set(columns):
        # `get_column` reads no hashes of codes.
        records = Records(roles, numeric_values, np.empty((len(rows), 0), np.uint64), rows)
        return {"records": pl.DataFrame(list(map(records.get_column, dict.fromkeys(columns))))}
    typed = [
        to_datetime_column(name, column) if name in roles.date_columns else pl.Series(name, column)
        for name, column in zip(roles.numeric_columns, numeric_values.T.copy(), strict=True)
    ]
    cells = convert_to_frame([dict.fromkeys(roles.by_column), *rows]).slice(1)
    frame = to_records(cells.with_columns(typed), roles).to_frame()
    if not with_raw_cells:
        return {"records": frame}
    masked = (mask_lossless_cells(raw, frame[raw.name]) for raw in cells)
    return {"records": frame, "raw_cells": build_lossy_frame(masked, frame)}


def _decode_results(batches: list[dict[str, Any]]) -> pl.DataFrame:
    columns: dict[str, list] = {name: [] for name in (*RESULT_SCHEMA, *_PROVENANCE_SCHEMA)}
    for batch in batches:
        batch["received"] = datetime.fromisoformat(batch["received"])
        for name in RESULT_SCHEMA:
            columns[name] += batch[name]
        for name in _PROVENANCE_SCHEMA:
            columns[name] += [batch[name]] * len(batch["score"])
    return pl.DataFrame(columns, RESULT_SCHEMA | _PROVENANCE_SCHEMA)


def _decode_signals(batches: list[dict[str, Any]]) -> pl.DataFrame:
    names = tuple(dict.fromkeys(name for batch in batches for name in batch["family_scores"]))
    prior_logits = np.array(
        [value for batch in batches for value in batch["prior_logits"]], np.float32
    )
    weights = np.array([value for batch in batches for value in batch["weights"]], np.float64)
    family_scores, start = np.zeros((len(weights), len(names)), np.float32), 0
    for batch in batches:
        rows = slice(start, start := start + len(batch["weights"]))
        for name, scores in batch["family_scores"].items():
            family_scores[rows, names.index(name)] = scores
    return SignalVector(names, family_scores, prior_logits, weights).to_frame()
