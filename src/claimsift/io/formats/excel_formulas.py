"""Finding the formulas of an xlsx sheet that have no stored result, which read as empty or 0."""

import re
import zipfile
from collections import defaultdict
from xml.etree import ElementTree

from claimsift.io.input_file import InputFile

_FORMULA_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)><f\b[^>]*?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?'
)
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
# As many formulas as this in a column may be totals, which are not records.
_MAX_TOTAL_CELLS = 2


def check_formula_results(input_file: InputFile, sheet_name: str) -> None:
    """Raise InputError if the sheet has a column of formulas that were never calculated."""
    if not zipfile.is_zipfile(input_file.path):
        return
    with zipfile.ZipFile(input_file.path) as archive:
        if not (member := _find_sheet_member(archive, sheet_name)):
            return
        content = archive.read(member)
        # Libraries that store 0 for each result ask the application to calculate on opening.
        has_dummy_zeros = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    rows_by_column = defaultdict(list)
    for column, row, attributes, result in _FORMULA_CELL.findall(content * (b"<f" in content)):
        if result and result != b"0":
            has_dummy_zeros = False
        elif b't="str"' not in attributes:
            rows_by_column[column.decode(), bool(result)].append(int(row))
    for (column, is_zero), rows in rows_by_column.items():
        if is_zero and not has_dummy_zeros:
            continue
        problem = f"{len(rows):,} formula(s) in column {column} have no stored result"
        if len(rows) > _MAX_TOTAL_CELLS:
            raise input_file.build_error(
                f"{problem}. Open the workbook in Excel or LibreOffice, and save it again.", rows[0]
            )
        input_file.add_note(f"{problem}.", rows[0])


def _find_sheet_member(archive: zipfile.ZipFile, sheet_name: str) -> str | None:
    try:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    except KeyError, ElementTree.ParseError:
        return None
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    for sheet in workbook.iterfind(".//{*}sheet"):
        if sheet.get("name") == sheet_name:
            member = "xl/" + targets.get(sheet.get(_RELATIONSHIP_ID), "").removeprefix("/xl/")
            return member if member in archive.namelist() else None
    return None
