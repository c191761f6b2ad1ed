"""Speed beside the peers, and scores of the presets."""
