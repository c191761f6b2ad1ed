"""Run folders with made-up logs."""

import json

import numpy as np
from gymnasium import spaces

from rlapp.configs.loader import resolve, to_toml
from rlapp.runs.storage.checkpoints import write_checkpoint
from rlapp.spaces.description import EnvDescription
from tests.runs.storage.samples import snapshot

STEPS, ROWS = 100_000, 50
LEVERS = spaces.Box(-1, 1, (1,), np.float32)


def learns(x):
    """From 20 to 200, in the first half of the run."""
    return 20 + 180 * min(2 * x, 1)


def flat(x):
    return 20


def falls(x):
    return 200 - 300 * abs(x - 0.5)


def rises(x):
    return 20 + 180 * x


def write_run(
    folder,
    score=learns,
    tags=None,
    settings=None,
    status="completed",
    rows=ROWS,
    actions=None,
    players=1,
):
    """`score` and each value of `tags` may be a function of the share of the run that is done.

    A tag that is None is left out. Each row has 50 episodes, and every fifth an evaluation.
    """
    env = "Pendulum-v1" if actions == LEVERS else "CartPole-v1"
    config = resolve(env, overrides={"steps": STEPS, "eval.episodes": 20, **(settings or {})})
    (folder / "checkpoints").mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(config))
    lines = []
    for number in range(1, rows + 1):
        x = number / ROWS
        row = {
            "step": STEPS * number // ROWS,
            "rollout/ep_rew_mean": score(x),
            "rollout/ep_len_mean": 30,
            "rollout/reward_min": -1,
            "rollout/reward_max": 1,
            **episodes("terminated", 50, score(x)),
            **episodes("untrained", 50 * (number == 1), score(0)),
            "train/n_updates": number,
            "time/collect_seconds": 0.99,
            "time/update_seconds": 0.01,
            "eval/mean_reward": score(x),
            "eval/std_reward": 10,
            "eval/capped": 0,
        }
        row |= {tag: value(x) if callable(value) else value for tag, value in (tags or {}).items()}
        is_due = {tag: number % 5 == 0 or not tag.startswith("eval/") for tag in row}
        lines.append(json.dumps({k: v for k, v in row.items() if is_due[k] and v is not None}))
    (folder / "metrics.jsonl").write_text("".join(f"{line}\n" for line in lines))
    description = EnvDescription(LEVERS, actions or spaces.Discrete(2), players=players)
    steps = STEPS * rows // ROWS
    saved = snapshot(steps, config=config, description=description, progress={"status": status})
    write_checkpoint(folder / "checkpoints" / f"step-{steps:09d}", saved)
    return folder


def episodes(kind, count, mean=None, std=10):
    values = {"episodes": count, "rew_mean": mean, "rew_std": std}
    return {f"rollout/{kind}_{name}": value for name, value in values.items()}


def paying(reward):
    return {"rollout/reward_min": reward, "rollout/reward_max": reward}


def all_truncated(mean, std=10):
    return episodes("terminated", 0) | episodes("truncated", 50, mean, std)
