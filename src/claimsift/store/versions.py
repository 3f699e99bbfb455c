"""The links between the versions of corrected records."""

from typing import Self

import numpy as np
from sqlalchemy import Connection

from claimsift.store import batches, hash_index


class VersionLinks:
    """For each record number, its `previous` and its `next` version, or -1."""

    def __init__(self, previous: np.ndarray) -> None:
        self.previous = previous
        self.next = np.full(len(previous), -1)
        corrections = np.flatnonzero(previous >= 0)
        self.next[previous[corrections]] = corrections

    @classmethod
    def read(cls, connection: Connection) -> Self:
        """Read the links between stored versions. A link to a deleted version counts as none."""
        stop = batches.get_next_record_number(connection)
        links = batches.read_hashes(connection, hash_index.REPLACES, 0, stop)
        return cls(batches.mask_deleted(connection, links.astype(np.int64) - 1))

    def drop_versions(self, numbers: np.ndarray) -> VersionLinks:
        """Return the links as if the versions `numbers` had never been received."""
        previous = self.previous.copy()
        while (is_dangling := np.isin(previous, numbers)).any():
            previous[is_dangling] = previous[previous[is_dangling]]
        previous[numbers] = -1
        return VersionLinks(previous)

    def get_chain(self, number: int) -> list[int]:
        """Return `number` and its later versions, oldest first."""
        chain = [number]
        while (number := int(self.next[number])) >= 0:
            chain.append(number)
        return chain

    def get_latest(self, numbers: np.ndarray) -> np.ndarray:
        """Return the latest version of each of `numbers`."""
        while (is_replaced := self.next[numbers] >= 0).any():
            numbers = np.where(is_replaced, self.next[numbers], numbers)
        return numbers
