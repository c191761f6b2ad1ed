"""The buffer, and the ways of reading from it."""
