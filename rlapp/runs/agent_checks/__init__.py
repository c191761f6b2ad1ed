"""The checks that every agent must pass: `rlapp check-agent`."""
