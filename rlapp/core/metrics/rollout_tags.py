"""The tags that sum up a stretch of rollouts, and how stretches join. Needs no TensorFlow."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

REWARD_MIN, REWARD_MAX = "rollout/reward_min", "rollout/reward_max"
AT_BOUNDS = "rollout/actions_at_bounds"
ENV_SECONDS = "time/env_seconds"
ENV_CHANGES = "env/changes"
# An episode is one of the first two, and `untrained` too if it began before the first update.
EPISODE_KINDS = ("terminated", "truncated", "untrained")

Row = Mapping[str, float]


class Returns(NamedTuple):
    """Of some episodes. The deviation divides by their number."""

    episodes: float = 0
    mean: float = 0.0
    std: float = 0.0

    @classmethod
    def pooled(cls, parts: Sequence["Returns"]) -> Self:
        if not (total := sum(part.episodes for part in parts)):
            return cls()
        mean = sum(part.episodes * part.mean for part in parts) / total
        spreads = (math.sqrt(n / total) * math.hypot(std, own - mean) for n, own, std in parts)
        return cls(total, mean, math.hypot(*spreads))

    @classmethod
    def logged(cls, rows: Sequence[Row], *kinds: str) -> Self:
        names = [_tags(kind) for kind in kinds]
        parts = [cls(*(row.get(tag, 0.0) for tag in tags)) for row in rows for tags in names]
        return cls.pooled([part for part in parts if part.episodes > 0])

    def tags(self, kind: str) -> dict[str, float]:
        return dict(zip(_tags(kind), self if self.episodes else (0,), strict=False))


def joined(rows: Sequence[Row], steps: Sequence[float]) -> dict[str, float]:
    """These tags over several stretches, each of so many `steps`."""
    found: dict[str, float] = {}
    for tag, join in ((REWARD_MIN, min), (REWARD_MAX, max), (ENV_SECONDS, math.fsum)):
        if values := [row[tag] for row in rows if tag in row]:
            found[tag] = join(values)
    shares = [(row[AT_BOUNDS], n) for row, n in zip(rows, steps, strict=True) if AT_BOUNDS in row]
    if total := sum(n for _, n in shares):
        found[AT_BOUNDS] = sum(share * n for share, n in shares) / total
    for kind in EPISODE_KINDS:
        if any(_tags(kind)[0] in row for row in rows):
            found |= Returns.logged(rows, kind).tags(kind)
    return found


def _tags(kind: str) -> tuple[str, ...]:
    return tuple(f"rollout/{kind}_{name}" for name in ("episodes", "rew_mean", "rew_std"))
