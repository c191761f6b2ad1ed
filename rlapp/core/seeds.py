"""Seeds for separate purposes. Needs no TensorFlow."""

import hashlib


def derive_seed(seed: int, purpose: str, bits: int = 60) -> int:
    """A seed that shares nothing with those of other purposes, or of adjacent seeds."""
    digest = hashlib.sha256(f"{seed}/{purpose}".encode()).digest()
    return int.from_bytes(digest[:8]) >> (64 - bits)
