"""Combining all the files of a kind into one table, in which each row has its own dates."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from claimsift.schema.reference_kinds import CareSetting, ReferenceKind

NEVER_ACTIVE_INDICATOR = 9
_ONE_DAY = timedelta(1)
_FIRST_DATE, _LAST_DATE = date(1900, 1, 1), date.max
_SETTINGS = pl.Enum(CareSetting)


class Edition(NamedTuple):
    frame: pl.DataFrame
    setting: CareSetting
    effective_date: date | None


def merge_editions(kind: str, editions: Sequence[Edition]) -> pl.DataFrame:
    """Return the table of `kind`, given at least one edition, in the order of their loading."""
    match kind:
        case ReferenceKind.PTP | ReferenceKind.ADD_ON:
            return _merge_pairs(editions)
        case ReferenceKind.MUE:
            return _merge_limits(editions)
        case ReferenceKind.EXCLUSIONS:
            return _merge_exclusions(editions)
        case ReferenceKind.CODE_DESCRIPTIONS:
            frame = pl.concat(edition.frame for edition in editions)
            return frame.unique(["field", "code"], keep="last", maintain_order=True)
    return editions[-1].frame


def concat_tables(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate `frames`, with one sorted Enum for the codes and one for each other text."""
    dtypes: dict[Any, pl.Enum] = {}
    for names in (["code", "second_code"], ["rationale"], ["exclusion_type"]):
        names = [name for name in names if isinstance(frames[0].schema.get(name), pl.Enum)]
        if columns := [frame[name] for frame in frames for name in names]:
            texts = pl.concat(column.unique().cast(pl.String) for column in columns)
            dtypes |= dict.fromkeys(names, pl.Enum(texts.drop_nulls().unique().sort()))
    return pl.concat(frame.cast(dtypes) for frame in frames)


def _merge_pairs(editions: Sequence[Edition]) -> pl.DataFrame:
    """Each file lists an edit's whole history, so the latest edition to list an edit dates it.

    An edition without a date is taken as the latest.
    """
    frame = concat_tables(
        [
            edition.frame.with_columns(
                setting=pl.lit(edition.setting.value, _SETTINGS),
                edition=pl.lit(edition.effective_date or _FIRST_DATE),
            )
            for edition in sorted(editions, key=lambda e: e.effective_date or _LAST_DATE)
        ]
    )
    keys = np.zeros(len(frame), np.int64)
    for name in ("setting", "code", "second_code", "start"):
        values = frame[name].to_physical().to_numpy()
        keys = keys * (int(np.ptp(values)) + 1) + (values - values.min())
    # A stable sort of files that are each sorted is nearly linear.
    order = np.argsort(keys, kind="stable")
    frame, keys = frame[order], keys[order]
    if not np.diff(keys).all():
        frame = _resolve_repeated_edits(frame.with_columns(key=keys)).drop("key")
    return frame.filter(pl.col("indicator") != NEVER_ACTIVE_INDICATOR).drop("edition")


def _resolve_repeated_edits(frame: pl.DataFrame) -> pl.DataFrame:
    """Keep one row for each indicator that an edit has had, from the edition that set it."""
    key, indicator, start, end, edition = map(
        pl.col, ("key", "indicator", "start", "end", "edition")
    )
    is_first, is_last = key.ne_missing(key.shift(1)), key.ne_missing(key.shift(-1))
    is_active = pl.when(is_last).then(indicator != NEVER_ACTIVE_INDICATOR).backward_fill()
    return (
        frame.with_columns(end=pl.when(is_last).then(end.fill_null(_LAST_DATE)).backward_fill())
        .filter(is_active & (is_first | (indicator != indicator.shift(1))))
        .with_columns(
            start=pl.max_horizontal(start, pl.when(~is_first).then(edition)),
            end=pl.min_horizontal(end, pl.when(~is_last).then(edition.shift(-1) - _ONE_DAY)),
        )
        .filter(start <= end)
        .with_columns(end.replace(_LAST_DATE, None))
    )


def _merge_limits(editions: Sequence[Edition]) -> pl.DataFrame:
    """Each edition holds from its date until the next. One without a date precedes all others.

    The first one also holds before its date, unless its `has_fixed_start` column says otherwise.
    """
    frames = []
    for setting in CareSetting:
        by_date = {e.effective_date: e.frame for e in editions if e.setting == setting}
        dates = sorted(by_date, key=lambda day: day or date.min)
        for day, next_day in zip(dates, [*dates[1:], None], strict=False):
            frame = by_date[day].with_columns(
                setting=pl.lit(setting.value, _SETTINGS),
                edition=pl.lit(day, pl.Date),
                start=pl.lit(day, pl.Date),
                end=pl.lit(next_day and next_day - _ONE_DAY, pl.Date),
            )
            if day and day == dates[0] and not frame["has_fixed_start"].any():
                frames.append(frame.with_columns(start=pl.lit(None, pl.Date), end=day - _ONE_DAY))
            frames.append(frame)
    return concat_tables(frames).drop("has_fixed_start")


def _merge_exclusions(editions: Sequence[Edition]) -> pl.DataFrame:
    """An exclusion ends at its reinstatement, or else when a later full list omits it.

    OIG drops reinstated providers from its full list. A file counts as a full list, and not as a
    supplement, if it repeats at least half of the exclusions that are open before it.
    """
    types: dict[tuple[str, date], str | None] = {}
    stated_ends: dict[tuple[str, date], date] = {}
    inferred_ends: dict[tuple[str, date], date] = {}
    for edition in sorted(editions, key=lambda e: e.effective_date or _LAST_DATE):
        open_keys = types.keys() - stated_ends.keys() - inferred_ends.keys()
        listed_keys = set()
        for code, start, end, label in edition.frame[
            "code", "start", "end", "exclusion_type"
        ].rows():
            types[code, start] = label or types.get((code, start))
            inferred_ends.pop((code, start), None)
            if end:
                stated_ends[code, start] = end
            else:
                listed_keys.add((code, start))
        if edition.effective_date and 2 * len(open_keys & listed_keys) >= len(open_keys):
            inferred_ends |= dict.fromkeys(
                open_keys - listed_keys, edition.effective_date - _ONE_DAY
            )
    ends = inferred_ends | stated_ends
    rows = [(*key, ends.get(key), label, CareSetting.ALL.value) for key, label in types.items()]
    schema = {"code": pl.String, "start": pl.Date, "end": pl.Date, "exclusion_type": pl.String}
    return pl.DataFrame(rows, schema | {"setting": pl.String}, orient="row")
