"""The engine that takes gradient steps."""
