"""Signals from an entity's recent records: duplicates, stays, bursts and counterparts."""
