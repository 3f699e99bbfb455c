"""Rendering stored reasons as sentences, for output."""

from collections.abc import Iterable
from functools import partial

import polars as pl

import claimsift.rules  # noqa: F401 (registers the sentences of rule hits)
from claimsift.explanations.code_descriptions import NO_DESCRIPTIONS, CodeDescriptions
from claimsift.explanations.reason import Reason
from claimsift.store import cases
from claimsift.store.results import decode_reasons
lazy from claimsift.explanations.templates import render_reason


def render_encoded_reasons(
    encoded_reasons: str | None, descriptions: CodeDescriptions = NO_DESCRIPTIONS
) -> list[str]:
    return [render_reason(reason, descriptions) for reason in decode_reasons(encoded_reasons)]


def render_result_reasons(
    results: pl.DataFrame, descriptions: CodeDescriptions = NO_DESCRIPTIONS
) -> pl.DataFrame:
    """Return stored `results` with `reasons` as lists of sentences."""
    has_reasons = results["reasons"].is_not_null()
    encoded = results["reasons"].filter(has_reasons)
    sentences = _build_sentence_column(map(decode_reasons, [None, *encoded]), descriptions)
    mask = has_reasons.to_numpy()
    return results.with_columns(sentences[mask.cumsum() * mask])


def render_case_reasons(
    stored_cases: pl.DataFrame, descriptions: CodeDescriptions = NO_DESCRIPTIONS
) -> pl.DataFrame:
    """Return `stored_cases` with one `reasons` column of sentences, the learned ones included."""
    sentences = _build_sentence_column(cases.decode_case_reasons(stored_cases), descriptions)
    return stored_cases.with_columns(sentences).drop("learned_reasons")


def _build_sentence_column(
    reason_lists: Iterable[list[Reason]], descriptions: CodeDescriptions
) -> pl.Series:
    render = partial(render_reason, descriptions=descriptions)
    # Polars splits strings far faster than it converts Python lists. No sentence contains NUL.
    joined = ["\0".join(map(render, reasons)) or None for reasons in reason_lists]
    return pl.Series("reasons", joined, pl.String).str.split("\0").fill_null([])
