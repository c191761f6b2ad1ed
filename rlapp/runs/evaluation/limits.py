"""Whether an evaluation keeps its constraints."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rlapp.configs.constraints import Constraint, parse_constraint
from rlapp.errors import UsageError, did_you_mean
from rlapp.runs.evaluation.statistics import confidence_interval

_UNKNOWN = 1e9  # The excess of a quantity that was never reported.


@dataclass(frozen=True)
class ConstraintResult:
    constraint: str
    value: float | None  # None if no episode reported it.
    ci95: list[float] | None
    holds: bool  # Whether the value is within the limit.
    is_rare: bool = False  # Whether events too rare to show in these episodes could break it.

    @classmethod
    def of(
        cls, text: str, values: Mapping[str, Sequence[float | None]], steps: int = 0
    ) -> "ConstraintResult":
        """`values` has those of each episode, by tag, and `steps` is their length in all."""
        limit = parse_constraint(text)
        silent = [0.0] if limit.kind == "info_sum" else []
        if not (known := [x for x in values.get(limit.tag, silent) if x is not None]):
            return cls(text, None, None, False)
        interval = confidence_interval(known)
        value = sum(interval) / 2
        room = limit.sign * (limit.limit - value)
        # What never came in n tries may still come at a rate of 3 / n: the rule of three.
        tries = steps if limit.kind == "info" else len(known)
        is_rare = len(known) == 1 or (set(known) in ({0.0}, {1.0}) and room * tries < 3)
        return cls(text, value, interval, room >= -_rounding(limit), is_rare)

    @property
    def excess(self) -> float:
        """How far its interval reaches past the limit, as a share of that. 0 if it does not."""
        if self.ci95 is None:
            return _UNKNOWN
        limit = parse_constraint(self.constraint)
        beyond = max(limit.sign * (end - limit.limit) for end in self.ci95)
        return beyond / (abs(limit.limit) or 1) if beyond > _rounding(limit) else 0.0

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "was not met: no episode reported it"
        if not self.holds:
            return "was not met"
        return "holds" if self.is_sure else "holds, but that may be luck"

    @property
    def is_sure(self) -> bool:
        return not (self.excess or self.is_rare)


def with_value(result: ConstraintResult) -> str:
    """To follow a sentence about it."""
    if result.ci95 is None:
        return ""
    low, high = result.ci95
    if low == high and result.is_rare:
        return f" (it is {result.value:,.4g}, but more episodes could show a rare event)"
    return f" (it is {result.value:,.4g}, with a 95% interval of {low:,.4g} to {high:,.4g})"


def checked_constraints(texts: str | Iterable[str]) -> list[str]:
    found = []
    for text in [texts] if isinstance(texts, str) else texts:
        try:
            found.append(parse_constraint(text).text)
        except ValueError as error:
            raise UsageError(f"The constraint {text!r} {error}.") from None
    return found


def joined(own: Iterable[str], given: list[str]) -> list[str]:
    """`given`, after those of `own` that it does not set anew."""
    replaced = {(x.tag, x.sign) for x in map(parse_constraint, given)}
    kept = (x.text for x in map(parse_constraint, own) if (x.tag, x.sign) not in replaced)
    return [*kept, *given]


def require_reported(limits: Iterable[Constraint], keys: Iterable[str], env: str) -> None:
    keys = sorted(keys)
    for limit in limits:
        if limit.key not in keys:
            hint = did_you_mean(limit.key, keys) or "Put it in the `info` of every step."
            raise UsageError(
                f"The constraint `{limit.text}` needs `{limit.key}`, and the numbers in the `info` "
                f"of {env} are: {', '.join(keys) or 'none'}. {hint}"
            )


def _rounding(limit: Constraint) -> float:
    return 1e-7 * abs(limit.limit)
