"""Investigations: a frozen frame of paid claims, its sample, estimate and recoveries."""
