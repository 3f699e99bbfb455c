"""Migrations of model states from format 1 to format 2: pure functions of the stored keys."""
