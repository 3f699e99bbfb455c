"""Legitimate claims, including the repeats and reversals that cause false positives."""

import numpy as np

from claimsift.evaluation.simulator import catalog
from claimsift.evaluation.simulator.claim_sampler import DENIED, PERIOD_DAYS, REVERSED, ClaimSampler

_DIALYSIS_DAYS = np.flatnonzero(np.isin(np.arange(PERIOD_DAYS) % 7, [0, 2, 4]))
_DIALYSIS_MEMBER_FRACTION = 0.002
_REFILL_MEMBER_FRACTION = 0.08
_THERAPY_CLAIM_FRACTION = 0.005
_REVERSED_CLAIM_FRACTION = 0.008
_DENIED_CLAIM_FRACTION = 0.03


def sample_recurring_templates(sampler: ClaimSampler) -> np.ndarray:
    """Sample the dialysis and refill claims that recur in every period while coverage lasts.

    Their timestamps are relative to the start of a period.
    """
    members, rng = sampler.members, sampler.rng

    def sample_templates(procedure: str, member_fraction: float) -> np.ndarray:
        probability = member_fraction * members.nominal_count / members.enrolled_count
        member = np.flatnonzero(rng.random(members.total_count) < probability)
        service = np.repeat(catalog.get_service_indices(procedure), len(member))
        weekday = rng.integers(4, size=len(member)) * 7 + rng.integers(5, size=len(member))
        return sampler.build_claims(member, service, weekday)

    dialysis = sample_templates("90935", _DIALYSIS_MEMBER_FRACTION)
    sessions = np.repeat(dialysis, len(_DIALYSIS_DAYS))
    sessions["timestamp"] = np.tile(_DIALYSIS_DAYS, len(dialysis))
    return np.concatenate([sessions, sample_templates("RX-STATIN", _REFILL_MEMBER_FRACTION)])


def sample_legitimate_claims(
    sampler: ClaimSampler, templates: np.ndarray, count: int
) -> np.ndarray:
    """Sample about `count` claims, including recurring care, reversals and denials."""
    recurring = np.concatenate(
        [_instantiate_templates(sampler, templates), _sample_therapy_courses(sampler, count)]
    )
    reversal_count = sampler.rng.binomial(count, _REVERSED_CLAIM_FRACTION)
    claims = sampler.sample_claims(max(count - len(recurring) - 2 * reversal_count, 0))
    # Drop accidental duplicates: the same member, service and day.
    visit_key = (claims["member"].astype(int) * len(catalog.SERVICES) + claims["service"]) * 32
    visit_key += claims["timestamp"].astype(int) - sampler.first_day
    claims = claims[np.sort(np.unique(visit_key, return_index=True)[1])]

    reversals = sampler.resubmit_claims(claims[:reversal_count])
    rebills = sampler.resubmit_claims(reversals)
    reversals["status"] = REVERSED
    rebills["unit_price"] *= sampler.rng.choice([1, 0.9, 0.8], len(rebills))

    denial_count = sampler.rng.binomial(count, _DENIED_CLAIM_FRACTION)
    denied = claims[reversal_count : reversal_count + denial_count]  # a view of `claims`
    retries = sampler.resubmit_claims(denied[: len(denied) // 4])
    denied["status"] = DENIED
    return np.concatenate([recurring, claims, reversals, rebills, retries])


def _instantiate_templates(sampler: ClaimSampler, templates: np.ndarray) -> np.ndarray:
    day = sampler.first_day + np.floor(templates["timestamp"])
    is_eligible = sampler.is_eligible(templates["member"], templates["service"], day)
    claims = templates[is_eligible]
    claims["timestamp"] = day[is_eligible] + sampler.rng.random(len(claims))
    return claims


def _sample_therapy_courses(sampler: ClaimSampler, claim_count: int) -> np.ndarray:
    """Sample physiotherapy: the same claim every week for four to ten weeks."""
    course_count = sampler.rng.binomial(claim_count, _THERAPY_CLAIM_FRACTION)
    first_visits = sampler.sample_claims(course_count, "97110")
    week_counts = sampler.rng.integers(4, 11, len(first_visits))
    course, week = np.nonzero(np.arange(10) < week_counts[:, None])
    visits = first_visits[course]
    visits["timestamp"] += 7 * week
    return visits[sampler.is_eligible(visits["member"], visits["service"], visits["timestamp"])]
