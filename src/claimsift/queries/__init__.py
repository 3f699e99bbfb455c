"""Read models and queries for the review pages and commands; they run beside the writer."""
