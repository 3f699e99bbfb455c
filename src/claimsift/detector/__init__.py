"""Signals become a score, a flag and reasons."""
