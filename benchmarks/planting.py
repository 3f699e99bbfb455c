"""Plants synthetic schemes in the public outpatient claims, about 1% of the rows in all.

Each scheme is built from real rows, so that its codes, amounts and missing values are realistic.
Every row of an episode counts as planted, even the first, which is undetectable without look-ahead.
"""

from datetime import timedelta

import numpy as np
import polars as pl

ID, MEMBER, PROVIDER = "ClaimID", "BeneID", "Provider"
START, END = "ClaimStartDt", "ClaimEndDt"
PAID, DIAGNOSIS = "InscClaimAmtReimbursed", "ClmDiagnosisCode_1"
PHYSICIANS = ["AttendingPhysician", "OperatingPhysician", "OtherPhysician"]
PLANTED_FRACTION = 0.01
_ARRIVAL = "arrival"  # orders the claims of one day


def _sample_exact_duplicate(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """A paid claim is paid again under a new id."""
    return _resubmit_claims(_sample_claims(claims, row_count, rng), rng)


def _sample_near_duplicate(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """A claim is resubmitted, either 1-3 days later or with an amount about 10% higher."""
    copies = _resubmit_claims(_sample_claims(claims, row_count, rng), rng)
    redated, repriced = copies[: row_count // 2], copies[row_count // 2 :]
    increased_amount = pl.col(PAID) + (pl.col(PAID) / 100).ceil() * 10
    return pl.concat(
        [
            _move_dates(redated, redated[START], rng.integers(1, 4, len(redated))),
            repriced.with_columns(increased_amount),
        ]
    )


def _sample_overpricing(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """20-50 times the diagnosis's median, for diagnoses where 98% of claims stay below that."""
    median = pl.col(PAID).median().over(DIAGNOSIS)
    has_stable_price = pl.col(PAID).quantile(0.98).over(DIAGNOSIS) < 20 * median
    is_frequent = pl.col(DIAGNOSIS).is_not_null() & (pl.len().over(DIAGNOSIS) >= 50)
    sampled = _sample_claims(
        claims.with_columns(median_paid=median).filter(is_frequent & has_stable_price),
        row_count,
        rng,
    )
    price = (sampled["median_paid"] * rng.uniform(20, 50, row_count) / 100).ceil() * 100
    members = _sample_claims(claims, row_count, rng)[MEMBER]
    return sampled.with_columns(price.alias(PAID), members).drop("median_paid")


def _sample_impossible_day(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """One physician, at a provider with at most one claim a day, bills 42 patients in a day."""
    provider_days = _sample_episodes(
        claims.filter(pl.len().over(PROVIDER).is_between(20, 365)), row_count, 42, rng
    )
    visits = _sample_claims(claims, len(provider_days), rng).with_columns(
        provider_days.select(PROVIDER, *PHYSICIANS)
    )
    return _move_dates(visits, provider_days[START], np.zeros(len(provider_days), int))


def _sample_shared_card(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """One member's card is used 14 times, at unrelated providers, within three days."""
    card_holders = _sample_episodes(claims, row_count, 14, rng)
    visits = _sample_claims(claims, len(card_holders), rng).with_columns(card_holders[MEMBER])
    return _move_dates(visits, card_holders[START], rng.integers(3, size=len(card_holders)))


def _sample_stockpiling(
    claims: pl.DataFrame, row_count: int, rng: np.random.Generator
) -> pl.DataFrame:
    """A member is billed by one provider for one diagnosis 15 more times within three weeks."""
    refills = _sample_episodes(claims, row_count, 15, rng)
    price = (refills[PAID] * rng.uniform(0.7, 1.5, len(refills)) / 10).ceil() * 10
    return _move_dates(
        refills.with_columns(price), refills[START], rng.integers(1, 22, len(refills))
    )


SCHEMES = {
    "exact_duplicate": _sample_exact_duplicate,
    "near_duplicate": _sample_near_duplicate,
    "overpricing": _sample_overpricing,
    "impossible_day": _sample_impossible_day,
    "shared_card": _sample_shared_card,
    "stockpiling": _sample_stockpiling,
}


def plant_schemes(claims: pl.DataFrame, seed: int = 0) -> tuple[pl.DataFrame, pl.Series]:
    """Return the claims with the schemes added, and each row's scheme (null for real rows).

    All rows are sorted by date and renumbered, so that neither position nor id leaks the scheme.
    """
    rng = np.random.default_rng(seed)
    claims = claims.with_columns(
        pl.Series(_ARRIVAL, rng.random(len(claims))), scheme=pl.lit(None, pl.String)
    )
    # Planted rows stay inside the dates of the real ones.
    ends_early = pl.col(END) < pl.col(START).max() - timedelta(21)
    sources = claims.filter(ends_early & (pl.col(PAID) > 0))
    row_count = round(PLANTED_FRACTION * len(claims) / len(SCHEMES))
    planted = [
        sample_scheme(sources, row_count, rng).with_columns(scheme=pl.lit(name))
        for name, sample_scheme in SCHEMES.items()
    ]
    table = pl.concat([claims, *planted]).sort(START, _ARRIVAL, maintain_order=True)
    table = table.with_columns(pl.format("CLM{}", pl.int_range(pl.len()) + 100_000).alias(ID))
    return table.drop(_ARRIVAL, "scheme"), table["scheme"]


def _sample_claims(claims: pl.DataFrame, row_count: int, rng: np.random.Generator) -> pl.DataFrame:
    return claims[rng.choice(len(claims), row_count, replace=False)]


def _sample_episodes(
    claims: pl.DataFrame, row_count: int, episode_size: int, rng: np.random.Generator
) -> pl.DataFrame:
    """Sample one real claim for each episode, and repeat it `episode_size` times."""
    sampled = _sample_claims(claims, max(row_count // episode_size, 1), rng)
    return sampled[np.repeat(np.arange(len(sampled)), episode_size)]


def _resubmit_claims(claims: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    return claims.with_columns(pl.Series(_ARRIVAL, rng.uniform(claims[_ARRIVAL].to_numpy(), 1)))


def _move_dates(claims: pl.DataFrame, start: pl.Series, day_offsets: np.ndarray) -> pl.DataFrame:
    """Move the claims to `day_offsets` days after `start`, preserving their durations."""
    new_start = (start.cast(pl.Int32) + day_offsets).cast(pl.Date)
    return claims.with_columns(
        new_start.alias(START), (new_start + (claims[END] - claims[START])).alias(END)
    )
