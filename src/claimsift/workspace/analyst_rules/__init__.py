"""Backtesting, applying and listing the versions of the analysts' rules."""
