"""Runs the peer share source alone, as its weight seldom makes it a reason of the detector."""

import numpy as np

from claimsift.records.table_parsing import to_records
from claimsift.runtime.hash_table import HashTable
from claimsift.signals.base import ComputeMode, FeatureBatch, SignalHit
from claimsift.signals.peer_shares._kernels import TABLE_WIDTH
from claimsift.signals.peer_shares.source import PeerShareSource


def build_share_reasons(lines, schema):
    """Return (row index, reason) for each signal that applies to a row of `lines`."""
    source = PeerShareSource(schema, HashTable.create_empty(TABLE_WIDTH, np.int64))
    records = to_records(lines, schema.roles)
    batch = FeatureBatch(records, records.numeric_values)
    statistics, data, _ = source.compute_signals(batch, ComputeMode.LEARN)
    hits = [
        SignalHit(batch, row, signal, source.signals[signal].family, 0.0, np.nan, data[row], None)
        for row, signal in np.argwhere(~np.isnan(statistics)).tolist()
    ]
    return [(hit.row, source.build_reason(hit)) for hit in hits]
