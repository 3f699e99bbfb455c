"""A complete input format in one file: a signature line, then one JSON array for each record."""

import json

import numpy as np
import polars as pl

from claimsift.io.chunk import Chunk
from claimsift.io.formats.base import FormatReader
from claimsift.schema.roles import Role

SIGNATURE = b"TOY/1\n"
COLUMNS = ["ClaimID", "MemberID", "ServiceDate", "PaidDate", "Ward", "Units", "Paid"]


class ToyReader(FormatReader):
    name = "toy"
    suffixes = (".toy",)

    @classmethod
    def matches_header(cls, stream):
        return stream.peek_text().startswith(SIGNATURE)

    def get_schema(self):
        return {
            "ClaimID": Role.ID,
            "PaidDate": Role.TIME,
            "Ward": Role.ENTITY,
            "Units": Role.CODE,
            "OptionalField": Role.NUMBER,
        }

    def read_chunks(self):
        lines = b"".join(self.stream.read_text_blocks()).splitlines()[1:]
        frame = pl.DataFrame([json.loads(line) for line in lines], COLUMNS, orient="row")
        yield Chunk(frame, np.arange(frame.height) + 2)
