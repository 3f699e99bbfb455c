"""Pydantic models of the bodies of the investigation routes."""

import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from claimsift.sampling.demand import DemandBasis
from claimsift.sampling.design import DEFAULT_ERROR_RATE, DEFAULT_PRECISION, SamplingMethod
from claimsift.server.api.schemas import Identifier, UtcDatetime, VerdictName
from claimsift.workspace.investigations.investigation import SourceKind, Status


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _DetailsRequest(_Request):
    name: str | None = None
    owner: str | None = None
    allegation: str | None = None
    scheme: str | None = None


class CreationRequest(_DetailsRequest):
    finding: Identifier | None = None
    rule: str | None = None
    like: Identifier | None = Field(None, description="The id of the record to find lines like.")
    providers: list[Identifier] = []
    codes: list[Identifier] = []
    since: datetime.date | None = None
    until: datetime.date | None = None
    where: dict[str, list[Identifier]] = Field({}, description="Accepted values, by column.")


class UpdateRequest(_DetailsRequest):
    status: Status | None = None
    note: str | None = None


class SampleRequest(_Request):
    method: SamplingMethod = SamplingMethod.STRATIFIED
    size: int | None = Field(None, description="Default: the size suggested for `precision`.")
    precision: float = DEFAULT_PRECISION
    error_rate: float = DEFAULT_ERROR_RATE
    seed: int | None = None
    redraw: bool = False


class ReviewRequest(_Request):
    unit: int
    verdict: VerdictName | None = Field(description="Null withdraws the previous verdict.")
    overpayment: float | None = Field(None, strict=True, description="Negative if underpaid.")
    note: str | None = None


class RecoveryRequest(_Request):
    amount: float = Field(strict=True, description="0 withdraws the recovery `corrects`.")
    date: datetime.date | None = None
    note: str | None = None
    corrects: int | None = Field(None, description="The id of the recovery to replace.")


class Stratum(BaseModel):
    number: int
    min_amount: float
    max_amount: float
    paid_total: float
    population_size: int
    sample_size: int


class Sample(BaseModel):
    method: SamplingMethod
    seed: int
    algorithm: str
    size: int
    decided_count: int
    strata: list[Stratum]


class Estimate(BaseModel):
    point_estimate: float
    standard_error: float
    lower_limit: float = Field(description="One-sided, at `confidence`.")
    confidence: float
    demand: float = Field(description="`lower_limit`, within the bounds that the sample sets.")
    demand_basis: DemandBasis
    demand_explanation: str
    population_size: int
    sample_size: int
    overpaid_count: int
    sample_overpayment: float


class EstimateReport(Estimate):
    caveats: list[str]


class Summary(BaseModel):
    id: int
    name: str
    owner: str
    status: Status
    allegation: str | None
    scheme: str | None
    source: SourceKind
    source_id: str | None
    selection: str
    created_at: UtcDatetime
    created_by: str
    claim_count: int
    paid_amount: float
    sample: Sample | None
    estimate: Estimate | None = Field(description="Null until every sampled claim is decided.")
    recovered_amount: float


class _Entry(BaseModel):
    at: UtcDatetime
    actor: str


class Note(_Entry):
    note: str


class Change(_Entry):
    change: str


class Recovery(_Entry):
    id: int
    amount: float
    date: datetime.date
    note: str | None


class ChangedClaim(BaseModel):
    unit: int
    claim: str
    paid_amount: float
    current_amount: float
    change: str


class Report(Summary):
    caveats: list[str]
    changed_claims: list[ChangedClaim]
    recoveries: list[Recovery]
    notes: list[Note]
    history: list[Change]


class Claim(BaseModel):
    unit: int = Field(description="Its position in the frame, from 1.")
    claim: str
    member: str | None
    provider: str | None
    service_date: datetime.date | None
    procedures: str | None
    line_count: int
    paid_amount: float
    stratum: int | None
    sample_order: int | None = Field(description="Null unless it was drawn.")
    is_deleted: bool


class SampledClaim(Claim):
    verdict: VerdictName | None
    overpayment: float | None
    note: str | None
    reviewer: str | None
    reviewed_at: UtcDatetime | None


SampleSizes = dict[Literal["simple", "stratified"], int]
