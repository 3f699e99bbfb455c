"""The committed inputs. All are synthetic, and the recorded results depend on every value.

claims   5,000 claims in time order, with duplicates, a ring (RING_PROVIDER) from row 1,500 and a
         new procedure code from row 2,600
members  The members of those claims
labels   Whether each claim is anomalous
stays    2,000 hospital stays with admission, discharge, birth and death dates
numeric  1,200 rows of numbers without ids
"""

from pathlib import Path

import polars as pl

INPUT_DIRECTORY = Path(__file__).with_name("inputs")
MEMBERS_PATH = INPUT_DIRECTORY / "members.parquet"
RING_PROVIDER = "P00999"
FIT_ROW_COUNT = 2000
CORRECTED_INDEX, REPEATED_INDEX = 1990, 1995
# The next row duplicates each of these, so its reason names that claim.
DUPLICATED_INDEXES = [899, 1899]


def read_input(name):
    return pl.read_parquet(INPUT_DIRECTORY / f"{name}.parquet")


def build_second_file(claims):
    """Return rows 2,000 to 2,599, a repeat, and corrections of an amount and of two members."""
    correction = claims[CORRECTED_INDEX].with_columns(pl.col("Paid", "Billed") * 40)
    reassigned = claims[DUPLICATED_INDEXES].with_columns(MemberID=get_erasable_members(claims))
    return pl.concat([claims[FIT_ROW_COUNT:2600], correction, reassigned, claims[REPEATED_INDEX]])


def get_erasable_members(claims):
    """Return two members, each of whom has a claim that another member's reason names."""
    return claims["MemberID"].gather([10, 20])


def select_reviewed(scored):
    """Return the flagged rows, the ring and every 16th row, with the column `anomalous`."""
    is_sampled = pl.int_range(pl.len()) % 16 == 0
    return scored.join(read_input("labels"), on="ClaimID", maintain_order="left").filter(
        pl.col("flagged") | (pl.col("ProviderID") == RING_PROVIDER) | is_sampled
    )


def build_verdicts(scored):
    """Return a verdict file for `select_reviewed(scored)`, with notes and one unsure verdict."""
    index = pl.int_range(pl.len())
    return select_reviewed(scored).select(
        "ClaimID",
        verdict=pl.when(index == 3)
        .then(pl.lit("unsure"))
        .when("anomalous")
        .then(pl.lit("anomalous"))
        .otherwise(pl.lit("normal")),
        note=pl.when(index % 3 == 0).then(pl.format("Checked {} of {}", "ClaimID", "MemberID")),
    )


def build_training_verdicts(claims):
    """Confirm 90 laboratory claims: `train` tests on 20 of each class, from held-out providers."""
    selected = claims[:FIT_ROW_COUNT].filter(pl.col("Procedure") == "80053")[-90:]
    return selected.select("ClaimID", verdict=pl.lit("anomalous"))
