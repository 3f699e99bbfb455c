"""The kinds of reference table, and the care settings that CMS publishes separate tables for."""

from enum import StrEnum


class ReferenceKind(StrEnum):
    """The values are stored, and are the KIND of `claimsift reference add`."""

    PTP = "ptp"
    MUE = "mue"
    ADD_ON = "add-on"
    EXCLUSIONS = "exclusions"
    CODE_DESCRIPTIONS = "code-descriptions"
    PROCEDURE_MINUTES = "procedure-minutes"


class CareSetting(StrEnum):
    """The lines that a table applies to. The values are stored."""

    PRACTITIONER = "practitioner"
    ALL = "all"
    HOSPITAL = "hospital"
    DME = "dme"
