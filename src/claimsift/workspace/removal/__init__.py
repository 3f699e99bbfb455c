"""Deleting stored records, by erasure or by retention, with every copy of their values."""
