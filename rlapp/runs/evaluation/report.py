"""The result of an evaluation, and the statistics drawn from it."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlapp.errors import EnvError, UsageError
from rlapp.runs.evaluation.limits import ConstraintResult
from rlapp.runs.evaluation.statistics import confidence_interval

AGAINST = "eval/against/"  # Before an opponent's name, the tag of the win rate against it.
# Equal differences have an interval of no width. By the sign test, so many of them are not luck.
FEWEST_WITHOUT_SPREAD = 6
_OPTIONAL = ("success_rate", "wins", "draws", "losses", "dropped")
_NEEDS = {
    "success_rate": "an environment that reports `success` or `is_success` in its info",
    "win_rate": "a two-player game",
}


@dataclass(frozen=True, repr=False)
class EvalReport:
    """How a policy did. In a game, a return is the policy's rewards less its opponent's."""

    returns: list[float]
    lengths: list[int]
    mode: str  # "greedy" or "stochastic"
    capped: int  # episodes that were stopped at the cap on their length
    success_rate: float | None = None  # None if the environment never said
    wins: int | None = None  # These three are None outside two-player games.
    draws: int | None = None
    losses: int | None = None
    seeds: list[int] = field(default_factory=list)  # Each episode's, for `episode_seed`.
    env: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    info: dict[str, float] = field(default_factory=dict)  # By tag, such as `info_sum/cost`.
    dropped: int | None = None  # Episodes that failed and were replaced; None if none did.
    # With several agents: each one's mean return where the policy played it.
    agent_returns: dict[str, float] | None = None
    against: "Comparison | None" = None
    info_by_episode: dict[str, list[float | None]] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)  # The texts of the `constraints`.
    grid: list["EvalReport"] = field(default_factory=list)  # Under other `env_kwargs`.

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def std(self) -> float:
        """The sample standard deviation of the returns; 0 for one episode."""
        return float(np.std(self.returns, ddof=1)) if self.episodes > 1 else 0.0

    @property
    def ci95(self) -> list[float]:
        """Student's 95% interval of the mean, `[low, high]`."""
        return confidence_interval(self.returns)

    @property
    def info_ci95(self) -> dict[str, list[float]]:
        """Such an interval over episodes for each number of `info`."""
        known = {
            x: [y for y in self.info_by_episode.get(x, ()) if y is not None] for x in self.info
        }
        return {tag: confidence_interval(values) for tag, values in known.items() if values}

    @property
    def constraints(self) -> list[ConstraintResult]:
        return [
            ConstraintResult.of(x, self.info_by_episode, sum(self.lengths)) for x in self.limits
        ]

    @property
    def holds(self) -> bool:
        """Whether every value is within its limit."""
        return all(result.holds for result in self.constraints)

    @property
    def excess(self) -> float:
        """How far it is from keeping all constraints by more than luck: 0 if it does."""
        return sum(result.excess for result in self.constraints)

    @property
    def worst_in_grid(self) -> "EvalReport | None":
        """The furthest from keeping the constraints, or else that with the lowest return."""
        return min(self.grid, key=lambda x: (x.holds, -x.excess, x.mean), default=None)

    def __repr__(self) -> str:
        long = ("returns", "lengths", "seeds", "info_ci95", "grid")
        shown = {key: value for key, value in self.to_dict().items() if key not in long}
        shown |= {"against": self.against.verdict} if self.against else {}
        return f"EvalReport({', '.join(f'{key}={value!r}' for key, value in shown.items())})"

    def to_dict(self) -> dict[str, Any]:
        """What `rlapp eval --json` prints."""
        names = ("episodes", "returns", "lengths", "mean", "std", "ci95", "mode", "capped")
        values = {name: getattr(self, name) for name in (*names, *_OPTIONAL)}
        values |= {
            "agent_returns": self.agent_returns,
            "against": self.against and self.against.to_dict(),
            "info_ci95": self.info_ci95 or None,
            "constraints": list(map(dataclasses.asdict, self.constraints)) or None,
            "grid": [report.to_dict() for report in self.grid] or None,
        }
        values |= {"seeds": self.seeds, "env": self.env, "env_kwargs": self.env_kwargs}
        return {name: value for name, value in values.items() if value is not None} | self.info

    def metric(self, name: str) -> float:
        """One of the scores that `eval.metric` can name."""
        metrics = {
            "mean_return": self.mean,
            "median_return": float(np.median(self.returns)),
            "min_return": min(self.returns),
            "success_rate": self.success_rate,
            "win_rate": self._win_rate(),
            **self.info,
        }
        if name not in metrics:
            raise UsageError(f"There is no metric {name!r}. Choose from {', '.join(metrics)}.")
        value = metrics[name]
        if value is None:
            raise missing_metric(name)
        return value

    def scalars(self) -> dict[str, float]:
        """The TensorBoard tags of this evaluation."""
        scalars = {
            "mean_reward": self.mean,
            "std_reward": self.std,
            "mean_ep_length": float(np.mean(self.lengths)),
            "capped": self.capped,
            "win_rate": self._win_rate(),
            "excess": self.excess if self.limits else None,
            **{name: getattr(self, name) for name in _OPTIONAL},
            **{f"agent_return/{name}": x for name, x in (self.agent_returns or {}).items()},
            **self.info,
        }
        return {f"eval/{tag}": float(value) for tag, value in scalars.items() if value is not None}

    def _win_rate(self) -> float | None:
        if self.wins is None or self.draws is None:
            return None
        return (self.wins + self.draws / 2) / self.episodes


@dataclass(frozen=True)
class Comparison:
    """How a policy did beside another, in the same episodes."""

    policy: str  # The other's name.
    report: EvalReport  # The other's.
    differences: list[float] = field(repr=False)  # In each episode: our return less the other's.
    # The same for each number of `info` that both reported.
    info_differences: dict[str, list[float]] = field(default_factory=dict, repr=False)

    @classmethod
    def between(cls, own: EvalReport, other: EvalReport, name: str) -> "Comparison":
        """An episode that failed for either is left out."""

        def paired(ours: list[Any], theirs: list[Any]) -> list[float]:
            by_seed = dict(zip(other.seeds, theirs, strict=True))
            pairs = ((x, by_seed.get(seed)) for seed, x in zip(own.seeds, ours, strict=True))
            return [x - y for x, y in pairs if x is not None and y is not None]

        if not (differences := paired(own.returns, other.returns)):
            raise EnvError(f"No episode ended without a fault both for the policy and for {name}.")
        shared = (tag for tag in own.info if tag in other.info)
        info = {x: paired(own.info_by_episode[x], other.info_by_episode[x]) for x in shared}
        return cls(name, other, differences, {tag: x for tag, x in info.items() if x})

    @property
    def info(self) -> dict[str, dict[str, Any]]:
        """For each number of `info`: its `difference`, `ci95` and whether that is `significant`."""
        pairs = {
            k: Comparison(self.policy, self.report, x) for k, x in self.info_differences.items()
        }
        names = ("difference", "ci95", "significant")
        return {tag: {name: getattr(x, name) for name in names} for tag, x in pairs.items()}

    @property
    def difference(self) -> float:
        return float(np.mean(self.differences))

    @property
    def ci95(self) -> list[float]:
        """Student's 95% interval of the mean difference, `[low, high]`."""
        return confidence_interval(self.differences)

    @property
    def significant(self) -> bool:
        """Whether the difference is more than noise."""
        low, high = self.ci95
        return (low > 0 or high < 0) and not self._has_too_few

    @property
    def verdict(self) -> str:
        if not any(self.differences):
            return f"It scores the same as {self.policy} in every episode."
        if self._has_too_few:
            return (
                f"These episodes are too few to tell it from {self.policy}. "
                f"Play at least {FEWEST_WITHOUT_SPREAD}."
            )
        if not self.significant:
            return f"The difference from {self.policy} may be noise. More episodes would narrow it."
        side = "better" if self.difference > 0 else "worse"
        return f"It is {side} than {self.policy}, by more than noise."

    @property
    def _has_too_few(self) -> bool:
        return len(set(self.differences)) == 1 and len(self.differences) < FEWEST_WITHOUT_SPREAD

    def to_dict(self) -> dict[str, Any]:
        names = ("policy", "difference", "ci95", "significant", "verdict", "differences", "info")
        return {name: getattr(self, name) for name in names} | {"report": self.report.to_dict()}


def missing_metric(name: str) -> UsageError:
    return UsageError(f"eval.metric={name} needs {_NEEDS[name]}. Use eval.metric=mean_return.")
