"""Reads text as hashed words (Weinberger et al., 2009), which need no vocabulary."""

import functools
import itertools
import re
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from rlapp.spaces.nested import with_parts

BUCKETS = 256  # Stored policies rely on this, and on the hash.


class Words(spaces.MultiBinary):
    """Stands for a space of text. Each word, and each pair of neighbours, sets one bit."""

    def __init__(self) -> None:
        super().__init__(BUCKETS)

    def __repr__(self) -> str:
        return "Text"


def hashed(value: Any) -> Any:
    """The bits of a text, or of each in a batch. Anything else is passed on, to be checked."""
    if isinstance(value, str):
        return _bits(value)
    is_batch = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    if is_batch and len(value) and all(isinstance(text, str) for text in value):
        return np.array(list(map(_bits, value)))
    return value


def with_words(space: Any) -> Any:
    """`Words` in place of each space of strings."""
    return with_parts(space, lambda _, x: Words() if _kind_of(x) == "U" else x)


def _kind_of(space: Any) -> str:
    return getattr(getattr(space, "dtype", None), "kind", "")


@functools.lru_cache(maxsize=1024)
def _bits(text: str) -> np.ndarray:
    words = re.findall(r"\w+|[^\w\s]", text.casefold())
    bits = np.zeros(BUCKETS, np.uint8)
    for term in (*words, *map(" ".join, itertools.pairwise(words))):
        bits[zlib.crc32(term.encode(errors="surrogatepass")) % BUCKETS] = 1
    bits.flags.writeable = False
    return bits
