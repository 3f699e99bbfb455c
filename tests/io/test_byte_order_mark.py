import codecs

import polars as pl
import pytest

from claimsift.io.write import TableWriter


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize("position", ["header", "cell", "result", None])
def test_csv_has_a_byte_order_mark_if_any_text_is_not_ascii(tmp_path, position, dtype):
    text = {name: "é" if name == position else name for name in ("header", "cell", "result")}
    with TableWriter(path := tmp_path / "out.csv") as writer:
        frame = pl.DataFrame({text["header"]: pl.Series([text["cell"], None], dtype=dtype)})
        results = pl.DataFrame({"reasons": [text["result"], None]})
        writer.write_with_results(writer.prepare_chunk(frame, on_disk=True), results)
        writer.write(pl.DataFrame({text["header"]: ["plain"]}))
    assert path.read_bytes().startswith(codecs.BOM_UTF8) == (position is not None)
