"""Signals from rare codes and rare pairs of codes."""
