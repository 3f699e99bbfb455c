"""Format-1 state of DensityScreen."""

from claimsift.serialization.state import State, rename_keys


def migrate_estimator(state: State) -> State:
    fitted = rename_keys(state["fitted"], model="screen")
    model = rename_keys(
        fitted["model"], metric="space", bulk_cores="bulk", group_core_labels="core_groups"
    )
    model["metric"] = rename_keys(model["metric"], nullable_columns="gappy")
    return state | {"fitted": fitted | {"model": model}}
