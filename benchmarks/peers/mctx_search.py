"""Time mctx on the model that benchmarks/search.py saved. Runs in mctx's own environment."""

import json
import sys
import timeit
from importlib.metadata import version

import jax
import jax.numpy as jnp
import mctx
import numpy as np


def main(model_file: str, job: dict) -> dict:
    model = {name: jnp.asarray(array) for name, array in np.load(model_file).items()}

    def predict(state):
        outputs = jax.nn.relu(state @ model["trunk"]) @ model["heads"]
        return outputs[:, 2:], outputs[:, 0], outputs[:, 1]

    def step(params, key, action, state):
        state = jnp.tanh(state @ model["dynamics"] + model["actions"][action])
        logits, value, reward = predict(state)
        discount = jnp.full_like(value, job["discount"])
        output = mctx.RecurrentFnOutput(
            reward=reward, discount=discount, prior_logits=logits, value=value
        )
        return output, state

    @jax.jit
    def search(key, state, noisy):
        logits, value, _ = predict(state)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        common = ((), key, root, step, job["simulations"])
        if job["rule"] == "puct":
            result = mctx.muzero_policy(*common, dirichlet_fraction=0.25 * noisy)
        else:
            result = mctx.gumbel_muzero_policy(*common, gumbel_scale=noisy)
        return result.action, result.action_weights, result.search_tree.node_values[:, 0]

    key, states = jax.random.key(0), model["states"][: job["batch"]]
    values = search(key, states, 0.0)[2].tolist()
    times = timeit.repeat(
        lambda: jax.block_until_ready(search(key, states, 1.0)), number=1, repeat=job["repeats"]
    )
    return {"seconds": min(times), "values": values, "version": version("mctx")}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
