"""The Python front end of a workspace."""
