"""The signal for a service date that is years away from all others."""
