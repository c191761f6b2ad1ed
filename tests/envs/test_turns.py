"""Games in which a player may move twice."""

import numpy as np
import pettingzoo
import pytest

import rlapp
from rlapp.envs.checks.probe import opened, probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import EnvError
from rlapp.runs.evaluation import opponents
from rlapp.runs.storage.lookup import find_checkpoint
from tests.learners import small_settings
from tests.runs.evaluation.fakes import FakePolicy
from tests.runs.evaluation.test_opponents import replies
from tests.toy_envs import turns

KINDS = [f"{turns.__name__}:{name}" for name in ("Again", "InTurns", "Compiled")]


@pytest.mark.parametrize("env", KINDS)
def test_a_return_goes_to_whoever_moved_and_minimax_sees_the_second_move(env):
    assert set(replies("minimax:5", env, [], seeds=4)) == {1}
    with opened(EnvBuilder(env, is_self_play=True)) as game:
        game.reset(0)
        steps = [(game.step({"action": np.int64(x)})[1], game.moves_again) for x in (1, 2, 1, 1)]
    assert steps == [(0, True), (0, False), (0, True), (1, True)]


def test_whoever_starts_and_takes_two_wins_without_the_other_moving():
    policy = FakePolicy(turns.Again, lambda seen: int(seen["observation"] > 1))
    report = rlapp.evaluate(policy, 4, opponent="minimax:5")
    assert report.returns == [1, -1, 1, -1]


@pytest.mark.slow_except("Compiled")
@pytest.mark.parametrize(("env", "workers"), list(zip(KINDS, (1, 0, 0), strict=True)))
def test_the_replay_holds_who_moved_again(env, workers, tmp_path):
    settings = small_settings("muzero", num_workers=workers, eval__episodes=0)
    rlapp.train(env, steps=64, run_dir=tmp_path, settings=settings)
    checkpoint = find_checkpoint(tmp_path)
    action, again = (
        checkpoint.training()[f"replicas/0/buffer/fields/{x}"]
        for x in ("action/discrete", "moves_again")
    )
    assert again.any() and checkpoint.description.names_turns
    np.testing.assert_array_equal(again, action[:, 0] == 1)


@pytest.mark.slow
def test_muzero_learns_to_move_twice(tmp_path):
    settings = small_settings(
        "muzero", eval__episodes=0, muzero__simulations=8, num_envs=8, xla="auto"
    )
    settings |= {"network.hidden": [32], "muzero.state_size": 16, "muzero.replay_size": 1024}
    rlapp.train(KINDS[2], steps=8000, run_dir=tmp_path, settings=settings)
    policy = rlapp.load(tmp_path)
    assert [policy.act(stones, [1, 1, 1]) for stones in (9, 7, 5)] == [1, 1, 1]


@pytest.mark.parametrize(("silent_at", "cause"), [(9, "`reset` did not"), (5, "is missing")])
def test_a_turn_that_is_not_always_named_is_refused(silent_at, cause):
    class Patchy(turns.Again):
        def info(self):
            return {
                k: x
                for k, x in super().info().items()
                if k != "to_play" or self.stones != silent_at
            }

    with opened(EnvBuilder("patchy", factory=Patchy)) as game, pytest.raises(EnvError, match=cause):
        game.reset(0)
        for _ in range(2):
            game.step({"action": np.int64(1)})


@pytest.mark.parametrize(
    "name", ["pettingzoo/classic/connect_four-v3", "pettingzoo.classic.connect_four_v3:env"]
)
def test_pettingzoos_own_game_is_played_and_copied_with_its_board(name):
    real = pettingzoo.make("aec", "classic/connect_four-v3")
    real.reset()
    with opened(EnvBuilder(name, is_self_play=True)) as game:
        game.reset(0)
        for move in (0, 1, 0, 1, 0, 1):
            seen, reward, *_ = game.step({"action": np.int64(move)})
            real.step(move)
            np.testing.assert_array_equal(
                seen["observation.observation"], real.last()[0]["observation"]
            )
        assert reward == 0 and game.description.has_masks
        assert opponents._search(game, list(range(7)), 2, -9, 9) == (1, 0)
        assert game.step({"action": np.int64(0)})[1:3] == (1, True)


def test_three_players_are_a_team_of_rivals():
    found = probe(EnvBuilder(KINDS[1], {"players": 3}))
    assert found.description.team.agents == ("red", "blue", "green")
    assert found.description.team.has_rivals and not found.is_duel
