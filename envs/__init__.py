"""Environments: the Gymnasium adapter, its workers, and compiled environments."""
