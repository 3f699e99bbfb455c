"""Column names, column roles and the claim schema, with their inference."""
