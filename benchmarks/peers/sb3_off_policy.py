"""Trains SAC or DQN in Stable-Baselines3 or SBX. Takes and prints JSON."""

import importlib
import json
import sys

import torch
from stable_baselines3.common.env_util import make_vec_env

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
    print(json.dumps({"steps": model.learn(job["steps"]).num_timesteps}))
