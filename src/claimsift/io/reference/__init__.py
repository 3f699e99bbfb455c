"""The published layouts of reference tables, and how their editions combine."""
