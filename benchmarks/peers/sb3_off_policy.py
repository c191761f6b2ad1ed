"""Trains SAC or DQN in Stable-Baselines3 or SBX. Takes and prints JSON."""

import importlib
import json
import sys
import time

import torch
from stable_baselines3.common.env_util import make_vec_env

if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    model = getattr(importlib.import_module(job["library"]), job["agent"].upper())(
        "MlpPolicy",
        make_vec_env(job["env"], 4),
        batch_size=256,
        learning_starts=1000,
        train_freq=8,
        gradient_steps=32,
        policy_kwargs={"net_arch": [256, 256]},
        device="cpu",
    )
    model.learn(1088)  # It has then compiled its update.
    started = time.perf_counter()
    model.learn(job["steps"], reset_num_timesteps=False)
    print(json.dumps({"rate": job["steps"] / (time.perf_counter() - started)}))
