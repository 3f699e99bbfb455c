"""Conversion of River's dict records to rows of float64 bytes."""

import math
import struct
from collections.abc import Callable, Hashable, Mapping
from operator import itemgetter
from typing import Any

from claimsift.errors import InputError


class RecordPacker:
    """Packs the values of `keys`, in order. An absent key or None is NaN; other keys are unused."""

    def __init__(self, keys: list[Hashable]) -> None:
        if not keys:
            raise InputError("The first record needs at least one key.")
        self.keys = keys
        self._format = f"{len(keys)}d"
        self._get_values: Callable[[Any], Any] = itemgetter(*keys)

    def pack_record(self, record: Mapping[Any, Any]) -> bytes:
        try:
            if len(self.keys) > 1:  # with one key, itemgetter returns no tuple
                return struct.pack(self._format, *self._get_values(record))
        except KeyError, struct.error:
            pass
        return b"".join(_pack_value(key, record.get(key)) for key in self.keys)


def _pack_value(key: Hashable, value: Any) -> bytes:
    try:
        return struct.pack("d", math.nan if value is None else value)
    except struct.error:
        raise InputError(f"{key!r} must be a number, not a {type(value).__name__}.") from None
