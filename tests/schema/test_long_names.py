"""With a quadratic pattern, each of these column names takes minutes."""

import numpy as np
import pytest

from claimsift.schema.claim_schema_inference import infer_claim_schema
from claimsift.schema.name_heuristics import ColumnNameCategory, categorize_name, get_time_rank
from claimsift.schema.roles import Roles


def test_repeated_code_prefix_is_categorized():
    assert categorize_name("icd" * 30_000 + "amount") is ColumnNameCategory.AMOUNT


def test_repeated_date_prefix_is_ranked():
    assert get_time_rank("clm" * 60_000) == get_time_rank("clm")


@pytest.mark.parametrize("character", ["1", "_"])
def test_long_run_is_not_a_numbered_column(character):
    name = character * 200_000 + "x"
    codes = np.arange(1, 9, dtype=np.uint64).reshape(-1, 1) % 2
    schema = infer_claim_schema(Roles({name: "code"}), np.zeros((8, 0)), codes)
    assert all(group.columns == [name] for group in schema.code_groups)
