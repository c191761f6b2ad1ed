"""One batched tree search, for a learned model or the real rules."""
