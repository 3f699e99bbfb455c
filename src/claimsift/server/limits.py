"""Limits on request size and on the write queue. docs/http.md documents them."""

MIB = 1 << 20

MAX_RECORDS_BODY_BYTES = 32 * MIB
MAX_VERDICTS_BODY_BYTES = 4 * MIB
MAX_RULES_BODY_BYTES = 32 * MIB
MAX_UPLOAD_BODY_BYTES = 1024 * MIB
MAX_DEFAULT_BODY_BYTES = 256 * 1024
# An Arrow body can be compressed, and can reference one string from many cells.
MAX_DECODED_BYTES = 128 * MIB
BODY_TIMEOUT_SECONDS = 120
# A connection is closed if, in this time, neither a request's headers nor this much body arrive.
CLIENT_TIMEOUT_SECONDS = 75
MIN_BODY_PROGRESS_BYTES = 16 * 1024

MAX_RECORDS = 100_000
MAX_CELLS = 5_000_000
# Fields that match no column are stored too, and each new name widens the stored table.
MAX_EXTRA_FIELDS = 256
MAX_VERDICTS = 10_000
MAX_NOTE_CHARACTERS = 10_000
MAX_PAGE_SIZE = 1000

MAX_QUEUED_REQUESTS = 1024
MAX_BUFFERED_BYTES = 256 * MIB
MAX_QUEUE_DELAY_SECONDS = 30


def get_max_body_bytes(path: str) -> int:
    if path == "/v1/records":
        return MAX_RECORDS_BODY_BYTES
    if path in ("/rules", "/v1/rules", "/v1/rules/test"):
        return MAX_RULES_BODY_BYTES
    if path == "/v1/verdicts" or path.endswith("/reviews"):
        return MAX_VERDICTS_BODY_BYTES
    return (
        MAX_UPLOAD_BODY_BYTES
        if path in ("/upload", "/tables", "/v1/reference-tables")
        else MAX_DEFAULT_BODY_BYTES
    )
