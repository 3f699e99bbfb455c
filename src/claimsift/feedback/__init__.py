"""Supervised models that learn from verdicts."""
