"""Parsing an Arrow IPC request body. Its decompressed size is checked before decompression."""

import struct

import polars as pl
import pyarrow as pa

from claimsift.io.input_file import MAX_CELL_CHARACTERS
from claimsift.records.dataframe_adapters import convert_to_frame
from claimsift.schema.column_names import check_name_lengths, quote_text
from claimsift.server import limits
from claimsift.server.errors import HttpError, make_field_error, make_limit_error

_MAX_MESSAGES = 20_000
# Field indices in the tables of Arrow's Message.fbs.
_HEADER_FIELD, _DICTIONARY_DATA_FIELD, _BUFFERS_FIELD, _COMPRESSION_FIELD = 2, 1, 2, 3
_CORRUPT_STREAM_ERRORS = (
    pa.ArrowException,
    OSError,
    struct.error,
    UnicodeError,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


def read_arrow(body: bytes) -> pl.DataFrame:
    """Parse `body`. Raise an `HttpError` if it is corrupt, too large or has a nested column."""
    try:
        _check_decoded_size(_compute_decompressed_size(body))
        table = pa.ipc.open_stream(body).read_all()
        if table.num_rows > limits.MAX_RECORDS:
            raise make_limit_error("records", limits.MAX_RECORDS)
        if table.num_rows * table.num_columns > limits.MAX_CELLS:
            raise make_limit_error("cells", limits.MAX_CELLS)
        for field in table.schema:
            if not _is_supported_type(field.type):
                message = f"Column {quote_text(field.name)} does not hold text, numbers or dates."
                raise HttpError(422, message, field=field.name)
        check_name_lengths(table.column_names)
        table.validate(full=True)
        frame = convert_to_frame(table)
    except _CORRUPT_STREAM_ERRORS:
        raise HttpError(422, "The body is not a whole Arrow IPC stream.") from None
    _check_string_sizes(frame)
    return frame


def _is_supported_type(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        return _is_supported_type(data_type.value_type)
    return (
        pa.types.is_primitive(data_type)
        or pa.types.is_decimal(data_type)
        or pa.types.is_string(data_type)
        or pa.types.is_large_string(data_type)
        or pa.types.is_string_view(data_type)
    )


def _check_string_sizes(frame: pl.DataFrame) -> None:
    strings = [column for column in frame if column.dtype == pl.String]
    categoricals = [column for column in frame if column.dtype in (pl.Categorical, pl.Enum)]
    # A call for each column would take as long as parsing a thousand records.
    lengths = [pl.concat([pl.Series(dtype=pl.String), *strings], rechunk=False).str.len_bytes()]
    lengths += [column.cat.len_bytes() for column in categoricals]
    byte_counts = pl.concat(lengths).drop_nulls().to_numpy()
    _check_decoded_size(int(byte_counts.sum(dtype="u8")))
    if byte_counts.max(initial=0) <= MAX_CELL_CHARACTERS:
        return
    for column in (*strings, *categoricals):
        texts = column.str if column.dtype == pl.String else column.cat
        if len(oversized_rows := (texts.len_chars() > MAX_CELL_CHARACTERS).arg_true()):
            problem = f"is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
            raise make_field_error(oversized_rows[0], column.name, problem)


def _check_decoded_size(byte_count: int) -> None:
    if byte_count > limits.MAX_DECODED_BYTES:
        raise make_limit_error("MiB when unpacked", limits.MAX_DECODED_BYTES // limits.MIB)


def _compute_decompressed_size(body: bytes) -> int:
    """Sum the sizes that the compressed buffers declare, which PyArrow allocates unchecked."""
    total_bytes = 0
    for index, message in enumerate(pa.ipc.MessageReader.open_stream(body)):
        if index > _MAX_MESSAGES:
            raise make_limit_error("Arrow batches", _MAX_MESSAGES)
        if message.type not in ("record batch", "dictionary"):
            continue
        metadata = message.metadata.to_pybytes()
        batch_offset = _dereference_field(metadata, _read_integer("<I", metadata, 0), _HEADER_FIELD)
        if message.type == "dictionary":
            batch_offset = _dereference_field(metadata, batch_offset, _DICTIONARY_DATA_FIELD)
        if _dereference_field(metadata, batch_offset, _COMPRESSION_FIELD) and (
            vector_offset := _dereference_field(metadata, batch_offset, _BUFFERS_FIELD)
        ):
            buffer_count = _read_integer("<I", metadata, vector_offset)
            buffers = metadata[vector_offset + 4 : vector_offset + 4 + 16 * buffer_count]
            for offset, length in struct.iter_unpack("<QQ", buffers):
                if length:
                    total_bytes += max(_read_integer("<q", message.body, offset), length)
    return total_bytes


def _dereference_field(data: bytes, table_offset: int, field_index: int) -> int:
    """Return the offset that a field of a FlatBuffers table points to, or 0 if it is absent."""
    vtable_offset = table_offset - _read_integer("<i", data, table_offset)
    slot = 4 + 2 * field_index
    if slot >= _read_integer("<H", data, vtable_offset):
        return 0
    if not (relative_offset := _read_integer("<H", data, vtable_offset + slot)):
        return 0
    field_offset = table_offset + relative_offset
    return field_offset + _read_integer("<I", data, field_offset)


def _read_integer(struct_format: str, data: bytes, offset: int) -> int:
    return struct.unpack_from(struct_format, data, min(offset, len(data)))[0]
