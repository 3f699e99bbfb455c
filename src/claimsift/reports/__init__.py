"""Charts and documents that both the command line and the server produce."""
