"""Environments that step several streams in one call: vectors, and teams of agents."""
