"""Rebuilding a workspace's detector, results and open cases from its stored records."""

from claimsift.workspace.refit.rebuild import RefitResult, refit_workspace

__all__ = ["RefitResult", "refit_workspace"]
