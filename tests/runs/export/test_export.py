"""Exported models, run as their users run them, against `policy.act`."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from gymnasium import spaces

import rlapp
from rlapp.cli.main import main
from rlapp.configs.loader import config_from_dict
from rlapp.core.agent_factory import make_agent
from rlapp.core.state import read_variables
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.export import formats, samples
from rlapp.runs.storage.checkpoints import Snapshot, write_checkpoint

FORMATS = ["saved_model", "onnx", "litert"]


class Nested(gymnasium.Env):
    """Awkward keys, dtypes, offsets and bounds, all at once."""

    observation_space = spaces.Dict(
        [
            ("Arm pos", spaces.Box(-3, 3, (2,), np.float64)),
            ("arm_pos", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
            ("camera", spaces.Box(0, 255, (6, 6, 3), np.uint8)),
        ]
    )
    action_space = spaces.Dict(
        aim=spaces.Box(-0.1, 0.1, (2,), np.float64),  # 0.1 rounds up in float32.
        mask=spaces.MultiDiscrete([2, 4], np.int32, start=[5, -2]),
    )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def gelu_encoder(space):
    return keras.layers.Dense(8, "gelu")


def bessel_encoder(space):
    return keras.layers.Lambda(tf.math.bessel_i0e)


gymnasium.register("ExportNested-v0", Nested, max_episode_steps=50)
CASES = {
    "discrete": {"env": "CartPole-v1"},
    "continuous": {
        "env": "Pendulum-v1",
        "agent": "reinforce",
        "network": {"encoder": f"{__name__}:gelu_encoder"},
    },
    "masked": {"env": "Taxi-v4"},
    "recurrent": {"env": "Acrobot-v1", "network": {"recurrent": True, "memory_size": 8}},
    "recurrent_dqn": {
        "env": "Acrobot-v1",
        "agent": "dqn",
        "network": {"recurrent": True, "memory_size": 5},  # With the last action, 8.
    },
    "nested": {"env": "ExportNested-v0"},
    "muzero": {"env": "rlapp/TicTacToe-v0", "agent": "muzero", "muzero": {"simulations": 6}},
}
ODD_CASES = {
    "bessel": {"env": "CartPole-v1", "network": {"encoder": f"{__name__}:bessel_encoder"}},
    "wrapped": {
        "env": "CartPole-v1",
        "wrappers": [{"name": "ClipReward", "kwargs": {"min_reward": -1, "max_reward": 1}}],
        "frame_stack": 3,
        "optimizer": {"precision": "bfloat16"},
    },
}


def write_random_policy(path, settings):
    """Random weights and statistics tell more than a short training, which changes few actions."""
    config = config_from_dict(settings)
    description = probe(EnvBuilder.from_config(config)).description
    weights, rng = (
        read_variables(make_agent(description, config).variables),
        np.random.default_rng(0),
    )
    for name, array in weights.items():
        noise = rng.normal(size=array.shape)
        if name.endswith("kernel"):
            array[...] = 1.5 * noise / np.sqrt(np.prod(array.shape[:-1]))
        elif name.endswith(("bias", "offset")):
            array += 0.02 * noise
        elif name.endswith("scale"):
            array *= 3 + np.abs(noise)
    write_checkpoint(path, Snapshot(config, description, 100, None, {}, weights, {}))
    return path


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    cases = CASES | ODD_CASES
    return cache(lambda case: write_random_policy(tmp_path_factory.mktemp(case) / "c", cases[case]))


def export(checkpoint, format_name, output):
    arguments = ["--checkpoint", checkpoint, "--format", format_name, "--output", output]
    return CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)


def open_model(format_name, path):
    if format_name == "onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))
    if format_name == "litert":
        interpreter = Interpreter(str(path))
        operations = {details["op_name"] for details in interpreter._get_ops_details()}
        assert not any(name.startswith("Flex") for name in operations)
        return interpreter.get_signature_runner()
    loaded = tf.saved_model.load(str(path))
    return lambda **inputs: loaded.signatures["serving_default"](**inputs)


@cache
def played(path, simulations):
    """The inputs and the actions of 1,000 steps, in which every other move is random."""
    policy = rlapp.load(path, simulations=simulations)
    env = policy.builder.make()
    env.action_space.seed(0)
    (observation, info), ended, steps = env.reset(seed=1000), True, []
    for step in range(1000):
        mask = info.get("action_mask")
        action = policy.act(observation, mask=mask)
        if isinstance(observation, dict):
            inputs = {
                "observation_arm_pos": observation["Arm pos"],
                "observation_arm_pos_0": observation["arm_pos"][0],
                "observation_arm_pos_1": observation["arm_pos"][1],
                "observation_camera": observation["camera"],
            }
            outputs = {"action_aim": action["aim"], "action_mask_": action["mask"]}
        else:
            inputs, outputs = {"observation": observation}, {"action": action}
        if mask is not None:
            inputs["action_mask"] = mask.astype(bool)
        steps.append((inputs, outputs, ended))
        if step % 2:
            action = env.action_space.sample(mask)
        observation, _, terminated, truncated, info = env.step(action)
        if ended := terminated or truncated:
            observation, info = env.reset()
            policy.reset()
    return steps


def stacked(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@pytest.mark.slow_except(
    "nested", "continuous-litert", "masked-litert", "recurrent-onnx", "muzero-saved_model"
)
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("case", CASES)
def test_export_acts_as_the_policy_does(checkpoint, case, format_name, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "_COUNT", 16)  # This test makes the long comparison itself.
    result = export(checkpoint(case), format_name, tmp_path / "model")
    assert result.exit_code == 0, result.output
    assert "16 of 16 real observations" in result.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.json"]
    without_search = case == "muzero" and format_name != "saved_model"
    assert ("policy network alone" in result.stderr) == without_search

    model = open_model(format_name, tmp_path / "model")
    rows, actions, starts = zip(
        *played(checkpoint(case), 0 if without_search else None), strict=True
    )
    inputs = stacked(rows)
    if case.startswith("recurrent"):
        memories = []
        for row, start in zip(rows, starts, strict=True):
            if start:
                memory = np.zeros((1, 8), np.float32)
            memories.append(memory[0])
            memory = np.array(model(**stacked([row]), memory=memory)["next_memory"])
        inputs["memory"] = np.array(memories)
    outputs = {name: np.array(array) for name, array in model(**inputs).items()}
    for name, expected in stacked(actions).items():
        assert len(np.unique(expected)) > 1
        np.testing.assert_allclose(outputs[name], expected, rtol=0, atol=2e-5, strict=True)
    if "action_mask" in inputs:
        assert inputs["action_mask"][np.arange(1000), outputs["action"]].all()
    if case == "nested":
        assert 0.0999 < np.abs(outputs["action_aim"]).max() <= 0.1

    description = json.loads((tmp_path / "model.json").read_text())
    for kind, arrays in [("inputs", inputs), ("outputs", outputs)]:
        assert {port["name"]: (port["shape"], port["dtype"]) for port in description[kind]} == {
            name: ([None, *array.shape[1:]], array.dtype.name) for name, array in arrays.items()
        }


@pytest.mark.slow
def test_muzeros_search_changes_its_moves(checkpoint):
    """Or the test above could not tell a model with the search from one without."""
    searched, plain = ([step[1] for step in played(checkpoint("muzero"), n)] for n in (None, 0))
    assert searched != plain


def test_the_manuals_example_plays_without_rlapp_or_tensorflow(checkpoint, tmp_path):
    assert export(checkpoint("discrete"), "onnx", tmp_path / "cartpole.onnx").exit_code == 0
    page = (Path(__file__).parents[3] / "docs" / "export.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    script = f"import sys\nsys.modules.update(rlapp=None, tensorflow=None)\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

    policy, env = rlapp.load(checkpoint("discrete")), gymnasium.make("CartPole-v1")
    (observation, _), total, ended = env.reset(seed=0), 0.0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, ended = total + reward, terminated or truncated
    assert float(printed) == total


def test_says_what_the_caller_must_apply_and_exports_half_precision_as_float32(
    checkpoint, tmp_path
):
    result = export(checkpoint("wrapped"), "onnx", tmp_path / "new" / "model")
    assert result.exit_code == 0, result.output
    assert "ClipReward, then a stack of the latest 3 frames" in result.stdout
    assert "bfloat16" in result.stderr
    description = json.loads((tmp_path / "new" / "model.json").read_text())
    assert description["frame_stack"] == 3
    assert description["wrappers"] == [
        {"name": "ClipReward", "kwargs": {"min_reward": -1, "max_reward": 1}}
    ]
    assert description["inputs"][0]["shape"] == [None, 3, 4]


def test_exports_without_the_environment(checkpoint, tmp_path, monkeypatch):
    path = checkpoint("masked")
    monkeypatch.delitem(gymnasium.registry, "Taxi-v4")
    result = export(path, "onnx", tmp_path / "model")
    assert result.exit_code == 0, result.output
    assert "256 of 256 random observations" in result.stdout


@pytest.mark.parametrize(
    ("case", "spoil", "message"),
    [
        ("discrete", lambda out: out | {"action": 1 - out["action"]}, "differs"),
        ("discrete", lambda out: out | {"action": out["action"][:1]}, "its outputs are"),
        ("continuous", lambda out: out | {"action": out["action"] + 0.001}, "differs"),
        ("continuous", lambda out: out | {"action": out["action"] * np.nan}, "differs"),
        ("recurrent", lambda out: out | {"next_memory": -out["next_memory"]}, "differs"),
        ("discrete", lambda out: out["no such op"], "cannot hold this policy: KeyError"),
    ],
)
def test_a_model_that_differs_is_not_written(
    checkpoint, case, spoil, message, tmp_path, monkeypatch
):
    def write(function, path):
        path.touch()
        written.append(function)

    def model(inputs):
        return spoil({name: x.numpy() for name, x in written[0](*inputs.values()).items()})

    written = []
    faulty = formats.FORMATS["onnx"]._replace(write=write, load=lambda path: model)
    monkeypatch.setitem(formats.FORMATS, "onnx", faulty)
    monkeypatch.setattr(samples, "_COUNT", 64)
    result = export(checkpoint(case), "onnx", tmp_path / "model")
    assert result.exit_code == 1
    assert message in result.stderr and "Nothing was written" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow_except("onnx")
@pytest.mark.parametrize("format_name", ["onnx", "litert"])
def test_an_op_that_the_format_lacks_is_named(checkpoint, format_name, tmp_path):
    result = export(checkpoint("bessel"), format_name, tmp_path / "model")
    assert result.exit_code == 1 and "TensorFlow's BesselI0e" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("taken", ["model", "model.json"])
def test_overwrites_nothing(checkpoint, taken, tmp_path):
    (tmp_path / taken).write_text("mine")
    result = export(checkpoint("discrete"), "onnx", tmp_path / "model")
    assert result.exit_code == 2 and str(tmp_path / taken) in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_output_that_cannot_be_written_is_named(checkpoint, tmp_path):
    (tmp_path / "file").touch()
    result = export(checkpoint("discrete"), "onnx", tmp_path / "file" / "model")
    assert result.exit_code == 1 and "Cannot write" in result.stderr


def test_a_missing_extra_gives_the_install_command(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    result = export(checkpoint("discrete"), "litert", tmp_path / "model")
    assert result.exit_code == 2 and "pip install ai-edge-litert" in result.stderr
