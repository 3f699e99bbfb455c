"""A stage that regroups rows by key and returns the results, on two of Dask's shuffles.

Dask moves frames with one row for each compressed block, so it never handles single records.
"""

import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
lazy import dask
lazy import dask.dataframe as dd
lazy import pandas as pd
lazy import pyarrow as pa

from claimsift.backfill.locations import Location, write_atomically

_MAX_UNGROUPED_COUNT = 64

# Pairs of a destination index and the bytes to send there.
type Blocks = Iterable[tuple[int, bytes]]


class Shuffle(NamedTuple):
    """`split_source(index)` sends blocks to buckets, for each of `source_indices`.

    `reduce_bucket(index, blocks, *arguments)` gets a bucket's blocks in order of source index, and
    sends blocks to indices of `output_paths`. Each of those files is its blocks, concatenated.
    """

    source_indices: Sequence[int]
    split_source: Callable[[int], Blocks]
    bucket_count: int
    reduce_bucket: Callable[..., Blocks]
    output_paths: Sequence[Location]
    arguments: tuple = ()

    def build_graph(self, method: str) -> Any:
        """Return a Dask frame whose computation writes `output_paths`."""
        # Tasks write files, so a scheduler must never reuse the results of an earlier graph.
        token, meta = uuid.uuid4().hex, _build_frame([])
        # As nodes of their own, these reach each worker once instead of with each task.
        arguments = dask.delayed(self.arguments, f"arguments-{token}", traverse=False)
        paths = dask.delayed(self.output_paths, f"paths-{token}", traverse=False)

        def process_blocks(frame: Any, count: int, task: Callable[..., Any], *values: Any) -> Any:
            size = _compute_group_size(count)
            divisions = [*range(0, count, size), count]
            frame = frame.set_index("destination", divisions=divisions, shuffle_method=method)
            return frame.map_partitions(task, count, *values, meta=meta, clear_divisions=True)

        split = partial(_split_sources, self.split_source, token)
        size = _compute_group_size(len(self.source_indices))
        groups = list(batched(self.source_indices, size, strict=False))
        frame = dd.from_map(split, groups, meta=meta, enforce_metadata=False)
        frame = process_blocks(
            frame, self.bucket_count, _reduce_buckets, self.reduce_bucket, arguments
        )
        return process_blocks(frame, len(self.output_paths), _write_blocks, paths)


def group_rows(destinations: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of `destinations`, with its ascending indices."""
    counts = np.bincount(destinations)
    order = np.argsort(destinations.astype(np.min_scalar_type(len(counts))), kind="stable")
    for destination, indices in enumerate(np.split(order, counts.cumsum()[:-1])):
        if len(indices):
            yield destination, indices


def _compute_group_size(count: int) -> int:
    """Return how many of `count` sources, buckets or files share a Dask partition.

    Dask has a cost for each pair of partitions. With this size, the pairs grow as `count` does.
    """
    return math.ceil(math.sqrt(count / _MAX_UNGROUPED_COUNT))


def _split_sources(
    split_source: Callable[[int], Blocks], token: str, indices: Sequence[int]
) -> Any:
    return _build_frame((index, split_source(index)) for index in indices)


def _reduce_buckets(
    frame: Any,
    count: int,
    reduce_bucket: Callable[..., Blocks],
    arguments: tuple,
    partition_info: Any = None,
) -> Any:
    return _build_frame(
        (index, reduce_bucket(index, blocks, *arguments))
        for index, blocks in _group_blocks(frame, count, partition_info["number"]).items()
    )


def _write_blocks(
    frame: Any, count: int, paths: Sequence[Location], partition_info: Any = None
) -> Any:
    for index, blocks in _group_blocks(frame, count, partition_info["number"]).items():
        write_atomically(paths[index], b"".join(blocks))
    return _build_frame([])


def _build_frame(blocks_by_source: Iterable[tuple[int, Blocks]]) -> Any:
    rows = [(source, *block) for source, blocks in blocks_by_source for block in blocks]
    sources, destinations, data = zip(*rows, strict=True) if rows else ((), (), ())
    return pd.DataFrame(
        {
            "source": np.array(sources, np.int64),
            "destination": np.array(destinations, np.int64),
            "data": pd.arrays.ArrowExtensionArray(pa.array(data, pa.large_binary())),
        }
    )


def _group_blocks(frame: Any, count: int, partition_index: int) -> dict[int, list[bytes]]:
    """Return the blocks, in source order, of each of a Dask partition's destinations."""
    size, frame = _compute_group_size(count), frame.sort_values("source")
    blocks: dict[int, list[bytes]] = {i: [] for i in range(count)[partition_index * size :][:size]}
    for destination, data in zip(frame.index, frame["data"], strict=True):
        blocks[destination].append(data)
    return blocks
