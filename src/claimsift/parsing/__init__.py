"""Conversion between cell text and numbers, dates, labels and code hashes."""
