"""Measuring the detector: simulated claims, the replayed review loop and reports."""
