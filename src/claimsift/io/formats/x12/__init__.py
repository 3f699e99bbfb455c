"""X12 5010: claims (837P, 837I) and remittance advice (835)."""
