"""Gradient steps a second of SAC or DQN in Stable-Baselines3 or SBX. Takes and prints JSON."""

import importlib
import json
import sys
import time

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

WARM = 1500  # Steps that are not timed: the first thousand fill the replay, and then JAX compiles.


class Clock(BaseCallback):
    first = None

    def _on_rollout_start(self):
        self.last = (self.num_timesteps, time.perf_counter())
        if self.first is None and self.num_timesteps >= WARM:
            self.first = self.last

    def _on_step(self):
        return True


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    model = getattr(importlib.import_module(job["library"]), job["agent"].upper())(
        "MlpPolicy",
        make_vec_env(job["env"], job["envs"]),
        batch_size=256,
        learning_starts=1000,
        train_freq=job["rollout_steps"],
        gradient_steps=job["envs"] * job["rollout_steps"],
        policy_kwargs={"net_arch": [256, 256]},
        device="cpu",
    )
    model.learn(job["steps"], callback=(clock := Clock()))
    steps, seconds = (last - first for first, last in zip(clock.first, clock.last, strict=True))
    print(json.dumps({"steps_per_second": steps / seconds}))
