"""Linking claims and payments within one input, and reading collections of files."""

import gzip
import json
import zipfile
from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from claimsift import InputError, read_claims
from claimsift.cli.app import app
from claimsift.io import frame_spool
from claimsift.io.formats.x12 import linking, parser
from tests.io.x12.samples import Claim, build_claims, format_835, format_837

CLAIM = Claim()


@pytest.fixture
def read_texts(saved):
    return lambda *texts: read_claims(
        *(saved(text.encode(), f"{index}.x12") for index, text in enumerate(texts))
    )


def test_payments_reach_their_lines_in_any_order_and_only_once(read_texts, monkeypatch):
    claims = build_claims(30)
    reordered = [replace(claim, services=claim.services[::-1]) for claim in claims]
    submitted, paid = format_837(claims), format_835(reordered, share=0.4)
    lines = read_texts(submitted, paid)
    assert lines["paid_amount"].to_list() == pytest.approx(list(0.4 * lines["charge_amount"]))
    assert_frame_equal(lines[:, :3], read_texts(submitted)[:, :3])
    monkeypatch.setattr(parser, "RUN_CHARACTERS", 9000)
    monkeypatch.setattr(frame_spool, "MAX_MEMORY_ROWS", 40)
    monkeypatch.setattr(linking, "BUCKET_ROWS", 50)
    assert_frame_equal(read_texts(paid, submitted, paid), lines)


def test_claims_that_share_a_number_keep_their_own_ids_and_payments(read_texts):
    claims = [
        CLAIM,
        replace(CLAIM, subscriber="S2"),
        replace(CLAIM, provider="2000000002"),
        replace(CLAIM, day=date(2024, 2, 1)),
        replace(CLAIM, dependant="ANN"),
        replace(CLAIM, dependant="BEA"),
        replace(CLAIM, services=(("93000", 100.0), ("80053", 20.0))),
    ]
    payments = [
        format_835([replace(claim, payer_number=f"P{index}")], share=index / 10)
        for index, claim in enumerate(claims)
    ]
    lines = read_texts(format_837(claims), "".join(payments[::-1])).filter(claim_line_number=1)
    assert lines["claim_id"].to_list() == ["C1", *(f"C1~{number}" for number in range(2, 8))]
    assert lines["paid_amount"].to_list() == [0, 10, 20, 30, 40, 50, 60]


def test_payment_without_lines_is_divided_to_the_cent(read_texts):
    claim = Claim(services=(("99213", 10.0), ("36415", 10.0), ("80053", 10.0)))
    lines = read_texts(format_837([claim]), format_835([claim], share=1 / 3, has_lines=False))
    assert lines["paid_amount"].to_list() == [3.33, 3.34, 3.33]


@pytest.mark.parametrize(
    ("share", "claim_payment", "expected"),
    [(0.5, "50.00", [41.67, 8.33]), (0.5, "0.00", [0, 0]), (0, "100.01", [83.34, 16.67])],
)
def test_claim_level_adjustment_is_divided_among_the_lines(
    read_texts, share, claim_payment, expected
):
    claims = [CLAIM, replace(CLAIM, number="C2")]
    payments = format_835(claims, share=share).replace(
        f"*{share * CLAIM.charge:.2f}**12", f"*{claim_payment}**12", 1
    )
    lines = read_texts(format_837(claims), payments)
    assert lines["paid_amount"].to_list() == [*expected, share * 100, share * 20]


@pytest.mark.parametrize(
    ("amounts", "element"),
    [
        ("*120*96.00*", "CLP03"),
        ("*96.00**12", "CLP04"),
        ("*100*80", "SVC02"),
        ("*80.00**", "SVC03"),
    ],
)
def test_a_missing_amount_is_an_error_before_adjustments_are_divided(read_texts, amounts, element):
    payments = format_835([CLAIM]).replace(amounts, "*" + amounts[amounts.index("*", 1) :])
    with pytest.raises(InputError, match=f"{element} is required"):
        read_texts(payments)


@pytest.mark.parametrize("run_characters", [40, 1 << 20])
def test_provider_level_recoveries_are_counted_and_change_no_claim(
    read_texts, monkeypatch, run_characters
):
    monkeypatch.setattr(parser, "RUN_CHARACTERS", run_characters)
    adjustments = "PLB*1*20241231*L6*-3*WO:P1*1200.5~\nPLB*1*20241231*WO:P7*-30*WO:P8*9~\nSE*18"
    payments = format_835([CLAIM]).replace("SE*16", adjustments)
    with pytest.warns(UserWarning, match=r"1.x12: 3 overpayment recovery .* of 1,179.50 in total"):
        lines = read_texts(format_837([CLAIM]), payments, format_837([Claim("C2")]))
    assert lines["paid_amount"].to_list() == [80, 16, None, None]


def test_reversal_is_netted_with_its_payment(read_texts):
    texts = [format_837([CLAIM]), format_835([CLAIM], is_reversal=True, trace="CHK2")]
    texts.append(format_835([CLAIM]))
    assert read_texts(*texts).select("claim_status", "paid_amount").rows() == [("22", 0)] * 2
    corrected = read_texts(*texts, format_835([CLAIM], share=0.5, trace="CHK2"))
    assert corrected.select("claim_status", "paid_amount").rows() == [("1", 50), ("1", 10)]


def test_unmatched_payments_are_kept_and_reported(read_texts):
    other = replace(CLAIM, subscriber="S2", day=date(2024, 3, 1))
    texts = format_837([CLAIM]), format_835([other]), format_835([other], is_reversal=True)
    with pytest.warns(UserWarning, match="2 of 2 claim payment.* match no 837"):
        lines = read_texts(*texts)
    assert lines["paid_amount"].to_list() == [None, None, 80, 16, -80, -16]
    assert lines["claim_status"].to_list()[2:] == ["1", "1", "22", "22"]


def test_directory_and_zip_are_read_as_one_table(read_texts, tmp_path):
    submitted, paid = format_837([CLAIM]), format_835([CLAIM])
    contents = {
        "a/paid.txt": paid.encode(),
        "b.837": submitted.encode(),
        "guide.pdf": bytes(range(256)),
    }
    with zipfile.ZipFile(tmp_path / "claims.zip", "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
        archive.extractall(tmp_path / "claims")
    (tmp_path / "claims/b.837").write_bytes(gzip.compress(submitted.encode()))
    for name in ("claims", "claims.zip"):
        with pytest.warns(UserWarning, match="skipped 1 file.*guide.pdf"):
            lines = read_claims(tmp_path / name)
        assert_frame_equal(lines, read_texts(submitted, paid))
    (tmp_path / "claims/b.837").write_text(submitted.replace("*100*", "*x*"))
    with pytest.raises(InputError, match=r"b\.837: segment 15 "):
        read_claims(tmp_path / "claims")


def test_convert_writes_the_lines_and_spares_its_input(saved, tmp_path):
    path, output_path = saved(format_837([CLAIM]).encode(), "claims.csv"), tmp_path / "out.parquet"
    result = CliRunner().invoke(app, ["convert", str(path), "--out", str(output_path), "--json"])
    assert json.loads(result.stdout)["rows"] == 2
    assert_frame_equal(pl.read_parquet(output_path), read_claims(path))
    result = CliRunner().invoke(app, ["convert", str(path), "--out", str(path)])
    assert "one of the inputs" in str(result.exception)


def test_line_slots_become_lines(saved):
    content = b"Claim,HCPCS_1,HCPCS_2,Paid_1,Paid_2\nC1,99213,36415,80,16\nC2,93000,,30,0\n"
    assert read_claims(saved(content, "wide.csv"))["Paid"].to_list() == ["80", "16", "30"]
