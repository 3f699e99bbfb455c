"""Drawing an investigation's sample, and storing the reviews of its claims.

These reviews are not verdicts on cases: they change neither the queue, its figures nor the models.
"""

import json
import secrets
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from claimsift.errors import InputError
from claimsift.sampling.design import (
    DEFAULT_ERROR_RATE,
    DEFAULT_PRECISION,
    SamplingMethod,
    suggest_sample_size,
)
from claimsift.sampling.selection import SELECTION_ALGORITHM, draw_sample
from claimsift.schema.column_names import quote_text
from claimsift.store import cases
from claimsift.store import investigations as stored_investigations
from claimsift.store.investigations import Entry, EntryKind
from claimsift.workspace.investigations.changes import (
    begin_change,
    log_change,
    parse_text,
    round_amount,
)
from claimsift.workspace.investigations.investigation import Investigation, SampleDesign, Status
from claimsift.workspace.writer import WorkspaceWriter

# A spreadsheet and JavaScript hold any seed below this exactly.
SEED_LIMIT = 10**15


class Review(NamedTuple):
    """A decision on the sampled claim `unit`. A `verdict` of None withdraws the previous one."""

    unit: int
    verdict: str | None
    overpayment: float | None = None
    note: str | None = None


def draw_investigation_sample(
    workspace: WorkspaceWriter,
    number: int,
    actor: str,
    *,
    method: str = SamplingMethod.STRATIFIED,
    size: int | None = None,
    precision: float = DEFAULT_PRECISION,
    error_rate: float = DEFAULT_ERROR_RATE,
    seed: int | None = None,
    redraw: bool = False,
) -> Investigation:
    """Draw and store the sample.

    `size` defaults to the one suggested for `precision` and `error_rate`, and `seed` to a random
    one. Replacing a sample needs `redraw`, and is refused once any claim has had a review.
    """
    # Whoever chooses the seed can try seeds beforehand, so the history discloses it.
    seed_origin = "" if seed is None else f", chosen by {actor}"
    seed = secrets.randbelow(10**9) if seed is None else seed
    if not 0 <= seed < SEED_LIMIT:
        raise InputError(f"The seed must be a whole number of up to 15 digits, not {seed}.")
    with begin_change(workspace, number) as (connection, investigation):
        _check_not_closed(investigation)
        if investigation.reviews:
            raise InputError(
                f"The sample of investigation {number} is under review. Drawing another one now "
                "would bias the estimate."
            )
        if investigation.design and not redraw:
            raise InputError(
                f"Investigation {number} already has a sample. To replace it, which its history "
                "will show, add --redraw."
            )
        amounts = investigation.frame["paid_amount"]
        if size is None:
            size = suggest_sample_size(
                amounts, method=method, precision=precision, error_rate=error_rate
            )
        sample = draw_sample(amounts, size, seed=seed, method=method)
        design = SampleDesign(SamplingMethod(method), seed, SELECTION_ALGORITHM, sample.strata)
        order = np.zeros(len(amounts), np.int64)
        order[sample.indices] = np.arange(1, size + 1)
        frame = investigation.frame.with_columns(
            stratum=sample.stratum_numbers, sample_order=pl.Series(order).replace(0, None)
        )
        stored_investigations.write_frame(connection, number, frame)
        stored_investigations.update_investigation(
            connection, number, {"design": json.dumps(design.to_state())}
        )
        entry = Entry(
            EntryKind.SAMPLE, f"{method} sample of {size:,} with seed {seed}{seed_origin}"
        )
        detail = {"method": design.method.value, "size": size, "seed": seed}
        return log_change(workspace, number, [entry], actor, **detail)


def add_reviews(
    workspace: WorkspaceWriter, number: int, reviews: Sequence[Review], actor: str
) -> int:
    """Store the `reviews` that change a claim's decision, all or none. Return their count."""
    with begin_change(workspace, number) as (_, investigation):
        _check_not_closed(investigation)
        claims = index_sampled_claims(investigation)
        latest = {review.unit: validate_review(review, claims) for review in reviews}
        entries = [
            Entry(EntryKind.REVIEW, review.note, review.unit, review.verdict, review.overpayment)
            for review in latest.values()
            if review != to_review(review.unit, investigation.reviews.get(review.unit))
        ]
        if entries:
            log_change(workspace, number, entries, actor, claims=len(entries))
        return len(entries)


def index_sampled_claims(investigation: Investigation) -> dict[int, dict]:
    """Return the rows of the sample by unit. Raise an `InputError` if none has been drawn."""
    if investigation.design is None:
        raise InputError(f"Investigation {investigation.number} has no sample. Draw one first.")
    return {row["unit"]: row for row in investigation.sample.iter_rows(named=True)}


def validate_review(review: Review, sampled_claims: dict[int, dict]) -> Review:
    """Return `review` as it is stored, or raise an `InputError` that names its claim."""
    unit, verdict, amount, note = review
    if (claim := sampled_claims.get(unit)) is None:
        raise InputError(f"Unit {unit} is not in the sample. Only claims drawn at random count.")
    if claim["is_deleted"]:
        raise InputError(f"The records of unit {unit} were deleted, so it cannot be reviewed.")
    if verdict is not None and verdict not in cases.VERDICTS:
        raise InputError(f"A verdict is anomalous, normal or unsure, not {verdict!r}.")
    amount = None if amount is None else round_amount(amount, "overpayment")
    subject, paid_amount = f"Claim {quote_text(claim['claim'])}", claim["paid_amount"]
    if verdict == cases.ANOMALOUS:
        if amount is None:
            raise InputError(f"{subject} is anomalous, so it needs an overpayment.")
        if amount > paid_amount:
            raise InputError(
                f"{subject} has an overpayment of {amount:,.2f}, above the {paid_amount:,.2f} paid."
            )
    elif verdict == cases.NORMAL:
        if (amount := amount or 0.0) > 0:
            raise InputError(f"{subject} is normal, so it cannot be overpaid by {amount:,.2f}.")
    elif amount:
        raise InputError(f"{subject} is undecided, so it cannot have an overpayment.")
    else:
        amount = None
    return Review(unit, verdict, amount, parse_text(note, "note"))


def to_review(unit: int, entry: Entry | None) -> Review:
    return Review(unit, entry.verdict, entry.amount, entry.text) if entry else Review(unit, None)


def _check_not_closed(investigation: Investigation) -> None:
    if investigation.status is Status.CLOSED:
        raise InputError(f"Investigation {investigation.number} is closed. Reopen it first.")
