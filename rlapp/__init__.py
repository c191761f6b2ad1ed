"""Reinforcement learning at compiled speed, on any Gymnasium environment."""

__version__ = "0.1.0"
