"""The claim-line table that X12 and FHIR are read into, and the base class of their readers.

It has one row for each service line, with the claim's fields repeated. A claim without lines is
one row. Most column names are those of the Tuva Project's `medical_claim` table.
"""

import polars as pl

from claimsift.io.formats.base import FormatReader

CONTROL_NUMBER = "patient_control_number"
MODIFIER_COLUMNS = [f"hcpcs_modifier_{number}" for number in range(1, 6)]
DIAGNOSIS_COLUMNS = [f"diagnosis_code_{number}" for number in range(1, 26)]

# Columns that link a claim to its payments and to its source. They are stored, but not scored.
_LINK_COLUMNS = [
    "source_type",  # 837, 835, 835 adjustment, Claim or ExplanationOfBenefit
    "subscriber_id",
    CONTROL_NUMBER,  # X12 only: CLM01 or CLP01
    "line_control_number",  # X12 only: REF*6R
    "remittances",  # X12 only: the 835 entries that `paid_amount` is the sum of
]

CLAIM_LINE_SCHEMA = pl.Schema(
    {
        "claim_id": pl.String,
        "claim_line_number": pl.Int64,
        "claim_type": pl.String,  # such as professional or institutional
        "payer_claim_id": pl.String,
        "original_claim_id": pl.String,
        "frequency_code": pl.String,
        "claim_status": pl.String,
        "member_id": pl.String,
        "birth_date": pl.Date,
        "sex": pl.String,  # female, male or unknown
        "billing_npi": pl.String,
        "rendering_npi": pl.String,
        "specialty": pl.String,
        "claim_start_date": pl.Date,
        "claim_end_date": pl.Date,
        "claim_line_start_date": pl.Date,
        "claim_line_end_date": pl.Date,
        "place_of_service_code": pl.String,
        "bill_type_code": pl.String,
        "revenue_center_code": pl.String,
        "ms_drg_code": pl.String,
        "hcpcs_code": pl.String,
        **dict.fromkeys(MODIFIER_COLUMNS, pl.String),
        "ndc_code": pl.String,
        "service_unit_quantity": pl.Float64,
        "charge_amount": pl.Float64,
        "allowed_amount": pl.Float64,
        "paid_amount": pl.Float64,
        "paid_date": pl.Date,
        **dict.fromkeys(DIAGNOSIS_COLUMNS, pl.String),
        **dict.fromkeys(_LINK_COLUMNS, pl.String),
    }
)
_DTYPES = set(CLAIM_LINE_SCHEMA.values())


class ClaimLineReader(FormatReader):
    """A reader whose chunks are results of `build_claim_lines`."""


def cast_claim_lines(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with exactly the columns and types of `CLAIM_LINE_SCHEMA`, null if absent."""
    # The absent columns of one type share a buffer.
    nulls = {dtype: pl.Series([], dtype=dtype).clear(len(frame)) for dtype in _DTYPES}
    columns = {column.name: column for column in frame}
    return pl.DataFrame(
        {
            name: columns.get(name, nulls[dtype]).cast(dtype)
            for name, dtype in CLAIM_LINE_SCHEMA.items()
        }
    )


def build_claim_lines(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `cast_claim_lines`, and give a line without dates those of its claim."""
    return cast_claim_lines(frame).with_columns(
        pl.coalesce("claim_line_start_date", "claim_start_date"),
        pl.coalesce("claim_line_end_date", "claim_line_start_date", "claim_end_date"),
    )
