"""Alembic's scripts. They run only when a stored schema is older than the code."""
