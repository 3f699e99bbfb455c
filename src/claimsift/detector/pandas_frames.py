"""Results as pandas frames that keep their table's index. pandas is optional."""

from typing import Any

import polars as pl

from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.runtime.pandas_alignment import has_default_index, is_pandas


def convert_to_pandas(frame: pl.DataFrame, table: Any) -> Any:
    """Convert `frame`, which has a row for each row of `table`, and give it that table's index."""
    converted = frame.to_pandas()
    if "reasons" in frame:
        converted["reasons"] = converted["reasons"].map(list)
    return converted.set_axis(table.index) if is_pandas(table) else converted


def convert_unnamed_index(table: Any) -> pl.DataFrame | None:
    """Return the unnamed index levels of a pandas `table`, or None if they identify no row."""
    if not is_pandas(table) or has_default_index(table):
        return None
    if not (levels := [level for level, name in enumerate(table.index.names) if name is None]):
        return None
    return convert_to_frame(table.reset_index(levels).iloc[:, : len(levels)].reset_index(drop=True))
