"""rejax's PPO on a gymnax task, without evaluation."""

import json
import sys

import jax
from rejax import PPO

env, envs, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
algorithm = PPO.create(
    env=env,
    num_envs=envs,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
).replace(eval_callback=lambda *_: ())
jax.block_until_ready(jax.jit(algorithm.train)(jax.random.PRNGKey(0)))
print(json.dumps({"steps": steps}))
