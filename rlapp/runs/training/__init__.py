"""The training loop and the rules that steer it."""
