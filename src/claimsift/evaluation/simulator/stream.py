"""Simulated medical claims with labelled fraud schemes. All members and providers are synthetic."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.evaluation.simulator import catalog
from claimsift.evaluation.simulator.claim_sampler import (
    CLAIM_DTYPE,
    DENIED,
    PERIOD_DAYS,
    REVERSED,
    ClaimSampler,
)
from claimsift.evaluation.simulator.formatting import (
    convert_to_dates,
    decode_categories,
    format_ids,
)
from claimsift.evaluation.simulator.legitimate_claims import (
    sample_legitimate_claims,
    sample_recurring_templates,
)
from claimsift.evaluation.simulator.population import MemberPopulation, ProviderPopulation
from claimsift.evaluation.simulator.schemes import SCHEME_NAMES, STRENGTHS, sample_scheme_claims

START_DATE = date(2022, 1, 3)  # a Monday
_FRAUD_FRACTION = 0.015
_DEFAULT_DAY_COUNT = 730
_CHANGE_POINT_FRACTION = 0.6


class Simulation(NamedTuple):
    """The tables that `simulate_claims` returns.

    Attributes
    ----------
    claims : polars.DataFrame
        One row for each claim, in time order.
    members : polars.DataFrame
        `MemberID`, `BirthDate`, `Sex` and `DeathDate`, one row for each member.
    truth : polars.DataFrame
        `ClaimID`, `scheme` and `strength`, aligned with `claims`. The last two are null for a
        legitimate claim.
    """

    claims: pl.DataFrame
    members: pl.DataFrame
    truth: pl.DataFrame


def simulate_claims(
    n_claims: int, seed: int = 0, claims_per_day: float | None = None
) -> Simulation:
    """Simulate a health plan's claims, of which about 1.5% belong to fraud schemes.

    Parameters
    ----------
    n_claims : int
        The number of claims, at least 1.
    seed : int, default=0
        The random seed. Equal arguments give identical tables.
    claims_per_day : float, optional
        The mean arrival rate, at least 1. By default the claims span two years, or one day for
        each claim if that is shorter.

    Returns
    -------
    Simulation
        The named tuple ``(claims, members, truth)``.

    Raises
    ------
    InputError
        If `n_claims` or `claims_per_day` is less than 1.

    Examples
    --------
    >>> simulate_claims(1000).claims.height
    1000
    """
    stream = ClaimStream(n_claims, seed, claims_per_day)
    claims, truth = zip(*stream, strict=True)
    return Simulation(pl.concat(claims, rechunk=True), stream.members, pl.concat(truth))


class ClaimStream:
    """The output of `simulate_claims` as an iterable of four-week batches.

    Each batch is a ``(claims, truth)`` pair of data frames, as described in `Simulation`. Only the
    members and one batch are in memory at a time. Every iteration yields the same batches.

    Parameters
    ----------
    n_claims : int
        The total number of claims, at least 1.
    seed : int, default=0
        The random seed.
    claims_per_day : float, optional
        The mean arrival rate, at least 1, with the same default as in `simulate_claims`.

    Raises
    ------
    InputError
        If `n_claims` or `claims_per_day` is less than 1.
    """

    def __init__(self, n_claims: int, seed: int = 0, claims_per_day: float | None = None) -> None:
        if n_claims < 1:
            raise InputError(f"The number of claims must be 1 or more, not {n_claims}.")
        if claims_per_day is not None and not claims_per_day >= 1:
            raise InputError(f"claims_per_day must be 1 or more, not {claims_per_day}.")
        self._n_claims, self._seed = n_claims, seed
        self._claims_per_day = claims_per_day or max(n_claims / _DEFAULT_DAY_COUNT, 1)
        day_count = n_claims / self._claims_per_day
        rng = np.random.default_rng([seed, 0])
        self._members = MemberPopulation(rng, self._claims_per_day, day_count)
        self._providers = ProviderPopulation(rng, self._claims_per_day)
        self._change_day = int(_CHANGE_POINT_FRACTION * day_count)
        self._member_ids = format_ids("M", self._members.id_numbers, 7)
        self._provider_ids = format_ids("P", self._providers.id_numbers, 5)

    @property
    def change_date(self) -> date:
        """The date from which telehealth is offered and imaging costs 30% more."""
        return START_DATE + timedelta(self._change_day)

    @property
    def members(self) -> pl.DataFrame:
        """`MemberID`, `BirthDate`, `Sex` and `DeathDate` of every member, sorted by id."""
        columns = {
            "MemberID": self._member_ids,
            "BirthDate": convert_to_dates(self._members.birth_day, START_DATE),
            "Sex": self._members.sex,
            "DeathDate": convert_to_dates(self._members.death_day, START_DATE),
        }
        return pl.DataFrame(columns).sort("MemberID")

    def __iter__(self) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        yielded_count = 0
        for period_claims in self._generate_periods():
            claims = period_claims[: self._n_claims - yielded_count]
            ids = format_ids("C", yielded_count + 1 + np.arange(len(claims)), 9)
            yield self._build_claims_table(ids, claims), _build_truth_table(ids, claims)
            yielded_count += len(claims)
            if yielded_count == self._n_claims:
                return

    def _generate_periods(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng([self._seed, 1])
        sampler = ClaimSampler(rng, self._members, self._providers, 0, self._change_day)
        templates = sample_recurring_templates(sampler)
        episode_remainders = rng.random((len(SCHEME_NAMES), len(STRENGTHS)))
        claims_per_period = self._claims_per_day * PERIOD_DAYS
        deferred_claims = np.zeros(0, CLAIM_DTYPE)  # dated after the period that sampled them
        while True:
            fraud_count = claims_per_period * _FRAUD_FRACTION
            scheme_claims = sample_scheme_claims(sampler, episode_remainders, fraud_count)
            legitimate_count = max(round(claims_per_period) - len(scheme_claims), 0)
            legitimate_claims = sample_legitimate_claims(sampler, templates, legitimate_count)
            claims = np.concatenate([deferred_claims, scheme_claims, legitimate_claims])
            claims = claims[np.argsort(claims["timestamp"], stable=True)]
            sampler.first_day += PERIOD_DAYS
            period_end = np.searchsorted(claims["timestamp"], sampler.first_day)
            deferred_claims = claims[period_end:]
            yield claims[:period_end]

    def _build_claims_table(self, ids: pl.Series, claims: np.ndarray) -> pl.DataFrame:
        day, service, provider = (
            np.floor(claims["timestamp"]),
            claims["service"],
            claims["provider"],
        )
        specialty = self._providers.specialty[provider]
        repriced_specialty = catalog.SPECIALTIES.index(catalog.REPRICED_SPECIALTY)
        is_repriced = (specialty == repriced_specialty) & (day >= self._change_day)
        price_factor = np.where(is_repriced, catalog.REPRICING_FACTOR, 1)
        units = np.where(claims["status"] == REVERSED, -1, 1) * claims["units"]
        billed = (claims["unit_price"] * price_factor * units).round(2)
        paid = (billed * self._providers.paid_fraction[provider]).round(2)
        invented_codes = pl.Series(claims["invented_code"]).replace(0, None).cast(pl.String)
        procedures = decode_categories([entry.procedure for entry in catalog.SERVICES], service)
        diagnoses = {
            f"Diagnosis{number}": decode_categories(catalog.DIAGNOSES, codes)
            for number, codes in enumerate(claims["diagnoses"].T, 1)
        }
        return pl.DataFrame(
            {
                "ClaimID": ids,
                "MemberID": self._member_ids.gather(claims["member"]),
                "ProviderID": self._provider_ids.gather(provider),
                "Specialty": decode_categories(catalog.SPECIALTIES, specialty),
                "Setting": decode_categories(
                    [entry.setting for entry in catalog.SERVICES], service
                ),
                "StartDate": convert_to_dates(day, START_DATE),
                "EndDate": convert_to_dates(
                    day + claims["units"] * catalog.IS_STAY[service], START_DATE
                ),
                "Procedure": invented_codes.fill_null(procedures),
                **diagnoses,
                "Units": units,
                "Billed": billed,
                "Paid": np.where(claims["status"] == DENIED, 0, paid),
                "Status": decode_categories(["paid", "denied", "reversed"], claims["status"]),
            }
        )


def _build_truth_table(ids: pl.Series, claims: np.ndarray) -> pl.DataFrame:
    scheme, strength = np.where(claims["is_fraudulent"], [claims["scheme"], claims["strength"]], -1)
    return pl.DataFrame(
        {
            "ClaimID": ids,
            "scheme": decode_categories(SCHEME_NAMES, scheme),
            "strength": decode_categories(list(STRENGTHS), strength),
        }
    )
