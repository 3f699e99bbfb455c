"""The in-memory form of a model file's content."""

from typing import Any

# Dicts with string keys, lists, JSON scalars and NumPy arrays, nested freely.
State = dict[str, Any]


def rename_keys(state: State, **old_keys: str) -> State:
    """Return a copy of `state` with each `new_key="old_key"` renamed; other keys are unchanged."""
    new_keys = {old_key: new_key for new_key, old_key in old_keys.items()}
    return {new_keys.get(key, key): value for key, value in state.items()}
