"""Environments written as TensorFlow ops, so that a whole rollout is one XLA program."""
