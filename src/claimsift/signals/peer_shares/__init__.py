"""Signals from a provider's share of a procedure or modifier, against its peers' share."""
