"""The services that simulated providers bill. Prices and frequencies are invented."""

from typing import NamedTuple

import numpy as np


class Service(NamedTuple):
    procedure: str
    specialty: str
    setting: str
    frequency: float  # relative; 0 where only recurring care or a scheme bills it
    unit_price: float
    units: int  # typical quantity; nights for an inpatient stay
    diagnoses: str  # space-separated codes, by decreasing probability
    sex: str = ""  # empty if the service applies to both sexes
    min_age: int = 0
    max_age: int = 120


_OFFICE_DIAGNOSES = "I10 J06.9 E11.9 M54.5 K21.9 N39.0 F41.1 R05 L30.9 H66.9"
_EMERGENCY_DIAGNOSES = "R07.9 R10.9 S93.4 J18.9 R55 S61.4"

SERVICES = (
    Service("99212", "Primary care", "Office", 5, 58, 1, _OFFICE_DIAGNOSES),
    Service("99213", "Primary care", "Office", 15, 94, 1, _OFFICE_DIAGNOSES),
    Service("99214", "Primary care", "Office", 7, 136, 1, _OFFICE_DIAGNOSES),
    Service("99215", "Primary care", "Office", 1.2, 192, 1, _OFFICE_DIAGNOSES),
    Service("90686", "Primary care", "Office", 3, 24, 1, "Z23"),
    Service("99392", "Paediatrics", "Office", 1.2, 112, 1, "Z00.129 Z00.121", max_age=5),
    Service("99393", "Paediatrics", "Office", 1, 118, 1, "Z00.129 Z00.121", "", 5, 12),
    Service("80053", "Laboratory", "Outpatient", 7, 19, 1, "I10 E11.9 R53.8 N18.3"),
    Service("85025", "Laboratory", "Outpatient", 6, 13, 1, "D64.9 R53.8 R50.9"),
    Service("83036", "Laboratory", "Outpatient", 3, 16, 1, "E11.9 R73.0", min_age=18),
    Service("84153", "Laboratory", "Outpatient", 1.2, 27, 1, "Z12.5 N40.0", "M", 45),
    Service("88175", "Laboratory", "Outpatient", 1.2, 36, 1, "Z12.4", "F", 21, 65),
    Service("71046", "Imaging", "Outpatient", 3, 48, 1, "R05 J18.9 R07.9"),
    Service("72148", "Imaging", "Outpatient", 1, 460, 1, "M54.5 M51.2", min_age=18),
    Service("74177", "Imaging", "Outpatient", 1, 520, 1, "R10.9 K57.3", min_age=18),
    Service("77067", "Imaging", "Outpatient", 1.5, 145, 1, "Z12.31", "F", 40, 80),
    Service("93000", "Cardiology", "Office", 2.5, 31, 1, "I10 I48.9 R07.9", min_age=25),
    Service("93306", "Cardiology", "Office", 1, 340, 1, "I50.9 I48.9 I35.0", min_age=35),
    Service("20610", "Orthopaedics", "Office", 1.2, 82, 1, "M17.1 M75.1", min_age=35),
    Service("76805", "Gynaecology", "Office", 0.7, 165, 1, "Z34.9 O26.8", "F", 17, 45),
    Service("92014", "Eye care", "Office", 2, 128, 1, "H52.1 H25.1 H40.1"),
    Service("66984", "Eye care", "Outpatient", 0.4, 1750, 1, "H25.1", min_age=58),
    Service("90834", "Psychology", "Office", 3, 105, 1, "F41.1 F32.9 F43.1", min_age=12),
    Service("97110", "Physiotherapy", "Office", 0, 33, 3, "M54.5 M17.1 M75.1", min_age=14),
    Service("90935", "Dialysis", "Outpatient", 0, 265, 1, "N18.6", min_age=35),
    Service("RX-ANTIBIOTIC", "Pharmacy", "Pharmacy", 5, 1.1, 14, "J06.9 N39.0 H66.9 J18.9"),
    Service("RX-OPIOID", "Pharmacy", "Pharmacy", 2, 1.6, 20, "M54.5 G89.2 M17.1", min_age=18),
    Service("RX-STRIPS", "Pharmacy", "Pharmacy", 1.5, 0.7, 50, "E11.9", min_age=18),
    Service("RX-STATIN", "Pharmacy", "Pharmacy", 0, 0.6, 28, "E78.5 I25.1", min_age=35),
    Service("99283", "Hospital", "Emergency", 2, 410, 1, _EMERGENCY_DIAGNOSES),
    Service("99285", "Hospital", "Emergency", 0.8, 1150, 1, _EMERGENCY_DIAGNOSES),
    Service("45378", "Hospital", "Outpatient", 0.7, 980, 1, "Z12.11 K57.3", "", 45, 85),
    Service("DRG194", "Hospital", "Inpatient", 0.5, 1650, 4, "J18.9 J44.1"),
    Service("DRG292", "Hospital", "Inpatient", 0.4, 1800, 5, "I50.9", min_age=50),
    Service("DRG343", "Hospital", "Inpatient", 0.15, 4100, 2, "K35.8", min_age=5),
    Service("DRG470", "Hospital", "Inpatient", 0.25, 5200, 3, "M17.1 M16.1", min_age=50),
    Service("DRG714", "Hospital", "Inpatient", 0.12, 3300, 2, "N40.0", "M", 55),
    Service("DRG807", "Hospital", "Inpatient", 0.3, 2700, 2, "O80", "F", 17, 45),
    Service("99442", "Telehealth", "Remote", 5, 49, 1, _OFFICE_DIAGNOSES),
)

CHRONIC_DIAGNOSES = "I10 E78.5 E11.9 E66.9 F32.9 J45.9 K21.9 E03.9 G47.3 I25.1 N18.3 M81.0"

# Concept drift: on the change day, one specialty opens and another's prices rise permanently.
NEW_SPECIALTY = "Telehealth"
REPRICED_SPECIALTY = "Imaging"
REPRICING_FACTOR = 1.3

DIAGNOSIS_TABLE_SIZE = 100

SPECIALTIES = sorted({service.specialty for service in SERVICES})
DIAGNOSES = sorted(
    {code for service in SERVICES for code in service.diagnoses.split()}
    | set(CHRONIC_DIAGNOSES.split())
)

# Attributes of `SERVICES` as arrays, indexed by service.
SPECIALTY = np.array([SPECIALTIES.index(service.specialty) for service in SERVICES])
FREQUENCY = np.array([service.frequency for service in SERVICES])
UNIT_PRICE = np.array([service.unit_price for service in SERVICES])
UNITS = np.array([service.units for service in SERVICES])
SEX = np.array([service.sex for service in SERVICES])
MIN_AGE = np.array([service.min_age for service in SERVICES])
MAX_AGE = np.array([service.max_age for service in SERVICES])
IS_STAY = np.array([service.setting == "Inpatient" for service in SERVICES])
IS_URGENT = IS_STAY | [service.setting == "Emergency" for service in SERVICES]


def get_service_indices(procedures: str) -> np.ndarray:
    """Return the index in `SERVICES` of each space-separated code in `procedures`."""
    all_procedures = [service.procedure for service in SERVICES]
    return np.array([all_procedures.index(procedure) for procedure in procedures.split()])


def build_diagnosis_table(codes: str) -> np.ndarray:
    """Return a table of `DIAGNOSES` indices in which the k-th of `codes` has weight 1/k.

    Sampling the table uniformly gives that distribution.
    """
    indices = np.array([DIAGNOSES.index(code) for code in codes.split()])
    cumulative_weights = np.cumsum(1 / np.arange(1, len(indices) + 1))
    quantiles = (np.arange(DIAGNOSIS_TABLE_SIZE) + 0.5) / DIAGNOSIS_TABLE_SIZE
    return indices[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]


DIAGNOSIS_TABLES = np.array([build_diagnosis_table(service.diagnoses) for service in SERVICES])
