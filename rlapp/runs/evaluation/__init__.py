"""Plays a policy in its real environment: scores, opponents, the window and videos."""
