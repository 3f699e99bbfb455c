import numpy as np
import pytest

from claimsift.backfill import scratch_files, shuffle
from claimsift.backfill.runners import ThreadRunner


@pytest.mark.parametrize("max_ungrouped_count", [1, 64])
def test_each_file_gets_its_blocks_in_order(tmp_path, monkeypatch, max_ungrouped_count):
    monkeypatch.setattr(shuffle, "_MAX_UNGROUPED_COUNT", max_ungrouped_count)
    paths = [tmp_path / str(index) for index in range(8)]

    def split_source(index):
        return [(bucket, b"abcde"[index : index + 1]) for bucket in (0, 1, 6)]

    def reduce_bucket(index, blocks, separator):
        return [(7 * (index % 2), b"%d%b%b" % (index, b"".join(blocks), separator))]

    stage = shuffle.Shuffle(range(5), split_source, 7, reduce_bucket, paths, (b";",))
    ThreadRunner().run_shuffle(stage, lambda fraction: None)
    expected = [b"0abcde;2;4;6abcde;", *[b""] * 6, b"1abcde;3;5;"]
    assert [path.read_bytes() for path in paths] == expected


def test_concatenated_blocks_decode_to_their_rows():
    dtype = np.dtype([("serial", "i8"), ("values", "f4", (3,)), ("id", "S12")])
    rows = np.frombuffer(np.random.default_rng(0).bytes(5000 * dtype.itemsize), dtype)
    first, *others = map(scratch_files.encode_rows, np.split(rows, [1, 1, 3]))
    assert scratch_files.decode_rows([first, b"".join(others)], dtype).tobytes() == rows.tobytes()
