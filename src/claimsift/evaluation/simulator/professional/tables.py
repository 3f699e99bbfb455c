"""Conversion of the simulator's indices and day numbers to the tables that a payer would export."""

from datetime import date

import numpy as np
import polars as pl

from claimsift.evaluation.simulator.formatting import (
    convert_to_dates,
    decode_categories,
    format_ids,
)
from claimsift.evaluation.simulator.professional import catalog
from claimsift.evaluation.simulator.professional.billing import ORIGINAL, VOID
from claimsift.evaluation.simulator.professional.population import Members, Providers
from claimsift.evaluation.simulator.professional.schemes import Scheme

START_DATE = date(2024, 1, 1)  # a Monday
_PROSTATE_CANCER, _FEMALE_BREAST_CANCER = "C61", "C50.911"


def build_lines_table(providers: Providers, members: Members, lines: pl.DataFrame) -> pl.DataFrame:
    """Return the claim lines. `lines` is sorted by visit and then by frequency code."""
    lines = lines.with_columns(claim=pl.struct("visit", "frequency").rle_id().cast(pl.Int64) + 1)
    provider, procedure, visit, rank = (
        lines.select("provider", "procedure", "visit", "diagnosis_rank").to_numpy().T
    )
    specialty = providers.specialty[provider]
    diagnoses = [entry.diagnoses for entry in catalog.SPECIALTIES]
    member = lines["member"].to_numpy()
    is_female = pl.Series(members.sex == "F").gather(member)
    first_diagnosis, second_diagnosis = (
        _match_sex(_select_alternatives(diagnoses, specialty, ranks), is_female)
        for ranks in (rank, rank + 1 + member % 3)
    )
    pricing_modifier = _select_alternatives(
        [p.modifiers for p in catalog.PROCEDURES], procedure, visit
    )
    edit_modifier = pl.col("modifier").replace(0, None).cast(pl.String)
    sign = pl.when(pl.col("frequency") == VOID).then(-1).otherwise(1)
    allowed = pl.when("is_denied").then(0.0).otherwise(sign * pl.col("allowed")).round(2)
    return lines.select(
        ClaimID=format_ids("C", lines["claim"].to_numpy(), 9),
        LineNumber=pl.int_range(1, pl.len() + 1).over("claim"),
        OriginalClaimID=pl.when(pl.col("frequency") != ORIGINAL).then(
            format_ids("C", lines["claim"].to_numpy() - 1, 9)
        ),
        FrequencyCode=pl.col("frequency").cast(pl.String),
        MemberID=_format_member_ids(member),
        ProviderID=_format_provider_ids(provider),
        Specialty=decode_categories(catalog.SPECIALTY_NAMES, specialty),
        ServiceDate=convert_to_dates(lines["day"].to_numpy(), START_DATE),
        PaidDate=convert_to_dates(lines["paid_day"].to_numpy(), START_DATE),
        PlaceOfService=decode_categories(
            [s.place_of_service for s in catalog.SPECIALTIES], specialty
        ),
        Procedure=decode_categories(catalog.CODES, procedure),
        Modifier1=pl.coalesce(pricing_modifier, edit_modifier),
        Modifier2=pl.when(pricing_modifier.is_not_null()).then(edit_modifier),
        Diagnosis1=first_diagnosis,
        Diagnosis2=pl.when(pl.col("member") % 5 < 2, second_diagnosis != first_diagnosis).then(
            second_diagnosis
        ),
        Units=sign * pl.col("units"),
        Billed=(sign * pl.col("billed")).round(2),
        Allowed=allowed,
        Paid=(allowed * pl.col("paid_share")).round(2),
        Status=pl.when("is_denied")
        .then(pl.lit("denied"))
        .when(sign < 0)
        .then(pl.lit("reversed"))
        .otherwise(pl.lit("paid")),
    )


def build_members_table(members: Members) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "MemberID": _format_member_ids(np.arange(members.count)),
            "BirthDate": convert_to_dates(members.birth_day, START_DATE),
            "Sex": members.sex,
            "Region": format_ids("R", members.region + 1, 2),
            "DeathDate": convert_to_dates(members.death_day, START_DATE),
        }
    )


def build_provider_truth(providers: Providers, schemes: list[Scheme]) -> pl.DataFrame:
    scheme_indices = np.full(providers.count, -1)
    for index, scheme in enumerate(schemes):
        scheme_indices[scheme.provider_indices] = index
    start_days = np.array([*(scheme.start_day for scheme in schemes), np.inf])[scheme_indices]
    return pl.DataFrame(
        {
            "ProviderID": _format_provider_ids(np.arange(providers.count)),
            "Specialty": decode_categories(catalog.SPECIALTY_NAMES, providers.specialty),
            "Region": format_ids("R", providers.region + 1, 2),
            "scheme": decode_categories([s.name for s in schemes], scheme_indices),
            "strength": decode_categories([s.strength for s in schemes], scheme_indices),
            "start_date": convert_to_dates(start_days, START_DATE),
        }
    )


def build_minutes_table() -> pl.DataFrame:
    table = pl.DataFrame({"procedure": catalog.CODES, "minutes": catalog.UNIT_MINUTES})
    return table.filter(pl.col("minutes") > 0)


def _select_alternatives(texts: list[str], rows: np.ndarray, ranks: np.ndarray) -> pl.Series:
    """Return word `ranks` (modulo the word count) of `texts[rows]`, or null for an empty text."""
    words = [text.split() for text in texts]
    counts = np.array(list(map(len, words)))
    indices = (np.cumsum(counts) - counts)[rows] + ranks % np.maximum(counts[rows], 1)
    return decode_categories(
        [word for row in words for word in row], np.where(counts[rows] > 0, indices, -1)
    )


def _match_sex(diagnoses: pl.Series, is_female: pl.Series) -> pl.Expr:
    """Replace each diagnosis of the other sex by its counterpart."""
    return (
        pl.when(~diagnoses.is_in([_PROSTATE_CANCER, _FEMALE_BREAST_CANCER]))
        .then(diagnoses)
        .when(is_female)
        .then(pl.lit(_FEMALE_BREAST_CANCER))
        .otherwise(pl.lit(_PROSTATE_CANCER))
    )


def _format_member_ids(indices: np.ndarray) -> pl.Series:
    return format_ids("M", indices + 1, 7)


def _format_provider_ids(indices: np.ndarray) -> pl.Series:
    return format_ids("P", indices + 1, 5)
