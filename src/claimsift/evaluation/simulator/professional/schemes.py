"""Provider schemes: which providers run them, and the visits and lines that they add or alter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from claimsift.evaluation.simulator.professional import catalog
from claimsift.evaluation.simulator.professional.population import DAY_COUNT, Members, Providers
from claimsift.evaluation.simulator.professional.visits import sample_diagnosis_ranks, sample_levels
from claimsift.evaluation.simulator.schemes import STRENGTHS

_PROCEDURAL = ("Dermatology", "Cardiology", "Orthopaedics")
# The specialties in which each scheme occurs.
SCHEME_SPECIALTIES = {
    "unbundling": ("Primary care", "Radiology", "Laboratory", *_PROCEDURAL),
    "modifier 25": _PROCEDURAL,
    "modifier 59": ("Physiotherapy", "Radiology", *_PROCEDURAL),
    "upcoding": ("Primary care", "Paediatrics", *_PROCEDURAL),
    "unit inflation": ("Physiotherapy", "Oncology", "Orthopaedics"),
    "impossible days": ("Psychotherapy", "Physiotherapy"),
    "bust-out": ("Primary care", "Laboratory", "Physiotherapy", "Radiology", *_PROCEDURAL),
    "ring": ("Primary care", "Physiotherapy", "Radiology", *_PROCEDURAL),
}
_SCHEME_PROVIDER_SHARE = 0.07
_RING_SIZE = 4
_BUST_OUT_DAYS = 100
_PROCEDURE = pl.col("procedure")


@dataclass(frozen=True)
class Scheme:
    """One occurrence of a scheme. Only a ring has more than one provider."""

    name: str
    strength: str
    provider_indices: np.ndarray
    start_day: int

    def select_value(self, subtle: float, blatant: float) -> float:
        return subtle if self.strength == "subtle" else blatant

    def label_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(scheme=pl.lit(self.name), strength=pl.lit(self.strength))


def assign_schemes(rng: np.random.Generator, providers: Providers) -> list[Scheme]:
    """Draw schemes in rounds of one ring and every other scheme at both strengths.

    Half of the bust-outs are new providers, whose `first_day` and `last_day` are set here.
    """
    is_available = (providers.first_day == 0) & (providers.last_day == DAY_COUNT - 1)
    # At the smallest providers, a subtle scheme would amount to a handful of lines in the year.
    is_available &= providers.volume > np.quantile(providers.volume, 0.4)
    specialty_names = np.array(catalog.SPECIALTY_NAMES)[providers.specialty]
    remaining_count = round(_SCHEME_PROVIDER_SHARE * providers.count)
    names = rng.permutation([name for name in SCHEME_SPECIALTIES if name != "ring"]).tolist()
    round_names = [*names, "ring", *names]
    strength_indices = {name: int(rng.integers(2)) for name in SCHEME_SPECIALTIES}
    schemes = []
    for name in round_names * remaining_count:
        is_candidate = is_available & np.isin(specialty_names, SCHEME_SPECIALTIES[name])
        size = _RING_SIZE if name == "ring" else 1
        if name == "ring":
            is_candidate &= providers.region == rng.choice(providers.region)
        if size > min(remaining_count, is_candidate.sum()):
            continue
        indices = rng.choice(np.flatnonzero(is_candidate), size, replace=False)
        is_available[indices] = False
        remaining_count -= size
        strength_indices[name] ^= 1
        start_day = int(rng.integers(0, 210))
        if name == "bust-out":
            start_day = int(rng.integers(90, DAY_COUNT - _BUST_OUT_DAYS))
            if rng.random() < 0.5:
                providers.first_day[indices] = start_day
                providers.last_day[indices] = start_day + _BUST_OUT_DAYS
        schemes.append(Scheme(name, STRENGTHS[strength_indices[name]], indices, start_day))
    return schemes


def sample_scheme_visits(
    rng: np.random.Generator,
    scheme: Scheme,
    providers: Providers,
    members: Members,
    visits_per_provider: float,
) -> pl.DataFrame:
    """Return the visits that `scheme` bills and that never took place; none for most schemes."""
    indices, start_day = scheme.provider_indices, scheme.start_day
    day = np.zeros(0, np.int64)
    if scheme.name == "impossible days":
        # A visit takes about 50 minutes, so these days have about 17 or 30 hours.
        busy_days = rng.integers(start_day, DAY_COUNT - 1, int(scheme.select_value(5, 10)))
        day = np.repeat(busy_days, rng.poisson(scheme.select_value(20, 36), len(busy_days)))
    elif scheme.name == "bust-out":
        # The rate rises linearly, by 3 or 8 times that of a mean provider.
        count = scheme.select_value(3, 8) * visits_per_provider * _BUST_OUT_DAYS / DAY_COUNT / 2
        day = start_day + (_BUST_OUT_DAYS * np.sqrt(rng.random(round(count)))).astype(np.int64)
    elif scheme.name == "ring":
        count = scheme.select_value(0.15, 0.4) * visits_per_provider
        day = rng.integers(start_day, DAY_COUNT - 10, round(count))
    provider = np.full(len(day), indices[0])
    member = members.sample_for_providers(rng, providers, provider)
    if scheme.name == "ring":
        # Each recruited member visits most of the ring within ten days, some more than once.
        member = rng.choice(member[: len(member) * 2 // 3 + 1], len(member))
        row, column = np.nonzero(rng.random((len(day), len(indices))) < 0.85)
        provider, member = indices[column], member[row]
        day = day[row] + rng.integers(0, 10, len(row))
    visits = {
        "provider": provider,
        "member": member,
        "day": providers.move_to_clinic_days(provider, day),
        "diagnosis_rank": sample_diagnosis_ranks(rng, len(day)),
    }
    return scheme.label_rows(pl.DataFrame(visits))


def apply_line_schemes(
    rng: np.random.Generator, schemes: list[Scheme], providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    """Return `lines` as they are billed under those of `schemes` that alter real visits."""
    by_provider = {int(s.provider_indices[0]): s for s in schemes if s.name in _LINE_SCHEMES}
    start_days = {provider: scheme.start_day for provider, scheme in by_provider.items()}
    is_active = pl.col("day") >= pl.col("provider").replace_strict(start_days, default=DAY_COUNT)
    parts = [lines.filter(~is_active)]
    for (provider,), active in lines.filter(is_active).group_by("provider", maintain_order=True):
        scheme = by_provider[provider]
        is_eligible, rates, alter_lines = _LINE_SCHEMES[scheme.name]
        is_selected = is_eligible & pl.Series(rng.random(len(active)) < scheme.select_value(*rates))
        altered = alter_lines(rng, scheme, providers, active.filter(is_selected))
        parts += [active.filter(~is_selected), altered]
    return pl.concat(parts, how="vertical_relaxed")


def _split_into_components(
    rng: np.random.Generator, scheme: Scheme, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    components = _PROCEDURE.replace_strict(catalog.COMPONENTS, return_dtype=pl.List(pl.Int64))
    return scheme.label_rows(lines.with_columns(components, units=1).explode("procedure"))


def _add_office_visit(
    rng: np.random.Generator, scheme: Scheme, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    levels = sample_levels(rng, providers, lines["provider"].to_numpy())
    added = lines.with_columns(procedure=levels, units=1, modifier=25)
    return pl.concat([lines, scheme.label_rows(added)], how="vertical_relaxed")


def _add_component(
    rng: np.random.Generator, scheme: Scheme, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    first_components = {index: components[0] for index, components in catalog.COMPONENTS.items()}
    added = lines.with_columns(_PROCEDURE.replace(first_components), units=1, modifier=59)
    return pl.concat([lines, scheme.label_rows(added)], how="vertical_relaxed")


def _raise_level(
    rng: np.random.Generator, scheme: Scheme, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    steps = pl.Series(1 + (rng.random(len(lines)) < scheme.select_value(0, 0.3)))
    levels = (_PROCEDURE + steps).clip(upper_bound=catalog.LEVEL_COUNT - 1)
    return scheme.label_rows(lines.with_columns(levels))


def _inflate_units(
    rng: np.random.Generator, scheme: Scheme, providers: Providers, lines: pl.DataFrame
) -> pl.DataFrame:
    units = (pl.col("units") * scheme.select_value(1.5, 2)).ceil().cast(pl.Int64)
    return scheme.label_rows(lines.with_columns(units))


_IS_COMPREHENSIVE = _PROCEDURE.is_in(list(catalog.COMPONENTS))
_IS_MINOR_PROCEDURE = _PROCEDURE.is_in(np.flatnonzero(catalog.IS_MINOR_PROCEDURE).tolist())
_IS_LONE_PROCEDURE = (
    _IS_MINOR_PROCEDURE
    & (_IS_MINOR_PROCEDURE.cum_sum().over("visit") == 1)
    & (_PROCEDURE.min().over("visit") >= catalog.LEVEL_COUNT)
)
_HAS_UNITS = _PROCEDURE.is_in(np.flatnonzero(catalog.MEAN_UNITS > 1).tolist())
type _AlterLines = Callable[[np.random.Generator, Scheme, Providers, pl.DataFrame], pl.DataFrame]
# The eligible lines, the share of them that is altered at each strength, and the alteration.
_LINE_SCHEMES: dict[str, tuple[pl.Expr, tuple[float, float], _AlterLines]] = {
    "unbundling": (_IS_COMPREHENSIVE, (0.4, 0.9), _split_into_components),
    "modifier 25": (_IS_LONE_PROCEDURE, (0.5, 0.95), _add_office_visit),
    "modifier 59": (
        _IS_COMPREHENSIVE & (pl.col("modifier").max().over("visit") != 59),
        (0.35, 0.85),
        _add_component,
    ),
    "upcoding": (_PROCEDURE < catalog.LEVEL_COUNT - 1, (0.45, 0.9), _raise_level),
    "unit inflation": (_HAS_UNITS, (0.5, 0.9), _inflate_units),
}
