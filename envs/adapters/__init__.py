"""Gymnasium environments and vectors, PettingZoo games and JAX, as checked arrays."""
