"""Inference of claim fields from column names, and from well-known codes among their values.

The patterns match the result of `get_name_stem`, which has no case, separators or trailing number.
"""

import re
from collections.abc import Collection, Mapping

import numpy as np

from claimsift.parsing.code_hashing import hash_values
from claimsift.parsing.letter_case import CaseRule
from claimsift.schema.fields import FIELDS, FieldColumns
from claimsift.schema.name_heuristics import (
    BILL_TYPE_PATTERN,
    COST_SHARING_NAME,
    FREQUENCY_CODE_PATTERN,
    ORIGINAL_CLAIM_PATTERN,
    PAYER_CLAIM_PATTERN,
    STATUS_PATTERN,
    get_name_stem,
)
from claimsift.schema.roles import Role, Roles

_CODE_SUFFIX = r"\d*(code|cd)?$"
# The first field that matches a column takes it.
_PATTERNS = {
    "original_claim": ORIGINAL_CLAIM_PATTERN,
    "payer_claim": PAYER_CLAIM_PATTERN,
    "frequency_code": f"{FREQUENCY_CODE_PATTERN}|{BILL_TYPE_PATTERN}",
    "status": STATUS_PATTERN,
    "rendering_provider": r"^(rend(ering)?|rndrn?g|servicing|performing|prf|treating|attending)"
    r"(provider|prvdr|prov|physician|physn)?(npi)?(id|no|num|number)?$",
    "specialty": r"(speciali?ty|spclty|taxonomy|provspec)" + _CODE_SUFFIX,
    "paid_date": r"(paid|(?<!u)pd|pay(ment)?|pmt|check|remit(tance)?)(date|dt|on)$"
    r"|^date(paid|ofpayment)$",
    "units": r"(units?|qty|quantity)(count|cnt|billed|paid|dispensed|ofservice)?$",
    "place_of_service": r"(placeofs(ervice|rvc|vc)|serviceplace|(^|claim|clm|line)pos)"
    + _CODE_SUFFIX,
    "allowed_amount": r"(?<!dis)allow(?!ance)|alo?wd|approved|eligible",
    "billed_amount": r"^(?!.*(non|not)cov).*(bill|(?<!dis)(?<!sur)charge|chr?g|submitted|claimed)",
    "modifiers": r"(modifier|mdfr|(^|cpt|proc|hcpcs|line)mod)" + _CODE_SUFFIX,
    "diagnoses": r"(diagnosis|diag|dgns|dx|^icd\d*(cm)?)" + _CODE_SUFFIX,
}
# Common values of a field. A column with at least three of them, and no other use, holds it.
_COMMON_CODES = {
    "status": "paid denied reversed void voided adjusted pending rejected",
    "frequency_code": "original replacement void reversal adjustment cancellation correction",
    "modifiers": "25 26 59 76 LT RT TC GP XU XS GT KX",
    "diagnoses": "I10 E119 E11.9 E785 E78.5 Z0000 Z00.00 J069 J06.9 M545 M54.5 K219 K21.9 Z23",
    "place_of_service": "11 21 22 23 81",
}
_MAX_SAMPLE_ROWS = 10_000
_MAX_PLACES_OF_SERVICE = 20


def has_field_name(column: str, field_name: str) -> bool:
    return bool(re.search(_PATTERNS[field_name], get_name_stem(column)))


def match_fields(
    roles: Roles, codes: Mapping[str, np.ndarray], known: FieldColumns, empty_names: Collection[str]
) -> FieldColumns:
    """Return the fields other than `known` that are evident. `codes` has the hashed columns."""
    used_names = {
        column
        for name, columns in known.items()
        for column in columns
        if name not in ("claim", "billing_provider", "service_date", "paid_amount", "procedure")
    }
    fields: FieldColumns = {}
    for name in _PATTERNS:
        columns = [
            column
            for column in roles.get_columns(*map(Role, FIELDS[name].roles))
            if has_field_name(column, name)
            and column not in used_names
            and not (name.endswith("amount") and COST_SHARING_NAME.search(column))
        ]
        if columns and name not in known:
            # A bill type is only a fallback for the frequency code.
            columns.sort(key=lambda c: bool(re.search(BILL_TYPE_PATTERN, get_name_stem(c))))
            filled = [column for column in columns if column not in empty_names]
            fields[name] = columns if FIELDS[name].is_list else (filled or columns)[:1]
            used_names.update(fields[name])
    used_names.update(known.get("procedure", ()))
    vocabularies = {
        column: np.unique(codes[column][:_MAX_SAMPLE_ROWS])
        for column in roles.get_columns(Role.CODE)
        if column not in used_names
    }
    for name, text in _COMMON_CODES.items():
        if name not in known and name not in fields:
            common = hash_values(text.split(), CaseRule.INSENSITIVE)
            if columns := [c for c, v in vocabularies.items() if _has_codes(name, v, common)]:
                fields[name] = columns if FIELDS[name].is_list else columns[:1]
    return fields


def _has_codes(field_name: str, vocabulary: np.ndarray, common: np.ndarray) -> bool:
    is_present = np.isin(common, vocabulary)
    if field_name == "frequency_code":
        return bool(is_present[0] and is_present[1:].any())
    # Small numbers occur in any numeric code, so they count only in a short list or beside letters.
    if field_name == "place_of_service":
        return bool(is_present.sum() >= 4 and len(vocabulary) <= _MAX_PLACES_OF_SERVICE)
    return bool(is_present.sum() >= 3 and (field_name != "modifiers" or is_present[4:].sum() >= 2))
