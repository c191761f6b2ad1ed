"""Playing episodes with a trained policy: scores, opponents, windows and videos."""
