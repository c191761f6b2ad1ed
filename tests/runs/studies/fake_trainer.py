"""Keeps the trainer's side of a study's contract, with a curve in place of learning.

After tenth k of the steps its return is k/10 of 100 + seed - 20 |log10(1000 x learning rate)|.
Its training return is the negative of that, so the two rank any runs in opposite orders.
So do its success rate and its median and least returns. The best rates break any limit.
`env_kwargs` set its faults: `fail_seed`, `kill_seed`, `diverge_below` (a seed), and
`slow_below` (a final return).
"""

import json
import math
import os
import select
import signal
import sys
import tomllib
from pathlib import Path

folder = Path(sys.argv[1])
config = tomllib.loads((folder / "config.toml").read_text())
faults, seed = config["env_kwargs"], config["seed"]
print("Warning: the same in every run", file=sys.stderr)
with (folder / "starts").open("a") as starts:
    starts.write("x")
if seed == faults.get("fail_seed") and not (folder / "mended").exists():
    sys.exit("Error: the pole fell off")
if seed == faults.get("kill_seed"):
    os.kill(os.getpid(), signal.SIGKILL)
if seed < faults.get("diverge_below", 0):
    print(json.dumps({"status": "diverged"}))
    sys.exit(1)

rate = config[config["agent"]]["learning_rate"]
final = 100 + seed % 1000 - 20 * abs(math.log10(1000 * rate))
log = folder / "metrics.jsonl"
done = len(log.read_text().splitlines()) if log.exists() else 0
for k in range(done + 1, 11):
    row = {"step": config["steps"] * k // 10, "seconds": k / 2, "eval/mean_reward": final * k / 10}
    row["eval/info_last/speed"] = row["eval/mean_reward"] / 2
    row["eval/success_rate"] = 1 - final / 200
    if config["eval"]["metric"] in ("median_return", "min_return"):
        row["eval/metric"] = 200 - final
    if config["constraints"]:
        row["eval/excess"] = max(final - 90 - seed % 1000, 0)
    row["rollout/ep_rew_mean"] = -row["eval/mean_reward"]
    if "TicTacToe" in config["env"]:
        row |= {"eval/wins": k, "eval/draws": seed, "eval/losses": 2, "eval/win_rate": 0.5}
    with log.open("a") as file:
        file.write(json.dumps(row) + "\n")
    # A slow run waits halfway, unless the study closes our input to stop us.
    if k == 5 and final < faults.get("slow_below", 0) and select.select([0], [], [], 60)[0]:
        sys.exit(143)
print(json.dumps({"status": "finished", "eval_return": final}))
