"""The registry of recomputations, and of the scenarios that produce reasons for them to check.

To cover a new reason code, add a `recompute_*.py` file to this directory, or extend one:

- `@register_recomputation(code)` on a function of `(reason, context)` that returns the expected
  `reason.values`, all of them, from `context.rows`. It uses plain Python and no claimsift code.
  For a figure that the sentence marks as an estimate, it returns `Between` or `pytest.approx`.
- `@register_scenario` on a function that yields `(reason, context)`, unless an existing scenario
  produces the code already.
"""

from dataclasses import dataclass, field
from datetime import date, datetime

RECOMPUTATIONS = {}
SCENARIOS = {}


def register_recomputation(code):
    assert code not in RECOMPUTATIONS
    return lambda function: RECOMPUTATIONS.setdefault(code, function)


def register_scenario(function):
    return SCENARIOS.setdefault(function.__name__, function)


@dataclass(frozen=True)
class Between:
    """Equal to any value from `low` to `high`."""

    low: object
    high: object

    __hash__ = None

    def __eq__(self, value):
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Context:
    """What a user has: the input `rows` as dicts in stream order, and the verdicts by row index.

    The reason is about `rows[index]`. The first `fit_count` rows were the fit. `schema` is read
    only for its column names.
    """

    rows: list
    index: int
    fit_count: int
    schema: object
    verdicts: dict = field(default_factory=dict)

    @property
    def row(self):
        return self.rows[self.index]

    @property
    def other_rows(self):
        """The rows that counts cover: those of the fit, or all earlier ones if there are more."""
        return self.rows[: self.index] + self.rows[self.index + 1 : self.fit_count]

    def find_earlier_row(self, claim_id):
        [row] = [row for row in self.rows[: self.index] if row[self.schema.claim] == claim_id]
        return row

    def get_cells(self, *columns):
        return {name: "" if self.row[name] is None else str(self.row[name]) for name in columns}

    def get_group_columns(self, column):
        """Return all columns whose name differs from `column` only in a trailing number."""
        return [
            name for name in self.row if name.rstrip("0123456789") == column.rstrip("0123456789")
        ]

    def build_column_operand(self, column):
        columns = self.get_group_columns(column)
        if len(columns) == 1:
            return {"column": column}
        return {"column": column, "column_range": [columns[0], columns[-1]]}

    def has_same_code(self, row, column):
        return any(row[name] == self.row[column] for name in self.get_group_columns(column))


def get_day(value: date):
    return (value.date() if isinstance(value, datetime) else value).toordinal()


def compute_feature(feature, row):
    """Return a number, the calendar days between two dates, or an age in years; None if missing."""
    value = row[feature["column"]]
    if feature["since"] is None or value is None:
        return value
    if row[feature["since"]] is None:
        return None
    days = get_day(value) - get_day(row[feature["since"]])
    return days / 365.25 if feature["is_age"] else days
