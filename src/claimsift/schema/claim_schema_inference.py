"""Inference of a `ClaimSchema` from column roles, column names and a sample of values."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.schema.claim_schema import (
    MAX_ENTITIES,
    SMALL_SAMPLE_ROWS,
    ClaimSchema,
    CodeColumnGroup,
)
from claimsift.schema.column_names import normalize_name
from claimsift.schema.field_names import match_fields
from claimsift.schema.fields import FIELDS, FieldColumns
from claimsift.schema.group_selection import (
    MAX_GROUPING_COLUMNS,
    MAX_SEARCH_ROWS,
    factorize_codes,
    select_group_columns,
)
from claimsift.schema.known_layouts import find_layout
from claimsift.schema.name_heuristics import COST_SHARING_NAME, get_name_stem
from claimsift.schema.roles import LINE_NAME_PATTERN, Role, Roles

_MEMBER_NAME = re.compile(
    r"bene|member|mbr|patient|insured|subscriber|card|customer|参保|患者|病人|卡|个人"
    r"|enrollee|recip(?!e)|claimant|person.?id|desynpuf|^(mrn|mbi|hicn|pat.?id|pt.?id)",
    re.I,
)
# Those who treat many members. A vendor, by contrast, is the member of a table of payments.
_CLINICIAN_NAME = re.compile(
    r"prov(ider|\b|_|id|n)|prvdr|npi|physi?c?i?a?n|doctor|prescriber|hospital|facility|pharmacy"
    r"|tax.?num|医院|医生|医师|药店",
    re.I,
)
_BILLING_NAME = re.compile(r"bill|blg|pay.?to", re.I)
_REFERRING_NAME = re.compile(r"refer|rfr|order|prescrib|pcp", re.I)
# Standard codes of a service, then of a stay.
_STANDARD_PROCEDURE_NAMES = (
    re.compile(r"(hcpcs|cpt)(code|cd)?$"),
    re.compile(r"(drg|diagnosis(related)?group)(code|cd)?$"),
)
_PROCEDURE_NAME = re.compile(
    r"proc|cpt|hcpcs|drg|ndc|drug|product|sku|(\b|_)mcc|项目|目录|药品", re.I
)
_PROVIDER_NAME = re.compile(
    r"provider|hospital|facility|pharmacy|vendor|merchant|医院|机构|药店", re.I
)
_PAID_NAME = re.compile(r"paid|reimb|pay|py?mt|(\b|_)pd(\b|_|amt)|报销|支付|赔付", re.I)
_ALLOWED_NAME = re.compile(r"(?<!dis)allowed|alo?wd", re.I)
_END_DATE_NAME = re.compile(r"end|discharg|thru|through|(\b|_)to(\b|_)|出院|结束", re.I)
_PROCESSING_DATE_NAME = re.compile(
    r"paid|pay|pmt|(\b|_)pd|check(?!.?out)|remit|submi|receiv|process|adjud|report|结算|申报", re.I
)
# The lookbehinds keep matching linear: each run of separators or digits is scanned once.
_NUMBERED_NAME = re.compile(r"(.*?)(?<![\W_])[\W_]*+(?<!\d)\d++")

Columns = dict[str, np.ndarray]


def infer_claim_schema(roles: Roles, numeric_values: np.ndarray, codes: np.ndarray) -> ClaimSchema:
    """Infer the fields that neither the user nor a known layout sets.

    `numeric_values` and `codes` are those of a sample's `Records`.
    """
    arrays = dict(
        zip(
            roles.hashed_columns + roles.numeric_columns, [*codes.T, *numeric_values.T], strict=True
        )
    )

    def select_role(role: Role) -> Columns:
        return {name: arrays[name] for name in roles.get_columns(role)}

    def get_column(field_name: str) -> str | None:
        return next(iter(fields.get(field_name, ())), None)

    def set_default(field_name: str, infer_column: Callable[[], str | None]) -> None:
        if field_name not in fields:
            fields[field_name] = list(filter(None, [infer_column()]))

    fill_fractions = {name: _compute_fill_fraction(values) for name, values in arrays.items()}
    fields = _select_layout_fields(roles, fill_fractions) | roles.fields
    entities = _infer_entities(select_role(Role.ENTITY), fill_fractions, fields)
    parties = [name for name in (get_column("member"), get_column("billing_provider")) if name]
    attributes = _infer_attribute_columns(
        roles, numeric_values, codes, [arrays[name] for name in parties]
    )
    ids = [name for name in roles.id_columns if name != get_column("line")]
    claim_ids = [name for name in ids if not LINE_NAME_PATTERN.search(normalize_name(name))] or ids
    # Line numbers recur from claim to claim, so the claim column has more distinct values.
    set_default(
        "claim", lambda: max(claim_ids, key=lambda n: count_distinct(arrays[n]), default=None)
    )
    set_default("line", lambda: next((n for n in ids if n != get_column("claim")), None))
    set_default("service_date", lambda: next(iter(select_role(Role.TIME)), None))
    if start_date := get_column("service_date"):
        dates = {
            name: values
            for name, values in select_role(Role.DATE).items()
            if name not in attributes and name != get_column("paid_date")
        }
        set_default("end_date", lambda: _infer_end_date(arrays[start_date], dates))
    amounts = select_role(Role.AMOUNT)
    unassigned_amounts = {n: v for n, v in amounts.items() if n != get_column("billed_amount")}
    set_default(
        "paid_amount", lambda: _infer_paid_amount(unassigned_amounts or amounts, attributes)
    )
    code_groups = _group_code_columns(select_role(Role.CODE))
    assigned_names = {column for columns in fields.values() for column in columns}
    # A merchant's category is constant for that merchant, but still says what was bought.
    procedure_candidates = {
        name: arrays[name]
        for group in code_groups
        if (name := group.columns[0]) not in assigned_names
        and (name not in attributes or _PROCEDURE_NAME.search(group.name))
    }
    paid_amounts = arrays.get(get_column("paid_amount") or "")
    set_default("procedure", lambda: _infer_procedure(procedure_candidates, paid_amounts))
    empty_names = {name for name, fraction in fill_fractions.items() if not fraction}
    fields |= match_fields(roles, arrays, fields, empty_names)

    others = sorted(entities, key=lambda name: name != get_column("rendering_provider"))
    values: dict[str, Any] = {
        field.attribute: fields.get(name, []) if field.is_list else get_column(name)
        for name, field in FIELDS.items()
    }
    return ClaimSchema(
        roles=roles,
        other_entities=others[: MAX_ENTITIES - 2],
        code_groups=code_groups,
        attribute_columns=attributes,
        **values,
    )


def count_distinct(codes: np.ndarray) -> int:
    """Count the distinct code hashes other than 0, which is missing."""
    sorted_codes = np.sort(codes[codes != 0])
    return int(np.count_nonzero(sorted_codes[1:] != sorted_codes[:-1])) + (len(sorted_codes) > 0)


def _compute_fill_fraction(values: np.ndarray) -> float:
    is_present = ~np.isnan(values) if values.dtype.kind == "f" else values != 0
    return np.count_nonzero(is_present) / max(len(values), 1)


def _select_layout_fields(roles: Roles, fill_fractions: dict[str, float]) -> FieldColumns:
    """Return the fields of the table's known layout that agree with `roles` and its fields."""
    if (layout := find_layout(roles.by_column)) is None:
        return {}
    providers = roles.fields.get("billing_provider", []) + roles.fields.get(
        "rendering_provider", []
    )
    members = roles.fields.get("member", [])
    excluded = {"member": providers, "billing_provider": members, "rendering_provider": members}

    def get_fill_fraction(name: str, column: str) -> float | None:
        is_usable = roles.by_column[column] in FIELDS[name].roles
        is_usable &= column not in excluded.get(name, ())
        # An ignored column has no array.
        return fill_fractions.get(column, 1.0) if is_usable else None

    fields = layout.select_fields(roles.by_column, get_fill_fraction)
    # The id columns determine these two.
    return {name: columns for name, columns in fields.items() if name not in ("claim", "line")}


def _infer_entities(
    columns: Columns, fill_fractions: dict[str, float], fields: FieldColumns
) -> list[str]:
    """Add the member and the billing provider to `fields`, and return the other entities."""
    cardinalities = {name: count_distinct(codes) for name, codes in columns.items()}
    assigned = fields.get("member", []) + fields.get("billing_provider", [])
    remaining = sorted(
        (name for name in columns if name not in assigned), key=lambda name: -fill_fractions[name]
    )

    def pop_best(rank_name: Callable[[str], int | None], sign: int) -> list[str]:
        ranks = {
            name: (fill_fractions[name] > 0.8, rank, sign * cardinalities[name])
            for name in remaining
            if cardinalities[name] and (rank := rank_name(name)) is not None
        }
        best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:1]
        remaining[:] = [name for name in remaining if name not in best]
        return best

    def rank_member(name: str) -> int | None:
        if name in fields.get("rendering_provider", ()):
            return None
        return 1 if _MEMBER_NAME.search(name) else None if _CLINICIAN_NAME.search(name) else 0

    is_member_set = "member" in fields

    def rank_provider(name: str) -> int | None:
        is_named = bool(_PROVIDER_NAME.search(name))
        if not (is_named or _CLINICIAN_NAME.search(name)):
            return None if is_member_set and _MEMBER_NAME.search(name) else 0
        if _REFERRING_NAME.search(name):
            return 1
        return 4 if _BILLING_NAME.search(name) else 2 + is_named

    # Members have the highest cardinality, and providers the lowest.
    if not is_member_set:
        fields["member"] = pop_best(rank_member, 1)
    if "billing_provider" not in fields:
        fields["billing_provider"] = pop_best(rank_provider, -1)
    # Without a member or a provider, an empty column would take the place of one in the history.
    has_parties = fields["member"] and fields["billing_provider"]
    return [name for name in remaining if cardinalities[name] or has_parties]


def _infer_attribute_columns(
    roles: Roles, numeric_values: np.ndarray, codes: np.ndarray, entities: list[np.ndarray]
) -> list[str]:
    """Find the columns that vary between entities but almost never within one."""
    names = roles.hashed_columns + roles.numeric_columns
    values = np.hstack([codes, np.nan_to_num(numeric_values).view(np.uint64)])
    is_attribute = np.zeros(len(names), bool)
    for entity in entities:
        order = np.argsort(entity, kind="stable")
        is_pair = (entity[order[1:]] == entity[order[:-1]]) & (entity[order[1:]] != 0)
        first, second = values[order[1:][is_pair][:5000]], values[order[:-1][is_pair][:5000]]
        if len(first) >= 20:
            within = np.mean(first != second, axis=0)
            between = np.mean(first != np.roll(second, len(second) // 2, axis=0), axis=0)
            is_attribute |= (within <= 0.02 * between) & (between * len(first) >= 8)
    eligible = set(roles.get_columns(Role.CODE, Role.NUMBER, Role.AMOUNT, Role.DATE))
    return [names[index] for index in np.flatnonzero(is_attribute) if names[index] in eligible]


def _infer_paid_amount(amounts: Columns, attributes: list[str]) -> str | None:
    def rank_column(name: str) -> tuple[bool, bool, int, float]:
        magnitudes = np.abs(amounts[name][np.isfinite(amounts[name])])
        mean_log = float(np.mean(np.log1p(magnitudes))) if len(magnitudes) else -1.0
        name_rank = 2 if _PAID_NAME.search(name) else int(bool(_ALLOWED_NAME.search(name)))
        is_record_level = name not in attributes
        return (
            is_record_level,
            not COST_SHARING_NAME.search(name),
            name_rank * (mean_log > 0),
            mean_log,
        )

    best = max(amounts, key=rank_column, default=None)
    if best is None or _PAID_NAME.search(best):
        return best
    candidates = [name for name in amounts if all(rank_column(name)[:2]) and name != best]
    payments = [name for name in candidates if _is_payment(amounts[name], amounts[best])]
    return max(payments, key=rank_column, default=best)


def _is_payment(paid: np.ndarray, billed: np.ndarray) -> bool:
    """A payment is a large fraction of its bill and no more, or 0 where the bill was denied."""
    is_valid = (billed > 0) & np.isfinite(billed) & np.isfinite(paid)
    ratios = paid[is_valid] / billed[is_valid]
    if len(ratios) < 20:
        return False
    return bool(np.mean(ratios <= 1) > 0.95 and np.median(ratios) > 0.35 and np.any(ratios == 0))


def _infer_procedure(columns: Columns, amounts: np.ndarray | None) -> str | None:
    """Select the column that best explains the amount, else the one of highest cardinality."""
    cardinalities = {name: count_distinct(codes) for name, codes in columns.items()}
    for pattern, (name, codes) in product(_STANDARD_PROCEDURE_NAMES, columns.items()):
        if pattern.search(get_name_stem(name)) and np.mean(codes != 0) > 0.5:
            return name
    named = [name for name in columns if _PROCEDURE_NAME.search(name)]
    if named and len(columns[named[0]]) < SMALL_SAMPLE_ROWS:
        return max(named, key=cardinalities.__getitem__)
    # A column whose values hardly recur, such as an invoice number, is not a procedure.
    recurring = [
        name
        for name, codes in columns.items()
        if 0 < 2 * cardinalities[name] <= np.count_nonzero(codes)
    ]
    candidates = sorted(recurring, key=lambda name: -cardinalities[name])[:MAX_GROUPING_COLUMNS]
    if amounts is not None and np.sum(amounts[:MAX_SEARCH_ROWS] > 0) >= 20:
        paid_rows = np.flatnonzero(amounts[:MAX_SEARCH_ROWS] > 0)
        groups = {name: factorize_codes(columns[name][paid_rows]) for name in candidates}
        if selected := select_group_columns(np.log(amounts[paid_rows]), groups, {})[0]:
            return selected[0]
    return next(iter(candidates), None)


def _infer_end_date(start: np.ndarray, dates: Columns) -> str | None:
    """Select the date that follows `start` most closely, unless its name rules it out."""
    candidates = []
    for name, date in dates.items():
        days = np.floor(date / SECONDS_PER_DAY) - np.floor(start / SECONDS_PER_DAY)
        days = days[np.isfinite(days)]
        if _PROCESSING_DATE_NAME.search(name) or not np.any(days > 0) or np.mean(days >= 0) < 0.95:
            continue
        is_named_end = bool(_END_DATE_NAME.search(name))
        if is_named_end or np.median(days) <= 10:
            candidates.append((not is_named_end, -len(days), float(np.median(days)), name))
    return min(candidates)[-1] if candidates else None


def _group_code_columns(columns: Columns) -> list[CodeColumnGroup]:
    names_by_stem: dict[str, list[str]] = {}
    for name in columns:
        match = _NUMBERED_NAME.fullmatch(name)
        names_by_stem.setdefault(match[1] if match and match[1] else name, []).append(name)
    groups = []
    for stem, names in names_by_stem.items():
        if len(names) > 1 and _is_code_set(columns[names[0]], [columns[n] for n in names[1:]]):
            groups.append(CodeColumnGroup(stem, names))
        else:
            groups.extend(CodeColumnGroup(name, [name]) for name in names)
    return groups


def _is_code_set(first: np.ndarray, others: list[np.ndarray]) -> bool:
    """Numbered columns are one set if they share a vocabulary, or grow sparser as a list does."""
    fill_counts = [np.count_nonzero(column) for column in (first, *others)]
    if fill_counts[-1] < 0.5 * fill_counts[0] or fill_counts[0] == 0:
        return fill_counts[0] == max(fill_counts)
    vocabulary = np.unique(first)
    overlaps = all(np.mean(np.isin(column, vocabulary) | (column == 0)) > 0.3 for column in others)
    return overlaps and len(vocabulary) > 2 * len(fill_counts)
