"""rejax's PPO on a gymnax task, without evaluation."""

import json
import sys
import time

import jax
from rejax import PPO

env, envs, steps = map(json.loads(sys.argv[1]).get, ("env", "envs", "steps"))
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
key = jax.random.PRNGKey(0)
train = jax.jit(algorithm.train).lower(key).compile()
started = time.perf_counter()
jax.block_until_ready(train(key))
print(json.dumps({"rate": steps / (time.perf_counter() - started)}))
