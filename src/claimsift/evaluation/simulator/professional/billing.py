"""Pricing and adjudication of lines, the later versions of claims, and isolated abusive lines."""

import numpy as np
import polars as pl

from claimsift.evaluation.simulator.professional import catalog
from claimsift.evaluation.simulator.professional.population import Members, Providers

ORIGINAL, REPLACEMENT, VOID = 1, 7, 8  # claim frequency codes
_LINE_ANOMALY_RATE = 0.0004  # of each kind
_REPLACEMENT_RATE = 0.015
_RESUBMISSION_RATE = 0.25  # of claims with a denied line
_VOID_RATE = 0.003
_VISIT = pl.col("visit")


def adjudicate_lines(
    rng: np.random.Generator, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    """Add `billed`, `allowed`, `paid_share`, `is_denied`, `paid_day` and `frequency`."""
    provider, visit = lines["provider"].to_numpy(), lines["visit"].to_numpy()
    price = catalog.UNIT_PRICES[lines["procedure"].to_numpy()] * lines["units"].to_numpy()
    return lines.with_columns(
        billed=price * providers.charge_factor[provider],
        allowed=price * providers.contract_factor[provider],
        paid_share=np.array([1.0, 0.9, 0.8, 0.8])[lines["member"].to_numpy() % 4],
        is_denied=rng.random(len(lines)) < providers.denial_rate[provider],
        paid_day=pl.col("day") + (7 + rng.geometric(0.08, visit.max() + 1))[visit],
        frequency=ORIGINAL,
    )


def add_line_anomalies(
    rng: np.random.Generator, members: Members, lines: pl.DataFrame
) -> pl.DataFrame:
    """Add duplicates and claims after death, and overprice some lines, at any provider."""
    count = max(round(_LINE_ANOMALY_RATE * len(lines)), 1)
    is_candidate = lines["scheme"].is_null() & ~lines["is_denied"] & (lines["allowed"] > 50)
    rows = rng.choice(is_candidate.arg_true().to_numpy(), (3, count), replace=False)
    overpriced = lines[rows[0]].with_columns(
        pl.col("billed", "allowed") * rng.uniform(6, 15, count), scheme=pl.lit("overpricing")
    )
    duplicates = lines[rows[1]].with_columns(
        pl.col("paid_day") + rng.integers(3, 30, count), scheme=pl.lit("duplicate")
    )
    # Each takes a member who died at least two weeks earlier, if there is one.
    by_death = np.argsort(members.death_day, stable=True)
    dead_counts = np.searchsorted(members.death_day[by_death], lines["day"][rows[2]] - 14)
    after_death = lines[rows[2]].with_columns(
        member=by_death[(rng.random(count) * dead_counts).astype(np.int64)],
        scheme=pl.lit("after death"),
    )
    added = pl.concat([duplicates, after_death.filter(dead_counts > 0)])
    added = added.with_columns(visit=pl.int_range(pl.len()) + lines["visit"].max() + 1)
    unchanged = lines.filter(~np.isin(np.arange(len(lines)), rows[0]))
    labeled = pl.concat([overpriced, added]).with_columns(strength=pl.lit("blatant"))
    return pl.concat([unchanged, labeled])


def add_claim_versions(rng: np.random.Generator, lines: pl.DataFrame) -> pl.DataFrame:
    """Add a replacement or a void of some claims. Each repeats all lines of its original."""
    visit = lines["visit"].to_numpy()
    draw = pl.lit(pl.Series(rng.random(visit.max() + 1)[visit]))
    has_denial = pl.col("is_denied").any().over(_VISIT)
    later = lines.with_columns(
        pl.col("paid_day") + rng.integers(10, 45, visit.max() + 1)[visit],
        is_denied=False,
        frequency=pl.when(
            draw < pl.when(has_denial).then(_RESUBMISSION_RATE).otherwise(_REPLACEMENT_RATE)
        )
        .then(REPLACEMENT)
        .when(~has_denial & (draw > 1 - _VOID_RATE))
        .then(VOID),
    )
    return pl.concat([lines, later.drop_nulls("frequency")])
