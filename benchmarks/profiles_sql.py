"""The measures of provider profiles in DuckDB SQL: the peer in `benchmarks.profiles`.

It computes the measures with peer medians and MADs. Unlike claimsift, it runs no statistical
tests, finds no change dates or groups, builds no findings and does not profile members.
"""

import duckdb
lazy import polars as pl

# Each statement materializes one table, and may read those before it. Integer keys, as claimsift
# uses too, make the later joins and aggregates cheaper than text would.
MEASURE_TABLES = {
    "providers": """
        SELECT ProviderID, any_value(Specialty) AS specialty, row_number() OVER ()::INT AS provider
        FROM frame GROUP BY ProviderID""",
    "members": "SELECT MemberID, row_number() OVER ()::INT AS member FROM frame GROUP BY MemberID",
    "codes": """
        SELECT Procedure, row_number() OVER (ORDER BY Procedure)::INT AS code,
            left(Procedure, 4) AS family,
            rank() OVER (PARTITION BY left(Procedure, 4) ORDER BY avg(Paid / Units)) AS level
        FROM frame GROUP BY Procedure""",
    "lines": """
        SELECT provider, member, code, ServiceDate AS day, month(ServiceDate)::TINYINT AS month,
            Modifier1, Modifier2, Units AS units, Paid AS paid,
            (provider::BIGINT << 40) + (member::BIGINT << 10) + dayofyear(ServiceDate) AS visit
        FROM frame JOIN providers USING (ProviderID) JOIN members USING (MemberID)
            JOIN codes USING (Procedure)""",
    "visits": """
        SELECT provider, member, day, month, sum(units) AS units, sum(paid) AS paid
        FROM lines GROUP BY ALL""",
    "months": """
        SELECT provider, month, count(*) AS visits, sum(paid) AS paid FROM visits GROUP BY ALL""",
    "visit_codes": "SELECT DISTINCT visit, provider, month, code FROM lines",
    "monthly_counts": """
        SELECT 'code' AS kind, provider, month, code::VARCHAR AS item, n
        FROM (SELECT provider, month, code, count(*) AS n FROM visit_codes GROUP BY ALL)
        UNION ALL
        SELECT 'pair', provider, month, first_code || '+' || second_code, n FROM (
            SELECT a.provider, a.month, a.code AS first_code, b.code AS second_code, count(*) AS n
            FROM visit_codes a JOIN visit_codes b ON a.visit = b.visit AND a.code < b.code
            GROUP BY ALL)
        UNION ALL
        SELECT 'modifier', provider, month, modifier, count(*) FROM (
            SELECT visit, provider, month, Modifier1 AS modifier FROM lines WHERE modifier NOTNULL
            UNION
            SELECT visit, provider, month, Modifier2 AS modifier FROM lines WHERE modifier NOTNULL)
        GROUP BY ALL""",
    "monthly_shares": """
        SELECT kind, item, provider, month, n / months.visits AS share
        FROM monthly_counts JOIN months USING (provider, month)""",
    # A provider without an item has a share of 0, which counts towards its peers' median.
    "shares": """
        WITH counts AS (SELECT kind, item, provider, sum(n) AS n FROM monthly_counts GROUP BY ALL),
        items AS (
            SELECT DISTINCT kind, item, specialty FROM counts JOIN providers USING (provider)),
        totals AS (SELECT provider, sum(visits) AS visits FROM months GROUP BY ALL)
        SELECT kind || ' ' || item AS measure, provider, coalesce(n, 0) / visits AS value
        FROM items JOIN providers USING (specialty) JOIN totals USING (provider)
            LEFT JOIN counts USING (kind, item, provider)""",
    "monthly_code_totals": """
        SELECT provider, month, code, count(*) AS n, sum(units) AS units, sum(paid) AS paid
        FROM lines GROUP BY ALL""",
    "days": "SELECT provider, day, count(*) AS visits, sum(paid) AS paid FROM visits GROUP BY ALL",
    "means": """
        SELECT 'level ' || family AS measure, provider, sum(level * n) / sum(n) AS value
        FROM monthly_code_totals JOIN codes USING (code) GROUP BY family, provider
        UNION ALL
        SELECT name || ' ' || code, provider, value FROM (UNPIVOT (
            SELECT provider, code, sum(units) / sum(n) AS units_per_line,
                sum(paid) / sum(n) AS paid_per_line
            FROM monthly_code_totals GROUP BY ALL) ON units_per_line, paid_per_line)
        UNION ALL
        SELECT name, provider, value FROM (UNPIVOT (
            SELECT provider, sum(units) / sum(n) AS units_per_visit,
                sum(paid) / sum(n) AS paid_per_visit, avg(n) AS visits_per_member,
                avg(units) AS units_per_member, avg(paid) AS paid_per_member
            FROM (SELECT provider, member, count(*) AS n, sum(units) AS units, sum(paid) AS paid
                FROM visits GROUP BY ALL)
            GROUP BY provider) ON COLUMNS(* EXCLUDE provider))
        UNION ALL
        SELECT 'busiest day', provider, max(visits) FROM days GROUP BY provider
        UNION ALL
        SELECT 'growth', provider, regr_slope(ln(1 + paid), month) FROM months GROUP BY provider""",
    "deviations": """
        WITH measures AS (
            SELECT measure, provider, specialty, value
            FROM (FROM shares UNION ALL FROM means) JOIN providers USING (provider)
            WHERE isfinite(value)),
        peers AS (
            SELECT measure, specialty, median(value) AS peer_median, mad(value) AS peer_mad
            FROM measures GROUP BY ALL)
        SELECT *, (value - peer_median) / nullif(1.4826 * peer_mad, 0) AS z
        FROM measures JOIN peers USING (measure, specialty)""",
    "shared_members": """
        SELECT a.provider, b.provider AS partner, count(DISTINCT a.member) AS members
        FROM visits a JOIN visits b
            ON a.member = b.member AND a.provider < b.provider AND abs(a.day - b.day) <= 14
        GROUP BY ALL""",
}


def compute_measures(frame: pl.DataFrame) -> dict[str, int]:
    """Compute the measures of one year of simulated lines, and return each table's row count."""
    with duckdb.connect() as connection:
        connection.execute("SET preserve_insertion_order = false")
        connection.register("frame", frame.to_arrow())
        return {
            name: connection.execute(f"CREATE TEMP TABLE {name} AS {query}").fetchone()[0]
            for name, query in MEASURE_TABLES.items()
        }
