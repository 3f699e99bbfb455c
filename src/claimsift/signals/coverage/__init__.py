"""Service dates outside a member's coverage."""
