"""What is measured of every provider: shares of its visits, and means over its lines or members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain

import numpy as np
from scipy import sparse

from claimsift.profiles.code_families import find_code_families
from claimsift.profiles.grouping import (
    argsort_keys,
    compute_group_quantiles,
    expand_ranges,
    factorize_keys,
    mark_run_starts,
)
from claimsift.profiles.lines import MISSING, ProfileLines

# A visit with more distinct codes, such as an itemized stay, contributes no pairs.
MAX_PAIRED_CODES = 30
# A modifier accompanies a code if this many of the code's visits have it on another code, at this
# multiple of its overall rate, but not nearly all of them.
_MIN_JOINT_VISITS, _MIN_LIFT, _MAX_SHARE = 10, 2, 0.9


class Scale(Enum):
    # The sum of the values, each 0 or 1, over the provider's visits.
    VISIT_SHARE = auto()
    # The mean of the values, each 0 or 1.
    SHARE = auto()
    # The mean of positive values.
    MEAN = auto()


@dataclass(frozen=True)
class Measure:
    """Observations from which one statistic is computed for each provider and item.

    Attributes
    ----------
    name : str
        The code of its reasons.
    topic : str
        Measures of one topic share one allowance for false findings.
    rows, items, values : ndarray
        Each observation's line (ascending), item (such as a code's index) and value.
    get_codes : callable
        Returns the codes that an item stands for.
    prices : ndarray, optional
        Each observation's price, if that and not its value is proportional to money.
    partner_rows : ndarray, optional
        A second line for each observation.
    covers_all_lines : bool
        Whether an observation stands for a whole visit or member, and not just its line.
    is_monthly : bool
        Whether each observation lies within one period, so that changes can be tested.
    """

    name: str
    topic: str
    scale: Scale
    rows: np.ndarray
    items: np.ndarray
    values: np.ndarray
    get_codes: Callable[[int], list[str]] = lambda item: []
    prices: np.ndarray | None = None
    partner_rows: np.ndarray | None = None
    covers_all_lines: bool = False
    is_monthly: bool = True

    def take(self, observations: np.ndarray) -> Measure:
        arrays = {
            name: values[observations]
            for name, values in vars(self).items()
            if isinstance(values, np.ndarray)
        }
        return replace(self, **arrays)


def iter_measures(lines: ProfileLines) -> Iterator[Measure]:
    """Yield the measures that apply to `lines`. Each is built on demand, to limit the memory."""
    measures = chain(
        _iter_code_measures(lines), _iter_line_means(lines), _iter_intensity_means(lines)
    )
    return filter(lambda measure: len(measure.rows), measures)


def _iter_code_measures(lines: ProfileLines) -> Iterator[Measure]:
    yield (code_shares := _build_code_shares(lines))
    yield (pair_shares := _build_pair_shares(lines, code_shares.rows[code_shares.values > 0]))
    yield (modifier_shares := _build_modifier_shares(lines))
    yield _build_conditional_shares(lines, code_shares, modifier_shares)
    del code_shares, modifier_shares
    yield from _build_level_measures(lines, pair_shares)


def _build_code_shares(lines: ProfileLines) -> Measure:
    procedures, codes = lines.procedures
    rows = np.flatnonzero(procedures != MISSING)
    is_first = mark_run_starts(lines.visits, procedures)[rows].astype(float)
    return Measure(
        "code_share",
        "codes",
        Scale.VISIT_SHARE,
        rows,
        procedures[rows],
        is_first,
        lambda item: [codes[item]],
    )


def _build_pair_shares(lines: ProfileLines, distinct_rows: np.ndarray) -> Measure:
    """`distinct_rows` has the first line of each code in each visit."""
    procedures, codes = lines.procedures
    visits = lines.visits[distinct_rows]
    code_counts = np.bincount(visits)
    positions = np.arange(len(visits))
    later_counts = np.cumsum(code_counts)[visits] - positions - 1
    later_counts[code_counts[visits] > MAX_PAIRED_CODES] = 0
    rows, partner_rows = (
        distinct_rows[side] for side in expand_ranges(positions + 1, later_counts)
    )
    pairs, items = factorize_keys(procedures[rows] * len(codes) + procedures[partner_rows])
    return Measure(
        "code_pair_share",
        "code_pairs",
        Scale.VISIT_SHARE,
        rows,
        items,
        np.ones(len(rows)),
        lambda item: [codes[index] for index in divmod(pairs[item], len(codes))],
        partner_rows=partner_rows,
    )


def _build_modifier_shares(lines: ProfileLines) -> Measure:
    modifiers, codes = lines.modifiers
    rows, slots = np.nonzero(modifiers != MISSING)
    items = modifiers[rows, slots].astype(np.int64)
    is_first = np.zeros(len(rows))
    is_first[np.unique(lines.visits[rows] * len(codes) + items, return_index=True)[1]] = 1
    return Measure(
        "modifier_share",
        "modifiers",
        Scale.VISIT_SHARE,
        rows,
        items,
        is_first,
        lambda item: [codes[item]],
    )


def _build_conditional_shares(
    lines: ProfileLines, code_shares: Measure, modifier_shares: Measure
) -> Measure:
    """Measure each modifier's share of the visits that have a code which it often accompanies.

    Unlike its share of all visits, this does not vary with how many procedures a provider does.
    """
    visit_count = len(lines.visit_rows)

    def build_row_matrix(measure: Measure, item_count: int) -> sparse.csr_array:
        """Return, by visit and item, 1 plus the first line that has the item."""
        rows, items = (array[measure.values > 0] for array in (measure.rows, measure.items))
        return sparse.csr_array((rows + 1, (lines.visits[rows], items)), (visit_count, item_count))

    has_code = build_row_matrix(code_shares, len(lines.procedures.texts) + 1).sign()
    modifier_rows = build_row_matrix(modifier_shares, len(lines.modifiers.texts) + 1)
    # The code that bears the modifier, such as an office visit with 25, is not what occasions it.
    first_uses = modifier_rows.tocoo()
    bearers = lines.procedures.indices[first_uses.data - 1] % has_code.shape[1]
    joint = has_code.T @ modifier_rows.sign()
    borne = sparse.csr_array((np.ones(len(bearers)), (bearers, first_uses.col)), joint.shape)
    joint = (joint - borne).maximum(0).tocoo()
    shares = joint.data / has_code.sum(axis=0)[joint.row].clip(1)
    lifts = shares * visit_count / modifier_rows.sign().sum(axis=0)[joint.col]
    joint.data = (joint.data >= _MIN_JOINT_VISITS) & (lifts >= _MIN_LIFT) & (shares < _MAX_SHARE)
    joint.eliminate_zeros()
    visits, items = (has_code @ joint.tocsr()).nonzero()
    rows = np.asarray(modifier_rows[visits, items]) - 1 if len(visits) else visits
    has_modifier = rows >= 0
    rows = np.where(has_modifier, rows, lines.visit_rows[visits])
    order = argsort_keys(rows)
    return replace(
        modifier_shares,
        name="conditional_modifier_share",
        scale=Scale.SHARE,
        rows=rows[order],
        items=items[order].astype(np.int64),
        values=has_modifier[order].astype(float),
    )


def _build_level_measures(lines: ProfileLines, pair_shares: Measure) -> list[Measure]:
    """Measure the mean level in each family, and the share of highest levels over all families."""
    procedures, codes = lines.procedures
    if not codes:
        return []
    prices = _compute_code_prices(lines)
    line_counts = np.bincount(procedures + 1, minlength=len(codes) + 1)[1:]
    keys, inverse = factorize_keys(
        procedures[pair_shares.rows] * len(codes) + procedures[pair_shares.partner_rows]
    )
    pairs = (divmod(key, len(codes)) for key in keys.tolist())
    shared_visit_counts = dict(zip(pairs, np.bincount(inverse).tolist(), strict=True))
    families = find_code_families(codes, line_counts, prices, shared_visit_counts)
    # The last element of each table is that of a missing code.
    family_by_code, level_by_code = np.full(len(codes) + 1, MISSING), np.zeros(len(codes) + 1)
    is_highest = np.zeros(len(codes) + 1)
    for index, family in enumerate(families):
        family_by_code[family], level_by_code[family] = index, np.arange(1, len(family) + 1)
        is_highest[family[-1]] = 1
    rows = np.flatnonzero(family_by_code[procedures] != MISSING)
    row_codes = procedures[rows]
    mean_levels = Measure(
        "code_level",
        "levels",
        Scale.MEAN,
        rows,
        family_by_code[row_codes],
        level_by_code[row_codes],
        lambda item: [codes[index] for index in families[item]],
        prices[row_codes],
    )
    items = np.zeros(len(rows), np.int64)
    highest_shares = Measure(
        "highest_level_share",
        "levels",
        Scale.SHARE,
        rows,
        items,
        is_highest[row_codes],
        prices=prices[row_codes],
    )
    return [mean_levels, highest_shares]


def _compute_code_prices(lines: ProfileLines) -> np.ndarray:
    """Return each code's median paid amount for one unit, from its first lines in a fixed order."""
    procedures, codes = lines.procedures
    rows = np.flatnonzero((procedures != MISSING) & (lines.paid > 0))
    # A frequent code is thinned to about equally many lines, spread over all providers.
    strides = np.bincount(procedures[rows], minlength=len(codes)) // 1000 + 1
    rows = rows[lines.visits[rows] % strides[procedures[rows]] == 0]
    unit_prices = lines.paid[rows] / np.fmax(lines.units[rows], 1)
    return np.nan_to_num(compute_group_quantiles(procedures[rows], unit_prices, len(codes)))


def _iter_line_means(lines: ProfileLines) -> Iterator[Measure]:
    """Measure the units on a line and the paid amount for one unit, by code and over all codes."""
    procedures, codes = lines.procedures

    def iter_means(
        name: str, pooled_name: str, topic: str, rows: np.ndarray, values: np.ndarray
    ) -> Iterator[Measure]:
        items = procedures[rows]
        yield Measure(name, topic, Scale.MEAN, rows, items, values, lambda item: [codes[item]])
        means = np.bincount(items, values) / np.bincount(items).clip(1)
        items, values = np.broadcast_to(0, len(rows)), values / means[items]
        yield Measure(pooled_name, topic, Scale.MEAN, rows, items, values)

    has_code = procedures != MISSING
    has_varying_units = np.zeros(len(codes) + 1, bool)
    has_varying_units[procedures[lines.units > 1]] = True
    rows = np.flatnonzero(has_code & (lines.units > 0) & has_varying_units[procedures])
    yield from iter_means("units_per_line", "relative_units", "units", rows, lines.units[rows])
    rows = np.flatnonzero(has_code & (lines.paid > 0))
    unit_prices = lines.paid[rows] / np.fmax(lines.units[rows], 1)
    yield from iter_means("paid_per_unit", "relative_price", "prices", rows, unit_prices)


def _iter_intensity_means(lines: ProfileLines) -> Iterator[Measure]:
    """Measure the visits, units and paid amount for each member, and each visit's paid amount."""

    def build_mean(name: str, rows: np.ndarray, values: np.ndarray, is_monthly: bool) -> Measure:
        items, values = np.broadcast_to(0, len(rows)), values.astype(float, copy=False)
        return Measure(
            name,
            "intensity",
            Scale.MEAN,
            rows,
            items,
            values,
            covers_all_lines=True,
            is_monthly=is_monthly,
        )

    visits, members = lines.visit_rows, lines.relation_rows
    yield build_mean("visits_per_member", members, lines.relation_visit_counts, False)
    is_month_start = mark_run_starts(lines.relations[visits], lines.periods[visits])
    counts = np.diff(np.flatnonzero(is_month_start), append=len(visits))
    yield build_mean("monthly_visits_per_member", visits[is_month_start], counts, True)
    if lines.schema.units:
        units = np.add.reduceat(np.nan_to_num(lines.units), members)
        yield build_mean("units_per_member", members, units, False)
    if lines.schema.paid_amount:
        yield build_mean("paid_per_member", members, np.add.reduceat(lines.paid, members), False)
        yield build_mean("paid_per_visit", visits, np.add.reduceat(lines.paid, visits), True)
