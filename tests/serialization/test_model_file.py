"""The model file: round trips, atomic writes and corruption."""

import os
import stat

import numpy as np
import pytest

from claimsift import ModelFileError
from claimsift.serialization import model_file

STATE = {
    "name": "医保",
    "seed": 2**64 - 1,
    "limits": [0.1, float("inf"), None, True],
    "components": [{"counts": np.arange(12, dtype=np.uint16).reshape(3, 4)}, np.empty((0, 2))],
    "ids": np.array([b"0450"]),
    "split_values": np.asfortranarray([[np.nan, 1.7e9 + 0.1], [-0.0, 1e-300]]),
}


@pytest.fixture
def path(tmp_path):
    model_file.save(tmp_path / "model", "Forest", STATE)
    return tmp_path / "model"


def test_state_round_trips(path):
    loaded = model_file.load(path, "Forest")
    np.testing.assert_equal(loaded, STATE)
    assert loaded["components"][0]["counts"].dtype == np.uint16
    assert loaded["split_values"].flags.writeable


def test_numpy_scalars_load_as_python_numbers(path):
    model_file.save(path, "Forest", {"count": np.int64(3), "rate": np.float32(0.5)})
    assert model_file.load(path, "Forest") == {"count": 3, "rate": 0.5}


def test_key_equal_to_array_marker_round_trips(path):
    state = {"roles": {"$array": "amount"}, "means": {"$array": np.ones(2)}, "$$array": 1}
    model_file.save(path, "Forest", state)
    np.testing.assert_equal(model_file.load(path, "Forest"), state)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_file_is_readable_only_by_owner(path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("value", [{1, 2}, np.array([{}], dtype=object)])
def test_failed_save_preserves_previous_file_and_leaves_no_temporary_file(path, value):
    with pytest.raises((TypeError, ValueError)):
        model_file.save(path, "Forest", {"value": value})
    assert list(path.parent.iterdir()) == [path]
    np.testing.assert_equal(model_file.load(path, "Forest"), STATE)


def test_truncation_at_any_length_raises(path):
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="truncated"):
            model_file.load(path, "Forest")


def test_bit_flip_raises_or_leaves_state_intact(path):
    # Longer than zipfile reads ahead, as a checksum is verified only at the end of a member.
    state = {"counts": np.arange(2000.0), "count": 5}
    model_file.save(path, "Forest", state)
    content = path.read_bytes()
    for index in [*range(600), *range(len(content) - 200, len(content))]:
        for bit in range(8):
            corrupted = bytearray(content)
            corrupted[index] ^= 1 << bit
            path.write_bytes(corrupted)
            try:
                loaded = model_file.load(path, "Forest")
            except ModelFileError:
                continue
            np.testing.assert_equal(loaded, state)


def test_newer_format_error_suggests_upgrade(path, monkeypatch):
    with monkeypatch.context() as later_version:
        later_version.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        model_file.save(path, "Forest", STATE)
    with pytest.raises(ModelFileError, match="Upgrade claimsift"):
        model_file.load(path, "Forest")


def test_wrong_kind_error_names_both_kinds(path):
    with pytest.raises(ModelFileError, match="holds a Forest, not a Detector"):
        model_file.load(path, "Detector")


@pytest.mark.parametrize("arrays", [{"X": np.ones(3)}, {"manifest": np.array([{}], dtype=object)}])
def test_foreign_archive_raises_without_unpickling(tmp_path, arrays):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(ModelFileError, match="something else"):
        model_file.load(tmp_path / "other.npz", "Forest")
