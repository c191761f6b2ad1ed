"""The tree search beside mctx's, on the same model and settings, for `benchmarks.speed`.

Both sides draw their root noise inside the timed call, and keep their best call.
"""

import json
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.peer_envs import run_peer
from rlapp.core.search.loop import Expansion, Root, SearchResult, draw_search_noise, search
from rlapp.parts import SearchSettings
from rlapp.runs.cpu_tuning import tune_xla

BATCH, SIMULATIONS, ACTIONS, REPEATS = 64, 50, 7, 15
DISCOUNT = 0.997
WIDTH = 64


def random_model(num_actions: int) -> dict[str, np.ndarray]:
    """Weights of a small dense model, and the root states to search from."""
    normal = np.random.default_rng(0).normal
    model = {
        "dynamics": normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "actions": normal(0, 1, (num_actions, WIDTH)),
        "trunk": normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        "heads": normal(0, WIDTH**-0.5, (WIDTH, 2 + num_actions)),
        "states": normal(0, 1, (BATCH, WIDTH)),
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


def measures(folder: Path, rule: str) -> tuple[Callable[[], float], Callable[[], float]]:
    """Our simulations a second, and mctx's. Without noise, both must find the same values."""
    tf.config.threading.set_intra_op_parallelism_threads(1)  # As training does for small networks.
    tune_xla()
    np.savez(folder / "model.npz", **(model := random_model(ACTIONS)))
    # mctx's defaults. Those of the other settings are the same in both libraries.
    settings = SearchSettings(
        search=rule, simulations=SIMULATIONS, unvisited_value="zero", min_q_range=1e-8
    )
    job = {"rule": rule, "batch": BATCH, "simulations": SIMULATIONS}
    job |= {"discount": DISCOUNT, "repeats": REPEATS}
    run = compile_search(model, settings, BATCH, noisy=True)
    values = compile_search(model, settings, BATCH, noisy=False)().value

    def ours() -> float:
        seconds = timeit.repeat(lambda: run().action.numpy(), number=1, repeat=REPEATS)
        return BATCH * SIMULATIONS / min(seconds)

    def theirs() -> float:
        peer = run_peer("mctx", "mctx_search.py", folder / "model.npz", json.dumps(job))
        np.testing.assert_allclose(values, peer["values"], atol=1e-3)
        return BATCH * SIMULATIONS / peer["seconds"]

    return ours, theirs
