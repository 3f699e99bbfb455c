"""Running the active rules and edits, and keeping their stored hits in step with the lines."""
