"""Profiles of providers and members, compared with their peers and with their own past."""

# Registers the sentences of findings.
from claimsift.profiles import templates as templates
