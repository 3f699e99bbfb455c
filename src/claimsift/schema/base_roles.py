"""The base role of each column: its values limit the possible roles, and its name selects one."""

import re

import numpy as np

from claimsift.parsing.labels import parse_labels
from claimsift.parsing.numbers import parse_numbers
from claimsift.schema.column_profile import ColumnProfile
from claimsift.schema.name_heuristics import (
    RELATED_PERSON_PATTERN,
    ColumnNameCategory,
    get_name_stem,
)
from claimsift.schema.private_values import has_private_values
from claimsift.schema.roles import Role

_DEFAULT_ROLES = {
    ColumnNameCategory.ROW_NUMBER: Role.IGNORED,
    ColumnNameCategory.RECORD: Role.CODE,
    ColumnNameCategory.REFERENCE: Role.CODE,
    ColumnNameCategory.LINE: Role.CODE,
    ColumnNameCategory.KEY: Role.ENTITY,
    ColumnNameCategory.PARTY_KEY: Role.ENTITY,
    ColumnNameCategory.PARTY: Role.ENTITY,
    ColumnNameCategory.CODE: Role.CODE,
    ColumnNameCategory.CATEGORY: Role.CODE,
    ColumnNameCategory.DATE: Role.DATE,
    ColumnNameCategory.TIME: Role.DATE,
    ColumnNameCategory.AMOUNT: Role.AMOUNT,
    ColumnNameCategory.NUMBER: Role.NUMBER,
}
_CODE_CATEGORIES = (
    ColumnNameCategory.RECORD,
    ColumnNameCategory.REFERENCE,
    ColumnNameCategory.LINE,
    ColumnNameCategory.KEY,
    ColumnNameCategory.PARTY_KEY,
    ColumnNameCategory.CODE,
)
_LABEL_WORDS = r"^(fraud|fraudulent|anomaly|anomalous|outlier|欺诈)$"
# Two words, whatever digits surround them: `Ann12 Lee345`, `LEE, ANN 2ND`, `1042 Ann Lee`.
_TWO_NAME_WORDS = r"\p{L}{2}\d*[ ,^]+(\p{L}\.? )?\p{L}{2}"
# Diagnosis 401.9, or procedure 99.213 with a point as thousands separator.
_DOTTED_CATEGORY = r"^(\d{3}(\.\d\d?)?|\d{1,3}(\.\d{3})+)$"


def infer_base_roles(columns: list[ColumnProfile]) -> dict[str, Role]:
    """Return a role for each column. Never `Role.ID` or `Role.TIME`, which are selected later."""
    roles = {column.name: role for column in columns if (role := _infer_context_free_role(column))}
    numeric = [column for column in columns if column.name not in roles]
    # Without code, entity or date columns, numbers are measurements unless most resemble codes.
    has_record_columns = any(
        roles.get(column.name) in (Role.CODE, Role.ENTITY, Role.DATE) and column.sample_size
        for column in columns
    )
    code_like_count = sum(column.has_code_frequencies() for column in numeric)
    is_mostly_codes = code_like_count > max(1, len(numeric) / 2)
    for column in columns:
        if (
            not column.sample_size
            and column.category is ColumnNameCategory.NONE
            and numeric
            and not has_record_columns
        ):
            roles[column.name] = Role.NUMBER
    for column in numeric:
        has_large_integers = (
            column.numbers is not None and column.is_integral and np.median(column.numbers) >= 1_000
        )
        if (
            is_mostly_codes
            and has_large_integers
            and column.category not in (ColumnNameCategory.AMOUNT, ColumnNameCategory.NUMBER)
        ):
            roles[column.name] = Role.CODE
        else:
            roles[column.name] = _infer_numeric_role(column, has_record_columns)
    return roles


def _infer_context_free_role(column: ColumnProfile) -> Role | None:
    """Return the role, or None for a numeric column whose role depends on the other columns."""
    category = column.category
    if category in (ColumnNameCategory.PRIVATE, ColumnNameCategory.NOTE):
        return Role.IGNORED
    if category is ColumnNameCategory.LABEL and (role := _infer_outcome_role(column)):
        return role
    if column.sample_size == 0:
        # The code role accepts any value that the column may have later.
        return _DEFAULT_ROLES.get(category, Role.CODE)
    if category not in _CODE_CATEGORIES and column.dates is not None:
        return Role.DATE
    if has_private_values(column) or _has_related_person_names(column):
        return Role.IGNORED
    if column.numbers is None:
        return _infer_text_role(column)
    if (category is ColumnNameCategory.ROW_NUMBER and column.is_integral) or (
        category is ColumnNameCategory.NONE and _is_consecutive_sequence(column)
    ):
        return Role.IGNORED
    is_id = category in _CODE_CATEGORIES or category is ColumnNameCategory.PARTY
    if (is_id and _has_negative_ids(column)) or (
        category in _CODE_CATEGORIES and (column.is_integral or _is_dotted_code(column))
    ):
        return _infer_text_role(column)
    if (
        category not in (ColumnNameCategory.AMOUNT, ColumnNameCategory.NUMBER)
        and column.has_leading_zeros()
    ):
        return _infer_text_role(column)
    return None


def _has_related_person_names(column: ColumnProfile) -> bool:
    is_related = re.search(f"({RELATED_PERSON_PATTERN})$", get_name_stem(column.name))
    return bool(is_related) and column.get_match_fraction(_TWO_NAME_WORDS) > 0.5


def _infer_outcome_role(column: ColumnProfile) -> Role | None:
    if column.distinct_count <= 2 or (column.distinct_count <= 5 and column.numbers is None):
        is_category = column.distinct_count > 2 and np.isnan(parse_labels(column.sample)).all()
        if not is_category:
            return Role.LABEL
    # FraudType and FraudScore are not labels, but they leak the label.
    return None if get_name_stem(column.name) in ("class", "target", "y") else Role.IGNORED


def _infer_text_role(column: ColumnProfile) -> Role:
    if (
        column.category is ColumnNameCategory.NONE
        and column.distinct_count <= 5
        and column.get_match_fraction(_LABEL_WORDS) > 0
    ):
        return Role.LABEL
    if column.is_free_text() and column.category not in (
        ColumnNameCategory.PARTY,
        ColumnNameCategory.CATEGORY,
    ):
        return Role.IGNORED
    if column.category in (ColumnNameCategory.PARTY_KEY, ColumnNameCategory.PARTY):
        return Role.ENTITY
    if column.category is ColumnNameCategory.KEY and column.distinct_count >= min(
        20, column.sample_size
    ):
        return Role.ENTITY
    if (
        column.category is ColumnNameCategory.NONE
        and column.distinct_count >= 20
        and column.has_key_format()
    ):
        return Role.ENTITY
    return Role.CODE


def _infer_numeric_role(column: ColumnProfile, has_record_columns: bool) -> Role:
    assert column.numbers is not None
    category = column.category
    if category in (ColumnNameCategory.AMOUNT, ColumnNameCategory.NUMBER):
        return _DEFAULT_ROLES[category]
    could_be_code = column.is_integral and (has_record_columns or column.numbers.min() >= 100)
    if category in (ColumnNameCategory.PARTY, ColumnNameCategory.CATEGORY) and could_be_code:
        return _DEFAULT_ROLES[category]
    if not has_record_columns:
        return Role.NUMBER
    if (
        category in (ColumnNameCategory.CODE, ColumnNameCategory.CATEGORY)
        and column.get_match_fraction(_DOTTED_CATEGORY) > 0.9
    ):
        return Role.CODE
    if (
        category is ColumnNameCategory.NONE
        and column.has_constant_width(7)
        and (column.numbers % 10 == 0).mean() < 0.5
    ):
        return _infer_text_role(column)
    if category is ColumnNameCategory.NONE and column.has_key_frequencies():
        return Role.ENTITY
    if column.has_code_frequencies() or (
        category is ColumnNameCategory.NONE and column.is_unique_beyond_chance()
    ):
        return Role.CODE
    if (
        column.distinct_count == 2
        and column.sample_size >= 50
        and np.isin(column.numbers, (0, 1, 2)).all()
    ):
        return Role.CODE
    return Role.AMOUNT if column.is_monetary() else Role.NUMBER


def _has_negative_ids(column: ColumnProfile) -> bool:
    """Match the negative integers with which synthetic and placeholder ids avoid real ones."""
    numbers = column.numbers
    return numbers is not None and bool((numbers % 1 == 0).all() and (numbers < 0).sum() > 1)


def _is_dotted_code(column: ColumnProfile) -> bool:
    """Match diagnosis 401.9 or vendor 2.001, but not the long decimals of a gene named ABCD1."""
    if column.category is ColumnNameCategory.CODE:
        return column.get_match_fraction(r"^\d{2,3}(\.\d\d?)?$") > 0.9
    return column.get_match_fraction(r"^\d{1,3}(\.\d{3})*$") > 0.9


def _is_consecutive_sequence(column: ColumnProfile) -> bool:
    if (
        not column.is_integral
        or column.sample_size < 20
        or column.distinct_count < column.sample_size
    ):
        return False
    numbers = np.sort(parse_numbers(column.cells).first)
    return bool((np.diff(numbers) == 1).mean() > 0.99)
