"""The first fit, whose records are each scored against all of them."""

import numpy as np

from claimsift.detector.period import get_recent_row_limit
from claimsift.detector.pipeline import ScoringPipeline, split_blocks
from claimsift.errors import InputError
from claimsift.explanations.selection import prepend_conclusive_reasons
from claimsift.feedback.feedback_state import FeedbackState
from claimsift.monitoring.outlier_clusters import find_outlier_clusters, select_cluster_cases
from claimsift.records.records import Records
from claimsift.schema.roles import Role, Roles
from claimsift.scoring.scored_batch import ScoredBatch
from claimsift.scoring.scoring_result import ScoringResult
from claimsift.scoring.threshold import convert_to_scores
from claimsift.scoring.unsupervised_scorer import UnsupervisedScorer

# Outlier clusters are sought among the records of this many of the last blocks.
_SCREENED_BLOCKS = 4
_UNSCORED_ROLES = {Role.ID, Role.TIME, Role.LABEL, Role.IGNORED}


def fit_pipeline(
    records: Records, seed: int, budget: float, min_amount: float | None
) -> tuple[ScoringPipeline, ScoringResult]:
    """Start a stream with `records`, which are in time order, and score them."""
    rng, blocks = np.random.default_rng(seed), split_blocks(len(records))
    scorer, features, outputs = UnsupervisedScorer.fit(records, blocks, rng)
    statistics = list(map(scorer.concat_statistics, outputs))
    is_recent = np.zeros(len(records), bool)
    is_recent[rng.permutation(len(records))[: get_recent_row_limit(records.roles)]] = True
    recent_rows = [is_recent[block].nonzero()[0] for block in blocks]
    scorer.calibrate_signals(
        np.concatenate([s[rows] for s, rows in zip(statistics, recent_rows, strict=True)]),
        Records(records.roles, records.numeric_values[is_recent], records.codes[is_recent], []),
    )
    positions = np.arange(len(records))
    batches = [
        scorer.build_batch(block_features.records, positions[block], block_statistics)
        for block, block_features, block_statistics in zip(
            blocks, features, statistics, strict=True
        )
    ]
    recent = ScoredBatch.concat(list(map(ScoredBatch.take, batches, recent_rows, strict=True)))
    feedback = FeedbackState.from_sample(recent, len(records), seed, scorer.extractor)
    pipeline = ScoringPipeline(scorer, recent, feedback, seed, len(records), budget, min_amount)
    pipeline.outlier_clusters = find_outlier_clusters(
        ScoredBatch.concat(batches[-_SCREENED_BLOCKS:]), records, scorer.extractor, seed
    )

    logits = np.concatenate([batch.signals.prior_logits for batch in batches], dtype=np.float64)
    scores, threshold = convert_to_scores(logits), pipeline.threshold
    logits = pipeline.minimum.mask_logits(logits, records.numeric_values)
    is_eligible = logits > -np.inf
    threshold.calibrate_level(budget, logits)
    clusters = [c for c in pipeline.outlier_clusters if is_eligible[c.positions[0]]]
    cluster_cases = select_cluster_cases(clusters, logits, threshold.level, budget)
    # These cases come out of the budget.
    logits[list(cluster_cases)] = np.inf
    threshold.calibrate_level(budget, logits)
    flagged = threshold.score_logits(logits, positions)[1] & is_eligible

    results = []
    for index, block in enumerate(blocks):
        rows = flagged[block].nonzero()[0]
        reasons = scorer.build_reasons(features[index], outputs[index], statistics[index], rows)
        for flag_index, position in enumerate((block.start + rows).tolist()):
            if position in cluster_cases:
                reasons[flag_index] = prepend_conclusive_reasons(
                    [cluster_cases[position]], reasons[flag_index]
                )
        results.append(
            ScoringResult(scores[block], flagged[block], reasons, batches[index].signals)
        )
    pipeline.flag_count = int(flagged.sum())
    return pipeline, ScoringResult.concat(results)


def get_fit_row_limit(roles: Roles) -> int:
    """Return how many of a first table's earliest records are fitted on; the rest are streamed."""
    column_count = len(roles.numeric_columns) + len(roles.hashed_columns)
    return min(max(4_000_000 // max(column_count, 1), 8192), 500_000)


def check_scored_columns(roles: Roles) -> None:
    if _UNSCORED_ROLES.issuperset(roles.by_column.values()):
        raise InputError("There is nothing to score: no column is an entity, code, number or date.")
