"""The members and providers of a simulated health plan. Days count from the stream's start."""

import numpy as np

from claimsift.evaluation.simulator import catalog

_DAYS_PER_YEAR = 365.25
_CLAIMS_PER_MEMBER_YEAR = 8
_COVERAGE_DAYS = 6 * _DAYS_PER_YEAR
_CLAIMS_PER_PROVIDER_DAY = 3
# Large enough that every service has members of an eligible sex and age.
_MIN_ENROLLED_COUNT = 1500
_MIN_PROVIDERS_PER_SPECIALTY = 8


class MemberPopulation:
    """Members, as arrays indexed in order of enrollment.

    Members enroll at a constant rate and stay for six years or until they die, so the number
    enrolled is stationary.
    """

    def __init__(self, rng: np.random.Generator, claims_per_day: float, day_count: float) -> None:
        # The enrollment that `claims_per_day` implies, before the minimum is applied.
        self.nominal_count = claims_per_day * _DAYS_PER_YEAR / _CLAIMS_PER_MEMBER_YEAR
        self.enrolled_count = max(self.nominal_count, _MIN_ENROLLED_COUNT)
        self.total_count = count = int(self.enrolled_count * (1 + day_count / _COVERAGE_DAYS))
        self.enrollment_day = np.sort(rng.uniform(-_COVERAGE_DAYS, day_count, count)).round()
        age = np.where(rng.random(count) < 0.05, 0, rng.uniform(0, 88, count))
        self.birth_day = self.enrollment_day - (age * _DAYS_PER_YEAR).round()
        self.sex = rng.choice(["F", "M"], count)
        survival_days = np.ceil(rng.exponential(_DAYS_PER_YEAR / (6e-5 * np.exp(0.088 * age))))
        death_day = self.enrollment_day + survival_days
        is_death_observed = (survival_days < _COVERAGE_DAYS) & (death_day < day_count)
        self.death_day = np.where(is_death_observed, death_day, np.inf)
        self.id_numbers = rng.permutation(count)
        # For each specialty, the quantile that selects the member's regular provider.
        self.provider_quantiles = rng.random((count, len(catalog.SPECIALTIES)), np.float32)
        diagnosis_table = catalog.build_diagnosis_table(catalog.CHRONIC_DIAGNOSES)
        self.chronic_diagnoses = np.where(
            rng.random((count, 3)) < age[:, None] / 110, rng.choice(diagnosis_table, (count, 3)), -1
        )
        self._cumulative_utilization = np.cumsum(rng.gamma(2, size=count) * (1 + age / 45))

    def sample_candidates(
        self, rng: np.random.Generator, day: np.ndarray, candidate_count: int
    ) -> np.ndarray:
        """Sample members who enrolled in the six years before each day, weighted by utilization.

        Returns member indices of shape (len(day), candidate_count).
        """
        start, stop = np.searchsorted(self.enrollment_day, [day - _COVERAGE_DAYS, day])
        cumulative = self._cumulative_utilization
        low, high = cumulative[start, None], cumulative[stop - 1, None]
        return np.searchsorted(cumulative, rng.uniform(low, high, (len(day), candidate_count)))

    def compute_age(self, member: np.ndarray, day: np.ndarray) -> np.ndarray:
        return (np.floor(day) - self.birth_day[member]) / _DAYS_PER_YEAR

    def is_covered(self, member: np.ndarray, day: np.ndarray) -> np.ndarray:
        elapsed = day - self.enrollment_day[member]
        return (elapsed >= 0) & (elapsed < _COVERAGE_DAYS) & (day < self.death_day[member])


class ProviderPopulation:
    """Providers, as arrays indexed by specialty and then by increasing size.

    Each has one specialty, a log-normally distributed size and a price level.
    """

    def __init__(self, rng: np.random.Generator, claims_per_day: float) -> None:
        demand = np.bincount(catalog.SPECIALTY, catalog.FREQUENCY + 0.5)
        target_counts = demand / demand.sum() * claims_per_day / _CLAIMS_PER_PROVIDER_DAY
        self.specialty_counts = np.maximum(target_counts.astype(int), _MIN_PROVIDERS_PER_SPECIALTY)
        self.specialty_offsets = np.cumsum(self.specialty_counts) - self.specialty_counts
        sizes = [np.sort(rng.lognormal(0, 1.2, count)) for count in self.specialty_counts]
        # The interval [s, s + 1) is divided among the providers of specialty s by size.
        self._interval_edges = np.concatenate(
            [index + np.cumsum(size) / size.sum() for index, size in enumerate(sizes)]
        )
        # Two extra providers, one for each strength, bill only through the upcoding scheme.
        self.upcoding_providers = len(self._interval_edges) + np.arange(2)
        primary_care = catalog.SPECIALTIES.index("Primary care")
        self.specialty = np.r_[
            np.repeat(np.arange(len(sizes)), self.specialty_counts), [primary_care] * 2
        ]
        self.price_level = rng.lognormal(0, 0.1, len(self.specialty))
        self.paid_fraction = rng.uniform(0.68, 0.86, len(self.specialty))
        self.id_numbers = rng.permutation(len(self.specialty))

    def select_by_size(self, specialty: np.ndarray, quantile: np.ndarray) -> np.ndarray:
        """Map quantiles in [0, 1) to providers of `specialty`, weighted by size."""
        provider = np.searchsorted(
            self._interval_edges, specialty + quantile.astype(float), side="right"
        )
        offset = self.specialty_offsets[specialty]
        return np.clip(provider, offset, offset + self.specialty_counts[specialty] - 1)

    def select_by_rank(self, specialty: np.ndarray, quantile: np.ndarray) -> np.ndarray:
        """Map quantiles in [0, 1) to providers of `specialty` uniformly, the smallest at 0."""
        rank = (quantile * self.specialty_counts[specialty]).astype(int)
        return self.specialty_offsets[specialty] + rank
