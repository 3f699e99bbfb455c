"""An investigation as readers see it, and the functions that read one from the store."""

import json
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl
from sqlalchemy import Connection, Row

from claimsift.errors import InputError
from claimsift.explanations.formatting import format_count
from claimsift.sampling.demand import Demand, compute_demand
from claimsift.sampling.design import SamplingMethod, Stratum, sum_amounts
from claimsift.sampling.estimation import OverpaymentEstimate, estimate_overpayment
from claimsift.store import investigations as stored_investigations
from claimsift.store import schema
from claimsift.store.investigations import Entry, EntryKind
from claimsift.workspace.reader import WorkspaceReader

_MAX_LISTED_CLAIMS = 10
_REVIEW_SCHEMA = {
    "unit": pl.Int64,
    "verdict": pl.String,
    "overpayment": pl.Float64,
    "note": pl.String,
    "reviewer": pl.String,
    "reviewed_at": pl.Datetime,
}


class InvestigationNotFoundError(InputError):
    pass


class Status(StrEnum):
    OPEN = "open"
    REFERRED = "referred"
    CLOSED = "closed"


class SourceKind(StrEnum):
    FINDING = "finding"
    RULE = "rule"
    SIMILAR = "similar"
    FILTER = "filter"


class SampleDesign(NamedTuple):
    """Everything but the frame that is needed to draw a sample again."""

    method: SamplingMethod
    seed: int
    algorithm: str
    strata: list[Stratum]

    @property
    def size(self) -> int:
        return sum(stratum.sample_size for stratum in self.strata)

    def to_state(self) -> dict:
        strata = [
            {
                "number": stratum.number,
                "min_amount": stratum.min_amount,
                "max_amount": stratum.max_amount,
                "paid_total": stratum.paid_total,
                "population_size": stratum.population_size,
                "sample_size": stratum.sample_size,
            }
            for stratum in self.strata
        ]
        return {
            "method": self.method.value,
            "seed": self.seed,
            "algorithm": self.algorithm,
            "strata": strata,
        }

    @classmethod
    def from_state(cls, state: dict) -> Self:
        strata = [Stratum(**stratum) for stratum in state["strata"]]
        return cls(SamplingMethod(state["method"]), state["seed"], state["algorithm"], strata)


@dataclass(frozen=True)
class Investigation:
    """A whole investigation.

    Attributes
    ----------
    source_kind, source_id : SourceKind, and str or None
        What it was created from: a finding's id, a rule's name or the id of the record that its
        claims resemble. `selection` describes that and any filters as text.
    amount_column : str
        The column of the frame's amounts. `has_payments` is False if they were only billed or
        allowed.
    frame : DataFrame
        A row for each claim, frozen at creation: `unit` (its position, from 1), `claim`, `member`,
        `provider`, and for its lines in scope `service_date`, `procedures`, `line_count`,
        `paid_amount` and `record_numbers`. `stratum` and `sample_order` (from 1; null unless
        drawn) are null before sampling.
        A claim that `is_deleted`, by erasure, retention or a revert, keeps only its figures.
    history : list of Entry
        Every change, oldest first.
    """

    number: int
    name: str
    owner: str
    status: Status
    allegation: str | None
    scheme: str | None
    source_kind: SourceKind
    source_id: str | None
    selection: str
    amount_column: str
    has_payments: bool
    frame: pl.DataFrame
    design: SampleDesign | None
    history: list[Entry]

    @property
    def creation(self) -> Entry:
        return self.history[0]

    @property
    def notes(self) -> list[Entry]:
        return self.get_entries(EntryKind.NOTE)

    @property
    def draws(self) -> list[Entry]:
        """An entry for each sample drawn. Only the last is in effect."""
        return self.get_entries(EntryKind.SAMPLE)

    @cached_property
    def reviews(self) -> dict[int | None, Entry]:
        """The latest review of each unit, even if it withdraws the one before."""
        return {entry.item: entry for entry in self.get_entries(EntryKind.REVIEW)}

    @cached_property
    def recoveries(self) -> list[Entry]:
        """The recoveries in effect, by number: `item`, `amount`, `recovered_on` and `text`."""
        latest = {entry.item: entry for entry in self.get_entries(EntryKind.RECOVERY)}
        return [entry for entry in latest.values() if entry.amount is not None]

    @property
    def recovered_amount(self) -> float:
        return sum_amounts(pl.Series([entry.amount for entry in self.recoveries]).to_numpy())

    @cached_property
    def paid_amount(self) -> float:
        return sum_amounts(self.frame["paid_amount"].to_numpy())

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The sampled rows of `frame` by `sample_order`, with their latest reviews.

        It adds `verdict`, `overpayment`, `note`, `reviewer` and `reviewed_at`. `overpayment` is
        null until a claim is decided, and 0 for one that was deleted before that.
        """
        rows = [
            (entry.item, entry.verdict, entry.amount, entry.text, entry.actor, entry.at)
            for entry in self.reviews.values()
            if entry.verdict
        ]
        reviews = pl.DataFrame(rows, _REVIEW_SCHEMA, orient="row")
        return (
            self.frame.drop_nulls("sample_order")
            .join(reviews, "unit", "left")
            .with_columns(pl.col("overpayment").fill_null(pl.when("is_deleted").then(0.0)))
            .sort("sample_order")
        )

    @property
    def undecided_claims(self) -> pl.DataFrame:
        """The rows of `sample` that have no verdict, or `unsure`."""
        return self.sample.filter(pl.col("overpayment").is_null())

    @cached_property
    def estimate(self) -> OverpaymentEstimate | None:
        """The total overpayment, or None until every claim of a sample is decided."""
        if self.design is None or len(self.undecided_claims):
            return None
        overpayments = self.sample["overpayment"]
        if self.design.method is SamplingMethod.SIMPLE:
            return estimate_overpayment(overpayments, len(self.frame))
        sizes = {stratum.number: stratum.population_size for stratum in self.design.strata}
        return estimate_overpayment(overpayments, sizes, strata=self._stratum_labels)

    @cached_property
    def demand(self) -> Demand | None:
        """The amount that `estimate` supports, or None if that is None."""
        if self.estimate is None:
            return None
        unsampled_amount = self.paid_amount - sum_amounts(self.sample["paid_amount"].to_numpy())
        return compute_demand(
            self.estimate, self.sample["overpayment"], unsampled_amount, self._stratum_labels
        )

    @property
    def _stratum_labels(self) -> list[int] | None:
        is_stratified = self.design and self.design.method is SamplingMethod.STRATIFIED
        return self.sample["stratum"].to_list() if is_stratified else None

    def require_estimate(self) -> OverpaymentEstimate:
        """Return `estimate`, or raise an `InputError` that says what is missing."""
        if self.estimate is not None:
            return self.estimate
        if self.design is None:
            raise InputError(
                f"Investigation {self.number} has no random sample. Verdicts from the queue cannot "
                "be extrapolated, because its cases were chosen by score. Draw a sample first."
            )
        undecided = self.undecided_claims
        names = [
            row["claim"] + " (unsure)" * bool(row["verdict"])
            for row in undecided.head(_MAX_LISTED_CLAIMS).iter_rows(named=True)
        ]
        other_count = len(undecided) - len(names)
        raise InputError(
            f"The sample is unfinished: {len(undecided):,} of "
            f"{format_count(len(self.sample), 'claim')} lack a verdict of anomalous or normal. "
            f"Decide {', '.join(names)}{f' and {other_count:,} more' if other_count else ''}. "
            "Each needs a review, or a verdict on all its lines in scope with any overpayment."
        )

    def get_entries(self, kind: EntryKind) -> list[Entry]:
        return [entry for entry in self.history if entry.kind is kind]


def load_investigation(reader: WorkspaceReader, number: int) -> Investigation:
    with reader.database.begin_read() as connection:
        return read_investigation(connection, number)


def load_investigations(reader: WorkspaceReader) -> list[Investigation]:
    with reader.database.begin_read() as connection:
        return read_investigations(connection)


def read_investigation(connection: Connection, number: int) -> Investigation:
    """Return the investigation `number`, or raise `InvestigationNotFoundError`."""
    for row in stored_investigations.read_rows(connection):
        if row.number == number:
            return _build_investigation(connection, row)
    raise InvestigationNotFoundError(f"There is no investigation {number}.")


def read_investigations(connection: Connection, *statuses: Status) -> list[Investigation]:
    """Return the investigations with one of `statuses` (default: any), oldest first."""
    is_selected = schema.investigations.c.status.in_(statuses or list(Status))
    rows = stored_investigations.read_rows(connection, is_selected)
    return [_build_investigation(connection, row) for row in rows]


def _build_investigation(connection: Connection, row: Row) -> Investigation:
    return Investigation(
        number=row.number,
        name=row.name,
        owner=row.owner,
        status=Status(row.status),
        allegation=row.allegation,
        scheme=row.scheme,
        source_kind=SourceKind(row.source_kind),
        source_id=row.source_id,
        selection=row.selection,
        amount_column=row.amount_column,
        has_payments=row.has_payments,
        frame=stored_investigations.read_frame(connection, row.number),
        design=row.design and SampleDesign.from_state(json.loads(row.design)),
        history=stored_investigations.read_entries(connection, row.number),
    )
