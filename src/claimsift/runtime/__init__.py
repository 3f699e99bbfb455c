"""Kernel compilation, the thread pool, hashing and the hash table."""
