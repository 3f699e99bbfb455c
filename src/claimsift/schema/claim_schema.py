"""Which column of a table is the claim, the member, the provider, the paid amount and so on."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from claimsift.schema.fields import FIELDS, FieldColumns, format_fields
from claimsift.schema.roles import Role, Roles
from claimsift.serialization.state import State

MAX_ENTITIES = 4
# In a smaller sample, a code column may not yet show which amounts it explains.
SMALL_SAMPLE_ROWS = 500


class CodeColumnGroup(NamedTuple):
    """One code column, or numbered columns that hold one set of codes, such as Dx1 to Dx4."""

    name: str
    columns: list[str]

    def to_state(self) -> State:
        return {"name": self.name, "columns": self.columns}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["name"], state["columns"])


@dataclass(frozen=True)
class ClaimSchema:
    """The column that holds each field of a claim; None where the table has no such column.

    A table that is not about claims has the nearest equivalents: a cardholder is the member, a
    merchant the provider and a product the procedure.

    Attributes
    ----------
    roles : Roles
        The role of every column.
    claim, line : str or None
        The id columns. `line` is set only where the id has two columns.
    member, provider : str or None
        The entities that receive and that bill the service.
    other_entities : list of str
        Further entities whose history is followed, such as an attending physician.
    start_date, end_date : str or None
        The record's time, and the last day of a stay.
    paid_amount : str or None
        The money at stake.
    procedure : str or None
        The code that says what was done.
    code_groups : list of CodeColumnGroup
        All code columns.
    attribute_columns : list of str
        Columns that describe an entity rather than the record, such as a member's sex.
    payer_claim, original_claim : str or None
        The payer's id for this claim, and the id of the claim that this one replaces or voids.
    frequency_code, status : str or None
        Whether the claim is an original, a replacement or a void, and how it was adjudicated.
        Like the two above, they may be ignored columns, which the numeric and hashed arrays lack.
    rendering_provider, specialty, place_of_service : str or None
        Who performed the service, in which specialty, and where. `provider` bills it.
    paid_date, units, billed_amount, allowed_amount : str or None
        Numeric columns. Where nothing is paid yet, `billed_amount` is also `paid_amount`.
    modifiers, diagnoses : list of str
        Code columns, in the order of their positions on the claim.
    """

    roles: Roles
    claim: str | None
    line: str | None
    member: str | None
    provider: str | None
    other_entities: list[str]
    start_date: str | None
    end_date: str | None
    paid_amount: str | None
    procedure: str | None
    code_groups: list[CodeColumnGroup]
    attribute_columns: list[str]
    payer_claim: str | None = None
    original_claim: str | None = None
    frequency_code: str | None = None
    status: str | None = None
    rendering_provider: str | None = None
    specialty: str | None = None
    paid_date: str | None = None
    units: str | None = None
    place_of_service: str | None = None
    billed_amount: str | None = None
    allowed_amount: str | None = None
    modifiers: list[str] = field(default_factory=list)
    diagnoses: list[str] = field(default_factory=list)

    @cached_property
    def parties(self) -> list[str]:
        """The member and provider columns that the table has."""
        return [column for column in (self.member, self.provider) if column]

    @cached_property
    def entities(self) -> list[str]:
        """All entity columns whose history is followed."""
        return self.parties + self.other_entities

    @cached_property
    def record_code_groups(self) -> list[CodeColumnGroup]:
        """The code groups that describe the record rather than an entity."""
        return [g for g in self.code_groups if g.columns[0] not in self.attribute_columns]

    @cached_property
    def categorical_columns(self) -> list[str]:
        """The entity and code columns: all hashed columns but the ids, which never recur."""
        return self.roles.get_columns(Role.ENTITY, Role.CODE)

    @cached_property
    def categorical_indices(self) -> np.ndarray:
        """The index in `Records.codes` of each of `categorical_columns`."""
        return np.array(list(map(self.get_code_index, self.categorical_columns)), np.int64)

    @cached_property
    def record_noun(self) -> str:
        """What reasons call a record."""
        column_names = " ".join(self.roles.by_column)
        return "claim" if re.search(r"claim|clm", column_names, re.I) else "record"

    @property
    def has_life_cycle(self) -> bool:
        """Whether the table is about claims, so that a negative amount is a reversal."""
        return self.record_noun == "claim" or bool(self.frequency_code or self.original_claim)

    @cached_property
    def has_procedure_codes(self) -> bool:
        """False also if `procedure` is a DRG or revenue code: DRG 470 is not procedure 00470."""
        other_systems = r"drg|revenue|rev_?(cd|code|cntr)"
        return bool(self.procedure and not re.search(other_systems, self.procedure, re.I))

    def get_fields(self) -> FieldColumns:
        """Return the columns of every field, by the field's name in `FIELDS`."""
        values = {name: getattr(self, spec.attribute) or [] for name, spec in FIELDS.items()}
        return {name: [v] if isinstance(v, str) else v for name, v in values.items()}

    def describe_fields(self) -> dict[str, str | list[str]]:
        """Return the fields that the table has, as roles.toml and JSON spell them."""
        return {name: value for name, value in format_fields(self.get_fields()).items() if value}

    def get_numeric_index(self, column: str | None) -> int:
        """Return the index of `column` in `Records.numeric_values`, or -1 for None."""
        return -1 if column is None else self.roles.numeric_columns.index(column)

    def get_code_index(self, column: str | None) -> int:
        """Return the index of `column` in `Records.codes`, or -1 for None."""
        return -1 if column is None else self.roles.hashed_columns.index(column)

    def to_state(self) -> State:
        return {
            "roles": self.roles.to_state(),
            "claim": self.claim,
            "line": self.line,
            "member": self.member,
            "provider": self.provider,
            "other_entities": self.other_entities,
            "start_date": self.start_date,
            "end_date": self.end_date,
            "paid_amount": self.paid_amount,
            "procedure": self.procedure,
            "code_groups": [group.to_state() for group in self.code_groups],
            "attribute_columns": self.attribute_columns,
            "payer_claim": self.payer_claim,
            "original_claim": self.original_claim,
            "frequency_code": self.frequency_code,
            "status": self.status,
            "rendering_provider": self.rendering_provider,
            "specialty": self.specialty,
            "paid_date": self.paid_date,
            "units": self.units,
            "place_of_service": self.place_of_service,
            "billed_amount": self.billed_amount,
            "allowed_amount": self.allowed_amount,
            "modifiers": self.modifiers,
            "diagnoses": self.diagnoses,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(
            roles=Roles.from_state(state["roles"]),
            claim=state["claim"],
            line=state["line"],
            member=state["member"],
            provider=state["provider"],
            other_entities=state["other_entities"],
            start_date=state["start_date"],
            end_date=state["end_date"],
            paid_amount=state["paid_amount"],
            procedure=state["procedure"],
            code_groups=list(map(CodeColumnGroup.from_state, state["code_groups"])),
            attribute_columns=state["attribute_columns"],
            # A workspace fitted by release 0.2.0 has none of the following keys.
            payer_claim=state.get("payer_claim"),
            original_claim=state.get("original_claim"),
            frequency_code=state.get("frequency_code"),
            status=state.get("status"),
            rendering_provider=state.get("rendering_provider"),
            specialty=state.get("specialty"),
            paid_date=state.get("paid_date"),
            units=state.get("units"),
            place_of_service=state.get("place_of_service"),
            billed_amount=state.get("billed_amount"),
            allowed_amount=state.get("allowed_amount"),
            modifiers=state.get("modifiers", []),
            diagnoses=state.get("diagnoses", []),
        )
