"""Invented reference tables that fit the simulator's codes, in the published layouts."""

import math

import polars as pl

from claimsift.evaluation.simulator.professional.catalog import CODES, LEVEL_COUNT, PROCEDURES
from claimsift.evaluation.simulator.professional.simulation import LineSimulation
from claimsift.schema.reference_kinds import ReferenceKind

_RATIONALE = "Invented for the demo"
_SERVICE_NAMES = {
    "EV": "office visit",
    "LB": "laboratory test",
    "VX": "vaccination",
    "MP": "minor procedure",
    "SC": "screening",
    "DM": "skin procedure",
    "CD": "heart test",
    "OR": "joint procedure",
    "DR": "drug",
    "ON": "infusion",
    "PT": "physiotherapy",
    "BH": "psychotherapy",
    "IM": "imaging",
}
_PRIMARY_CODES = {"LB240": ["LB200", "LB210", "LB220", "LB230"]}


def build_reference_files(simulation: LineSimulation) -> dict[ReferenceKind, pl.DataFrame]:
    """Return the content of a file of each kind."""
    pairs = [(p.code, code) for p in PROCEDURES for code in p.components.split()]
    add_ons = [
        (code, primary) for code, primaries in _PRIMARY_CODES.items() for primary in primaries
    ]
    provider_ids = simulation.lines["ProviderID"].value_counts().sort("count", "ProviderID")
    allows_modifier = pl.col("Column 1") != "IM910"
    return {
        ReferenceKind.PTP: pl.DataFrame(pairs, ["Column 1", "Column 2"], orient="row").with_columns(
            Effective=pl.when(allows_modifier).then(20230101).otherwise(20241101),
            Deletion=pl.lit("*"),
            Modifier=allows_modifier.cast(pl.Int32),
            Rationale=pl.lit(_RATIONALE),
        ),
        ReferenceKind.MUE: pl.DataFrame(
            {
                "Code": CODES,
                "MUE Value": [math.ceil(4 * p.mean_units) - 2 for p in PROCEDURES],
                "MUE Adjudication Indicator": "3 Date of Service Edit: Clinical",
                "MUE Rationale": _RATIONALE,
            }
        ),
        ReferenceKind.ADD_ON: pl.DataFrame(
            add_ons, ["Add-On_Code", "Primary_Code"], orient="row"
        ).with_columns(AOC_Edit_Type=1, AOC_Edit_EffDT=2023001),
        ReferenceKind.EXCLUSIONS: pl.DataFrame(
            {
                "ProviderID": provider_ids["ProviderID"][len(provider_ids) // 4],
                "EXCLTYPE": "invented",
                "EXCLDATE": 20241001,
            }
        ),
        ReferenceKind.CODE_DESCRIPTIONS: pl.DataFrame(
            {"Procedure": CODES, "Description": list(map(_describe_procedure, CODES))}
        ),
        ReferenceKind.PROCEDURE_MINUTES: simulation.procedure_minutes,
    }


def _describe_procedure(code: str) -> str:
    name, index = _SERVICE_NAMES[code[:2]].capitalize(), CODES.index(code)
    if index < LEVEL_COUNT:
        return f"{name}, level {index + 1}"
    if PROCEDURES[index].components:
        return f"{name}, complete"
    is_component = any(code in procedure.components for procedure in PROCEDURES)
    return f"{name}, one component" if is_component else name
