import gzip

import pytest

from claimsift import InputError
from claimsift.io.decompression import read_decompressed_blocks
from claimsift.io.input_file import InputFile, ReadOptions


def test_gzip_bomb_is_rejected_before_its_first_block(tmp_path):
    (path := tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"0,0\n" * (5 << 20)) * 20)
    with pytest.raises(InputError, match="expands to more than"):
        next(read_decompressed_blocks(InputFile(path, ReadOptions())))
