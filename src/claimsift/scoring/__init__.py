"""Aggregation of signals into a calibrated score, and the flagging threshold."""
