"""DuckDB and scikit-learn doing a scan's job on claim lines: the peer in `benchmarks.scan_lines`.

Usage: `python -m benchmarks.lines_peer LINES_CSV EDIT_DATABASE OUTPUT_PARQUET`. It finds
duplicates, prices against each code's median, the measures of providers and the hits of the edits,
and scores each line with a forest. It keeps no store, and writes no reasons or findings.
"""

import sys

import duckdb
import numpy as np
import pyarrow as pa
from joblib import parallel_config
from sklearn.ensemble import IsolationForest

from benchmarks.edits_sql import build_queries
from benchmarks.profiles_sql import MEASURE_TABLES

_READ_LINES = """
    CREATE TABLE claims AS FROM read_csv(?, types = {
        'FrequencyCode': 'VARCHAR', 'PlaceOfService': 'VARCHAR', 'OriginalClaimID': 'VARCHAR',
        'Modifier1': 'VARCHAR', 'Modifier2': 'VARCHAR'})"""
# The lines in force: paid, not a void, and not replaced or voided by a later claim.
_SELECT_IN_FORCE = """
    CREATE TABLE frame AS
    SELECT rowid AS line, MemberID, ProviderID, Specialty, ServiceDate, Procedure, Modifier1,
        Modifier2, Units, Paid
    FROM claims
    WHERE Status = 'paid' AND FrequencyCode <> '8'
        AND ClaimID NOT IN (SELECT OriginalClaimID FROM claims WHERE OriginalClaimID NOTNULL)"""
_DEFINE_EDIT_LINES = """
    CREATE VIEW lines AS
    SELECT line, Modifier1 AS modifier_0, Modifier2 AS modifier_1, MemberID AS member,
        ProviderID AS provider, ProviderID AS billing, ProviderID AS rendering, ServiceDate AS day,
        'practitioner' AS setting, Procedure AS code, Units AS units
    FROM frame"""
_FIND_DUPLICATES = """
    WITH firsts AS (
        SELECT MemberID, ProviderID, ServiceDate, Procedure, Paid, min(line) AS first_line
        FROM frame GROUP BY ALL HAVING count(*) > 1)
    SELECT line FROM frame JOIN firsts USING (MemberID, ProviderID, ServiceDate, Procedure, Paid)
    WHERE line > first_line"""
_COMPUTE_FEATURES = """
    WITH prices AS (SELECT Procedure, median(Paid / Units) AS price FROM frame GROUP BY ALL)
    SELECT coalesce(COLUMNS(*), 0)::FLOAT FROM (
        SELECT Paid / Units / nullif(price, 0) AS price_ratio, Units, Billed, Allowed, Paid,
            PaidDate - ServiceDate AS delay, dayofweek(ServiceDate) AS weekday
        FROM claims LEFT JOIN prices USING (Procedure) ORDER BY claims.rowid)"""


def main() -> None:
    lines_path, database_path, output_path = sys.argv[1:]
    connection = duckdb.connect()
    connection.execute(f"ATTACH '{database_path}' AS edits (READ_ONLY)")
    connection.execute("SET search_path = 'memory.main,edits.main'")
    connection.execute(_READ_LINES, [lines_path])
    connection.execute(_SELECT_IN_FORCE)
    connection.execute(_DEFINE_EDIT_LINES)
    features = connection.execute(_COMPUTE_FEATURES).fetchnumpy()
    matrix = np.column_stack(list(features.values()))
    with parallel_config("threading", n_jobs=-1):
        scores = -IsolationForest(random_state=0).fit(matrix).score_samples(matrix)
    results = {"score": scores, "price_ratio": matrix[:, 0]}
    for name, query in (build_queries(2) | {"duplicate": _FIND_DUPLICATES}).items():
        results[name] = np.zeros(len(scores), bool)
        results[name][connection.execute(query).fetchnumpy()["line"]] = True
    connection.register("results", pa.table(results))
    connection.sql("FROM claims POSITIONAL JOIN results").write_parquet(output_path)
    connection.execute("DROP VIEW lines; SET preserve_insertion_order = false")
    for name, query in MEASURE_TABLES.items():
        connection.execute(f"CREATE TEMP TABLE {name} AS {query}")
    connection.sql("FROM deviations ORDER BY z DESC LIMIT 10").show()


if __name__ == "__main__":
    main()
