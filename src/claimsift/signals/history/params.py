"""The parameters of entity history that are fitted on the first records."""

from typing import NamedTuple

import numpy as np

from claimsift.parsing.dates import SECONDS_PER_DAY
from claimsift.signals.base import (
    FitData,
)
from claimsift.signals.history import _log_kernels as log_layout
from claimsift.signals.history import signal_specs


class HistoryParams(NamedTuple):
    """What `fit` learns from the first records.

    Attributes
    ----------
    counterpart_pairs : int64 array of shape (n_pairs, 2)
        Timeline indices of an entity, and of the entity whose distinct values are counted for it.
    first_day : int
        The day, since 1970, on which the stream starts.
    median_amount, large_amount : float
        The median and 90th percentile of one record's amount. A smaller total is not evidence.
    has_life_cycle : bool
        Whether adjustments are linked to their originals.
    """

    counterpart_pairs: np.ndarray
    first_day: int
    median_amount: float
    large_amount: float
    has_life_cycle: bool


def fit_params(data: FitData) -> HistoryParams:
    schema, sample = data.extractor.schema, data.sample.records
    sizes = [
        _compute_mean_group_size(sample.codes[:, schema.get_code_index(entity)])
        for entity in signal_specs.get_windowed_entities(schema)
    ]
    member = log_layout.MEMBER_TIMELINE
    pairs = [(member, other) for other in range(1, min(len(sizes), 3))]
    # An entity with as few records as a member, such as a card, should have one member only.
    pairs += [(i, member) for i in range(1, len(sizes)) if sizes[i] < 1.5 * sizes[member]]

    first_day = 0
    if schema.start_date:
        seconds = data.batch.records.numeric_values[:, schema.get_numeric_index(schema.start_date)]
        days = seconds / SECONDS_PER_DAY
        days = days[np.abs(days) < log_layout.MAX_DAY]
        first_day = int(np.quantile(days, 0.005)) if len(days) else 0

    amounts = np.empty(0)
    if schema.paid_amount:
        amounts = sample.numeric_values[:, schema.get_numeric_index(schema.paid_amount)]
    amounts = amounts[(amounts > 0) & (amounts < np.inf)]
    median, large = np.quantile(amounts, [0.5, 0.9]).tolist() if len(amounts) else (1.0, 1.0)
    pair_array = np.array(pairs, np.int64).reshape(-1, 2)
    return HistoryParams(pair_array, first_day, median, large, schema.has_life_cycle)


def _compute_mean_group_size(codes: np.ndarray) -> float:
    """Return the expected number of records with the same code as a random record."""
    counts = np.unique(codes[codes != 0], return_counts=True)[1]
    return float(counts @ counts / max(int(counts.sum()), 1))
