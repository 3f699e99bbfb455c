"""Reading verdicts and outcomes from the tables that reviewers fill in."""
