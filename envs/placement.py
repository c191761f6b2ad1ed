"""How many workers pay for themselves."""

import math
from typing import NamedTuple

_WORKER_SECONDS = 50e-6  # What each worker adds to a meeting with the trainer.
_LEAST_GAIN = 150e-6  # What workers must save between two meetings,
_LEAST_GAIN_IN_ALL = 0.25  # and over the run, to repay their start and their memory.
_SLOW_SECONDS = 10e-3  # Beside a step this long, keeping all environments in workers is free.


class Placement(NamedTuple):
    workers: int
    local: bool  # Whether this process is an actor too.
    is_optional: bool = False  # Whether this process may take over if workers fail to start.
    may_spin: bool = False  # Whether each process has a core, on which it may wait busily.


def plan_processes(
    step_seconds: float, count: int, cores: int, steps_apart: int = 1, steps: float = math.inf
) -> Placement:
    """The quickest way for `count` instances to take `steps` each.

    Workers meet the trainer once in `steps_apart`.
    """

    def seconds(processes: int) -> float:
        stepping = step_seconds * math.ceil(count / processes)
        return stepping + _WORKER_SECONDS * (processes - 1) / steps_apart

    processes = min(range(1, min(cores, count) + 1), key=seconds)
    gain = seconds(1) - seconds(processes)
    if gain * steps_apart < _LEAST_GAIN or gain * steps < _LEAST_GAIN_IN_ALL:
        return Placement(0, True)
    local = seconds(processes) <= _SLOW_SECONDS
    return Placement(processes - local, local, True, processes - local < cores)
