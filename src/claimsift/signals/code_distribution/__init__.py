"""Signals from a provider's distribution of procedure codes."""
