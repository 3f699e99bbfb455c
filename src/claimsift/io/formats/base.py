"""The contract that every input format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from claimsift.io.chunk import Chunk
from claimsift.io.file_stream import FileStream
from claimsift.schema.roles import Role


class FormatReader(ABC):
    """Reads one file of one format. Subclasses are listed in `reader_registry`.

    Every reader's module is imported before any file is read, so it must not import Numba, and
    should import its parsing library lazily.

    Attributes
    ----------
    name : str
        The format's unique name.
    suffixes : tuple of str
        Lowercase file name suffixes, with the dot. They select the files in a directory.
    media_types : tuple of str
        The lowercase media types under which `POST /v1/records` accepts the format.
    is_binary : bool
        Whether the reader opens `input_file.path` itself. A text format calls
        `stream.read_text_blocks` instead, which handles archives and encodings.
    is_streaming : bool
        Whether chunks are read incrementally. If not, the file is not prefetched.
    is_sparse : bool
        Whether records omit missing values, so that a column may be absent from a whole batch.
    """

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    media_types: ClassVar[tuple[str, ...]] = ()
    is_binary: ClassVar[bool] = False
    is_streaming: ClassVar[bool] = True
    is_sparse: ClassVar[bool] = False

    def __init__(self, stream: FileStream) -> None:
        self.stream = stream
        self.input_file = stream.input_file

    @classmethod
    @abstractmethod
    def matches_header(cls, stream: FileStream) -> bool:
        """Return whether the file has this format.

        A binary format tests `stream.signature`, and a text format `stream.peek_text()`.
        """

    def get_schema(self) -> Mapping[str, Role]:
        """Return the column roles that the format declares. Called after the first chunk is read.

        They override inference, and the user's roles override them. Columns that the file does
        not have are skipped.
        """
        return {}

    @abstractmethod
    def read_chunks(self) -> Iterator[Chunk]:
        """Yield the rows in file order, in chunks of any size. Called once.

        Raise `input_file.build_error(...)` for malformed input. A binary format also updates
        `input_file.progress`.
        """

    def clean_first_batch(self, batch: Chunk) -> Chunk:
        """Validate or trim the first batch, for checks that need more rows than a chunk has."""
        return batch
