"""Signals from amounts and ratios compared within peer groups."""
