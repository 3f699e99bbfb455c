"""Kernel broad learning systems and their boosted ensemble."""
