"""Recorded episodes, as Minari itself reads them."""

import sys

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces

import rlapp
from examples.environments import river_team
from tests import toy_envs
from tests.runs.evaluation.fakes import TICTACTOE, Corridor, FakePolicy


def test_minari_finds_them_by_id_and_they_replay_in_the_environment_that_it_recovers(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    report = rlapp.evaluate("random", 4, env="CartPole-v1", record=tmp_path / "mine-v0")
    assert report.returns == rlapp.evaluate("random", 4, env="CartPole-v1").returns
    dataset = minari.load_dataset("mine-v0")
    env = dataset.recover_environment()
    assert (dataset.id, dataset.total_steps) == ("mine-v0", sum(report.lengths))
    seeds = [x["seed"] for x in dataset.storage.get_episode_metadata(range(4))]
    for episode, seed in zip(dataset, seeds, strict=True):
        first, _ = env.reset(seed=seed)
        later, *outcomes, _ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_array_equal(episode.observations, [first, *later])
        np.testing.assert_array_equal(
            [episode.rewards, episode.terminations, episode.truncations], outcomes
        )


@pytest.mark.parametrize("name", ["ReusedArray", "Float64Observation", "Image"])
def test_observations_are_exact(name, tmp_path):
    toy = getattr(toy_envs, name)
    report = rlapp.evaluate("random", 1, env=toy, record=tmp_path)
    [episode], env = minari.MinariDataset(tmp_path / "data"), toy()
    expected = [env.reset(seed=report.seeds[0])[0].copy()]
    expected += [env.step(action)[0].copy() for action in episode.actions]
    np.testing.assert_array_equal(episode.observations, expected, strict=True)


def test_a_capped_episode_is_truncated(tmp_path):
    rlapp.evaluate(FakePolicy(lambda: Corridor(9)), 1, max_episode_steps=3, record=tmp_path)
    [episode] = minari.MinariDataset(tmp_path / "data")
    assert episode.truncations.tolist() == [False, False, True]
    assert not episode.terminations.any()


def test_a_game_says_whose_moves_are_whose(tmp_path):
    rlapp.evaluate(FakePolicy(TICTACTOE), 2, record=tmp_path)
    for number, episode in enumerate(minari.MinariDataset(tmp_path / "data")):
        turns = np.arange(len(episode) + 1)
        np.testing.assert_array_equal(episode.infos["to_play"], turns % 2)
        own = ~episode.infos["opponent_to_move"][:-1]
        np.testing.assert_array_equal(own, turns[:-1] % 2 == number)
        first_legal = episode.infos["action_mask"][:-1].argmax(axis=1)
        np.testing.assert_array_equal(episode.actions[own], first_legal[own])


def test_ctrl_c_keeps_the_finished_episodes(tmp_path):
    def interrupt(done):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rlapp.evaluate("random", 9, env=Corridor, record=tmp_path, on_progress=interrupt)
    assert len(list(minari.MinariDataset(tmp_path / "data"))) == 2


def test_what_cannot_be_recorded_is_refused_and_leaves_nothing(tmp_path, monkeypatch):
    team = f"{river_team.__file__}"
    for env, words in ((toy_envs.OneOfAction, "OneOf"), (team, "has several")):
        with pytest.raises(rlapp.UsageError, match=words):
            rlapp.evaluate("random", 1, env=env, record=tmp_path / "new")
    assert not list(tmp_path.iterdir())

    (tmp_path / "notes.txt").write_text("mine")
    for path, words in (
        (tmp_path, "never overwrites"),
        (tmp_path / "notes.txt" / "x", "Cannot record"),
    ):
        with pytest.raises(rlapp.UsageError, match=words):
            rlapp.evaluate("random", 1, env=Corridor, record=path)

    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(rlapp.UsageError, match="needs the minari extra"):
        rlapp.evaluate("random", 1, env=Corridor, record=tmp_path / "new")


@pytest.mark.parametrize("key", ["arm/position", 0, "."])
def test_a_key_that_minari_could_not_read_back_is_refused(tmp_path, key):
    def keyed():
        env = Corridor()
        space = spaces.Tuple([spaces.Dict({key: env.observation_space})])
        return gymnasium.wrappers.TransformObservation(env, lambda x: ({key: x},), space)

    with pytest.raises(rlapp.UsageError, match=f"cannot store the key {key!r}"):
        rlapp.evaluate("random", 1, env=keyed, record=tmp_path / "new")
    assert not list(tmp_path.iterdir())
