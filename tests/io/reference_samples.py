"""Invented rows in the layouts that CMS and OIG publish."""

import io
import zipfile

import xlsxwriter

PTP_HEAD = [
    ["Invented codes © 2025, for tests only.", *[""] * 6],
    ["Column1/Column2 Edits", *[""] * 6],
    [
        "Column 1",
        "Column 2",
        "*=in existence",
        "Effective",
        "Deletion",
        "Modifier",
        "PTP Edit Rationale",
    ],
    ["", "", "prior to 1996", "Date", "Date", "0=not allowed", ""],
    ["", "", "", "", "*=no data", "1=allowed", ""],
    ["", "", "", "", "", "9=not applicable", ""],
]
LEIE_HEADER = "LASTNAME,FIRSTNAME,BUSNAME,NPI,DOB,ADDRESS,EXCLTYPE,EXCLDATE,REINDATE,WAIVERDATE"


def build_text(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\r\n" for row in rows).encode("cp1252")


def build_workbook(rows):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    return buffer.getvalue()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def build_ptp(*edits):
    """Each edit is its two codes, two dates and indicator, separated by spaces."""
    rows = [[*cells[:2], "", *cells[2:], "Invented"] for cells in map(str.split, edits)]
    return build_text(PTP_HEAD + rows)


def build_mue(limits, setting="Practitioner", title=""):
    head = [
        [f'"Invented codes © 2025, for tests only.\r\n\r\n{title}"', "", "", ""],
        [
            '"HCPCS/\nCPT Code"',
            f"{setting} Services MUE Values",
            "MUE Adjudication Indicator",
            "MUE Rationale",
        ],
    ]
    rows = [[*item, "3 Date of Service Edit: Clinical", "Invented"] for item in limits.items()]
    return build_text(head + rows, ",")


def build_leie(*exclusions):
    """Each exclusion is an NPI and two dates, separated by spaces."""
    rows = [
        ["SURNAME", "", '"A, INC"', npi, "19700101", "1 ROAD", "1128a1", start, end, "00000000"]
        for npi, start, end in map(str.split, exclusions)
    ]
    return build_text([[LEIE_HEADER], *rows], ",")
