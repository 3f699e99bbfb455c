"""Signals from single columns: extreme values, date order and missing values."""
