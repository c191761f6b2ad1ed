"""A resumed run ends exactly as one that was left alone."""

import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests import toy_envs
from tests.learners import TD3, small_settings, task_for
from tests.processes import finish, flags, start, wait_for_checkpoint


class StopAt(rlapp.Callback):
    def __init__(self, steps):
        self.steps = steps

    def on_update(self, run):
        if run.steps >= self.steps:
            run.stop()


def learning_curve(run_dir):
    return [(row["step"], row.get("rollout/ep_rew_mean")) for row in read_metrics(run_dir)]


@pytest.mark.slow_except("ppo-False")
@pytest.mark.parametrize(
    ("agent", "compiled", "number"),
    [
        ("ppo", True, signal.SIGTERM),
        ("ppo", False, signal.SIGKILL),
        ("reinforce", True, signal.SIGKILL),
        ("reinforce", False, signal.SIGTERM),
        ("muzero", True, signal.SIGKILL),
        ("muzero", False, signal.SIGTERM),
        ("sac", True, signal.SIGKILL),
        ("dqn", False, signal.SIGTERM),
    ],
)
def test_a_signal_and_a_resume_change_nothing(tmp_path, agent, compiled, number):
    # Each agent with the most state to restore.
    extras = {
        "ppo": {"network__recurrent": True},
        "reinforce": {"network__recurrent": True},
        "muzero": {"muzero__priority_alpha": 1},
        "sac": {"sac__priority_alpha": 1, "network__recurrent": True},
        "dqn": {"dqn__priority_alpha": 1, "frame_stack": 3, "exploration__bonus": True},
    }
    settings = small_settings(
        agent,
        steps=3200,
        compiled_env=compiled,
        num_workers=int(agent == "ppo"),
        eval__episodes=1,
        eval__max_episode_steps=20,
        log__every=64,
        xla="auto" if agent == "ppo" and compiled else "never",  # Compiling takes the longest.
        **extras[agent],
    )
    run_dir, often = tmp_path / "stopped", {"eval.every": 448, "checkpoint.every": 320}
    process = start(
        "train", task_for(agent), *flags(settings | often), "--run-dir", run_dir, "--json"
    )
    wait_for_checkpoint(process, run_dir)
    process.send_signal(number)
    if number == signal.SIGKILL:
        finish(process, -number)
    else:
        stopped, said = finish(process, 128 + number)
        assert stopped["status"] == "interrupted"
        assert f"rlapp train --resume {run_dir}" in said
        assert find_checkpoint(run_dir, last=True).steps == stopped["steps"]
    assert 0 < find_checkpoint(run_dir, last=True).steps < 3200

    resumed = rlapp.train(resume=run_dir)
    seldom = {"eval.every": 0, "checkpoint.every": 0, "num_workers": 0}
    alone = rlapp.train(task_for(agent), run_dir=tmp_path / "alone", settings=settings | seldom)
    assert (resumed.status, resumed.steps) == ("completed", 3200)
    assert resumed.weights_sha256 == alone.weights_sha256
    assert learning_curve(run_dir) == learning_curve(alone.run_dir)


class Interrupts(toy_envs.Cue):
    """Presses Ctrl-C inside its `at`-th step since the counter was cleared, in any instance."""

    at = taken = 0

    def step(self, action):
        Interrupts.taken += 1
        if Interrupts.taken == Interrupts.at:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)  # For the main thread to notice.
        return super().step(action)


@pytest.mark.slow_except("rollout")
@pytest.mark.parametrize("moment", ["rollout", "evaluation"])
def test_an_abandoned_rollout_or_evaluation_leaves_no_trace(train, tmp_path, moment):
    class Arm(rlapp.Callback):
        def on_update(self, run):
            if run.steps == {"rollout": 64, "evaluation": 128}[moment]:
                Interrupts.at, Interrupts.taken = 10, 0

    settings = {"eval__every": 128, "steps": 320}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    with pytest.raises(KeyboardInterrupt):
        train("reinforce", toy_envs.env_id(Interrupts), [Arm()], **settings)
    result = CliRunner().invoke(main, ["train", "--resume", str(tmp_path / "run"), "--json"])
    assert result.exit_code == 0, result.stderr
    alone = train("reinforce", toy_envs.env_id(Interrupts), name="alone", **settings)
    assert json.loads(result.stdout)["weights_sha256"] == alone.weights_sha256
    assert learning_curve(tmp_path / "run") == learning_curve(alone.run_dir)


@pytest.mark.slow
def test_ctrl_c_saves_in_the_middle_of_a_slow_rollout_and_a_second_exits_at_once(tmp_path):
    env = "tests.runs.training.slow_envs:"
    for name, presses in (("Slow-v0", 1), ("Stuck-v0", 2)):
        run_dir, marker = tmp_path / name, tmp_path / f"{name}.began"
        settings = {"ppo.rollout_steps": 100_000, "num_envs": 1, "num_workers": 0}
        settings["env_kwargs.marker"] = str(marker)
        process = start("train", env + name, *flags(settings), "--run-dir", run_dir, "--json")
        while not marker.exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
        process.send_signal(signal.SIGINT)
        if presses == 2:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
        result, said = finish(process, 130)
        assert ("Exiting" in said, result is None) == (presses == 2, presses == 2)
        assert find_checkpoint(run_dir, last=True, verify=True).steps == 0


def test_resume_falls_back_past_a_flipped_byte_and_extends(train, messages):
    result = train(checkpoint__every=128)
    assert rlapp.train(resume=result.run_dir) == result  # Nothing is left to do.
    damaged = find_checkpoint(result.run_dir, last=True).path / "training.safetensors"
    content = bytearray(damaged.read_bytes())
    content[-5] ^= 1
    damaged.write_bytes(content)
    assert rlapp.train(resume=result.run_dir).weights_sha256 == result.weights_sha256
    assert "is damaged" in messages.text

    assert rlapp.train(resume=result.run_dir, steps="1.28k").steps == 1280
    assert "schedules are recomputed" in messages.text
    rates = {row["step"]: row["train/learning_rate"] for row in read_metrics(result.run_dir)}
    assert list(rates) == list(range(64, 1281, 64))
    assert rates[704] == pytest.approx(rates[64] / 2)

    with pytest.raises(rlapp.UsageError, match=r"cannot change seed, ppo\.gamma.*--init-from"):
        rlapp.train(resume=result.run_dir, seed=3, settings={"ppo.gamma": 0.5})
    with pytest.raises(rlapp.UsageError, match="has taken 1,280 steps"):
        rlapp.train(resume=result.run_dir, steps=100)
    config = result.run_dir / "config.toml"
    config.write_text(config.read_text().replace("num_envs = 4", "num_envs = 2"))
    with pytest.raises(rlapp.UsageError, match="cannot change num_envs"):
        rlapp.train(resume=result.run_dir)


def test_an_environment_that_cannot_be_replayed_starts_afresh(train, messages):
    target = toy_envs.env_id(toy_envs.IgnoresSeed)
    stopped = train("reinforce", target, [StopAt(100)], reinforce__rollout_steps=5, log__every=20)
    assert rlapp.train(resume=stopped.run_dir).status == "completed"
    assert "4 of 4 environments start fresh episodes" in messages.text
    lengths = {row.get("rollout/ep_len_mean") for row in read_metrics(stopped.run_dir)}
    assert lengths == {None, toy_envs.HORIZON}  # No episode is joined to an abandoned one.


@pytest.mark.slow
def test_two_local_replicas_resume_exactly(train):
    settings = {"replicas": 2, "compiled_env": False}
    stopped = train(callbacks=[StopAt(200)], **settings)
    assert (stopped.status, stopped.steps) == ("callback", 256)
    alone = train(name="alone", **settings)
    assert rlapp.train(resume=stopped.run_dir).weights_sha256 == alone.weights_sha256


@pytest.mark.slow
def test_a_replica_that_resumes_with_an_empty_buffer_refills_it_before_learning(train):
    stopped = train(TD3, "Pendulum-v1", [StopAt(224)], td3__learning_starts=192, steps=480)
    assert rlapp.train(resume=stopped.run_dir, settings={"replicas": 2}).steps == 480
    updates = {row["step"]: row["train/n_updates"] for row in read_metrics(stopped.run_dir)}
    # Three updates a rollout. From 224, two replicas need three rollouts of 64 steps to have 192.
    assert updates == {64: 0, 128: 0, 192: 3, 224: 6, 288: 6, 352: 6, 416: 9, 480: 12}


def test_init_from_takes_the_weights_and_nothing_else(train):
    source = train()
    second = train(name="second", init_from=str(source.run_dir), seed=1, steps=64)
    first = find_checkpoint(second.run_dir / "checkpoints" / "step-000000000")
    assert first.weights_sha256 == source.weights_sha256 != second.weights_sha256
    assert not np.any(first.training()["engine/optimizers/actor/moment0"])
    with pytest.raises(rlapp.CheckpointError, match="other spaces"):
        train(name="third", target="Acrobot-v1", init_from=str(source.run_dir))
    with pytest.raises(rlapp.UsageError, match=r"other values of network\.hidden"):
        train(name="third", network__hidden=[8], init_from=str(source.run_dir))
    assert not (source.run_dir.parent / "third").exists()
