"""Sends a run to MLflow or Weights & Biases."""
