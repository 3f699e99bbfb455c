"""The contract of an analyst's rule or a reference table's edit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl

from claimsift.explanations.reason import RULES_FAMILY as RULES_FAMILY
from claimsift.explanations.reason import Reason
from claimsift.schema.claim_schema import ClaimSchema

# A `SUPPRESS` check also gets denied lines, which are true in this column and are in no total.
DENIED_COLUMN = "claimsift:is_denied"


class CheckAction(StrEnum):
    """`FLAG` opens a case on a hit line. `SUPPRESS` withdraws the line's statistical flag."""

    FLAG = "flag"
    SUPPRESS = "suppress"


class Check(ABC):
    """A pure function from the lines in force to hits. It knows no store.

    Each `lines` argument has typed lines with the user's column names, in any order, and net
    paid in the paid column. It has at least the columns of `list_columns`.

    Attributes
    ----------
    name : str
        The name in `rule_hits`. A reference table's edit is named after its kind.
    action : CheckAction
    needs_related_lines : bool
        False if each line is decided alone. Otherwise a line's hit may depend on the other lines
        of its member, and on no others; `find_hits` then gets all the candidates of each member.
    is_within_day : bool
        Whether related lines always have the same service date, so that no others are needed.
    """

    name: str
    action: CheckAction = CheckAction.FLAG
    needs_related_lines: bool = False
    is_within_day: bool = False

    @abstractmethod
    def list_columns(self, schema: ClaimSchema) -> list[str]:
        """Return the columns that the other methods read."""

    def list_reason_columns(self, schema: ClaimSchema) -> list[str]:
        """Return the columns that `build_reason` reads. Hits that agree in them share a reason."""
        return self.list_columns(schema)

    def select_candidates(self, lines: pl.DataFrame, schema: ClaimSchema) -> np.ndarray:
        """Return False for each line that can be neither a hit nor the cause or cure of one.

        The answer for a line must depend on that line alone, and not on its paid amount, which
        a later adjustment can change. `find_hits` must give the same hits without those lines.
        It is called for each single record, so it has to be cheap.
        """
        return np.ones(len(lines), bool)

    @abstractmethod
    def find_hits(self, lines: pl.DataFrame, schema: ClaimSchema) -> pl.DataFrame:
        """Return one row for each hit line.

        Its columns are `row` (the index in `lines`), `related_row` (the index of the other line,
        or null), `amount` (the amount in question, or null) and `detail` (any type).
        """

    @abstractmethod
    def build_reason(
        self, hit: Mapping[str, Any], line: Mapping[str, Any], related_id: str | None
    ) -> Reason:
        """Return the reason for a row of `find_hits`, given its line and the other line's id."""
