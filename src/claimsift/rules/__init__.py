"""Analysts' rules and the edits of reference tables, as checks of claim lines."""

# Register the sentences of hits and of their groups.
from claimsift.rules import edits as edits
from claimsift.rules import hit_groups as hit_groups
