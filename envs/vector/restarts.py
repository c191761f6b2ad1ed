"""How many more faults a run goes on after."""

import logging

from rlapp.envs.faults import briefly

logger = logging.getLogger(__name__)


class Restarts:
    def __init__(self, allowed: int = 0) -> None:
        self.allowed = allowed
        self.count = 0

    def spend(self, cause: str) -> bool:
        """Whether to make a new instance after this fault."""
        if self.count >= self.allowed:
            return False
        self.count += 1
        logger.warning(
            "Going on with a new instance (restart %d of %d), as %s",
            *(self.count, self.allowed, briefly(cause)),
        )
        return True
