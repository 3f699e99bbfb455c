"""A numbered line that one file has twice."""

import polars as pl

from tests.schema.test_fields import LINES


def test_numbered_line_with_another_code_is_a_correction(scan_tables):
    lines = LINES.drop("TotalPaid").with_columns(Modifier=pl.lit("25"))
    resent = lines.head(4).with_columns(Modifier=pl.lit("59"))
    [report], _ = scan_tables(pl.concat([lines, resent]))
    assert (report.new_count, report.correction_count) == (len(lines), len(resent))
