"""SQL tables, migrations and queries."""
