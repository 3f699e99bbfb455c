"""A simulated year of professional claim lines, with schemes that belong to providers."""
