"""Samples baseline claims: a service, an eligible member, a provider, diagnoses and a price."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from claimsift.evaluation.simulator import catalog
from claimsift.evaluation.simulator.population import MemberPopulation, ProviderPopulation

PERIOD_DAYS = 28
PAID, DENIED, REVERSED = range(3)

CLAIM_DTYPE = np.dtype(
    [
        ("timestamp", "f8"),  # the day of service; the fractional part orders claims within it
        ("member", "i4"),
        ("provider", "i4"),
        ("service", "i2"),
        ("diagnoses", "i2", 4),  # padded with -1
        ("units", "i4"),
        ("unit_price", "f8"),
        ("status", "i1"),
        ("invented_code", "i4"),  # replaces the service's procedure code, unless 0
        ("is_fraudulent", "?"),
        ("scheme", "i1"),
        ("strength", "i1"),
    ]
)

# Maps broadcastable (member, service, day) arrays to a mask of the acceptable members.
type MemberPredicate = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_WEEKDAY_WEIGHTS = np.array([1.1, 1.05, 1, 1, 0.95, 0.3, 0.12])
_DAY_PROBABILITIES = np.tile(_WEEKDAY_WEIGHTS, 4) / (4 * _WEEKDAY_WEIGHTS.sum())
_REGULAR_PROVIDER_PROBABILITY = 0.9
_MAX_STAY_NIGHTS = 21


@dataclass
class ClaimSampler:
    """Samples `CLAIM_DTYPE` arrays for the four weeks from `first_day`, a Monday.

    The parameters `member`, `provider` and `service` are arrays of indices into `members`,
    `providers` and `catalog.SERVICES`.
    """

    rng: np.random.Generator
    members: MemberPopulation
    providers: ProviderPopulation
    first_day: int
    change_day: int

    def sample_claims(
        self, count: int, procedures: str = "", predicate: MemberPredicate | None = None
    ) -> np.ndarray:
        """Sample claims for members who satisfy `predicate`, by default `is_eligible`.

        Services are uniform over the space-separated `procedures`, or follow the catalog's
        frequencies if it is empty.
        """
        rng = self.rng
        day = self.first_day + rng.choice(PERIOD_DAYS, count, p=_DAY_PROBABILITIES)
        if procedures:
            service = rng.choice(catalog.get_service_indices(procedures), count)
        else:
            service = self._sample_services(day)
        uniform_day = self.first_day + rng.integers(PERIOD_DAYS, size=count)
        day = np.where(catalog.IS_URGENT[service], uniform_day, day)
        member = self.sample_members(service, day, predicate or self.is_eligible)
        return self.build_claims(member, service, day)

    def build_claims(
        self,
        member: np.ndarray,
        service: np.ndarray,
        day: np.ndarray,
        provider: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return claims with sampled diagnoses, units and prices.

        If `provider` is None, most claims go to the member's regular provider.
        """
        rng, count = self.rng, len(member)
        if provider is None:
            specialty = catalog.SPECIALTY[service]
            regular_quantile = self.members.provider_quantiles[member, specialty]
            is_regular = rng.random(count) < _REGULAR_PROVIDER_PROBABILITY
            quantile = np.where(is_regular, regular_quantile, rng.random(count))
            provider = self.providers.select_by_size(specialty, quantile)
        claims = np.zeros(count, CLAIM_DTYPE)
        claims["timestamp"] = np.floor(day) + rng.random(count)
        claims["member"], claims["service"], claims["provider"] = member, service, provider
        claims["diagnoses"] = self._sample_diagnoses(member, service)
        units = catalog.UNITS[service]
        nights = np.clip((units * rng.lognormal(0, 0.35, count)).round(), 1, _MAX_STAY_NIGHTS)
        packs = np.where(units > 1, rng.choice([0.5, 1, 1.5], count, p=[0.2, 0.65, 0.15]), 1)
        claims["units"] = np.where(catalog.IS_STAY[service], nights, np.ceil(units * packs))
        # A provider mostly bills its list price; hospital bills vary with the case.
        has_price_noise = catalog.IS_URGENT[service] | (rng.random(count) < 0.4)
        level = self.providers.price_level[provider] * rng.lognormal(0, 0.15 * has_price_noise)
        claims["unit_price"] = catalog.UNIT_PRICE[service] * level
        return claims

    def sample_members(
        self, service: np.ndarray, day: np.ndarray, predicate: MemberPredicate
    ) -> np.ndarray:
        """Rejection-sample a member who satisfies `predicate` for each service and day."""
        member = np.zeros(len(day), int)
        pending = np.arange(len(day))
        while len(pending):
            # The last pending rows have low acceptance rates, so they get more candidates.
            candidate_count = 1 + 512 // len(pending)
            candidates = self.members.sample_candidates(self.rng, day[pending], candidate_count)
            is_accepted = predicate(candidates, service[pending, None], day[pending, None])
            member[pending] = candidates[np.arange(len(pending)), is_accepted.argmax(axis=1)]
            pending = pending[~is_accepted.any(axis=1)]
        return member

    def resubmit_claims(self, claims: np.ndarray) -> np.ndarray:
        """Return copies with the same day of service that arrive after their originals."""
        copies = claims.copy()
        remaining_time = 1 - copies["timestamp"] % 1
        copies["timestamp"] += remaining_time * self.rng.uniform(0.01, 0.99, len(copies))
        return copies

    def is_eligible(self, member: np.ndarray, service: np.ndarray, day: np.ndarray) -> np.ndarray:
        return (
            self.is_active(member, service, day)
            & self.matches_sex(member, service)
            & (self.compute_age_deviation(member, service, day) == 0)
        )

    def is_active(self, member: np.ndarray, service: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Return whether the member is covered on `day` and alive until the service ends."""
        last_day = day + _MAX_STAY_NIGHTS * catalog.IS_STAY[service]
        return self.members.is_covered(member, day) & (last_day < self.members.death_day[member])

    def matches_sex(self, member: np.ndarray, service: np.ndarray) -> np.ndarray:
        sex = catalog.SEX[service]
        return (sex == "") | (sex == self.members.sex[member])

    def compute_age_deviation(
        self, member: np.ndarray, service: np.ndarray, day: np.ndarray
    ) -> np.ndarray:
        """Return the distance in years from the member's age to the service's age range."""
        age = self.members.compute_age(member, day)
        return np.abs(age - np.clip(age, catalog.MIN_AGE[service], catalog.MAX_AGE[service]))

    def _sample_services(self, day: np.ndarray) -> np.ndarray:
        is_new = catalog.SPECIALTIES.index(catalog.NEW_SPECIALTY) == catalog.SPECIALTY
        before_change, after_change = (
            self.rng.choice(len(weights), len(day), p=weights / weights.sum())
            for weights in (catalog.FREQUENCY * ~is_new, catalog.FREQUENCY)
        )
        return np.where(day < self.change_day, before_change, after_change)

    def _sample_diagnoses(self, member: np.ndarray, service: np.ndarray) -> np.ndarray:
        """Return the primary diagnosis, then a distinct subset of the member's chronic ones."""
        rng, count = self.rng, len(member)
        table_index = rng.integers(catalog.DIAGNOSIS_TABLE_SIZE, size=count)
        primary = catalog.DIAGNOSIS_TABLES[service, table_index]
        chronic = np.where(rng.random((count, 3)) < 0.7, self.members.chronic_diagnoses[member], -1)
        codes = np.column_stack([primary, chronic])
        for column in range(1, 4):
            codes[(codes[:, :column] == codes[:, [column]]).any(axis=1), column] = -1
        return np.take_along_axis(codes, np.argsort(codes < 0, axis=1, stable=True), axis=1)
