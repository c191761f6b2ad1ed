"""Stopping, recovery, callbacks, logs and faults."""

import errno

import numpy as np
import psutil
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlapp
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.envs.checks.probe import probe
from rlapp.envs.vector import server
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.training.rules import TrainerState
from tests import toy_envs
from tests.learners import make_config
from tests.toy_envs import env_id

CONSTANT_SCORE = {"target": "MountainCar-v0", "eval__every": 128, "steps": 6400}  # Always -30.


class Recorder(rlapp.Callback):
    def __init__(self):
        self.calls = []

    def on_update(self, run):
        self.calls.append(("update", run.steps))
        run.log("mine/double", 2 * run.steps)

    def on_evaluation(self, run, report):
        self.calls.append(("evaluation", run.steps))
        assert run.metrics["eval/mean_reward"] == report.mean
        assert run.policy.act(np.zeros(4)) in (0, 1)
        if run.steps == 256:
            run.stop()

    def on_checkpoint(self, run, path):
        self.calls.append(("checkpoint", find_checkpoint(path).steps))

    def on_end(self, run, result):
        self.calls.append((result.status, run.steps))


class Poison(rlapp.Callback):
    def __init__(self, *steps):
        self.steps = steps

    def on_update(self, run):
        if run.steps in self.steps:
            run.policy.agent.networks["critic"].trainable["output/bias"].assign([np.nan])


def tags_of(run_dir):
    return EventAccumulator(str(run_dir)).Reload().Tags()


def test_callbacks_logs_histograms_and_videos(train, messages):
    recorder = Recorder()
    settings = {"eval__every": 128, "checkpoint__every": 64, "eval__video_every": 200}
    result = train(callbacks=[recorder], log__every=0, log__histograms=True, **settings)
    assert recorder.calls == [
        *[("update", 64), ("checkpoint", 64)],
        *[("update", 128), ("evaluation", 128), ("checkpoint", 128)],
        *[("update", 192), ("checkpoint", 192)],
        *[("update", 256), ("evaluation", 256), ("checkpoint", 256), ("callback", 256)],
    ]
    rows = read_metrics(result.run_dir)
    assert [row["mine/double"] for row in rows] == [128, 256, 384, 512]
    assert result.eval_return == rows[-1]["eval/mean_reward"]
    tags = tags_of(result.run_dir)
    assert set(tags["scalars"]) >= {
        *("rollout/ep_rew_mean", "rollout/ep_len_mean", "eval/mean_reward", "eval/mean_ep_length"),
        *("train/approx_kl", "train/clip_fraction", "train/entropy_loss", "train/value_loss"),
        *("train/explained_variance", "train/learning_rate", "train/policy_gradient_loss"),
        *("gradient_norm/actor", "gradient_norm/critic", "time/fps", "time/update_seconds"),
    }
    assert {"weights/actor/output/kernel", "gradients/critic/output/bias"} < set(tags["histograms"])
    assert [path.name for path in (result.run_dir / "videos").iterdir()] == ["step-000000256.mp4"]
    assert "actor 114, critic 97" in messages.text
    assert "CPU:0" in messages.text


class BrokenScreen(toy_envs.Cue):
    def render(self):
        raise RuntimeError("no screen")


def test_a_video_that_fails_does_not_cost_the_run(train, messages):
    assert train(target=BrokenScreen, steps=64, eval__video_every=0).status == "completed"
    assert "No video at step 64" in messages.text


@pytest.mark.slow
def test_muzero_logs_its_model_and_its_search(train, messages):
    result = train("muzero", muzero__unroll_steps=3, muzero__search="gumbel", steps=128)
    tags = tags_of(result.run_dir)
    losses = {f"train/{name}_loss" for name in ("value", "reward", "policy")}
    assert set(tags["scalars"]) > losses | {"search/depth", "search/policy_entropy"}
    assert set(tags["histograms"]) == {
        f"{name}/step_{step}/{side}"
        for name, steps in (("value", (0, 1, 3)), ("reward", (1, 3)))
        for step in steps
        for side in ("predicted", "target")
    }
    # 256 steps of 30 bytes, 260 frames of 16 bytes and 9 of marks, and 4 first frames.
    assert "256 steps, 14.2 kB of memory" in messages.text
    for simulations in (0, 7):
        policy = rlapp.load(result.run_dir, simulations=simulations)
        assert rlapp.evaluate(policy, 2, stochastic=True).mean >= 8


@pytest.mark.parametrize(
    ("setting", "status", "steps"),
    [
        ({"stop__target_return": -30}, "target_return", 128),
        ({"stop__patience": 2}, "patience", 384),
        ({"stop__seconds": 1e-6}, "time_limit", 0),
    ],
)
def test_stopping_rules(train, setting, status, steps):
    result = train(**CONSTANT_SCORE, **setting)
    assert (result.status, result.steps) == (status, steps)
    assert rlapp.train(resume=result.run_dir).steps == steps


@pytest.mark.slow
def test_a_vanishing_gradient_stops_the_run_and_more_steps_lift_the_rule(train):
    result = train(target=env_id(toy_envs.OneLegalAction), steps=64_000, stop__gradient_ratio=0.3)
    assert result.status == "gradient_norm"
    extended = rlapp.train(resume=result.run_dir, steps=result.steps + 128)
    assert (extended.status, extended.steps) == ("completed", result.steps + 128)


def test_the_gradient_rule_smooths_over_one_small_step():
    config, progress = make_config(stop__gradient_ratio=0.5), TrainerState()
    verdicts = []
    for norm in [0.0, 2.0, np.nan, *[0.0] * 7]:
        progress.note_gradient_norm(norm)
        verdicts.append(progress.rule_met(config, just_scored=False))
    assert verdicts == [None] * 9 + ["gradient_norm"]  # 0.9^7 is the first power below a half.


def test_exhausted_patience_rolls_back_at_a_lower_rate(train):
    settings = {"recovery__rollbacks": 2, "optimizer__schedule": "constant"}
    result = train(**CONSTANT_SCORE, stop__patience=1, ppo__learning_rate=0.004, **settings)
    assert (result.status, result.steps) == ("patience", 512)
    rates = [row["train/learning_rate"] for row in read_metrics(result.run_dir)]
    np.testing.assert_allclose(rates, [0.004] * 4 + [0.002] * 2 + [0.001] * 2, rtol=1e-6)


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("fresh", [False, True])
def test_divergence_rolls_back_and_then_ends_with_nothing_bad_saved(train, fresh):
    result = train(
        callbacks=[Poison(192, 320)],
        **CONSTANT_SCORE,
        checkpoint__keep=100,
        recovery__rollbacks=1,
        recovery__fresh_optimizers=fresh,
    )
    assert (result.status, result.steps) == ("diverged", 320)
    saved = {c.steps: c for c in map(find_checkpoint, result.run_dir.glob("checkpoints/*"))}
    assert sorted(saved) == [0, 128, 192, 256]
    assert saved[192].weights_sha256 == saved[128].weights_sha256
    assert saved[192].training()["engine/optimizers/actor/steps"] == (0 if fresh else 8)


def test_gradients_that_stay_non_finite_are_divergence(train):
    settings = {"optimizer__name": "sgd", "optimizer__max_grad_norm": 0, "ppo__learning_rate": 1e30}
    result = train(steps=6400, **settings)
    assert result.status == "diverged"
    assert [finding.kind for finding in rlapp.diagnose(result.run_dir).findings] == ["diverged"]


@pytest.mark.slow_except("float32-2-2")
@pytest.mark.parametrize(
    ("precision", "updates", "last"), [("float32", 100, 4), ("float32", 2, 2), ("float16", 100, 20)]
)
def test_an_agent_with_few_updates_diverges_as_soon(train, precision, updates, last):
    settings = {"reinforce__learning_rate": 1e30, "optimizer__precision": precision}
    result = train("reinforce", steps=64 * updates, **settings)
    assert result.status == "diverged"
    assert result.steps <= 64 * last


def test_finding_the_loss_scale_of_float16_is_no_divergence(train):
    settings = {"optimizer__precision": "float16", "normalize__rewards": False}
    result = train("reinforce", env_id(toy_envs.LargeRewards), steps=256, **settings)
    assert result.status == "completed"
    assert read_metrics(result.run_dir)[-1]["train/skipped_updates"] == 4


@pytest.mark.slow_except("Raises", "Dies")
@pytest.mark.parametrize(
    ("toy", "workers", "cause"),
    [
        (toy_envs.NanObservation, 0, r"NanObservation-v0.*step.*`observation\[2\]` is NaN"),
        (toy_envs.Raises, 0, r"(?s)faults.py.*the simulator is on fire"),
        (toy_envs.Dies, 1, "status 3"),
    ],
)
def test_a_faulty_environment_leaves_a_checkpoint_and_no_process(
    train, tmp_path, toy, workers, cause
):
    children = set(psutil.Process().children())
    with pytest.raises(rlapp.EnvError, match=cause):
        train(target=env_id(toy), steps=6400, num_workers=workers, checkpoint__every=0)
    # Its 500th step is in the 32nd rollout of 16.
    assert find_checkpoint(tmp_path / "run", last=True, verify=True).steps == 31 * 64
    assert set(psutil.Process().children()) <= children


def test_a_rescued_checkpoint_counts_the_steps_of_the_broken_call(train, tmp_path, monkeypatch):
    def advance_and_fail(learner, iterations):
        advance(learner, iterations)
        raise TimeoutError

    advance = TrainingLoop.advance
    monkeypatch.setattr(TrainingLoop, "advance", advance_and_fail)
    with pytest.raises(TimeoutError):
        train()
    saved = find_checkpoint(tmp_path / "run", last=True)
    assert saved.steps == saved.training()["counters/env_steps"] == 64


def test_a_full_disk_ends_the_run_and_loses_nothing(train, tmp_path, monkeypatch):
    class FillDisk(rlapp.Callback):
        def on_checkpoint(self, run, path):
            monkeypatch.setattr(safetensors.numpy, "save_file", write_half)

    def write_half(arrays, path):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(rlapp.CheckpointError, match=r"(?i)no space left.*resume"):
        train(callbacks=[FillDisk()], checkpoint__every=128)
    monkeypatch.undo()
    assert find_checkpoint(tmp_path / "run", last=True, verify=True).steps == 128
    assert rlapp.train(resume=tmp_path / "run").weights_sha256 == train(name="b").weights_sha256


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"agent": "alphazero", "target": "Pendulum-v1"}, r"AlphaZero.*Box.*--agent ppo"),
        ({"agent": "alphazero", "target": "FrozenLake-v1"}, "not compiled.*--agent muzero"),
        ({"agent": "ppo", "target": "rlapp/TicTacToe-v0"}, "two-player game.*--agent muzero"),
        ({"agent": "muzero", "muzero__replay_size": 10**13}, r"of memory.*muzero\.replay_size"),
        ({"network__hidden": [10**6] * 3}, r"of memory.*network\.hidden"),
        ({"ppo__rollout_steps": 10**12}, r"of memory"),
        ({"network__encoder": "builtins:repr"}, "standard library"),
        ({"network__encoder": "numpy:shape"}, "must take the observation space"),
        ({"target": env_id(toy_envs.SequenceObservation)}, "Sequence space"),
        ({"target": toy_envs.Cue()}, "function that makes a new one"),
        ({"device": "gpu"}, "sees no GPU"),
        ({"replicas": 2, "all_reduce": "nccl"}, "nccl needs GPUs"),
        ({"replicas": 3}, "replicas is 3"),
        ({"init_from": "nowhere"}, "no checkpoint or run folder"),
        ({"callbacks": [print]}, r"rlapp\.Callback"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(train, tmp_path, arguments, cause):
    with pytest.raises(rlapp.UsageError, match=cause):
        train(**arguments)
    assert not list(tmp_path.iterdir())


def test_start_up_checks_the_environment_once(tmp_path, monkeypatch):
    probes = []
    monkeypatch.setattr(server, "probe", lambda *given: probes.append(given) or probe(*given))
    settings = {"xla": "never", "stop.seconds": 1e-6, "replicas": 2}
    rlapp.train(env_id(toy_envs.Cue), run_dir=tmp_path, settings=settings)
    assert len(probes) == 1


def test_a_run_folder_is_never_overwritten_or_shared(train):
    class Intruder(rlapp.Callback):
        def on_end(self, run, result):
            with pytest.raises(rlapp.UsageError, match="in use"):
                rlapp.train(resume=run.run_dir)

    result = train(callbacks=[Intruder()])
    with pytest.raises(rlapp.UsageError, match="never overwrites"):
        train()
    assert train(name="other", seed=1).weights_sha256 != result.weights_sha256
