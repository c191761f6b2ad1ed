"""Whole runs whose callbacks change the environment."""

import pytest

import rlapp
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests.test_docs import blocks

LEVELS = "tests.toy_envs.levels:Levels-v0"


class Curriculum(rlapp.Callback):
    """Changes the level from every method, in the middle of episodes."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def on_start(self, run):
        self.run, self.first_levels = run, run.call_env("level")
        if run.steps == 0:
            run.set_env_attr("level", 2)

    def on_update(self, run):
        run.call_env("harder")
        if run.steps == self.stop_at:
            run.stop()

    def on_evaluation(self, run, report):
        assert report.returns == report.lengths  # Each step paid level 1.

    def on_checkpoint(self, run, path):
        if run.steps == 128:
            run.call_env("set_level", 10)

    def on_end(self, run, result):
        self.last_levels = run.call_env("level")


@pytest.mark.slow
def test_a_resumed_curriculum_ends_with_the_same_weights(train):
    settings = {"target": LEVELS, "steps": 256, "checkpoint__every": 128}
    settings["env_kwargs"] = {"lengths": [10, 40]}
    whole, first, rest = Curriculum(), Curriculum(stop_at=128), Curriculum()
    expected = train(name="whole", callbacks=[whole], **settings)
    stopped = train(callbacks=[first], **settings)
    resumed = rlapp.train(resume=stopped.run_dir, callbacks=[rest], settings={"num_workers": 1})
    assert (stopped.steps, rest.first_levels) == (128, [10] * 4)
    assert whole.last_levels == rest.last_levels == [12] * 4
    assert resumed.weights_sha256 == expected.weights_sha256
    with pytest.raises(rlapp.UsageError, match="environments are closed"):
        rest.run.call_env("level")


@pytest.mark.slow
def test_a_method_that_raises_saves_the_run_and_a_new_replica_gets_the_level(
    train, tmp_path, messages
):
    class Fails(Curriculum):
        def on_update(self, run):
            run.call_env("set_level", 5)
            run.call_env("set_level")

    with pytest.raises(rlapp.EnvError, match="missing 1 required positional argument"):
        train(target=LEVELS, steps=192, callbacks=[Fails()])
    assert find_checkpoint(tmp_path / "run", last=True).steps == 64
    assert "the episode that failed" not in messages.text
    rest = Curriculum()
    rlapp.train(resume=tmp_path / "run", callbacks=[rest], settings={"replicas": 2})
    assert (rest.first_levels, rest.last_levels) == ([5] * 8, [6] * 8)
    assert read_metrics(tmp_path / "run")[-1]["env/changes"] > 1


@pytest.mark.slow
def test_the_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    [example] = blocks("curriculum.md", "python")
    exec(example, {})
    assert capsys.readouterr().out == "1.0\n"
