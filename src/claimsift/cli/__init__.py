"""The command line: thin front ends whose dependencies are imported lazily."""
