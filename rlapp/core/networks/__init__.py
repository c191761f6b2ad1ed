"""Layers, encoders, normalisers and distributions over actions."""
