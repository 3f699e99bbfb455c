"""Format-1 state of AdaptiveIsolationForest."""

from claimsift.serialization.state import State, rename_keys


def migrate_estimator(state: State) -> State:
    state["fitted"]["forest"] = migrate_model(state["fitted"]["forest"])
    return state


def migrate_model(state: State) -> State:
    """Convert the state of a `ForestModel`, which a Detector's file also contains."""
    state = rename_keys(
        state,
        params="settings",
        record_count="seen",
        next_tree_id="grown",
        next_regrowth="regrow_at",
        initial_unit_weight="first_unit",
        counters="tally",
        reservoir_capacity="capacity",
    )
    state["trees"] = rename_keys(
        state["trees"],
        split_value="cut",
        missing_goes_right="takes_missing",
        source_leaf="source",
        depth="edges",
        sample_count="trained",
    )
    return state
