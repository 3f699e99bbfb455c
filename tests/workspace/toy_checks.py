"""Small checks for the table of `tests.claim_factory`, one of each kind."""

import polars as pl

from claimsift.explanations.reason import Reason
from claimsift.rules.check import RULES_FAMILY, Check, CheckAction


class ToyCheck(Check):
    """Hits the lines that meet `condition`, which may use window functions over `Member`."""

    def __init__(self, name, condition, action="flag", codes=None, related_code=None):
        self.name, self.action = name, CheckAction(action)
        self.needs_related_lines = codes is not None
        self._condition, self._codes, self._related_code = condition, codes, related_code

    def list_columns(self, schema):
        return ["ClaimID", "Member", "Provider", "Start", "Procedure", "Paid"]

    def select_candidates(self, lines, schema):
        if self._codes is None:
            return super().select_candidates(lines, schema)
        return lines["Procedure"].is_in(self._codes).to_numpy()

    def find_hits(self, lines, schema):
        is_related = pl.col("Procedure") == pl.lit(self._related_code, pl.String)
        related_row = pl.col("row").sort_by("ClaimID").filter(is_related.sort_by("ClaimID"))
        return (
            lines.with_row_index("row")
            .with_columns(related_row=related_row.first().over("Member", "Start"))
            .filter(self._condition)
            .select("row", "related_row", amount="Paid", detail="Procedure")
        )

    def build_reason(self, hit, line, related_id):
        text = f"{self.name} hits {hit['detail']}" + (f" beside {related_id}" if related_id else "")
        related_ids = [related_id] if related_id else []
        return Reason("toy_hit", RULES_FAMILY, ["Procedure"], {"text": text}, related_ids)


def is_code(code):
    return pl.col("Procedure") == code


def has_code_in_visit(code):
    return is_code(code).any().over("Member", "Start")


PAIR = ToyCheck("pair", is_code("B") & has_code_in_visit("A"), codes=["A", "B"], related_code="A")
PAIR.is_within_day = True
COMPANION = ToyCheck("companion", is_code("D") & ~has_code_in_visit("C"), codes=["C", "D"])
EXCLUDED = ToyCheck("excluded", pl.col("Provider") == "P7")
ALLOWED = ToyCheck("allowed", pl.col("Paid") > 90_000, "suppress")
ALL_CHECKS = [PAIR, COMPANION, EXCLUDED, ALLOWED]
