"""Format-1 state of KBLSClassifier and ProgressiveKBLSClassifier."""

from claimsift.serialization.state import State, rename_keys


def migrate_estimator(state: State) -> State:
    fitted = rename_keys(
        state["fitted"],
        fitted_class_indices="learned",
        encoder="coder",
        preprocessor="cleaner",
        diagnostics="reports",
    )
    fitted["encoder"] = rename_keys(fitted["encoder"], categories="levels")
    fitted["preprocessor"] = rename_keys(fitted["preprocessor"], scale="unit", std="deviation")
    fitted["ensemble"] = _migrate_ensemble(fitted["ensemble"])
    return state | {"fitted": fitted}


def _migrate_ensemble(state: State) -> State:
    state = rename_keys(
        state,
        base_learners="members",
        landmark_rows="kept_rows",
        stage_weights="mixing",
        stage_offsets="offsets",
    )
    state["base_learners"] = [
        rename_keys(learner, landmark_indices="landmarks", linear_coef="linear", dual_coef="dual")
        for learner in state["base_learners"]
    ]
    return state
