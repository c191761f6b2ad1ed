"""A user's own agent, through every command."""

import json
import shutil
import signal
import sys
import tomllib
from typing import NamedTuple

import numpy as np
import pydantic
import pytest
import tensorflow as tf
from click.testing import CliRunner

import rlapp
from examples import td3
from rlapp import parts
from rlapp.cli.main import main
from rlapp.configs.loader import read_config, resolve, to_toml
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.studies.variants import plan_variants
from tests.learners import TD3, small_settings
from tests.processes import ROOT, finish, flags, start, wait_for_checkpoint

QUICK = small_settings(TD3, eval__episodes=1, eval__max_episode_steps=10)


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_example_is_short_and_uses_only_what_is_public():
    text = (ROOT / "examples" / "td3.py").read_text()
    assert len(text.splitlines()) <= 150
    assert {line.split()[1] for line in text.splitlines() if "from rlapp" in line} == {
        "rlapp",
        "rlapp.parts",
    }
    assert all(getattr(parts, name) for name in parts.__all__)
    assert all(getattr(rlapp, name) for name in rlapp.__all__)


@pytest.mark.slow
def test_copied_into_an_empty_folder_it_is_killed_resumed_watched_and_exported(tmp_path):
    home, run_dir = tmp_path / "home", tmp_path / "run"
    home.mkdir()
    shutil.copy(ROOT / "examples" / "td3.py", home)
    settings = QUICK | {"agent": "td3:TD3", "steps": 3200, "checkpoint.every": 320}
    process = start("train", "Pendulum-v1", *flags(settings), "--run-dir", run_dir, cwd=home)
    wait_for_checkpoint(process, run_dir)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert find_checkpoint(run_dir, last=True).steps < 3200
    resumed, said = finish(start("train", "--resume", run_dir, "--json", cwd=home))
    assert "tensorflow" not in said.lower()

    # The class itself, under another name, in this process.
    alone = rlapp.train("Pendulum-v1", agent=td3.TD3, run_dir=tmp_path / "alone", settings=settings)
    assert resumed["weights_sha256"] == alone.weights_sha256
    assert "networks/target_critic/q2/value/kernel" in find_checkpoint(run_dir).weights()
    command("watch", "--checkpoint", alone.run_dir, "--episodes", 1, "--video", tmp_path / "a.gif")
    assert "256 of 256" in command(
        "export", "--checkpoint", alone.run_dir, "--format", "onnx", "-o", tmp_path / "m"
    )

    # Away from its module, a run can still be described and drawn, and says what it lacks.
    assert json.loads(command("inspect", run_dir, "--json"))["agent"] == "td3:TD3"
    command("plot", run_dir, "--output", tmp_path / "curve.png")
    assert "td3" not in sys.modules
    with pytest.raises(rlapp.UsageError, match="no module `td3` in the current folder"):
        rlapp.load(run_dir)


@pytest.mark.slow
def test_it_is_tuned(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(to_toml(resolve("Pendulum-v1", overrides=QUICK | {"steps": 128})))
    found = json.loads(
        command("tune", path, "--trials", 1, "--seeds", 1, "--run-dir", tmp_path / "t", "--json")
    )
    [trial] = [finalist for finalist in found["finalists"] if finalist["trial"] == 0]
    assert set(trial["settings"]) == {"td3.learning_rate", "td3.exploration_noise", "td3.gamma"}
    assert read_config(found["config_path"]).agent == TD3


def test_a_sweep_compares_it_with_a_built_in_agent(tmp_path):
    path = tmp_path / "both.toml"
    path.write_text('env = "pendulum"\n[td3]\ntau = 0.5\n[ppo]\nepochs = 3\n[for.td3]\nsteps = 7')
    ppo, *own = plan_variants(str(path), ["PPO", TD3], {"td3.policy_delay": [1, 3]}, {})
    assert (ppo.config.ppo.epochs, ppo.config.steps, ppo.settings) == (3, 300_000, {})
    assert [(v.config.td3.tau, v.config.td3.policy_delay, v.config.steps) for v in own] == [
        (0.5, 1, 7),
        (0.5, 3, 7),
    ]


class Odd(td3.TD3):
    class Settings(td3.TD3Settings):
        K: parts.PositiveCount
        widths: list[int] = [1]  # noqa: RUF012

        @pydantic.field_validator("K")
        @classmethod
        def is_odd(cls, value):
            assert value % 2, "it is even"
            return value


class PPO(td3.TD3):
    """A user's agent may have the name of a built-in one."""


class Empty(parts.Agent):
    pass


class Eval(td3.TD3):
    """But not that of a shared section."""


def test_its_settings_are_read_like_any_others(tmp_path):
    own = {"agent": f"{__name__}:Odd", "odd.k": "3k"}
    with pytest.raises(rlapp.UsageError, match=r"odd\.K: it is even"):
        resolve("Any-v0", overrides=own)
    config = resolve("Any-v0", overrides=own | {"odd.k": 3, "ODD.widths": "4, 5"})
    assert (config.odd.K, config.odd.widths, config.network.hidden) == (3, [4, 5], (128, 128))
    (path := tmp_path / "odd.toml").write_text(to_toml(config))
    assert resolve(path) == read_config(path) == config
    assert "odd" not in tomllib.loads(to_toml(resolve(path, overrides={"agent": "ppo"})))
    assert resolve("pendulum", overrides={"agent": PPO}).ppo == td3.TD3Settings()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {"td3.learning_rat": 1}, r"Did you mean td3\.learning_rate\?"),
        ("Pendulum-v1", {"lr": 1}, r"Did you mean td3\.learning_rate\?"),
        ("Pendulum-v1", {"td3.tau": 2}, r"td3\.tau is 2, but should be less than or equal to 1"),
        ("Pendulum-v1", {"td3.replay_size": 3}, "Raise it to 32"),
        ("Pendulum-v1", {"td3.replay_size": 10**13}, r"Lower td3\.replay_size"),
        ("Pendulum-v1", {"network.recurrent": True}, "only with .*PPO.*not with"),
        ("CartPole-v1", {}, "not a continuous one. Use --agent ppo or --agent reinforce or"),
        ("Pendulum-v1", {"agent": Odd}, r"odd\.K is missing"),
        ("Pendulum-v1", {"agent": Eval}, r"\[eval\].*Rename the class"),
        ("Pendulum-v1", {"agent": "examples.td3:TD3Settings"}, "is not an agent"),
        ("Pendulum-v1", {"agent": "examples.td3:TD4"}, "has no `TD4`"),
        ("Pendulum-v1", {"agent": "td3"}, "or a class of your own as `module:Class`"),
        ("Pendulum-v1", {"agent": Empty}, "lacks `act`, `draw_noise`, `stages`"),
    ],
)
def test_mistakes_are_refused_by_name(tmp_path, env, settings, message):
    with pytest.raises(rlapp.UsageError, match=message):
        rlapp.train(env, run_dir=tmp_path, settings={"agent": TD3} | settings)
    assert not list(tmp_path.iterdir())


class Trail(NamedTuple):
    steps: tf.Tensor
    last: dict


class Counter:
    def __init__(self):
        self.counts = [tf.Variable(0, dtype=tf.int64)]


class Stateful(td3.TD3):
    """It has a nest for a carry, a variable inside a helper, and many metrics."""

    def __init__(self, description, config):
        super().__init__(description, config)
        self.helper = Counter()

    def initial_carry(self):
        return Trail(tf.constant(5, tf.int64), {"z": tf.zeros([1]), "a": tf.ones([2, 1])})

    def act(self, observation, carry, noise, progress):
        action = super().act(observation, (), noise, progress).action["continuous"]
        action = 0.5 * carry.last["z"] + action + 0.01 * tf.cast(carry.steps[:, None], tf.float32)
        after = Trail(carry.steps + 1, {"z": action, "a": -carry.last["a"]})
        return parts.Decision({"continuous": action}, after, extras=[carry.steps])

    def update_targets(self, rate):
        self.helper.counts[0].assign_add(1)

    def critic_loss(self, batch, noise, progress):
        total = super().critic_loss(batch, noise, progress).total
        return parts.Loss(total, {f"m{index}": tf.ones_like(total) * index for index in range(100)})


@pytest.mark.slow
def test_any_carry_any_state_and_any_number_of_metrics(tmp_path):
    class Stop(rlapp.Callback):
        def on_update(self, run):
            if run.steps == 192:
                run.stop()

    settings = {key.replace("td3.", "stateful."): value for key, value in QUICK.items()}
    settings |= {"agent": Stateful, "replicas": 2, "steps": 384, "env_kwargs.max_episode_steps": 7}
    settings |= {"eval.every": 0, "checkpoint.every": 0}
    rlapp.train("Pendulum-v1", run_dir=tmp_path / "a", settings=settings, callbacks=[Stop()])
    result = rlapp.train(resume=tmp_path / "a")
    checkpoint, row = find_checkpoint(result.run_dir, last=True), read_metrics(result.run_dir)[-1]
    assert checkpoint.weights()["state/helper/counts/0"] == row["train/n_updates"] / 2 == 9
    assert [row[f"train/m{index}"] for index in range(100)] == pytest.approx(range(100))
    steps = checkpoint.training()["replicas/1/buffer/fields/extras/0"].reshape(48, 4)[:, 0]
    np.testing.assert_array_equal(steps, 5 + np.arange(48) % 7)

    command("export", "--checkpoint", result.run_dir, "--format", "onnx", "-o", tmp_path / "m")
    ports = json.loads((tmp_path / "m.json").read_text())["inputs"][1:]
    initial = {port["name"]: port.get("initial") for port in ports}
    assert initial == {"memory_steps": 5, "memory_last_a": [[1], [1]], "memory_last_z": None}
