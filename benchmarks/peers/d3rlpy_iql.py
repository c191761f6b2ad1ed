"""Trains d3rlpy's IQL on the arrays of a log, and scores it. Takes and prints JSON."""

import json
import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch


def play(env, agent, seed):
    (observation, _), total, ended = env.reset(seed=seed), 0.0, False
    while not ended:
        observation, reward, *ends, _ = env.step(agent.predict(observation[None])[0])
        total, ended = total + reward, any(ends)
    return total


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    d3rlpy.seed(job["seed"])
    data = d3rlpy.dataset.MDPDataset(**np.load(job["arrays"]))
    agent = d3rlpy.algos.IQLConfig(  # Its defaults are those of the paper.
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create("cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    tenth = job["steps"] // 10
    times = [time.perf_counter() for _ in agent.fitter(data, job["steps"], tenth, **quiet)]
    env = gymnasium.make(job["env"])
    score = np.mean([play(env, agent, seed) for seed in job["episodes"]])
    print(json.dumps({"rate": 8 * tenth / (times[-1] - times[1]), "score": score}))
