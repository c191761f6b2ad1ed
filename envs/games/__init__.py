"""The built-in games as Gymnasium environments."""
