"""Signal sources: each computes statistics that are higher for more suspicious records."""
