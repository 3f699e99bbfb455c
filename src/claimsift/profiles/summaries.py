"""The descriptive part of a profile: an entity's volume, and its code mix beside its peers'."""

import numpy as np
import polars as pl

from claimsift.parsing.code_hashing import hash_column
from claimsift.profiles.grouping import (
    argsort_keys,
    compute_group_quantiles,
    factorize_keys,
    mark_run_starts,
)
from claimsift.profiles.lines import MISSING, EncodedColumn, ProfileLines
from claimsift.profiles.peer_groups import PeerGroups

_MAX_LISTED_CODES = 15


def summarize_entities(lines: ProfileLines, entities: EncodedColumn, column: str) -> pl.DataFrame:
    """Return each `value` of `column` with its counts, its `paid_amount` and its largest paid line.

    `value_hash` is stored so that ranking need not import Numba to hash the values.
    `counterpart_count` is the number of a provider's members, or of a member's providers.
    With end dates, it has the `total_days`, `longest_days` and `mean_days` of the visits too.
    """
    indices, count = entities.indices, len(entities.texts)
    values = pl.Series(entities.texts, dtype=pl.String)
    largest_amounts = np.zeros(count)
    np.maximum.at(largest_amounts, indices, lines.paid)
    summary = pl.DataFrame(
        {
            "value": values,
            "value_hash": hash_column(values, lines.schema.roles.get_lookup_rule(column)),
            "line_count": np.bincount(indices, minlength=count),
            "visit_count": np.bincount(indices[lines.visit_rows], minlength=count),
            "counterpart_count": np.bincount(indices[lines.relation_rows], minlength=count),
            "paid_amount": np.bincount(indices, lines.paid, count).round(2),
            "largest_amount": largest_amounts,
        }
    )
    if not lines.schema.end_date:
        return summary
    # A visit lasts from its service date to the latest end date of its lines.
    durations = np.maximum.reduceat(lines.durations, lines.visit_rows).astype(np.int64)
    longest_days = np.zeros(count, np.int64)
    np.maximum.at(longest_days, indices[lines.visit_rows], durations)
    total_days = np.bincount(indices[lines.visit_rows], durations, count).astype(np.int64)
    summary = summary.with_columns(total_days=total_days, longest_days=longest_days)
    return summary.with_columns(mean_days=pl.col("total_days") / pl.col("visit_count"))


def summarize_code_mix(lines: ProfileLines, groups: PeerGroups) -> pl.DataFrame:
    """Return the most frequent codes of each provider `value`.

    Each `code` has its `visit_count`, its `share` of the provider's visits, and the `peer_share`:
    the median over the eligible providers of the group, this one included; null if there are none.
    """
    procedures, codes = lines.procedures
    rows = np.flatnonzero(mark_run_starts(lines.visits, procedures) & (procedures != MISSING))
    keys, inverse = factorize_keys(
        procedures[rows] * lines.provider_count + lines.providers.indices[rows]
    )
    items, providers = np.divmod(keys, lines.provider_count)
    visit_counts = np.bincount(inverse, minlength=len(keys))
    shares, is_peer = visit_counts / lines.visit_counts[providers], groups.is_eligible[providers]
    cell_keys, cells = factorize_keys(items * len(groups) + groups.indices[providers])
    zero_counts = groups.sizes[cell_keys % len(groups)] - np.bincount(
        cells, is_peer, len(cell_keys)
    )
    medians = compute_group_quantiles(
        np.concatenate([cells, np.arange(len(cell_keys))]),
        np.concatenate([shares, np.zeros(len(cell_keys))]),
        len(cell_keys),
        weights=np.concatenate([is_peer, zero_counts]),
    )
    code_mix = pl.DataFrame(
        {
            "value": pl.Series(lines.providers.texts, dtype=pl.String).gather(providers),
            "code": pl.Series(codes, dtype=pl.String).gather(items),
            "visit_count": visit_counts,
            "share": shares,
            "peer_share": pl.Series(medians[cells], nan_to_null=True),
        }
    )[argsort_keys((providers + 1) * len(lines) - visit_counts)]
    return code_mix.filter(pl.int_range(pl.len()).over("value") < _MAX_LISTED_CODES)
