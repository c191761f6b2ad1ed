import shutil
import time
from pathlib import Path

import pytest

from rlapp.configs.loader import config_from_dict, with_overrides
from rlapp.errors import CheckpointError, RlappError, UsageError
from rlapp.runs.storage import lookup, run_folder
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.run_folder import RunFolder
from tests.runs.storage.samples import CONFIG, files_limited_to, flip_byte, names, snapshot


@pytest.fixture
def run(tmp_path):
    with RunFolder.create(CONFIG, tmp_path / "run") as folder:
        yield folder


@pytest.fixture
def warnings(monkeypatch):
    said = []
    for module in (lookup, run_folder):
        monkeypatch.setattr(module.logger, "warning", lambda text, *args: said.append(text % args))
    return said


def save_all(run, *scores):
    return [run.save(snapshot(steps, score)) for steps, score in enumerate(scores, 1)]


def kept(run):
    return [int(name.removeprefix("step-")) for name in names(run.path / "checkpoints")]


def test_runs_that_start_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    config = with_overrides(CONFIG, {"env": "my.envs:lab/Maze-v0"})
    with RunFolder.create(config, None) as first, RunFolder.create(config, None) as second:
        assert first.path == Path("runs/my.envs_lab_Maze-v0-ppo-now")
        assert second.path == Path("runs/my.envs_lab_Maze-v0-ppo-now-2")
        assert second.config() == config


def test_an_agent_of_ones_own_gives_a_name_that_every_system_takes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    config = config_from_dict({"env": "Pendulum-v1", "agent": "examples.td3:TD3"})
    with RunFolder.create(config, None) as folder:
        assert folder.path == Path("runs/Pendulum-v1-examples.td3_TD3-now")


def test_a_run_is_never_overwritten(run):
    run.close()
    with pytest.raises(UsageError, match="--resume"):
        RunFolder.create(with_overrides(CONFIG, {"seed": 5}), run.path)
    with RunFolder.open(run.path) as reopened:
        assert reopened.config() == CONFIG


def test_someones_own_folder_is_left_untouched(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="not empty"):
        RunFolder.create(CONFIG, tmp_path)
    with pytest.raises(UsageError, match="not a run folder"):
        RunFolder.open(tmp_path)
    with pytest.raises(UsageError, match="Cannot create"):
        RunFolder.create(CONFIG, tmp_path / "notes.txt")
    assert names(tmp_path) == ["notes.txt"]


def test_two_trainers_cannot_share_a_folder(run):
    with pytest.raises(UsageError, match="in use"):
        RunFolder.open(run.path)
    with pytest.raises(UsageError, match="in use"):
        RunFolder.create(CONFIG, run.path)


def test_resuming_a_checkpoint_points_to_its_run(run):
    with pytest.raises(UsageError, match="--init-from"):
        RunFolder.open(run.save(snapshot()))


def test_a_full_disk_keeps_the_old_config(run):
    with files_limited_to(20), pytest.raises(RlappError, match="free space"):
        run.write_config(with_overrides(CONFIG, {"steps": 5000}))
    assert run.config() == CONFIG
    assert names(run.path) == [".lock", "config.toml"]


def test_pruning_keeps_the_newest_and_the_later_of_the_best(run):
    save_all(run, -1.0, -1.0, -2.0, None, -5.0, None, None)
    assert kept(run) == [2, 5, 6, 7]
    assert run.best().steps == 2
    assert find_checkpoint(run.path).steps == 2
    assert find_checkpoint(run.path, last=True).steps == 7
    assert find_checkpoint(run.path / "checkpoints/step-000000005").steps == 5


def test_steps_are_ordered_as_numbers(run):
    for steps in (999_999_999, 1_000_000_000):
        run.save(snapshot(steps))
    assert run.best() is None
    assert run.newest_intact().steps == find_checkpoint(run.path).steps == 1_000_000_000


def test_saving_a_step_again_keeps_its_score_only_for_the_same_weights(run):
    run.save(snapshot(1, 9.0))
    run.save(snapshot(1, None, progress={"stopped": True}))
    assert (run.best().score, run.best().progress) == (9.0, {"stopped": True})
    run.save(snapshot(1, None, fill=2))
    assert run.best() is None
    assert kept(run) == [1]


@pytest.mark.parametrize("name", ["manifest.json", "weights.safetensors", "training.safetensors"])
def test_resume_falls_back_past_damage_and_keeps_it(run, warnings, name):
    flip_byte(save_all(run, 1.0, 2.0)[-1] / name)
    assert run.newest_intact().steps == 1
    assert name in warnings[0]
    assert names(run.path / "checkpoints") == ["step-000000001", "step-000000002.damaged"]
    assert run.best().steps == 1


def test_a_run_whose_checkpoints_are_all_damaged_never_starts_afresh(run):
    assert run.newest_intact() is None
    for path in save_all(run, None, None):
        flip_byte(path / "training.safetensors")
    for _ in range(2):
        with pytest.raises(CheckpointError, match="Every checkpoint"):
            run.newest_intact()


def test_a_newer_format_is_never_skipped(run):
    file = save_all(run, 2.0, 1.0)[-1] / "manifest.json"
    file.write_text(file.read_text().replace('"format_version": 3', '"format_version": 4'))
    for attempt in (run.newest_intact, lambda: find_checkpoint(run.path)):
        with pytest.raises(CheckpointError, match="Upgrade"):
            attempt()
    assert kept(run) == [1, 2]


def test_finding_does_not_hide_damage(run, warnings):
    best, _, last = save_all(run, 3.0, 2.0, 1.0)
    flip_byte(last / "manifest.json")
    assert find_checkpoint(run.path).steps == 1
    assert str(last) in warnings[0]
    with pytest.raises(CheckpointError, match=r"manifest\.json"):
        find_checkpoint(run.path, last=True)
    flip_byte(best / "weights.safetensors")
    with pytest.raises(CheckpointError, match=r"weights\.safetensors"):
        find_checkpoint(run.path)


def test_finding_explains_a_path_without_checkpoints(run):
    for path, message in [
        (run.path, "no checkpoint yet"),
        (run.path.parent, f"such as {run.path}"),
        (run.path / "nowhere", "Check the path"),
    ]:
        with pytest.raises(UsageError, match=message):
            find_checkpoint(path)


def test_a_found_checkpoint_outlives_its_pruning(run):
    path = run.save(snapshot(4))
    found = find_checkpoint(run.path)
    shutil.rmtree(path)
    assert found.weights()["networks/actor/kernel"][0, 0] == 4
