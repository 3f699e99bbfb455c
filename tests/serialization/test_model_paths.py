import numpy as np
import pytest

import claimsift
from claimsift import ModelFileError

CLASS_NAMES = [name for name in claimsift.__all__ if hasattr(getattr(claimsift, name), "load")]


@pytest.mark.parametrize("class_name", CLASS_NAMES)
def test_load_names_what_is_wrong_with_the_path(class_name, tmp_path):
    load = getattr(claimsift, class_name).load
    (tmp_path / "file").touch()
    with pytest.raises(ModelFileError, match=r"is a directory.*Workspace\.open"):
        load(tmp_path)
    with pytest.raises(ModelFileError, match="cannot be read: Not a directory"):
        load(tmp_path / "file" / "model")
    with pytest.raises(ModelFileError, match="no model file") as raised:
        load(tmp_path / "missing")
    assert isinstance(raised.value, FileNotFoundError)


@pytest.mark.parametrize("class_name", ["Detector", "AdaptiveIsolationForest"])
def test_save_names_what_is_wrong_with_the_path(class_name, tmp_path):
    model = getattr(claimsift, class_name)().fit(np.random.default_rng(0).normal(size=(50, 2)))
    with pytest.raises(ModelFileError, match="is a directory"):
        model.save(tmp_path)
    with pytest.raises(ModelFileError, match="no directory"):
        model.save(tmp_path / "missing" / "model")
    assert not list(tmp_path.iterdir())
