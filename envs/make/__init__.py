"""From an environment's name and settings to an instance."""
