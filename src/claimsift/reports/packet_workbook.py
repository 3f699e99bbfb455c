"""The packet's workbook, from which a statistician can redo the draw and the estimate."""

from pathlib import Path
from typing import Any

import polars as pl

from claimsift.io.excel_writer import MAX_SHEET_ROWS, add_table_sheet, open_workbook
from claimsift.sampling.design import SamplingMethod
from claimsift.sampling.estimation import CONFIDENCE
from claimsift.sampling.selection import compute_selection_key
from claimsift.workspace.investigations.investigation import Investigation
from claimsift.workspace.investigations.reports import format_entry

_CLAIM_COLUMNS = ("claim", "member", "provider", "service_date", "procedures", "line_count")
# The formulas of the Estimate sheet read `overpayment` from column D.
_SAMPLE_COLUMNS = ("unit", "stratum", "paid_amount", "overpayment", "verdict", *_CLAIM_COLUMNS)
_STRATUM_HEADERS = (
    *("stratum", "population_size", "sample_size", "mean", "standard_deviation"),
    *("point_estimate", "variance"),
)


def write_packet_workbook(
    investigation: Investigation, tables: dict[str, pl.DataFrame], path: Path
) -> None:
    """Write the frame, the sample, the estimate and the history, then the non-empty `tables`."""
    frame = investigation.frame.select(
        "unit", *_CLAIM_COLUMNS, "paid_amount", "stratum", "sample_order", "is_deleted"
    )
    history = [(entry.at, entry.actor, format_entry(entry)) for entry in investigation.history]
    design = investigation.design
    if design:
        keys = [compute_selection_key(design.seed, unit) for unit in frame["unit"]]
        frame = frame.with_columns(selection_key=pl.Series(keys))
    with open_workbook(path) as workbook:
        for index, part in enumerate(frame.iter_slices(MAX_SHEET_ROWS - 1)):
            add_table_sheet(workbook, part, f"Frame {index + 1}" if index else "Frame")
        if design:
            sample = investigation.sample.sort("stratum", "sample_order").select(
                *_SAMPLE_COLUMNS, "sample_order", "reviewer", "reviewed_at", "note"
            )
            add_table_sheet(workbook, sample, "Sample")
            strata = pl.DataFrame(design.strata).rename({"number": "stratum"})
            strata = strata.with_columns(method=pl.lit(design.method.value), seed=design.seed)
            add_table_sheet(workbook, strata, "Design")
        if investigation.estimate:
            _add_estimate_sheet(workbook, investigation)
        tables = {
            "History": pl.DataFrame(history, ["at", "actor", "change"], orient="row"),
            **tables,
        }
        for name, table in tables.items():
            if len(table):
                add_table_sheet(workbook, table.head(MAX_SHEET_ROWS - 1), name)


def _add_estimate_sheet(workbook: Any, investigation: Investigation) -> None:
    """Add the estimate as formulas on the Sample sheet, each with its value for other readers."""
    estimate, sheet = investigation.require_estimate(), workbook.add_worksheet("Estimate")
    bold, money = workbook.add_format({"bold": True}), workbook.add_format({"num_format": 4})
    sheet.set_column(0, len(_STRATUM_HEADERS) - 1, 20)
    sheet.write_row(0, 0, _STRATUM_HEADERS, bold)
    first_sample_row = 2
    for row, stratum in enumerate(estimate.strata, start=2):
        cells = f"Sample!D{first_sample_row}:D{first_sample_row + stratum.sample_size - 1}"
        first_sample_row += stratum.sample_size
        sheet.write_row(f"A{row}", (row - 1, stratum.population_size, stratum.sample_size))
        for column, formula, value in (
            ("D", f"AVERAGE({cells})", stratum.mean),
            ("E", f"IF(C{row}>1,STDEV({cells}),0)", stratum.standard_deviation),
            ("F", f"B{row}*D{row}", stratum.point_estimate),
            ("G", f"B{row}*(B{row}-C{row})*E{row}^2/C{row}", stratum.standard_error**2),
        ):
            sheet.write_formula(f"{column}{row}", formula, money, value)
    last = len(estimate.strata) + 1
    is_simple = investigation.design and investigation.design.method is SamplingMethod.SIMPLE
    quantile = f"NORMSINV({CONFIDENCE})"
    if is_simple:
        quantile = f"TINV(2*(1-{CONFIDENCE}),MAX(C2-1,1))"
    totals = (
        ("point_estimate", f"SUM(F2:F{last})", money),
        ("standard_error", f"SQRT(SUM(G2:G{last}))", money),
        ("critical_value", quantile, None),
        ("lower_limit", f"B{last + 2}-B{last + 4}*B{last + 3}", money),
    )
    for row, (name, formula, number_format) in enumerate(totals, start=last + 2):
        sheet.write_string(f"A{row}", name, bold)
        sheet.write_formula(f"B{row}", formula, number_format, getattr(estimate, name))
