"""Pydantic models of the API's request and response bodies."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from claimsift.parsing.string_conversion import to_text
from claimsift.server import limits
from claimsift.workspace.removal.retention import MAX_RETENTION_DAYS


def _convert_number_to_text(value: Any) -> Any:
    return to_text(value) if type(value) in (int, float) else value


Identifier = Annotated[str, BeforeValidator(_convert_number_to_text), Field(min_length=1)]
UtcDatetime = Annotated[datetime, AfterValidator(lambda timestamp: timestamp.replace(tzinfo=UTC))]
VerdictName = Literal["anomalous", "normal", "unsure"]
RuleHits = Annotated[
    list[str] | None,
    Field(
        description="The `flag` rules and edits that hit the record. Absent if no rule is active.",
        exclude_if=lambda names: names is None,
    ),
]
SuppressingRules = Annotated[
    list[str] | None,
    Field(
        description="The rules that suppress the record. Absent if no `suppress` rule is active.",
        exclude_if=lambda names: names is None,
    ),
]


class ErrorResponse(BaseModel):
    detail: str
    record: int | None = Field(None, description="The zero-based index of the record in the body.")
    field: str | None = None


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": ErrorResponse,
        "description": "The request was rejected; nothing has changed.",
    },
    503: {
        "model": ErrorResponse,
        "description": "The server is busy, or the store is full or unreachable. Retry.",
    },
}


class ScoreResponse(BaseModel):
    id: str
    score: float = Field(description="From 0 to 1; higher is more suspicious.")
    flagged: bool
    reasons: list[str]
    rule_hits: RuleHits = None
    suppressed_by: SuppressingRules = None


class FindingSummary(BaseModel):
    column: str
    value: str = Field(description="The provider or member.")
    partners: list[str] = Field(description="The other providers of a group that shares members.")
    excess_amount: float | None = Field(description="An estimate of the amount above the baseline.")
    line_count: int
    is_current: bool = Field(description="False if the latest profiles no longer have it.")
    rule: str | None = Field(description="The rule of a hit group; null for a profile's finding.")


class FindingLine(BaseModel):
    id: str
    is_folded: bool = Field(description="Whether it is a case that the finding stands for.")
    record: dict[str, Any]


class CaseResponse(ScoreResponse):
    priority: float = Field(description="The score under the current models; it orders the queue.")
    origin: str = Field(description="What opened it: score, profile, rule, rescore or reviewer.")
    rescored_at: UtcDatetime | None = Field(description="When a rescore opened it.")
    amount: float | None = Field(description="The money at stake.")
    probability: float = Field(description="The chance that a reviewer confirms the case.")
    expected_loss: float | None = Field(description="`probability` times the absolute `amount`.")
    is_calibrated: bool = Field(description="False while `probability` rests on too few verdicts.")
    verdict: VerdictName | None
    note: str | None = Field(description="The latest note.")
    overpayment: float | None = Field(description="The amount that the verdict found overpaid.")
    scheme: str | None
    finding: FindingSummary | None = Field(description="null for the case of a record.")


class OutcomeRequest(BaseModel):
    id: Identifier
    verdict: VerdictName | None = Field(description="null withdraws the verdict.")
    note: str | None = Field(None, max_length=limits.MAX_NOTE_CHARACTERS)


class VerdictRequest(OutcomeRequest):
    overpayment: float | None = Field(
        None, strict=True, description="Negative for an underpayment. See `keep_details`."
    )
    scheme: str | None = Field(None, description="A label, such as `upcoding`.")
    keep_details: bool = Field(
        True,
        description="Whether an unchanged verdict keeps an omitted amount or scheme.",
    )


class VerdictResponse(BaseModel):
    id: str
    verdict: VerdictName | None


class VerdictChange(VerdictResponse):
    previous: VerdictName | None
    note: str | None
    overpayment: float | None
    scheme: str | None


class VerdictHistoryEntry(VerdictChange):
    event: int
    at: UtcDatetime
    actor: str


class RecordVersion(BaseModel):
    number: int = Field(
        description="Its position among all records. With `model`, it determines the score."
    )
    score: float
    flagged: bool
    reasons: list[str]
    rule_hits: RuleHits = None
    suppressed_by: SuppressingRules = None
    received: UtcDatetime
    actor: str
    model: int = Field(description="The last event of the audit trail before it was scored.")
    record: dict[str, Any]


class ClaimLine(BaseModel):
    number: int
    id: str
    state: str = Field(
        description="in force, denied, replaced, voided, reversed, void, reversal or corrected."
    )
    net_paid: float | None
    replaced_by: int | None = Field(description="The `number` of the line that bills it again.")
    score: float
    flagged: bool
    is_case: bool
    verdict: str | None
    reasons: list[str] = Field(description="The reasons of its case.")
    record: dict[str, Any]


class RecordResponse(BaseModel):
    id: str
    versions: list[RecordVersion]
    verdicts: list[VerdictHistoryEntry]
    claim_lines: list[ClaimLine] = Field(
        [], description="All lines and versions of the record's claim, in the order stored."
    )


class AuditEvent(BaseModel):
    event: int
    at: UtcDatetime
    actor: str
    kind: str
    detail: Any
    records: int = Field(description="The number of records received before the event.")
    verdicts: list[VerdictChange]


class Transfer(BaseModel):
    at: UtcDatetime
    actor: str
    kind: Literal["file", "joined_table", "reference_table", "removed_reference_table", "export"]
    name: str = Field(description="The file's path. For an export, `cases` or `records`.")
    rows: int
    submission: int | None = Field(description="A file's ID in `claimsift submissions list`.")


class ErasureRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    column: str
    values: list[Identifier] = Field(min_length=1)


class ErasureResponse(BaseModel):
    records: int
    joined_rows: int


class RetentionRequest(BaseModel):
    days: int | None = Field(
        ge=1, le=MAX_RETENTION_DAYS, strict=True, description="null keeps everything."
    )
