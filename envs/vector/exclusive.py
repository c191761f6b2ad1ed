"""Keeps the rlapp processes of one machine from opening an exclusive environment together."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock, Timeout

from rlapp.errors import UsageError

logger = logging.getLogger(__name__)

_held: set[str] = set()  # By this process, which would wait for itself for ever.


@contextlib.contextmanager
def hold_exclusively(env: str, env_kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Other arguments may mean another robot, so they get another lock."""
    key = hashlib.sha256(repr((env, sorted(env_kwargs.items()))).encode()).hexdigest()[:16]
    if key in _held:
        raise UsageError(
            f"{env} is exclusive, and this program is using it. In a callback, evaluate "
            "`run.policy`, which takes turns with training."
        )
    folder = Path(platformdirs.user_cache_dir("rlapp"), "exclusive")
    lock = FileLock(folder / f"{key}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.warning("%s is exclusive, and another rlapp process has it. Waiting for that.", env)
        lock.acquire()
    except OSError as error:
        logger.warning("Other rlapp processes cannot be kept from %s: %s", env, error)
    _held.add(key)
    try:
        yield
    finally:
        _held.discard(key)
        lock.release()
