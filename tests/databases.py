"""Creating test databases, and choosing those that a test runs on."""

import uuid

import pytest

# For a test that makes no query of its own: another test runs the same queries on PostgreSQL.
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def create_postgres_database(postgres_socket, name=None, template="template1"):
    """Create or replace the database `name` as a copy of `template`, and return its URL."""
    import psycopg

    name = name or f"test_{uuid.uuid4().hex}"
    with psycopg.connect(
        host=postgres_socket, user="claimsift", dbname="postgres", autocommit=True
    ) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {name}")
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return f"postgresql://claimsift@/{name}?host={postgres_socket}"
