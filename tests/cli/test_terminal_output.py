from claimsift.cli import terminal_output


def test_wide_characters_count_as_two_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    terminal_output.print_paragraph("药品总费用 " * 6, "  - ")
    assert capsys.readouterr().out == "  -" + " 药品总费用" * 5 + "\n    药品总费用\n"


def test_table_aligns_under_wide_character_headers(capsys):
    terminal_output.print_table(
        {"医院": ["A", None]}, {"cases": ["12", "3"]}, [["High amount"], []]
    )
    assert capsys.readouterr().out.splitlines() == [
        "     医院  cases",
        "  1  A        12",
        "     - High amount",
        "  2            3",
    ]


def test_table_omits_optional_columns_until_it_fits(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    columns = {"case": ["C" * 30], "member": ["M" * 20], "provider": ["P" * 16]}
    terminal_output.print_table(columns, {"score": ["0.500"]}, None, ["member", "provider"])
    header, row = capsys.readouterr().out.splitlines()
    assert header.split() == ["case", "provider", "score"]
    assert len(row) <= 80
