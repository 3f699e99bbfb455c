"""Legitimate visits, and the lines that a provider bills for a visit."""

import numpy as np
import polars as pl

from claimsift.evaluation.simulator.professional import catalog
from claimsift.evaluation.simulator.professional.population import DAY_COUNT, Members, Providers

_LEVEL_DEVIATION = 0.65


def sample_visits(
    rng: np.random.Generator, providers: Providers, members: Members, visit_count: int
) -> pl.DataFrame:
    """Return about `visit_count` rows of `provider`, `member`, `day` and `diagnosis_rank`."""
    weights = providers.compute_daily_weights()
    extra_visits = (
        providers.get_specialty_values("mean_course_length") - 1
    ) * providers.course_factor
    course_counts = rng.poisson(weights * visit_count / weights.sum() / (1 + extra_visits[:, None]))
    provider, day = np.divmod(np.repeat(np.arange(weights.size), course_counts.ravel()), DAY_COUNT)
    member = members.sample_for_providers(rng, providers, provider)
    member = _apply_referrals(rng, providers, provider, day, member)

    lengths = 1 + rng.poisson(extra_visits[provider] * rng.gamma(4, 1 / 4, len(provider)))
    course = np.repeat(np.arange(len(provider)), lengths)
    position = np.arange(len(course)) - (np.cumsum(lengths) - lengths)[course]
    interval = providers.get_specialty_values("course_interval_days")[provider]
    interval *= rng.uniform(0.8, 1.4, len(provider))
    provider, member = provider[course], member[course]
    day = day[course] + (position * interval[course]).astype(np.int64)
    # An established provider starts the year with courses in progress: the overflow wraps around.
    day = np.where(providers.first_day[provider] == 0, day % DAY_COUNT, day)
    day = providers.move_to_clinic_days(provider, day)
    visits = pl.DataFrame(
        {
            "provider": provider,
            "member": member,
            "day": day,
            "diagnosis_rank": sample_diagnosis_ranks(rng, len(lengths))[course],
        }
    )
    return visits.filter(day <= providers.last_day[provider])


def sample_diagnosis_ranks(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw indices into a specialty's diagnoses, to be taken modulo their number."""
    return rng.geometric(0.3, count) - 1


def _apply_referrals(
    rng: np.random.Generator,
    providers: Providers,
    provider: np.ndarray,
    day: np.ndarray,
    member: np.ndarray,
) -> np.ndarray:
    """Give referred courses a member whom a referrer saw recently. Sorted by provider and day."""
    count = len(provider)
    choice = np.minimum(rng.geometric(0.45, count), providers.referrers.shape[1]) - 1
    referrer = providers.referrers[provider, choice]
    referral_key = referrer * DAY_COUNT + day - rng.integers(1, 22, count)
    source = np.searchsorted(provider * DAY_COUNT + day, referral_key) - 1
    is_referred = rng.random(count) < providers.get_specialty_values("referral_rate")[provider]
    return np.where(is_referred & (provider[source] == referrer), member[source], member)


def sample_lines(
    rng: np.random.Generator, providers: Providers, visits: pl.DataFrame
) -> pl.DataFrame:
    """Return the rows of `visits` once for each line, with `procedure`, `units` and `modifier`."""
    provider = visits["provider"].to_numpy()
    count = len(provider)
    is_billed = np.column_stack(
        [rng.random(count) < rates[provider] for rates in providers.procedure_rates.T]
    )
    has_minor_procedure = is_billed[:, catalog.IS_MINOR_PROCEDURE].any(axis=1)
    visit_rate = np.where(has_minor_procedure, providers.same_day_visit_rate[provider], 0.95)
    has_office_visit = (rng.random(count) < visit_rate) | ~is_billed.any(axis=1)
    rows = np.flatnonzero(has_office_visit & ~np.isnan(providers.mean_level[provider]))
    is_billed[rows, sample_levels(rng, providers, provider[rows])] = True
    rows = np.flatnonzero(~is_billed.any(axis=1))
    is_billed[rows, catalog.DEFAULT_PROCEDURES[providers.specialty[provider[rows]]]] = True

    # A component is billed beside its comprehensive code only as a distinct service.
    is_distinct = np.zeros_like(is_billed)
    for comprehensive, components in catalog.COMPONENTS.items():
        rows = np.flatnonzero(is_billed[:, comprehensive])
        is_billed[np.ix_(rows, components)] = False
        rows = rows[rng.random(len(rows)) < providers.distinct_service_rate[provider[rows]]]
        is_distinct[rows, rng.choice(components, len(rows))] = True

    row, procedure = np.nonzero(is_billed | is_distinct)
    extra_units = (catalog.MEAN_UNITS[procedure] - 1) * providers.unit_factor[provider[row]]
    needs_25 = (procedure < catalog.LEVEL_COUNT) & has_minor_procedure[row]
    return visits[row].with_columns(
        procedure=procedure,
        units=1 + rng.poisson(extra_units),
        modifier=np.select([needs_25, is_distinct[row, procedure]], [25, 59], 0),
    )


def sample_levels(
    rng: np.random.Generator, providers: Providers, provider: np.ndarray
) -> np.ndarray:
    """Draw the procedure index of an office visit for each element of `provider`."""
    levels = rng.normal(providers.mean_level[provider], _LEVEL_DEVIATION).round()
    return np.clip(levels, 1, catalog.LEVEL_COUNT).astype(np.int64) - 1
