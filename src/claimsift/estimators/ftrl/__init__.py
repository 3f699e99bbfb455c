"""The factorization machine trained by FTRL (follow the regularized leader), and its maturity."""
