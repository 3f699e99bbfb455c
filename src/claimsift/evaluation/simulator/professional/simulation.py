"""Simulated professional claim lines. All members, providers and procedure codes are synthetic."""

from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.evaluation.simulator.professional import billing, tables
from claimsift.evaluation.simulator.professional.population import DAY_COUNT, Members, Providers
from claimsift.evaluation.simulator.professional.schemes import (
    Scheme,
    apply_line_schemes,
    assign_schemes,
    sample_scheme_visits,
)
from claimsift.evaluation.simulator.professional.visits import sample_lines, sample_visits

MIN_LINE_COUNT = 1000
_LINES_PER_PROVIDER = 423
_MIN_PROVIDER_COUNT = 40
_LINES_PER_MEMBER = 9
_VISITS_PER_LINE = 0.65


class LineSimulation(NamedTuple):
    """The tables that `simulate_claim_lines` returns.

    Attributes
    ----------
    lines : polars.DataFrame
        One row for each claim line, in the order of the service dates.
    members : polars.DataFrame
        `MemberID`, `BirthDate`, `Sex`, `Region` and `DeathDate`, one row for each member.
    procedure_minutes : polars.DataFrame
        `procedure`, and the `minutes` of a provider's time that one unit of it takes.
    line_truth : polars.DataFrame
        `ClaimID`, `LineNumber`, `scheme` and `strength`, aligned with `lines`. The last two are
        null for a legitimate line.
    provider_truth : polars.DataFrame
        `ProviderID`, `Specialty`, `Region`, `scheme`, `strength` and `start_date`. The last three
        are null for an honest provider, which may still have an isolated duplicate, overpriced
        line or claim after death.
    """

    lines: pl.DataFrame
    members: pl.DataFrame
    procedure_minutes: pl.DataFrame
    line_truth: pl.DataFrame
    provider_truth: pl.DataFrame


def simulate_claim_lines(
    n_lines: int = 110_000, seed: int = 0, *, with_schemes: bool = True
) -> LineSimulation:
    """Simulate a year of professional claim lines, with schemes at about 7% of the providers.

    Parameters
    ----------
    n_lines : int, default=110_000
        The number of lines, at least 1,000. The default has 260 providers; their number is
        proportional, and at least 40.
    seed : int, default=0
        The random seed. Equal arguments give identical tables.
    with_schemes : bool, default=True
        If False, every provider and every line is legitimate.

    Returns
    -------
    LineSimulation
        The named tuple ``(lines, members, procedure_minutes, line_truth, provider_truth)``.

    Raises
    ------
    InputError
        If `n_lines` is less than 1,000.

    Examples
    --------
    >>> simulate_claim_lines(2000).lines.height
    2000
    """
    if n_lines < MIN_LINE_COUNT:
        raise InputError(f"n_lines must be {MIN_LINE_COUNT:,} or more, not {n_lines}.")
    rng = np.random.default_rng(seed)
    providers = Providers(rng, max(round(n_lines / _LINES_PER_PROVIDER), _MIN_PROVIDER_COUNT))
    members = Members(rng, n_lines // _LINES_PER_MEMBER, providers)
    schemes = assign_schemes(rng, providers) if with_schemes else []
    visit_count = round(n_lines * _VISITS_PER_LINE)
    while len(lines := _sample_year(rng, providers, members, schemes, visit_count)) < n_lines:
        visit_count = round(visit_count * 1.05 * n_lines / len(lines))

    # Dropping the surplus as whole visits, in random order, leaves all shares unbiased.
    visit = lines["visit"].to_numpy()
    lines = (
        lines.with_columns(visit=rng.permutation(visit.max() + 1)[visit])
        .sort("visit", "frequency", "procedure", maintain_order=True)
        .head(n_lines)
        .sort("day", maintain_order=True)
    )
    table = tables.build_lines_table(providers, members, lines)
    return LineSimulation(
        table,
        tables.build_members_table(members),
        tables.build_minutes_table(),
        table.select("ClaimID", "LineNumber", lines["scheme"], lines["strength"]),
        tables.build_provider_truth(providers, schemes),
    )


def _sample_year(
    rng: np.random.Generator,
    providers: Providers,
    members: Members,
    schemes: list[Scheme],
    visit_count: int,
) -> pl.DataFrame:
    no_label = pl.lit(None, pl.String)
    legitimate_visits = sample_visits(rng, providers, members, visit_count)
    scheme_visits = [
        sample_scheme_visits(rng, scheme, providers, members, visit_count / providers.count)
        for scheme in schemes
    ]
    visits = pl.concat(
        [legitimate_visits.with_columns(scheme=no_label, strength=no_label), *scheme_visits]
    )
    day = visits["day"].to_numpy()
    visits = (
        visits.filter((day < DAY_COUNT) & (day < members.death_day[visits["member"].to_numpy()]))
        .unique(["provider", "member", "day"], keep="first", maintain_order=True)
        .with_columns(visit=pl.int_range(pl.len()))
    )
    lines = apply_line_schemes(rng, schemes, providers, sample_lines(rng, providers, visits))
    # An unbundled component may already be on the visit.
    lines = lines.unique(["visit", "procedure"], keep="last", maintain_order=True)
    lines = billing.adjudicate_lines(rng, providers, lines)
    if schemes:
        lines = billing.add_line_anomalies(rng, members, lines)
    return billing.add_claim_versions(rng, lines)
