import gzip
from datetime import date

import polars as pl
import pytest

from claimsift.errors import InputError
from claimsift.io.input_file import ReadOptions
from claimsift.io.reference.editions import Edition, merge_editions
from claimsift.io.reference_files import read_reference_file
from claimsift.schema.reference_kinds import ReferenceKind
from tests.io.reference_samples import (
    PTP_HEAD,
    build_leie,
    build_mue,
    build_ptp,
    build_text,
    build_workbook,
    build_zip,
)

EDITS = ["00100 0002T 19960101 * 1", "G0001 00100 20200101 20231231 0"]
PTP, PARTS = build_ptp(*EDITS), [build_ptp(edit) for edit in EDITS]
PTP_WORKBOOK = build_workbook(
    [*PTP_HEAD, [100, "0002T", "*", 19960101, "*", 1], ["G0001", 100, "", 20200101, 20231231, 0]]
)
ADD_ON_HEADER = [
    *("AOC_Edit_Type", "Add-On_Code", "AOC_DelDT", "Primary_Code", "Primary_Code_DelDT"),
    *("AOC_Edit_EffDT", "AOC_Edit_DelDT", "Special_Instruction_Notes"),
]


@pytest.fixture
def read_table(tmp_path):
    def read_table(kind, data, name="table.txt", **overrides):
        (path := tmp_path / name).write_bytes(data)
        return read_reference_file(ReferenceKind(kind), path, ReadOptions(), **overrides)

    return read_table


@pytest.fixture
def merge_files(read_table):
    """Return the rows of the merged `files`, each as its `columns` joined by spaces."""

    def merge_files(kind, files, columns):
        tables = [read_table(kind, data, name) for name, data in files]
        frame = merge_editions(
            kind, [Edition(t.frame, t.setting, t.effective_date) for t in tables]
        )
        rows = frame[columns.split()].cast(pl.String).fill_null("-").rows()
        return sorted(map(" ".join, rows))

    return merge_files


@pytest.mark.parametrize(
    "files",
    [
        [PTP],
        [PTP_WORKBOOK],
        [gzip.compress(PTP)],
        PARTS[::-1],
        [b"".join(PARTS) + b"\r\nEnd of file\r\n"],
        [build_zip({"a.TXT": PTP, "a.xlsx": PTP_WORKBOOK, "ReadMe.txt": b"x", "b.pdf": b"x"})],
        [build_zip({"f1.zip": build_zip({"f1.txt": PARTS[0]}), "f2.txt": PARTS[1]})],
        [build_zip({"a.xlsx": PTP_WORKBOOK})],
        [build_text(map(str.split, EDITS))],
        [
            b"Title\nCol1\tCol2\tEffDt\tDelDt\tModifierIndicator\n"
            b"00100\t0002t\t01/01/1996\t\t1\ng0001\t100\t2020-01-01\t20231231\t0"
        ],
    ],
    ids=lambda files: "",
)
def test_pairs_are_read_from_each_container(merge_files, files):
    named_files = [("ptp", data) for data in files]
    assert merge_files("ptp", named_files, "code second_code start end indicator") == [
        "00100 0002T 1996-01-01 - 1",
        "G0001 00100 2020-01-01 2023-12-31 0",
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_a_new_edition_of_pairs_amends_the_old_one(merge_files, step):
    old = build_ptp(*(f"A {code} 20200101 * 0" for code in "BCDEF"))
    new = build_ptp(
        *("A B 20200101 * 0", "A C 20200101 20240331 0", "A C 20250101 * 1"),
        *("A D 20200101 20200101 9", "A E 20200101 * 1"),
    )
    files = [("ccipra-v300r0-f1.txt", old), ("ccipra-v301r0-f1.txt", new)][::step]
    files.append(("ccioph-v301r0-f1.txt", build_ptp("A B 20200101 * 1")))
    assert merge_files("ptp", files, "setting second_code start end indicator") == [
        "hospital B 2020-01-01 - 1",
        "practitioner B 2020-01-01 - 0",
        "practitioner C 2020-01-01 2024-03-31 0",
        "practitioner C 2025-01-01 - 1",
        "practitioner E 2020-01-01 2024-03-31 0",
        "practitioner E 2024-04-01 - 1",
        "practitioner F 2020-01-01 - 0",
    ]


def test_each_edition_of_limits_holds_until_the_next_of_its_setting(merge_files):
    files = [
        ("MCR_MUE_PractitionerServices_Eff_07-01-2024.csv", build_mue({"A": 0})),
        ("mue.csv", build_mue({"A": 2, "B": 1}, title="Effective January 1, 2024")),
        ("2024-q2-mue.zip", build_zip({"mue.csv": build_mue({"A": 5}, "DME Supplier")})),
        ("mue.csv", build_mue({"A": 3}, "Outpatient Hospital")),
        ("MCD-MUE-DMEServices-Effective_01012025.txt", b"HCPCS/CPT Code\tMUE Value\nA\t7\n"),
    ]
    assert merge_files("mue", files, "setting code start end limit indicator") == [
        "dme A - 2024-03-31 5 3",
        "dme A 2024-04-01 2024-12-31 5 3",
        "dme A 2025-01-01 - 7 1",
        "hospital A - - 3 3",
        "practitioner A - 2023-12-31 2 3",
        "practitioner A 2024-01-01 2024-06-30 2 3",
        "practitioner A 2024-07-01 - 0 3",
        "practitioner B - 2023-12-31 1 3",
        "practitioner B 2024-01-01 2024-06-30 1 3",
    ]
    table = [("mue.csv", build_mue({"A": 1}))]
    assert merge_files("mue", [*table, ("b.csv", build_mue({"A": 2}))], "limit") == ["2"]


def test_options_override_what_the_file_states(read_table):
    data, overrides = build_mue({"A": 1}), {"setting": "dme", "effective_date": date(2020, 1, 1)}
    assert read_table("mue", data, "2024Q1.csv", **overrides)[-2:] == tuple(overrides.values())


@pytest.mark.parametrize(
    "data",
    [
        build_workbook(
            [
                ["Invented codes, for tests only"],
                ADD_ON_HEADER,
                [1, "0001T", "", 100, 2024060, 2013091, 2025001, "A note"],
                [2, "0002T", "", "CCCCC", "", 2020001, "", "Contractor Defined Primary Codes"],
            ]
        ),
        b"10001T       00100202406020130912025001A note\r\n20002T       CCCCC       2020001\r\n",
    ],
    ids=["workbook", "fixed-width"],
)
def test_add_on_codes_end_at_their_first_deletion_date(merge_files, data):
    assert merge_files("add-on", [("aoc", data)], "code second_code start end indicator") == [
        "0001T 00100 2013-04-01 2024-02-29 1",
        "0002T CCCCC 2020-01-01 - 2",
    ]


@pytest.mark.parametrize("step", [1, -1])
def test_exclusions_combine_full_lists_and_supplements(merge_files, read_table, step):
    old = [f"100000000{number} 20200115 00000000" for number in range(1, 6)]
    files = [
        ("UPDATED.csv", build_leie(*old, "0000000000 20200120 0", "0 20200120 0")),
        ("2102EXCL.csv", build_leie("1000000006 20210220 0")),
        ("2103EXCL.csv", build_leie("0000000000 20210320 0")),
        ("2203REIN.csv", build_leie("1000000001 20200115 20220310")),
        ("UPDATED.csv", build_leie(*old[2:], "1000000006 20210220 0", "0 20230601 0")),
    ]
    assert merge_files("exclusions", files[::step], "code start end") == [
        "1000000001 2020-01-15 2022-03-09",
        "1000000002 2020-01-15 2023-05-31",
        *(f"100000000{number} 2020-01-15 -" for number in (3, 4, 5)),
        "1000000006 2021-02-20 -",
    ]
    table = read_table("exclusions", files[0][1])
    assert table.frame.columns == ["start", "code", "end", "exclusion_type"]
    assert "skipped 2 row(s) without an NPI" in table.notes[-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cpt,description\n100,First\n00100,Again\ng0001,\n", ["procedure 00100 First"]),
        ("Title\nHCPC|LONG DESCRIPTION|SHORT DESCRIPTION\nG01|a|b  c\n", ["procedure G01 b c"]),
        ("Code;Name\nZ99.9;a\nZ98;b\n", [" Z98 b", "diagnosis Z999 a"]),
        ("Z999    An illness, invented\n", ["diagnosis Z999 An illness, invented"]),
        (f"00001 Z999    1 {'Short':61}Long\n", ["diagnosis Z999 Short"]),
    ],
)
def test_descriptions_are_read(merge_files, text, expected):
    files = [("codes", text.encode())]
    assert merge_files("code-descriptions", files, "field code description") == expected


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("mue", PTP, "table.txt: it is a table of kind ptp, not mue"),
        ("ptp", build_leie("0 20200101 0"), "of kind exclusions, not ptp"),
        ("ptp", b"", "expected a table of kind ptp, with the columns 'Column 1'"),
        ("ptp", build_ptp(), "it has no data rows"),
        ("ptp", build_ptp("A B 20200231 * 1"), "row 7: '20200231' in column 'Effective' is not a"),
        ("ptp", PTP + b"A\tB", "row 9: '' in column 'Effective'"),
        ("ptp", PARTS[0] + b"A,B,,20200101,*,1\n" + PARTS[1], "row 8: .* in column 'Column 1'"),
        ("ptp", build_zip({"a.txt": build_ptp("A B 20200101 * 2")}), "a.txt, row 7: '2' in col"),
        ("ptp", build_zip({"ccipra.txt": PTP, "ccioph.txt": PTP}), "differ in setting or date"),
        ("ptp", build_zip({"a.pdf": b""}), "the archive holds no .txt"),
        ("ptp", build_zip({"a.txt": PTP})[:-30], "truncated or damaged"),
        ("mue", build_mue({"A": 1, "B": -1}), "row 7: '-1' in column 'Practitioner Services MUE"),
        ("mue", build_mue({"A": 1, "a": 2}), "row 7: code 'A' has another limit"),
        ("mue", build_mue({"A": 1, '"B': 2, "C": 3}), "row 7: a quotation mark is unbalanced"),
        ("exclusions", build_leie("1.23E+09 20200101 0"), "row 2: '1.23E.09' in column 'NPI'"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_invalid_file_is_rejected(read_table, kind, data, message):
    with pytest.raises(InputError, match=message):
        read_table(kind, data)
