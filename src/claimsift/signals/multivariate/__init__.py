"""The signal for an unusual combination of numeric features."""
