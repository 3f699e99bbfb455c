"""Deriving the review of a sampled claim from the verdicts on its lines."""

from collections.abc import Collection, Iterator, Mapping

import polars as pl
from sqlalchemy import Connection

from claimsift.explanations.formatting import format_count
from claimsift.schema.column_names import quote_text
from claimsift.store import cases
from claimsift.store.investigations import Entry
from claimsift.store.overpayments import VerdictDetails, read_verdict_details
from claimsift.store.versions import VersionLinks
from claimsift.workspace.investigations.investigation import (
    Investigation,
    Status,
    read_investigation,
    read_investigations,
)
from claimsift.workspace.reader import WorkspaceReader
lazy from claimsift.workspace.investigations.frames import list_unit_lines
lazy from claimsift.workspace.investigations.samples import (
    Review,
    add_reviews,
    index_sampled_claims,
)
lazy from claimsift.workspace.writer import WorkspaceWriter

DERIVED_NOTE = "From the verdicts on its lines."


def derive_reviews(
    workspace: WorkspaceWriter,
    submitted_numbers: Collection[int],
    changed_numbers: Collection[int],
    actor: str,
) -> None:
    """Update the reviews of the sampled claims that have a line among `submitted_numbers`.

    A review given in the investigation is never replaced, and a derived one only if the verdict
    on one of its lines has changed.
    """
    with workspace.begin_transaction() as connection:
        for investigation, lines in _iter_affected_samples(connection, submitted_numbers):
            numbers = lines["record_number"].to_list()
            verdicts = {n: s.verdict for n, s in cases.get_case_states(connection, numbers).items()}
            details, reviews = read_verdict_details(connection, numbers), []
            claims = lines.group_by("unit", "paid_amount", maintain_order=True).agg("record_number")
            for unit, paid_amount, line_numbers in claims.iter_rows():
                stored = investigation.reviews.get(unit)
                is_changed = any(number in changed_numbers for number in line_numbers)
                if stored is None or (is_changed and (is_derived(stored) or not stored.verdict)):
                    reviews.append(
                        _build_review(unit, paid_amount, line_numbers, verdicts, details)
                    )
            add_reviews(workspace, investigation.number, reviews, actor)


def is_derived(review: Entry) -> bool:
    return review.text == DERIVED_NOTE


def describe_affected_samples(connection: Connection, numbers: Collection[int]) -> list[str]:
    """Return the progress of each sample that has a line among the records `numbers`."""
    return [
        f"Investigation {item.number} has a decision on "
        f"{len(item.sample) - len(item.undecided_claims):,} of its "
        f"{format_count(len(item.sample), 'sampled claim')}."
        for item, _ in _iter_affected_samples(connection, numbers)
    ]


def format_sampled_claim_hint(connection: Connection, claim_id: str) -> str:
    """Return a sentence on how to review `claim_id` if it is in a sample, or else ""."""
    for item in read_investigations(connection, Status.OPEN, Status.REFERRED):
        if claim_id in item.sample["claim"]:
            return (
                f" {quote_text(claim_id)} is a whole claim in the sample of investigation "
                f"{item.number}: upload the file on its page, or run `claimsift investigation "
                f"review {item.number} FILE`."
            )
    return ""


def load_sampled_numbers(reader: WorkspaceReader, number: int) -> list[int]:
    """Return the records in scope of the sampled claims of the investigation `number`."""
    with reader.database.begin_read() as connection:
        investigation = read_investigation(connection, number)
        index_sampled_claims(investigation)
        return _list_sampled_lines(connection, investigation)["record_number"].to_list()


def _list_sampled_lines(connection: Connection, investigation: Investigation) -> pl.DataFrame:
    """Return the `unit`, its `paid_amount` and the current `record_number` of each sampled line."""
    lines = list_unit_lines(investigation.sample)
    numbers = VersionLinks.read(connection).get_latest(lines["record_number"].to_numpy())
    return lines.with_columns(record_number=numbers).join(
        investigation.sample.select("unit", "paid_amount"), "unit", maintain_order="left"
    )


def _iter_affected_samples(
    connection: Connection, numbers: Collection[int]
) -> Iterator[tuple[Investigation, pl.DataFrame]]:
    """Yield each unclosed investigation with the lines of its sampled claims among `numbers`."""
    is_affected = pl.col("record_number").is_in(list(numbers)).any().over("unit")
    for investigation in read_investigations(connection, Status.OPEN, Status.REFERRED):
        if investigation.design and len(
            lines := _list_sampled_lines(connection, investigation).filter(is_affected)
        ):
            yield investigation, lines


def _build_review(
    unit: int,
    paid_amount: float,
    line_numbers: list[int],
    verdicts: Mapping[int, str | None],
    details: Mapping[int, VerdictDetails],
) -> Review:
    """Return the claim's review, which has no verdict unless its lines determine its amount."""
    decided = [number for number in line_numbers if verdicts.get(number) in cases.VERDICT_LABELS]
    amounts = {
        number: amount
        for number in decided
        if (amount := details.get(number, VerdictDetails()).overpayment) is not None
    }
    confirmed = {number for number in decided if verdicts[number] == cases.ANOMALOUS}
    total = min(round(sum(amounts.values()), 2), paid_amount)
    is_complete = len(decided) == len(line_numbers) or total == paid_amount
    if not is_complete or (confirmed and confirmed.isdisjoint(amounts)):
        return Review(unit, None)
    return Review(unit, cases.ANOMALOUS if confirmed else cases.NORMAL, total, DERIVED_NOTE)
