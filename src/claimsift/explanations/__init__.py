"""Structured reasons, and the templates that render them as text."""
