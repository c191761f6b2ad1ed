"""Whole runs on simulators that are licensed, flaky or fussy, and on held-out data."""

import json
import os
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest

import rlapp
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests import toy_envs as toys
from tests.learners import small_settings
from tests.processes import ROOT, flags, wait_for_checkpoint


def test_one_seat_serves_checks_training_held_out_evaluation_and_video(train, tmp_path):
    def run(name, **settings):
        return train(
            target=toys.env_id(toys.Licensed),
            name=name,
            env_kwargs={"licence": str(tmp_path / "seat")},
            **{"exclusive": True, "num_envs": 1, "steps": 120, "ppo__rollout_steps": 12},
            **settings,
        )

    busy = run("busy", eval__every=36, eval__video_every=60, eval__env_kwargs={"bonus": 10})
    assert busy.eval_return >= 80
    assert len(list(busy.run_dir.glob("videos/*.mp4"))) == 2
    unevaluated = run("plain", eval__episodes=0, num_workers=1)
    assert unevaluated.weights_sha256 == busy.weights_sha256
    assert unevaluated.eval_return is None
    assert not any("eval/mean_reward" in row for row in read_metrics(unevaluated.run_dir))


def test_restarts_are_counted_and_no_broken_step_is_learned_from(train):
    result = train(
        "muzero",
        toys.env_id(toys.Stumbles),
        env_kwargs={"how": "nan", "rate": 0.05},
        recovery__env_restarts=100,
        steps=256,
    )
    last = read_metrics(result.run_dir)[-1]
    assert (result.status, last["rollout/ep_len_mean"]) == ("completed", 8)
    stored = find_checkpoint(result.run_dir, last=True).training()
    reward, terminated, truncated = (
        stored[f"replicas/0/buffer/fields/{name}"].reshape(64, 4)
        for name in ("reward", "terminated", "truncated")
    )
    # The clock of each next observation. The ring of frames has one row more, before the others.
    clock = stored["replicas/0/buffer/frames/next/observation"].reshape(65, 4, -1)[1:, :, 0] - 1
    assert reward.max() == 1
    assert 3 < truncated.sum() <= last["env/restarts"]
    np.testing.assert_equal(clock[1:], np.where(terminated | truncated, 0, clock + 1)[:-1])


@pytest.mark.slow
def test_without_restarts_a_resume_gets_past_the_fault(train, tmp_path):
    with pytest.raises(rlapp.EnvError, match="the mesh collapsed") as first:
        train(target=toys.env_id(toys.Stumbles), env_kwargs={"rate": 0.004})
    with pytest.raises(rlapp.EnvError) as second:
        rlapp.train(resume=tmp_path / "run", steps=10_000)
    assert str(first.value) != str(second.value)
    result = rlapp.train(
        resume=tmp_path / "run", steps=2000, settings={"recovery.env_restarts": 99}
    )
    assert result.status == "completed"


def test_the_weights_are_saved_before_an_evaluation_that_fails(train, tmp_path):
    with pytest.raises(rlapp.EnvError, match="exit status 7"):
        train(
            target=toys.env_id(toys.Stumbles),
            env_kwargs={"rate": 0, "how": "exits"},
            eval__env_kwargs={"rate": 1},
            num_workers=1,
        )
    assert find_checkpoint(tmp_path / "run").steps == 640


@pytest.mark.slow
def test_a_number_in_info_on_held_out_data_chooses_the_best(train, tmp_path):
    result = train(
        target=toys.env_id(toys.Meter),
        env_kwargs={"log": str(tmp_path / "made")},
        eval__env_kwargs={"toll": 2},
        eval__metric="info_sum/wrong",
        eval__minimize=True,
        eval__every=64,
        eval__episodes=10,
    )
    rows = read_metrics(result.run_dir)
    assert {(row["info_sum/fees.toll"], row["eval/info_sum/fees.toll"]) for row in rows} == {
        (4, 16)
    }
    scores = [row["eval/info_sum/wrong"] for row in rows]
    assert find_checkpoint(result.run_dir).score == min(scores) < max(scores)
    assert rlapp.evaluate(result.run_dir).info["info/fees.toll"] == 2
    assert rlapp.evaluate(result.run_dir, env_kwargs={"toll": 0.5}).info["info/fees.toll"] == 0.5
    assert len((tmp_path / "made").read_text().split()) <= 50


def test_a_mask_inside_the_observation_is_kept_to(train):
    policy = rlapp.load(train(target=toys.env_id(toys.MaskInObservation), steps=128).run_dir)
    observation = {"seen": np.float32([0, 1, 0, 0]), "action_mask": np.float32([0, 1, 1, 0])}
    assert {int(policy.act(observation, stochastic=True)) for _ in range(60)} == {1, 2}


def penalised(space):
    return keras.layers.Dense(
        3, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(2)
    )


def test_an_encoders_regularisers_are_added_to_the_loss(train):
    settings = {"steps": 64, "optimizer__name": "sgd", "optimizer__max_grad_norm": 0}
    result = train("reinforce", network__encoder=f"{__name__}:penalised", **settings)
    assert read_metrics(result.run_dir)[0]["train/regularization_loss"] == pytest.approx(2 * 12)
    kernel = find_checkpoint(result.run_dir).weights()["networks/encoder/custom/kernel"]
    rate = read_metrics(result.run_dir)[0]["train/learning_rate"]
    np.testing.assert_allclose((1 - kernel) / rate, 4, atol=1)


def test_a_renamed_folder_is_followed_and_lost_checkpoints_wipe_no_metrics(train, tmp_path):
    class Renames(rlapp.Callback):
        def on_update(self, run):
            if run.steps == 128:
                (tmp_path / "run").rename(tmp_path / "kept")

    result = train(callbacks=[Renames()])
    assert [result.run_dir] == list(tmp_path.iterdir()) == [tmp_path / "kept"]
    assert find_checkpoint(result.run_dir, last=True).steps == 640
    shutil.rmtree(result.run_dir / "checkpoints")
    with pytest.raises(rlapp.CheckpointError, match="no checkpoint"):
        rlapp.train(resume=result.run_dir)
    assert len(read_metrics(result.run_dir)) == 10


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It forks, and is sent SIGHUP.")
def test_a_fussy_simulator_outlasts_its_stderr_and_a_hang_up_saves(tmp_path):
    settings = small_settings("ppo", checkpoint__every=640, eval__every=640)
    command = ["train", toys.env_id(toys.Fussy), *flags(settings), "--steps", "1e9", "--json"]
    heard, said = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-m", "rlapp", *command, "--run-dir", tmp_path],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=said,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # As `nohup` ignores it.
    )
    os.close(said)
    try:
        wait_for_checkpoint(process, tmp_path, beyond=640)
        os.close(heard)
        wait_for_checkpoint(process, tmp_path, beyond=find_checkpoint(tmp_path, True).steps + 640)
        process.send_signal(signal.SIGHUP)
        result = json.loads(process.communicate(timeout=60)[0])
    finally:
        process.kill()
    assert (process.returncode, result["status"]) == (129, "interrupted")
    assert find_checkpoint(tmp_path, last=True).steps == result["steps"]
