"""Format-1 state of Detector."""

import numpy as np

from claimsift.serialization.format_1 import forest, ftrl
from claimsift.serialization.state import State, rename_keys

# Format 1 has a matrix of signals: the prior, then these families.
_FAMILY_NAMES = [
    *("combination", "far value", "missing", "dates", "duplicate", "repeat", "stay", "circle"),
    *("member activity", "provider activity", "burst", "high for peers", "low for peers"),
    *("code mix", "rare code", "rare pair"),
]


def migrate_detector(state: State) -> State:
    stream = state["stream"]
    feedback, monitor, classifiers = stream["lessons"], stream["newcomers"], stream["school"]
    segment_keys = {
        "column_index": "column",
        "period_count": "periods",
        "example_count": "examples",
        "code_texts": "texts",
    }
    pipeline = {
        "seed": stream["seed"],
        "position": stream["seen"],
        "budget": stream["budget"],
        "min_amount": None,
        "rule": stream["rule"],
        "flag_count": stream["flagged"],
        "skipped_count": stream["skipped"],
        "scorer": _migrate_scorer(stream["prior"]),
        "recent": _migrate_batch(stream["recent"]),
        "feedback": {
            "background": _migrate_batch(feedback["backdrop"]),
            "background_position": feedback["drawn_at"],
            "label_buffer": _migrate_label_buffer(feedback["ledger"]),
            "applied_buffer": feedback["settled"] and _migrate_label_buffer(feedback["settled"]),
        },
        "classifiers": {
            "active": classifiers["mature"] and _migrate_trainer(classifiers["mature"]),
            "candidate": classifiers["immature"] and _migrate_trainer(classifiers["immature"]),
        },
        "novelty_monitor": {
            "watched": [rename_keys(segment, **segment_keys) for segment in monitor["watched"]],
            "absorbed": monitor["absorbed"],
        },
        # Only the first fit builds reasons from a cluster's cells.
        "outlier_clusters": [
            rename_keys(cluster, record_count="records", positions="numbers") | {"cells": {}}
            for cluster in stream["suspect_groups"]
        ],
        "threshold": rename_keys(
            stream["threshold"], tie_fraction="tied_share", budget_deficit="owed"
        ),
        "period": {
            "start": stream["period_start"],
            "record_count": stream["period_ordinary"],
            "flag_count": stream["period_flagged"],
            "sample": _migrate_batch(stream["fresh"]),
        },
    }
    return {
        "random_state": state["random_state"],
        "pipeline": pipeline,
        "recent_totals": np.empty(0, np.uint64),
    }


def _migrate_scorer(state: State) -> State:
    sources = dict(map(_migrate_sequential_source, state["sources"].items()))
    sources["univariate"] = rename_keys(state["extremes"], missing_surprise="gaps")
    if multivariate := state["oddness"]:
        sources["multivariate"] = multivariate | {
            "forest": forest.migrate_model(multivariate["forest"]),
            "calibrator": _migrate_calibrator(multivariate["tails"]),
        }
    return {
        "extractor": {
            "schema": _migrate_schema(state["quantities"]["layout"]),
            "features": state["quantities"]["items"],
        },
        "sources": [{"name": name, "version": 1, "state": s} for name, s in sources.items()],
        "family_names": _FAMILY_NAMES,
        "large_amount": 0.0,
        "calibrator": _migrate_calibrator(state["tails"]),
        "total_calibrator": _migrate_calibrator(state["pooled_tails"]),
    }


def _migrate_sequential_source(item: tuple[str, State]) -> tuple[str, State]:
    name, state = item
    if name == "mix":
        return "code_distribution", rename_keys(state, column_pairs="pairs")
    if name == "rarity":
        groups = _migrate_code_groups(state["fields"])
        return "code_frequency", rename_keys(state, total_count="total") | {"groups": groups}
    if name == "peers":
        keys = {"numerator": "quantity", "denominator": "per", "scale": "spread", "weight": "share"}
        return name, state | {"comparisons": [rename_keys(c, **keys) for c in state["comparisons"]]}
    median_amount, large_amount = state["amounts"]
    return name, rename_keys(
        state | {"median_amount": median_amount, "large_amount": large_amount},
        counterpart_pairs="circles",
        entries="log",
        baselines="norms",
        next_eviction_size="next_sweep",
    )


def _migrate_roles(roles: State) -> State:
    """Record that format 1 hashed ids and entities without their letter case."""
    names = [name for name, role in roles["columns"].items() if role in ("id", "entity")]
    return roles | {"spellings": roles["spellings"] | dict.fromkeys(names, "case-insensitive")}


def _migrate_schema(layout: State) -> State:
    ids = [name for name, role in layout["roles"]["columns"].items() if role == "id"]
    claim = layout["claim"] or next(iter(ids), None)
    member, provider = [*layout["entities"], None, None][:2]
    return {
        "roles": _migrate_roles(layout["roles"]),
        "claim": claim,
        "line": next((name for name in ids if name != claim), None),
        "member": member,
        "provider": provider,
        "other_entities": layout["entities"][2:],
        "start_date": layout["time"],
        "end_date": layout["end"],
        "paid_amount": layout["amount"],
        "procedure": layout["service"],
        "code_groups": _migrate_code_groups(layout["fields"]),
        "attribute_columns": layout["attributes"],
    }


def _migrate_code_groups(fields: list[list]) -> list[State]:
    return [{"name": name, "columns": columns} for name, columns in fields]


def _migrate_calibrator(tails: list[np.ndarray]) -> State:
    return {"curves": tails[0], "shapes": tails[1]}


def _migrate_batch(state: State) -> State:
    return rename_keys(state, numeric_values="numbers", sequential_statistics="context") | {
        "family_names": _FAMILY_NAMES,
        "family_scores": state["signals"][:, 1:].copy(),
        "prior_logits": state["signals"][:, 0].copy(),
    }


def _migrate_label_buffer(state: State) -> State:
    return {"batch": _migrate_batch(state["records"]), "labels": state["labels"]}


def _migrate_trainer(state: State) -> State:
    encoder = state["encoder"]
    return {
        "encoder": rename_keys(encoder, knot_scores="ranks")
        | {"family_indices": encoder["families"] - 1},
        "model": ftrl.migrate_model(state["learner"]),
        "maturity": ftrl.migrate_maturity(state["maturity"]),
        "label_source": state["rests_on"],
        "fingerprint": state["course"],
        "holdout_columns": {"entity": None, "time": None},
        "step_count": state["steps"],
    }
