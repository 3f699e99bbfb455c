"""A detector and its store, kept consistent by a single writer."""
