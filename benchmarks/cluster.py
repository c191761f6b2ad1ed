"""Two workers beside one, a core each: `python -m benchmarks.cluster`, on an idle Linux machine.

The all-reduce's cost is how much longer a gradient step takes in the cluster. It includes the wait
for the slower worker, and the update's leaving XLA.
"""

import functools
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import ONE_CORE, Run, finish, print_heading, print_row, start
from benchmarks.speed import EQUAL
from rlapp.runs.storage.metrics import read_metrics


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def run_workers(count: int, run_dir: Path) -> Run:
    cluster = {"worker": [free_address() for _ in range(count)]}
    cores, workers = sorted(os.sched_getaffinity(0)), []
    for index in range(count):
        tf_config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        workers.append(
            start(
                *("train", "lunarlander", "--run-dir", run_dir),
                settings=EQUAL | ONE_CORE | {"steps": 80_000 * count},
                env={"TF_CONFIG": json.dumps(tf_config)},
                stderr=subprocess.DEVNULL,
                preexec_fn=functools.partial(os.sched_setaffinity, 0, {cores[index]}),
            )
        )
    results = [finish(worker)[0] for worker in workers]
    assert len({result["weights_sha256"] for result in results}) == 1
    return Run(results[0], read_metrics(run_dir), results[0]["seconds"], 0)


def milliseconds_a_gradient_step(run: Run) -> float:
    steps = run.rows[-1]["train/n_updates"] - run.rows[0]["train/n_updates"]
    return 1000 * sum(row["time/update_seconds"] for row in run.rows[1:]) / steps


if __name__ == "__main__":
    print_heading("PPO LunarLander-v3, 16 envs a worker", "steps/s", "speed-up", "a gradient step")
    with tempfile.TemporaryDirectory() as folder:
        runs = {count: run_workers(count, Path(folder) / str(count)) for count in (1, 2)}
    for count, run in runs.items():
        speeds = (f"{run.speed():,.0f}", f"{run.speed() / runs[1].speed():.2f}x")
        print_row(f"{count} worker(s)", *speeds, f"{milliseconds_a_gradient_step(run):.2f} ms")
