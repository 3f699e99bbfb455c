"""The four edits in SQL that both DuckDB and SQLite run, and invented tables for them.

The queries read the tables that `build_edit_checks` takes, and `lines` from `build_sql_lines`.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
lazy import polars as pl

lazy from claimsift.schema.claim_schema import ClaimSchema

ANATOMIC_MODIFIERS = [
    *(f"E{digit}" for digit in "1234"),
    *(f"{limb}{digit}" for limb in "FT" for digit in "A123456789"),
    *("LT", "RT", "LC", "LD", "RC", "LM", "RI"),
]
DISTINCT_MODIFIERS = ["58", "59", "78", "79", "XE", "XP", "XS", "XU"]
BYPASS_MODIFIERS = [*ANATOMIC_MODIFIERS, *DISTINCT_MODIFIERS, "24", "25", "27", "57", "91"]
PART_COUNT, THINNING_FACTOR = 4, 8
_IN_EFFECT = 'day BETWEEN t.start AND coalesce(t."end", day)'


def build_queries(modifier_count: int) -> dict[str, str]:
    """Return, by kind, the query for the `line` numbers of the hits."""
    columns = [f"modifier_{n}" for n in range(modifier_count)]

    def build_test(modifiers: list[str]) -> str:
        return " OR ".join(f"coalesce({name} IN {tuple(modifiers)}, false)" for name in columns)

    bits = " ".join(f"WHEN '{code}' THEN {1 << n}" for n, code in enumerate(ANATOMIC_MODIFIERS))
    sites = " | ".join(
        f"CASE WHEN {name} IS NULL THEN 0 ELSE CASE {name} {bits} ELSE 0 END END"
        for name in columns
    )
    return {
        "ptp": f"""
            WITH marked AS MATERIALIZED (
                SELECT line, member, provider, day, setting, code, {sites} AS sites,
                    {build_test(BYPASS_MODIFIERS)} AS bypass,
                    {build_test(DISTINCT_MODIFIERS)} AS is_distinct
                FROM lines),
            pairs AS MATERIALIZED (
                SELECT b.line, day, setting, a.code, b.code AS second_code,
                    CASE WHEN a.sites = b.sites AND a.sites > 0 THEN a.is_distinct OR b.is_distinct
                    ELSE a.bypass OR b.bypass END AS bypass
                FROM marked a JOIN marked b USING (member, provider, day, setting)
                WHERE a.code <> b.code)
            SELECT DISTINCT line FROM pairs JOIN ptp t USING (setting, code, second_code)
            WHERE {_IN_EFFECT} AND (indicator = 0 OR NOT bypass)""",
        "mue": f"""
            WITH limited AS MATERIALIZED (
                SELECT line, member, provider, day, setting, code, indicator, "limit",
                    coalesce(units, 1) AS units
                FROM lines JOIN mue t USING (setting, code) WHERE {_IN_EFFECT}),
            totals AS (
                SELECT member, provider, day, setting, code, sum(units) AS total FROM limited
                WHERE indicator > 1 GROUP BY member, provider, day, setting, code)
            SELECT line FROM limited LEFT JOIN totals USING (member, provider, day, setting, code)
            WHERE coalesce(total, units) > "limit" """,
        "add-on": f"""
            WITH needs AS MATERIALIZED (
                SELECT line, member, provider, day, l.setting, second_code, indicator
                FROM lines l JOIN add_on t USING (code)
                WHERE {_IN_EFFECT} AND member IS NOT NULL AND provider IS NOT NULL)
            SELECT n.line FROM needs n LEFT JOIN lines p
                ON p.member = n.member AND p.provider = n.provider AND p.day = n.day
                AND p.code = n.second_code
            GROUP BY n.line HAVING count(p.line) = 0 AND max(indicator) = 1""",
        "exclusions": f"""
            SELECT line FROM lines JOIN exclusions t ON t.code = billing WHERE {_IN_EFFECT}
            UNION
            SELECT line FROM lines JOIN exclusions t ON t.code = rendering WHERE {_IN_EFFECT}""",
    }


def build_sql_lines(lines: pl.DataFrame, schema: ClaimSchema) -> pl.DataFrame:
    rendering = schema.rendering_provider or schema.provider
    setting = pl.lit("practitioner")
    if "claim_type" in lines:
        setting = pl.when(claim_type="institutional").then(pl.lit("hospital")).otherwise(setting)
    return lines.select(
        *(pl.col(name).alias(f"modifier_{n}") for n, name in enumerate(schema.modifiers)),
        line=pl.int_range(pl.len()),
        member=schema.member,
        provider=pl.coalesce(schema.provider, rendering, schema.claim),
        billing=schema.provider,
        rendering=rendering,
        day=pl.col(schema.start_date).cast(pl.Date),
        setting=setting,
        code=schema.procedure,
        units=schema.units,
    )


def invent_tables(lines: pl.DataFrame, pair_count: int, seed: int) -> dict[str, pl.DataFrame]:
    """Return random tables about the codes, providers and dates of `build_sql_lines`' result.

    Further codes fill the pair table up to about `pair_count` rows.
    """
    rng = np.random.default_rng(seed)
    codes = lines["code"].drop_nulls().unique().sort()
    filler_count = max(0, round((pair_count * 25) ** 0.5) - len(codes))
    all_codes = pl.concat([codes, pl.Series([f"Z{n:04}" for n in range(filler_count)], dtype=str)])
    first_day, last_day = lines["day"].min(), lines["day"].max()

    def sample_texts(values: pl.Series | list[str], count: int) -> pl.Series:
        return pl.Series(values).gather(rng.integers(len(values), size=count))

    def add_dates(table: pl.DataFrame) -> pl.DataFrame:
        """Start a quarter of the rows within the lines' dates, and end another quarter there."""
        offsets = rng.integers((last_day - first_day).days + 1, size=len(table))
        days = pl.Series(np.datetime64(first_day) + offsets)
        choices = pl.Series(rng.integers(4, size=len(table)))
        return table.with_columns(
            start=pl.when(choices == 0).then(days).otherwise(date(1996, 1, 1)),
            end=pl.when(choices == 1).then(days),
        )

    def sample_pairs(values: pl.Series, count: int) -> pl.DataFrame:
        pairs = pl.DataFrame({n: sample_texts(values, count) for n in ("code", "second_code")})
        return pairs.filter(pl.col("code") != pl.col("second_code"))

    dense_pairs = sample_pairs(codes, min(pair_count, len(codes) ** 2 // 8))
    pairs = pl.concat([dense_pairs, sample_pairs(all_codes, round(1.02 * pair_count))])
    pairs = pairs.unique(maintain_order=True).head(pair_count).sort(pl.all())
    middle = first_day + (last_day - first_day) // 2
    limits = [
        pl.DataFrame({"code": all_codes}).with_columns(
            limit=rng.choice([0, 1, 2, 4, 40], len(all_codes), p=[0.04, 0.3, 0.3, 0.2, 0.16]),
            indicator=rng.integers(1, 4, len(all_codes)),
            rationale=pl.lit("Invented"),
            setting=pl.lit(setting),
            start=pl.lit(start),
            end=pl.lit(end, pl.Date),
        )
        for setting in ("practitioner", "hospital")
        for start, end in [(first_day + timedelta(1), middle), (middle + timedelta(1), None)]
    ]
    add_on_count = max(8, len(codes) // 20)
    add_ons = sample_pairs(codes, 3 * add_on_count).with_columns(
        code=pl.col("code").gather(pl.int_range(pl.len()) % add_on_count),
        indicator=pl.when(pl.int_range(pl.len()) == 0).then(3).otherwise(1),
    )
    providers = pl.concat([lines["billing"], lines["rendering"]]).drop_nulls().unique().sort()
    excluded = sample_texts(providers, max(3, len(providers) // 100)).unique(maintain_order=True)
    everywhere = pl.lit("all").alias("setting")
    return {
        "ptp": add_dates(pairs).with_columns(
            indicator=rng.integers(2, size=len(pairs)),
            rationale=pl.lit("Invented"),
            setting=pl.lit("practitioner"),
        ),
        "mue": pl.concat(limits),
        "add-on": add_dates(add_ons).with_columns(everywhere),
        "exclusions": add_dates(pl.DataFrame({"code": excluded})).with_columns(
            everywhere, exclusion_type=pl.lit("1128a1")
        ),
    }


def thin_table(table: pl.DataFrame, billed_codes: pl.Series) -> pl.DataFrame:
    """Drop most rows about `billed_codes`, which would otherwise hit many of the lines."""
    is_billed = pl.all_horizontal(pl.col("^.*code$").is_in(billed_codes.unique().implode()))
    return table.filter(~is_billed | (is_billed.cum_sum() % THINNING_FACTOR == 0))


def write_pair_files(pairs: pl.DataFrame, directory: Path) -> list[Path]:
    """Write `pairs` in CMS's layout, as the parts of one edition."""
    rows = pairs.select(
        pl.col("code").alias("Column 1"),
        pl.col("second_code").alias("Column 2"),
        pl.lit(None).alias("*=in existence"),
        Effective=pl.col("start").dt.strftime("%Y%m%d"),
        Deletion=pl.col("end").dt.strftime("%Y%m%d").fill_null("*"),
        Modifier="indicator",
        Rationale=pl.lit("An invented rationale of the usual length"),
    )
    paths = [directory / f"ccipra-v323r0-f{part}.txt" for part in range(PART_COUNT)]
    for path, part in zip(paths, rows.iter_slices(len(rows) // PART_COUNT + 1), strict=True):
        part.write_csv(path, separator="\t", line_terminator="\r\n")
    return paths
