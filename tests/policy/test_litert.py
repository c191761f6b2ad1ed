"""LiteRT acts as TensorFlow does, for any number of rows, and from the cache without it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import rlapp
from rlapp.core.acting import Acting
from rlapp.core.agent_factory import make_agent
from rlapp.core.state import named_leaves
from rlapp.policy import litert
from rlapp.spaces.description import EnvDescription
from tests.learners import make_config, small_settings

VECTOR, CHOICE, FORCE = spaces.Box(-1, 1, (7,)), spaces.Discrete(5), spaces.Box(-2, 3, (3,))
CASES = {
    "dense": ("ppo", VECTOR, CHOICE, {"network__hidden": [64, 64]}),
    "one-hots": ("reinforce", spaces.MultiDiscrete([3, 9]), spaces.Dict(a=CHOICE, b=FORCE), {}),
    "packed": ("ppo", spaces.Dict({f"k{n}": VECTOR for n in range(20)}), FORCE, {}),
    "board": ("ppo", spaces.Box(0, 1, (6, 7, 2), np.uint8), CHOICE, {}),
    "memory": ("ppo", VECTOR, FORCE, {"network__recurrent": True}),
    "own encoder": ("ppo", VECTOR, CHOICE, {"network__encoder": f"{__name__}:encoder"}),
    "sac": ("sac", VECTOR, FORCE, {"network__hidden": [256, 256]}),
    "dqn": ("dqn", VECTOR, CHOICE, {}),
}


def encoder(space):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Dense(33, "gelu"), layers.LayerNormalization()])


def acting_for(case, **more):
    agent, observations, actions, settings = CASES[case]
    description = EnvDescription(observations, actions, masked=actions is CHOICE)
    return Acting(make_agent(description, make_config(agent, **settings, **more)), "/CPU:0")


@pytest.mark.parametrize("case", CASES)
def test_a_row_gets_the_same_bits_in_any_batch_of_several_and_nearly_tensorflows(case):
    acting, rng = acting_for(case), np.random.default_rng(0)
    acting.program(16, "collect")  # The weights change after this, and it must not have kept them.
    variables = named_leaves(acting.agent.variables)
    for variable in variables.values():
        if variable.dtype == tf.float32:
            variable.assign_add(rng.normal(0, 0.05, variable.shape).astype("f"))
    fields = acting.agent.description.observation_fields.values()
    inputs = [(rng.random((16, *shape)) * 2).astype(dtype) for shape, dtype in fields]
    inputs += [rng.random((16, *x.shape), np.float32) for x in acting.first_carry]
    inputs += [x[0] for x in acting.draw_noise(0, 0, (1, 16))]
    progress = np.array(0.01, np.float32)

    def act(rows):
        program = acting.program(rows.stop - rows.start, "collect")
        function = litert.LiteFunction(program)
        function.set_parameters([progress, *(variables[x].numpy() for x in program.weights)])
        return function([array[rows] for array in inputs])

    whole = act(slice(0, 16))
    expected = acting.in_tensorflow(16, "collect")([*inputs, progress])
    for found, wanted in zip(whole, expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-5)
    for rows in (slice(14, 16), slice(3, 8)):
        np.testing.assert_equal(act(rows), [array[rows] for array in whole])


@pytest.mark.parametrize("case", ["dense", "sac", "dqn"])
def test_what_the_cache_ignores_is_not_in_a_program(case, monkeypatch):
    monkeypatch.setenv("RLAPP_CACHE_DIR", "off")
    first, second = (acting_for(case, seed=seed) for seed in (0, 1))
    results = []
    for program in (first.program(16, "collect"), second.program(16, "collect")):
        function, rng = litert.LiteFunction(program), np.random.default_rng(0)
        inputs = [rng.random(x["shape"]).astype(x["dtype"]) for x in function.inputs]
        variables = named_leaves(first.agent.variables)
        inputs[-len(program.weights) :] = [variables[name].numpy() for name in program.weights]
        results.append(function(inputs))
    np.testing.assert_equal(*results)


def test_an_act_that_changes_a_variable_or_calls_python_is_left_to_tensorflow(monkeypatch):
    monkeypatch.setenv("RLAPP_CACHE_DIR", "off")
    for meddle in (
        lambda agent: agent.calls.assign_add(1.0),
        lambda agent: tf.numpy_function(lambda: np.float32(0), [], tf.float32),
    ):
        acting = acting_for("dense")
        agent, act = acting.agent, acting.agent.act
        agent.calls = tf.Variable(0.0)
        agent.act = lambda *x, agent=agent, act=act, meddle=meddle: (meddle(agent), act(*x))[1]
        assert acting.program(1, "greedy") is None


PLAY = """
import json, sys, numpy, rlapp
policy = rlapp.load("run")
seen = numpy.linspace(-1, 1, 60, dtype="f").reshape(20, 3)
actions = [policy.act(seen[0]).tolist(), policy.act_batch(seen).tolist()]
print(json.dumps([actions, rlapp.evaluate("run", 2).returns, "tensorflow" in sys.modules]))
"""


def test_training_leaves_what_greedy_play_needs_and_a_damaged_cache_is_made_again(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("RLAPP_CACHE_DIR", str(tmp_path / "cache"))
    settings = small_settings("ppo", eval__episodes=0, network__recurrent=True)
    rlapp.train("Pendulum-v1", steps=64, run_dir=tmp_path / "run", settings=settings)

    def play():
        command = [sys.executable, "-c", PLAY]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert done.stderr == ""
        return json.loads(done.stdout)

    *warm, imported = play()
    assert not imported
    for program in (tmp_path / "cache/litert").iterdir():
        program.write_bytes(program.read_bytes()[:-1] + b"!")
    assert play() == [*warm, True]
