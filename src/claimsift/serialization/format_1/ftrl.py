"""Format-1 state of FTRLFMClassifier, and of the FTRL model and maturity metric in a Detector."""

from claimsift.serialization.state import State, rename_keys


def migrate_estimator(state: State) -> State:
    fitted = rename_keys(state["fitted"], learner="stream", checkpoint="training")
    fitted["learner"] = _migrate_drift_corrected_model(fitted["learner"])
    fitted["maturity"] = migrate_maturity(fitted["maturity"])
    return state | {"fitted": fitted}


def migrate_model(state: State) -> State:
    state = rename_keys(state, params="settings", learned_count="learned", accumulators="rows")
    state["params"] = rename_keys(state["params"], paired_count="paired")
    return state


def migrate_maturity(state: State) -> State:
    return rename_keys(state, probabilities="given")


def _migrate_drift_corrected_model(state: State) -> State:
    return {
        "tokenizer": rename_keys(
            state["tokenizer"], token_offsets="places", mean_ranks="recent", seen_count="seen"
        ),
        "model": migrate_model(state["model"]),
        "drift_model": migrate_model(state["drift"]),
        "error_sums": state["errors"],
    }
