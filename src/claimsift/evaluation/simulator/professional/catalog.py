"""Specialties and procedures. All procedure codes, prices, minutes and rates are invented."""

from typing import NamedTuple

import numpy as np


class Procedure(NamedTuple):
    code: str
    unit_price: float
    unit_minutes: int
    mean_units: float = 1
    is_minor_procedure: bool = False  # an office visit on the same day needs modifier 25
    modifiers: str = ""  # space-separated alternatives, one of which is always billed
    components: str = ""  # space-separated codes whose work the price includes


class Specialty(NamedTuple):
    name: str
    provider_share: float
    relative_volume: float
    mean_level: float | None  # of its office visits, from 1 to 5; None if it bills none
    same_day_visit_rate: float  # the probability of an office visit beside a minor procedure
    mean_course_length: float  # in visits
    course_interval_days: int
    referral_rate: float
    winter_amplitude: float  # negative for a summer peak
    place_of_service: str
    diagnoses: str  # space-separated codes, by decreasing probability
    # The share of visits with each procedure. The first is billed if a visit has no other line.
    procedure_rates: dict[str, float]


LEVEL_COUNT = 5
# The first `LEVEL_COUNT` procedures are the office visits, by increasing level.
PROCEDURES = (
    Procedure("EV101", 26, 5),
    Procedure("EV102", 57, 12),
    Procedure("EV103", 93, 20),
    Procedure("EV104", 134, 30),
    Procedure("EV105", 188, 42),
    Procedure("LB200", 4, 2),
    Procedure("LB210", 27, 0, components="LB211 LB212 LB213"),
    Procedure("LB211", 15, 0),
    Procedure("LB212", 14, 0),
    Procedure("LB213", 17, 0),
    Procedure("LB220", 12, 0),
    Procedure("LB230", 19, 0),
    Procedure("LB240", 310, 0),
    Procedure("VX250", 38, 4),
    Procedure("MP260", 48, 10, is_minor_procedure=True),
    Procedure("SC270", 16, 6),
    Procedure("DM300", 112, 15, is_minor_procedure=True, components="DM301 DM302"),
    Procedure("DM301", 74, 10),
    Procedure("DM302", 81, 8),
    Procedure("DM310", 69, 8, is_minor_procedure=True),
    Procedure("DM311", 8, 1, 4),
    Procedure("DM320", 640, 50, is_minor_procedure=True),
    Procedure("CD400", 22, 5),
    Procedure("CD410", 175, 30, is_minor_procedure=True, components="CD411 CD412 CD413"),
    Procedure("CD411", 88, 10),
    Procedure("CD412", 96, 12),
    Procedure("CD413", 71, 8),
    Procedure("CD420", 260, 25),
    Procedure("OR500", 84, 12, 1, True, "LT RT", "OR501 OR502"),
    Procedure("OR501", 66, 8),
    Procedure("OR502", 58, 8),
    Procedure("OR510", 41, 5, modifiers="LT RT"),
    Procedure("OR520", 1350, 80, modifiers="LT RT"),
    Procedure("DR530", 9, 0, 4),
    Procedure("ON600", 165, 20, is_minor_procedure=True),
    Procedure("DR610", 58, 0, 30),
    Procedure("DR620", 6, 0, 10),
    Procedure("PT700", 31, 15, 2, modifiers="GP"),
    Procedure("PT710", 36, 15, 1.4, modifiers="GP", components="PT711 PT712"),
    Procedure("PT711", 28, 15, modifiers="GP"),
    Procedure("PT712", 24, 15, modifiers="GP"),
    Procedure("PT720", 98, 30, modifiers="GP"),
    Procedure("BH800", 104, 45),
    Procedure("BH810", 148, 60),
    Procedure("BH820", 172, 75),
    Procedure("IM900", 33, 4, modifiers="26"),
    Procedure("IM910", 190, 15, modifiers="26", components="IM911 IM912"),
    Procedure("IM911", 135, 9, modifiers="26"),
    Procedure("IM912", 128, 9, modifiers="26"),
    Procedure("IM920", 295, 20, modifiers="26"),
)

_LAB_COMPONENT_RATES = {"LB211": 0.03, "LB212": 0.02, "LB213": 0.02}
# Primary care is first, because the other specialties take their referrals from its visits.
SPECIALTIES = (
    Specialty(
        *("Primary care", 0.29, 1.0, 3.25, 0.6, 1.3, 35, 0, 0.18, "11"),
        "I10 E11.9 J06.9 E78.5 M54.50 K21.9 F41.1 N39.0",
        {"LB200": 0.2, "LB210": 0.16, "LB220": 0.1, "VX250": 0.08, "MP260": 0.07}
        | _LAB_COMPONENT_RATES,
    ),
    Specialty(
        *("Paediatrics", 0.08, 0.9, 3.0, 0.6, 1.2, 20, 0, 0.3, "11"),
        "J06.9 H66.90 Z00.129 J45.909 L20.9",
        {"VX250": 0.25, "SC270": 0.15, "LB220": 0.06, "MP260": 0.04},
    ),
    Specialty(
        *("Dermatology", 0.09, 0.9, 2.9, 0.45, 1.3, 30, 0.35, -0.15, "11"),
        "L57.0 L82.1 D48.5 L70.0 L40.0",
        {"DM300": 0.3, "DM310": 0.3, "DM311": 0.15, "DM301": 0.04, "DM302": 0.03, "DM320": 0.04},
    ),
    Specialty(
        *("Cardiology", 0.09, 0.8, 3.7, 0.25, 1.5, 28, 0.6, 0.06, "11"),
        "I10 I48.91 I25.10 I50.9 R07.9",
        {"CD400": 0.4, "CD410": 0.25, "CD420": 0.16, "CD411": 0.03, "CD412": 0.02, "CD413": 0.02},
    ),
    Specialty(
        *("Orthopaedics", 0.09, 0.8, 3.3, 0.3, 1.7, 21, 0.55, 0.0, "11"),
        "M17.11 M25.511 M54.50 M75.101 S83.241A",
        {"OR500": 0.35, "OR510": 0.3, "DR530": 0.2, "OR501": 0.03, "OR502": 0.02, "OR520": 0.03},
    ),
    Specialty(
        *("Oncology", 0.04, 0.7, 3.95, 0.5, 6, 21, 0.8, 0.0, "22"),
        "C50.911 C34.90 C18.9 C61",
        {"ON600": 0.55, "DR610": 0.4, "DR620": 0.3, "LB220": 0.5},
    ),
    Specialty(
        *("Physiotherapy", 0.12, 1.1, None, 0, 8, 4, 0.6, 0.0, "11"),
        "M54.50 M25.561 M25.511 M54.2",
        {"PT700": 0.8, "PT710": 0.45, "PT711": 0.15, "PT712": 0.1, "PT720": 0.1},
    ),
    Specialty(
        *("Psychotherapy", 0.1, 0.9, None, 0, 9, 10, 0.25, 0.08, "11"),
        "F41.1 F33.1 F43.10 F43.23",
        {"BH800": 0.0, "BH810": 0.3, "BH820": 0.05},
    ),
    Specialty(
        *("Radiology", 0.07, 1.4, None, 0, 1.1, 45, 0.75, 0.04, "22"),
        "R07.9 R10.9 M54.50 R05.9 R51.9",
        {"IM900": 0.3, "IM910": 0.25, "IM920": 0.18, "IM911": 0.06, "IM912": 0.05},
    ),
    Specialty(
        *("Laboratory", 0.03, 2.5, None, 0, 1.2, 60, 0.85, 0.05, "81"),
        "E11.9 E78.5 I10 R53.83 D64.9",
        {"LB220": 0.5, "LB210": 0.5, "LB200": 0.6, "LB230": 0.25, "LB240": 0.02}
        | _LAB_COMPONENT_RATES,
    ),
)

SPECIALTY_NAMES = [specialty.name for specialty in SPECIALTIES]
CODES = [procedure.code for procedure in PROCEDURES]
UNIT_PRICES = np.array([procedure.unit_price for procedure in PROCEDURES], np.float64)
UNIT_MINUTES = np.array([procedure.unit_minutes for procedure in PROCEDURES])
MEAN_UNITS = np.array([procedure.mean_units for procedure in PROCEDURES], np.float64)
IS_MINOR_PROCEDURE = np.array([procedure.is_minor_procedure for procedure in PROCEDURES])
# The indices of the components of each procedure that has any.
COMPONENTS = {
    index: [CODES.index(code) for code in procedure.components.split()]
    for index, procedure in enumerate(PROCEDURES)
    if procedure.components
}
# The share of visits with each procedure, of shape (specialty count, procedure count).
PROCEDURE_RATES = np.array(
    [[specialty.procedure_rates.get(code, 0.0) for code in CODES] for specialty in SPECIALTIES]
)
DEFAULT_PROCEDURES = np.array([CODES.index(next(iter(s.procedure_rates))) for s in SPECIALTIES])


def get_specialty_values(attribute: str) -> np.ndarray:
    """Return the numeric `attribute` of every specialty, with NaN for None."""
    return np.array([getattr(specialty, attribute) for specialty in SPECIALTIES], np.float64)
