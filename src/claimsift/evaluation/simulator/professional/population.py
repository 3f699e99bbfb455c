"""Members and providers, and the legitimate differences between providers."""

import numpy as np
from scipy.special import expit, logit

from claimsift.evaluation.simulator.professional import catalog

DAY_COUNT = 365
_PROVIDERS_PER_REGION = 45
_REFERRER_COUNT = 4
_DEATH_RATE = 0.01
_OUT_OF_REGION_RATE = 0.06


def sample_in_groups(
    rng: np.random.Generator, groups: np.ndarray, weights: np.ndarray, requested_groups: np.ndarray
) -> np.ndarray:
    """Draw an index with each of `requested_groups`, in proportion to `weights`.

    A group without weight yields an index of an adjacent group.
    """
    if not requested_groups.size:  # Most schemes add no visits, and need no sort.
        return np.zeros(0, np.int64)
    order = np.flatnonzero(weights)[np.argsort(groups[weights > 0], stable=True)]
    bounds = np.r_[0, np.cumsum(weights[order])]
    low = bounds[np.searchsorted(groups[order], requested_groups)]
    high = bounds[np.searchsorted(groups[order], requested_groups, "right")]
    positions = np.searchsorted(bounds, rng.uniform(low, high), "right") - 1
    return order[np.minimum(positions, len(order) - 1)]


class Providers:
    """Parallel arrays with one element for each provider. Days count from the start of the year."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self.count = count
        self.region_count = max(round(count / _PROVIDERS_PER_REGION), 1)
        shares = np.cumsum(catalog.get_specialty_values("provider_share"))
        self.specialty = rng.permutation(np.searchsorted(shares, (np.arange(count) + 0.5) / count))
        region_weights = rng.uniform(0.5, 1.5, self.region_count)
        self.region = rng.choice(self.region_count, count, p=region_weights / region_weights.sum())
        is_primary_care = (self.specialty == 0).astype(np.float64)
        self.referrers = sample_in_groups(
            rng, self.region, is_primary_care, np.tile(self.region[:, None], _REFERRER_COUNT)
        )

        self.volume = self.get_specialty_values("relative_volume") * rng.lognormal(0, 0.55, count)
        self.first_day = np.where(rng.random(count) < 0.07, rng.integers(30, 270, count), 0)
        self.last_day = np.where(
            (rng.random(count) < 0.03) & (self.first_day == 0),
            rng.integers(120, 330, count),
            DAY_COUNT - 1,
        )
        # The logarithm of the ratio of the volumes at the end and at the start of the year.
        self.log_growth = np.where(
            rng.random(count) < 0.08, rng.uniform(0.4, 0.9, count), rng.normal(0, 0.15, count)
        )
        self.clinic_weekday_count = rng.choice([2, 3, 4, 5], count, p=[0.1, 0.15, 0.25, 0.5])

        # A few providers have a subspecialty or sicker members, and differ more from their peers.
        spread = np.where(rng.random(count) < 0.08, 2.0, 1.0)
        rates = catalog.PROCEDURE_RATES[self.specialty]
        self.procedure_rates = expit(logit(rates) + rng.normal(0, 0.35 * spread, rates.T.shape).T)
        self.mean_level = self.get_specialty_values("mean_level") + rng.normal(0, 0.17 * spread)
        self.same_day_visit_rate = expit(
            logit(self.get_specialty_values("same_day_visit_rate")) + rng.normal(0, 0.35 * spread)
        )
        self.distinct_service_rate = expit(logit(0.07) + rng.normal(0, 0.4 * spread))
        self.unit_factor = rng.lognormal(0, 0.15 * spread)
        self.course_factor = rng.lognormal(0, 0.2 * spread)
        self.contract_factor = rng.lognormal(0, 0.08, count)
        self.charge_factor = rng.uniform(1.3, 2.6, count)
        self.denial_rate = rng.beta(4, 80, count)

    def get_specialty_values(self, attribute: str) -> np.ndarray:
        """Return the numeric `attribute` of each provider's specialty."""
        return catalog.get_specialty_values(attribute)[self.specialty]

    def compute_daily_weights(self) -> np.ndarray:
        """Return the relative number of visits, of shape (provider count, `DAY_COUNT`)."""
        days = np.arange(DAY_COUNT)
        season = np.outer(
            self.get_specialty_values("winter_amplitude"), np.cos(2 * np.pi * (days - 15) / 365)
        )
        growth = np.exp(np.outer(self.log_growth, days / DAY_COUNT - 0.5))
        days_open = days - self.first_day[:, None]
        ramp = np.where(self.first_day[:, None] > 0, np.clip((days_open + 1) / 60, 0, 1), 1)
        is_open = days <= self.last_day[:, None]
        return self.volume[:, None] * (1 + season) * growth * ramp * is_open

    def move_to_clinic_days(self, provider: np.ndarray, day: np.ndarray) -> np.ndarray:
        """Map each `day` to a weekday of the same week on which `provider` works."""
        week, weekday = np.divmod(day, 7)
        clinic_index = (weekday + week) % self.clinic_weekday_count[provider]
        return 7 * week + (clinic_index + provider) % 5


class Members:
    """Parallel arrays with one element for each member. Days count from the start of the year."""

    def __init__(self, rng: np.random.Generator, count: int, providers: Providers) -> None:
        self.count = count
        age = np.where(
            rng.random(count) < 0.18, rng.uniform(1, 17, count), rng.uniform(18, 90, count)
        )
        self.birth_day = -(age * 365.25).astype(np.int64)
        self.is_child = age < 18
        self.sex = rng.choice(["F", "M"], count)
        self.region = rng.choice(providers.region, count)
        self.utilization = rng.gamma(1.5, 1, count) * (0.6 + age / 90)
        is_dying = rng.random(count) < _DEATH_RATE * 4 * (age / 90) ** 3
        self.death_day = np.where(is_dying, rng.integers(0, DAY_COUNT, count), np.inf)
        # The primary care provider or paediatrician to whom the member is assigned.
        self.assigned_provider = sample_in_groups(
            rng,
            providers.specialty * providers.region_count + providers.region,
            providers.volume * (providers.specialty <= 1),
            self.is_child * providers.region_count + self.region,
        )

    def sample_for_providers(
        self, rng: np.random.Generator, providers: Providers, provider: np.ndarray
    ) -> np.ndarray:
        """Draw a member for each element of `provider`, mostly an assigned or regional one."""
        count = len(provider)
        is_distant = rng.random(count) < _OUT_OF_REGION_RATE
        region = np.where(is_distant, rng.choice(self.region, count), providers.region[provider])
        is_paediatric = providers.specialty[provider] == 1
        regional = sample_in_groups(
            rng,
            self.is_child * providers.region_count + self.region,
            self.utilization,
            is_paediatric * providers.region_count + region,
        )
        assigned = sample_in_groups(rng, self.assigned_provider, self.utilization, provider)
        is_assigned = (self.assigned_provider[assigned] == provider) & (rng.random(count) < 0.85)
        return np.where(is_assigned, assigned, regional)
