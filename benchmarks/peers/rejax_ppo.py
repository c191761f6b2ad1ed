"""rejax's PPO on a gymnax task, without compiling or evaluation. Prints its speed as JSON."""

import json
import sys
import time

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
train = jax.jit(algorithm.train).lower(jax.random.PRNGKey(0)).compile()
started = time.perf_counter()
jax.block_until_ready(train(jax.random.PRNGKey(0)))
print(json.dumps({"steps_per_second": steps / (time.perf_counter() - started)}))
