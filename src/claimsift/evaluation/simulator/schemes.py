"""The simulated fraud schemes.

Each scheme's function samples `count` episodes. An episode consists of the fraudulent claims and
any legitimate claims that they copy or follow.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from claimsift.evaluation.simulator import catalog
from claimsift.evaluation.simulator.claim_sampler import ClaimSampler

STRENGTHS = ("subtle", "blatant")

_OFFICE_VISITS = "99212 99213 99213 99213 99214"
_UNRESTRICTED_PROCEDURES = "99213 99214 80053 85025 71046 92014 RX-ANTIBIOTIC"
_STAYS = "DRG194 DRG292 DRG470"


def _sample_impossible_day(sampler: ClaimSampler, count: int, patient_count: int) -> np.ndarray:
    """A small practice bills far more visits in a day than its capacity."""
    visits = sampler.sample_claims(count, _OFFICE_VISITS)
    specialty = catalog.SPECIALTY[visits["service"]]
    provider = sampler.providers.select_by_rank(specialty, sampler.rng.uniform(0.1, 0.6, count))
    day = np.repeat(np.floor(visits["timestamp"]), patient_count)
    service = sampler.rng.choice(catalog.get_service_indices(_OFFICE_VISITS), len(day))
    member = sampler.sample_members(service, day, sampler.is_eligible)
    return _mark_fraudulent(
        sampler.build_claims(member, service, day, np.repeat(provider, patient_count))
    )


def _sample_stockpiling(sampler: ClaimSampler, count: int, refill_count: int) -> np.ndarray:
    """A member collects double supplies of one item repeatedly within two weeks."""
    first = sampler.sample_claims(count, "RX-STRIPS RX-OPIOID")
    refills = _delay_claims(sampler, np.repeat(first, refill_count), 1, 14)
    refills["units"] = 2 * catalog.UNITS[refills["service"]]
    return np.concatenate([first, _mark_fraudulent(refills)])


def _sample_shared_card(sampler: ClaimSampler, count: int, visit_count: int) -> np.ndarray:
    """One card is used at many providers, for unrelated care, within three days."""
    card_holder = sampler.sample_claims(count, _OFFICE_VISITS)
    service = sampler.rng.choice(
        catalog.get_service_indices(_UNRESTRICTED_PROCEDURES), count * visit_count
    )
    uses = _delay_claims(sampler, np.repeat(card_holder, visit_count), 0, 2)
    uses["service"] = service
    return _mark_fraudulent(_resample_providers(sampler, uses))


def _sample_doctor_shopping(sampler: ClaimSampler, count: int, provider_count: int) -> np.ndarray:
    """A member gets opioids from many sources within a month."""
    first = sampler.sample_claims(count, "RX-OPIOID")
    others = _resample_providers(
        sampler, _delay_claims(sampler, np.repeat(first, provider_count), 1, 30)
    )
    return np.concatenate([first, _mark_fraudulent(others)])


def _sample_exact_duplicate(sampler: ClaimSampler, count: int, copy_count: int) -> np.ndarray:
    """A paid claim is paid again under a new id."""
    originals = sampler.sample_claims(count)
    return np.concatenate(
        [originals, _mark_fraudulent(sampler.resubmit_claims(np.repeat(originals, copy_count)))]
    )


def _sample_near_duplicate(sampler: ClaimSampler, count: int, day_shift: int) -> np.ndarray:
    """A claim is resubmitted with its amount changed by 2-4% and its date by `day_shift`."""
    originals = sampler.sample_claims(count)
    copies = sampler.resubmit_claims(originals)
    copies["timestamp"] += day_shift
    copies["unit_price"] *= 1 + sampler.rng.choice([-0.04, -0.02, 0.02, 0.04], count)
    return np.concatenate([originals, _mark_fraudulent(copies)])


def _sample_early_repeat(sampler: ClaimSampler, count: int, max_days: int) -> np.ndarray:
    """A procedure that is needed once in years is billed again soon after."""
    first = sampler.sample_claims(count, "45378 77067 93306")
    return np.concatenate(
        [first, _mark_fraudulent(_delay_claims(sampler, first, max_days // 2, max_days))]
    )


def _sample_overlapping_stay(sampler: ClaimSampler, count: int, overlap_nights: int) -> np.ndarray:
    """A second hospital bills nights that the member spent in the first."""
    first = sampler.sample_claims(count, _STAYS)
    first["units"] = np.maximum(first["units"], overlap_nights + 1)
    second = first.copy()
    second["timestamp"] += first["units"] - overlap_nights
    second = _resample_providers(sampler, second)
    second["units"] = np.maximum(second["units"], overlap_nights)
    specialty = catalog.SPECIALTY[first["service"]]
    offset = sampler.providers.specialty_offsets[specialty]
    hospital_count = sampler.providers.specialty_counts[specialty]
    shift = sampler.rng.integers(1, hospital_count)
    second["provider"] = offset + (first["provider"] - offset + shift) % hospital_count
    return np.concatenate([first, _mark_fraudulent(second)])


def _sample_split_stay(sampler: ClaimSampler, count: int, readmission_count: int) -> np.ndarray:
    """One stay is billed as several, each starting on the day that the last one ends."""
    segments = np.repeat(sampler.sample_claims(count, _STAYS), readmission_count + 1)
    segment_index = np.tile(np.arange(readmission_count + 1), count)
    segments["timestamp"] += segment_index * segments["units"]
    segments["unit_price"] *= sampler.rng.lognormal(0, 0.1, len(segments))
    segments["is_fraudulent"] = segment_index > 0
    return segments


def _sample_long_stay(sampler: ClaimSampler, count: int, multiplier: int) -> np.ndarray:
    """A stay is billed for far more nights than is typical of its procedure."""
    stays = sampler.sample_claims(count, _STAYS)
    stays["units"] = catalog.UNITS[stays["service"]] * multiplier
    stays["units"] += sampler.rng.integers(3, size=count)
    return _mark_fraudulent(stays)


def _sample_overpricing(sampler: ClaimSampler, count: int, multiplier: float) -> np.ndarray:
    """The price is a multiple of the typical price for the procedure."""
    claims = sampler.sample_claims(count)
    claims["unit_price"] *= multiplier * sampler.rng.uniform(0.85, 1.25, count)
    return _mark_fraudulent(claims)


def _sample_upcoding(sampler: ClaimSampler, count: int, level: tuple[int, float]) -> np.ndarray:
    """One practice bills a fraction of its office visits at the highest level."""
    provider_index, upcoded_fraction = level
    visits = sampler.sample_claims(round(count / upcoded_fraction), _OFFICE_VISITS)
    visits["service"][:count] = catalog.get_service_indices("99215")
    provider = np.full(len(visits), sampler.providers.upcoding_providers[provider_index])
    visits = sampler.build_claims(
        visits["member"], visits["service"], visits["timestamp"], provider
    )
    visits["is_fraudulent"][:count] = True
    return visits


def _sample_wrong_diagnosis(
    sampler: ClaimSampler, count: int, unrelated_procedures: str
) -> np.ndarray:
    """Expensive imaging is justified by a diagnosis that belongs to another service."""
    claims = sampler.sample_claims(count, "72148 74177 93306")
    unrelated_service = sampler.rng.choice(catalog.get_service_indices(unrelated_procedures), count)
    claims["diagnoses"][:, 0] = catalog.DIAGNOSIS_TABLES[unrelated_service, 0]
    return _mark_fraudulent(claims)


def _sample_wrong_sex(sampler: ClaimSampler, count: int, procedures: str) -> np.ndarray:
    """A procedure for one sex is billed for a member of the other."""

    def is_mismatched(member: np.ndarray, service: np.ndarray, day: np.ndarray) -> np.ndarray:
        matches_age = sampler.compute_age_deviation(member, service, day) == 0
        return (
            sampler.is_active(member, service, day)
            & matches_age
            & ~sampler.matches_sex(member, service)
        )

    return _mark_fraudulent(sampler.sample_claims(count, procedures, is_mismatched))


def _sample_wrong_age(sampler: ClaimSampler, count: int, year_range: tuple[int, int]) -> np.ndarray:
    """A procedure is billed for a member who is years too young or too old for it."""

    def is_mismatched(member: np.ndarray, service: np.ndarray, day: np.ndarray) -> np.ndarray:
        deviation = sampler.compute_age_deviation(member, service, day)
        return (
            sampler.is_active(member, service, day)
            & (deviation > year_range[0])
            & (deviation < year_range[1])
        )

    return _mark_fraudulent(sampler.sample_claims(count, "99392 99393 66984 45378", is_mismatched))


def _sample_after_death(
    sampler: ClaimSampler, count: int, day_range: tuple[int, int]
) -> np.ndarray:
    """A service is dated after the member's death."""
    members, first_day = sampler.members, sampler.first_day
    days_since_death = first_day - members.death_day
    deceased = np.flatnonzero(
        (days_since_death >= day_range[0]) & (days_since_death <= day_range[1])
    )
    visits = sampler.sample_claims(count if len(deceased) else 0, _UNRESTRICTED_PROCEDURES)
    member = sampler.rng.choice(deceased, len(visits))
    return _mark_fraudulent(sampler.build_claims(member, visits["service"], visits["timestamp"]))


def _sample_extreme_units(sampler: ClaimSampler, count: int, multiplier: int) -> np.ndarray:
    """The quantity, and with it the amount, is far above the service's normal range."""
    claims = sampler.sample_claims(count, "RX-ANTIBIOTIC RX-STRIPS 20610 80053")
    claims["units"] = catalog.UNITS[claims["service"]] * multiplier
    claims["units"] *= sampler.rng.integers(1, 4, count)
    return _mark_fraudulent(claims)


def _sample_invented_code(sampler: ClaimSampler, count: int, multiplier: float) -> np.ndarray:
    """A procedure code that no one has billed before, at a typical or a high price."""
    claims = sampler.sample_claims(count, _OFFICE_VISITS)
    claims["invented_code"] = sampler.rng.integers(10_000, 20_000, count)
    claims["unit_price"] *= multiplier
    return _mark_fraudulent(claims)


class Scheme(NamedTuple):
    name: str  # the value of the truth table's `scheme` column
    sample_episodes: Callable[[ClaimSampler, int, Any], np.ndarray]
    levels: tuple[Any, Any]  # the last argument of `sample_episodes`, for each strength
    level_is_size: bool = False  # whether the level is the number of fraudulent claims per episode
    weight: int = 1  # relative claim count; a provider-level scheme needs more to be observable


SCHEMES = (
    Scheme("impossible_day", _sample_impossible_day, (15, 60), level_is_size=True, weight=3),
    Scheme("stockpiling", _sample_stockpiling, (3, 10), level_is_size=True),
    Scheme("shared_card", _sample_shared_card, (5, 14), level_is_size=True),
    Scheme("doctor_shopping", _sample_doctor_shopping, (4, 10), level_is_size=True),
    Scheme("exact_duplicate", _sample_exact_duplicate, (1, 3), level_is_size=True),
    Scheme("near_duplicate", _sample_near_duplicate, (1, 0)),
    Scheme("early_repeat", _sample_early_repeat, (40, 6)),
    Scheme("overlapping_stay", _sample_overlapping_stay, (1, 4)),
    Scheme("split_stay", _sample_split_stay, (1, 3), level_is_size=True),
    Scheme("long_stay", _sample_long_stay, (3, 10)),
    Scheme("overpricing", _sample_overpricing, (2, 8)),
    Scheme("upcoding", _sample_upcoding, ((0, 0.3), (1, 0.85)), weight=3),
    Scheme("wrong_diagnosis", _sample_wrong_diagnosis, ("71046 20610", "90686 92014 90834")),
    Scheme("wrong_sex", _sample_wrong_sex, ("84153 88175", "DRG714 DRG807")),
    Scheme("wrong_age", _sample_wrong_age, ((3, 12), (30, 90))),
    Scheme("after_death", _sample_after_death, ((1, 30), (120, 700))),
    Scheme("extreme_units", _sample_extreme_units, (5, 500)),
    Scheme("invented_code", _sample_invented_code, (1, 5)),
)
SCHEME_NAMES = [scheme.name for scheme in SCHEMES]


def sample_scheme_claims(
    sampler: ClaimSampler, episode_remainders: np.ndarray, fraud_count: float
) -> np.ndarray:
    """Sample one period's episodes, with about `fraud_count` fraudulent claims among them.

    `episode_remainders`, of shape (schemes, strengths), is updated in place. It carries fractional
    episodes to the next period, so that a low-rate stream still gets its quota of large episodes.
    """
    claims_per_weight = fraud_count / sum(scheme.weight * len(STRENGTHS) for scheme in SCHEMES)
    episodes = [sampler.sample_claims(0)]
    for index, scheme in enumerate(SCHEMES):
        for strength, level in enumerate(scheme.levels):
            episode_size = level if scheme.level_is_size else 1
            quota = claims_per_weight * scheme.weight / episode_size
            count, remainder = divmod(episode_remainders[index, strength] + quota, 1)
            episode_remainders[index, strength] = remainder
            if count:
                claims = scheme.sample_episodes(sampler, int(count), level)
                claims["scheme"], claims["strength"] = index, strength
                episodes.append(claims)
    return np.concatenate(episodes)


def _mark_fraudulent(claims: np.ndarray) -> np.ndarray:
    claims["is_fraudulent"] = True
    return claims


def _delay_claims(
    sampler: ClaimSampler, claims: np.ndarray, min_days: int, max_days: int
) -> np.ndarray:
    copies = sampler.resubmit_claims(claims)
    copies["timestamp"] += sampler.rng.integers(min_days, max_days + 1, len(claims))
    return copies


def _resample_providers(sampler: ClaimSampler, claims: np.ndarray) -> np.ndarray:
    """Return new claims for the same members, services and days, at random providers."""
    specialty = catalog.SPECIALTY[claims["service"]]
    provider = sampler.providers.select_by_rank(specialty, sampler.rng.random(len(claims)))
    return sampler.build_claims(claims["member"], claims["service"], claims["timestamp"], provider)
