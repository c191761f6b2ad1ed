"""Stable-Baselines3's PPO. Takes a job as JSON, and prints its result as JSON."""

import json
import sys
import time

import torch
from gymnasium.wrappers import FlattenObservation
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack


class StopWhen(BaseCallback):
    def __init__(self, is_done):
        super().__init__()
        self.is_done = is_done

    def _on_step(self):
        return not self.is_done(self.num_timesteps)


def score(model, env_id, episodes, cap=None, wrapper=None):
    kwargs = {"max_episode_steps": cap}
    env = make_vec_env(env_id, 10, seed=0, wrapper_class=wrapper, env_kwargs=kwargs)
    return float(evaluate_policy(model, env, episodes)[0])


def speed(job):
    vector = SubprocVecEnv if job["subprocesses"] else DummyVecEnv
    pixels = job["env"].startswith("ALE/")
    if pixels:
        kwargs = {"frameskip": 1, "repeat_action_probability": 0.0}
        env = make_atari_env(
            f"ale_py:{job['env']}", job["envs"], env_kwargs=kwargs, vec_env_cls=vector
        )
        env = VecFrameStack(env, 4)
    else:
        env = make_vec_env(job["env"], job["envs"], vec_env_cls=vector)
    policy = "CnnPolicy" if pixels else "MlpPolicy"
    model = PPO(policy, env, n_steps=128, n_epochs=4, batch_size=job["envs"] * 32, device="cpu")
    model.learn(1)
    started = time.perf_counter()
    model.learn(job["steps"], reset_num_timesteps=False)
    return {"rate": job["steps"] / (time.perf_counter() - started)}


def tuned_cartpole(job):
    """The settings of rl-baselines3-zoo."""
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 8),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        learning_rate=lambda remaining: 1e-3 * remaining,
        clip_range=lambda remaining: 0.2 * remaining,
        seed=0,
        device="cpu",
    )

    def is_solved(steps):
        return steps % 2048 == 0 and score(model, "CartPole-v1", 10) >= 475

    model.learn(100_000, callback=StopWhen(is_solved))
    model.save(job["save"])
    return {"steps": model.num_timesteps}


def defaults(job):
    # It takes no Tuple space without a wrapper.
    wrapper = FlattenObservation if job["env"].startswith("Blackjack") else None
    env = make_vec_env(job["env"], 1, wrapper_class=wrapper)
    model = PPO("MlpPolicy", env, seed=job["seed"], device="cpu").learn(job["steps"])
    return {"score": score(model, job["env"], job["episodes"], job["cap"], wrapper)}


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    torch.set_num_threads(job["threads"])
    jobs = {function.__name__: function for function in (speed, tuned_cartpole, defaults)}
    print(json.dumps(jobs[job["job"]](job)))
