"""The training loop: collect a rollout, and learn from it."""
