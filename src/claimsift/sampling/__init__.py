"""Random samples of paid claims, and the overpayment that a reviewed sample implies."""
