"""What a log alone says of a policy's return. Needs no TensorFlow."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

MOST_STRAYING, FEWEST_EPISODES = 0.2, 20  # For a verdict.
_NEIGHBOURS, _FOR_EACH_CHOICE, _QUERIES, _MOST_NUMBERS = 32, 8, 1000, 2**21
_USUAL = 0.95  # Of the log's own actions, the share that counts as covered.


@dataclass(frozen=True)
class LogEstimate:
    """A policy's mean episode return, from the first states of a log."""

    estimate: float
    ci95: list[float]  # Over the log's episodes and several fits. It cannot show a bias.
    logged: float  # The log's own mean return.
    difference_ci95: list[float]  # Of the estimate less that.
    strays: float  # The share of states in which it acts unlike the log in any like them.
    episodes: int
    pieces: int  # A very long episode counts as several.

    @property
    def verdict(self) -> str:
        low, high = self.difference_ci95
        if self.strays > MOST_STRAYING:
            return (
                f"The log cannot judge this policy: in {self.strays:.0%} of its states, the policy "
                "does what was not tried there."
            )
        if self.pieces < FEWEST_EPISODES:
            return f"The log is too short to judge by. That takes {FEWEST_EPISODES} episodes."
        if low <= 0 <= high:
            return "The difference from the log may be noise."
        side = "better" if low > 0 else "worse"
        return (
            f"By this estimate, it is {side} than what the log did. Try it before you rely on it."
        )

    def to_dict(self) -> dict[str, Any]:
        """What `rlapp eval --dataset --json` prints."""
        return asdict(self) | {"verdict": self.verdict}


def share_straying(
    states: np.ndarray,
    logged: np.ndarray,
    chosen: np.ndarray,
    episode: np.ndarray,
    choices: int = 0,
) -> float:
    """Of `[N, ...]` steps, whose actions are `choices` one-hot columns and then amounts.

    An action is compared with those taken in similar states of other episodes. It strays if none
    made its choice, or if few of the log's own amounts are as far from the nearest.
    """
    rng = np.random.default_rng(0)
    known = rng.permutation(len(states))[
        : max(_QUERIES, _MOST_NUMBERS // 16 // states.shape[1] * 4)
    ]
    others = states[known].astype(np.float32)
    others = (others - others.mean(axis=0)) / (others.std(axis=0) + 1e-6)
    count = min(max(_NEIGHBOURS, _FOR_EACH_CHOICE * choices), len(known) // 10 + 1)
    squares, gaps, is_untried = np.square(others).sum(axis=1), [], []
    for place, step in enumerate(known[:_QUERIES]):
        distance = np.where(
            episode[known] == episode[step], np.inf, squares - 2 * others @ others[place]
        )
        tried = logged[known[np.argpartition(distance, count - 1)[:count]]]
        is_untried.append((chosen[step] > tried.max(axis=0))[:choices].any())
        apart = [(tried - x[step])[:, choices:] for x in (logged, chosen)]
        gaps.append([np.linalg.norm(x, axis=1).min() for x in apart])
    own, policys = np.transpose(gaps)
    return float(np.mean((policys > np.quantile(own, _USUAL) + 0.02) | is_untried))
