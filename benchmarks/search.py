"""Simulations a second beside mctx, on the same model and settings: python -m benchmarks.search

Both sides draw their root noise inside the timed call. Each is timed twice, in turn, and keeps
its best call. "same trees" is the share of roots whose noise-free searched values agree to 1e-3.
"""

import argparse
import json
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.peer_envs import run_peer
from rlapp.core.search.loop import Expansion, Root, SearchResult, draw_search_noise, search
from rlapp.parts import SearchSettings
from rlapp.runs.cpu_tuning import tune_xla

BATCHES = (16, 64, 256)
DISCOUNT = 0.997
WIDTH = 64
ROUNDS = 2


def random_model(num_actions: int) -> dict[str, np.ndarray]:
    """Weights of a small dense model, and the root states to search from."""
    normal = np.random.default_rng(0).normal
    model = {
        "dynamics": normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "actions": normal(0, 1, (num_actions, WIDTH)),
        "trunk": normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "heads": normal(0, WIDTH**-0.5, (WIDTH, 2 + num_actions)),
        "states": normal(0, 1, (max(BATCHES), WIDTH)),
    }
    return {name: array.astype(np.float32) for name, array in model.items()}


def compile_search(
    model: dict[str, np.ndarray], settings: SearchSettings, batch: int, *, noisy: bool
) -> Callable[[], SearchResult]:
    def predict(state: tf.Tensor) -> tuple[tf.Tensor, ...]:
        outputs = tf.nn.relu(state @ model["trunk"]) @ model["heads"]
        return outputs[:, 2:], outputs[:, 0], outputs[:, 1]

    def step(state: tf.Tensor, action: tf.Tensor) -> Expansion:
        state = tf.tanh(state @ model["dynamics"] + tf.gather(model["actions"], action))
        logits, value, reward = predict(state)
        return Expansion(reward, DISCOUNT, logits, value, state)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(state: tf.Tensor, noise: dict | None) -> SearchResult:
        logits, value, _ = predict(state)
        return search(Root(logits, value, state), step, settings, noise)

    @tf.function(autograph=False)
    def run(key: tf.Tensor, state: tf.Tensor) -> SearchResult:
        noise = draw_search_noise(settings, key, (batch,), len(model["actions"])) if noisy else None
        return compiled(state, noise)

    inputs = tf.constant([0, 0], tf.int64), tf.constant(model["states"][:batch])
    concrete = run.get_concrete_function(*inputs)
    return lambda: concrete(*inputs)


def compare(model_file: Path, rule: str, batch: int, simulations: int, repeats: int) -> str:
    """One row of the table."""
    model = dict(np.load(model_file))
    # mctx's defaults; the other settings' defaults are the same in both libraries.
    settings = SearchSettings(
        search=rule, simulations=simulations, unvisited_value="zero", min_q_range=1e-8
    )
    job = {
        "rule": rule,
        "batch": batch,
        "simulations": simulations,
        "discount": DISCOUNT,
        "repeats": repeats,
    }
    run = compile_search(model, settings, batch, noisy=True)
    ours = theirs = float("inf")
    for _ in range(ROUNDS):
        ours = min(ours, *timeit.repeat(lambda: run().action.numpy(), number=1, repeat=repeats))
        peer = run_peer("mctx", "mctx_search.py", model_file, json.dumps(job))
        theirs = min(theirs, peer["seconds"])
    values = compile_search(model, settings, batch, noisy=False)().value
    same = np.mean(np.abs(values - np.array(peer["values"])) < 1e-3)
    work = batch * simulations
    return (
        f"| {rule} | {batch} | {work / ours:,.0f} | {work / theirs:,.0f} ({peer['version']}) "
        f"| {theirs / ours:.1f}x | {same:.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=50)
    parser.add_argument("--actions", type=int, default=7)
    parser.add_argument("--repeats", type=int, default=15, help="timed calls a round")
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)  # as training does for small networks
    tune_xla()
    print(f"{args.simulations} simulations, {args.actions} actions, state of {WIDTH}\n")
    print("| rule | batch | rlapp, simulations/s | mctx, simulations/s | ratio | same trees |")
    print("| --- | --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        model_file = Path(folder) / "model.npz"
        np.savez(model_file, **random_model(args.actions))
        for rule in ("puct", "gumbel"):
            for batch in BATCHES:
                print(compare(model_file, rule, batch, args.simulations, args.repeats), flush=True)


if __name__ == "__main__":
    main()
