"""Spaces as flat arrays, their checks and their stored form. Needs no TensorFlow."""
