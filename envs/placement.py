"""How many workers pay for themselves."""

import math

_WORKER_SECONDS = 25e-6  # What each worker adds to a step of the batch.
_LEAST_GAIN = 150e-6  # Workers must save this much of a step to repay their start and memory.
_SLOW_SECONDS = 10e-3  # Beside a step this long, keeping all environments in workers is free.


def plan_processes(step_seconds: float, num_envs: int, cores: int) -> tuple[int, bool]:
    """The quickest number of workers, and whether this process steps a shard beside them."""

    def seconds(processes: int) -> float:
        return step_seconds * math.ceil(num_envs / processes) + _WORKER_SECONDS * (processes - 1)

    processes = min(range(1, min(cores, num_envs) + 1), key=seconds)
    if seconds(1) - seconds(processes) < _LEAST_GAIN:
        return 0, True
    if seconds(processes) > _SLOW_SECONDS:
        return processes, False
    return processes - 1, True
