"""Runs an agent's `act` on NumPy arrays, with LiteRT or with TensorFlow."""
