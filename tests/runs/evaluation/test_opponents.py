import threading
from collections import Counter

import numpy as np
import pytest

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.errors import CheckpointError, EnvError, UsageError
from rlapp.runs.evaluation import opponents
from rlapp.runs.evaluation.episodes import Episode
from rlapp.runs.evaluation.evaluate import evaluate
from rlapp.runs.evaluation.scoring import check_eval_settings
from rlapp.runs.storage.checkpoints import write_checkpoint
from tests.runs.evaluation.fakes import CONNECT4, TICTACTOE, Corridor, FakePolicy, Nim
from tests.runs.storage.samples import snapshot


def replies(name, env, moves, seeds=40):
    """How often the opponent gives each reply to the position after `moves`."""
    policy = FakePolicy(env, agent="muzero")
    game = EnvAdapter(policy.builder.make(), "game")
    episode = Episode(
        0, 0, game.description, lambda call, *more: call(game, *more), 100, game.reset(0)
    )
    for action in ({"action": np.int64(move)} for move in moves):
        episode.note(action, (*game.step(action), game.moves_again))
    opponent = opponents.make_opponent(name, policy.builder, policy, False)
    counts = Counter()
    for seed in range(seeds):
        opponent.start(0, seed)
        counts[int(opponent.act({0: episode})[0]["action"])] += 1
    return counts


def perfect_nim(observation):
    return int(observation["observation"]) % 4 or 1


def test_random_plays_every_legal_move_and_no_other():
    assert set(replies("random", TICTACTOE, [4, 0, 8])) == {1, 2, 3, 5, 6, 7}


def test_minimax_wins_then_blocks_then_chooses_evenly():
    assert set(replies("minimax", CONNECT4, [0, 6, 0, 6, 0, 6])) == {0}
    assert set(replies("minimax", CONNECT4, [0, 6, 0, 6, 0])) == {0}
    assert len(replies("minimax:1", CONNECT4, [0, 6, 0, 6, 0])) == 7
    opening = replies("minimax", TICTACTOE, [4, 0, 8, 2, 1, 7], seeds=150)
    assert set(opening) == {3, 5, 6}
    assert min(opening.values()) > 30


@pytest.mark.parametrize("stones", [5, 6, 7, 9, 10, 11])
def test_deep_minimax_solves_nim(stones):
    assert set(replies("MiniMax:9", lambda: Nim(stones), [], seeds=4)) == {stones % 4}


@pytest.mark.parametrize(
    ("moves", "best"),
    [([], set(range(9))), ([0], {4}), ([4], {0, 2, 6, 8}), ([0, 4, 8], {1, 3, 5, 7})],
)
def test_perfect_knows_the_openings(moves, best):
    assert set(replies("perfect", TICTACTOE, moves)) == best


def test_perfect_agrees_with_a_full_search_of_the_real_game():
    for moves in ([0, 1, 2, 8], [4, 1, 7, 0, 2], [1, 0, 5, 7]):
        assert replies("perfect", TICTACTOE, moves, 6) == replies("minimax:9", TICTACTOE, moves, 6)


def test_perfect_never_loses():
    policy = FakePolicy(TICTACTOE, eval={"opponent": "perfect"})
    report = evaluate(policy, 200, stochastic=True)
    assert (report.wins, report.draws + report.losses) == (0, 200)
    assert report.losses > report.draws > 0


def test_the_start_alternates_and_returns_are_the_policys():
    # From seven stones, whoever starts wins.
    report = evaluate(FakePolicy(Nim, perfect_nim), 5, opponent="minimax:7")
    assert report.returns == [1, -1, 1, -1, 1]
    assert (report.wins, report.draws, report.losses) == (3, 0, 2)


def test_games_do_not_depend_on_how_many_run_side_by_side():
    narrow, wide = (
        evaluate(FakePolicy(TICTACTOE, width=width), 20, stochastic=True) for width in (1, 7)
    )
    assert narrow == wide
    assert set(narrow.returns) == {-1, 0, 1}


def test_a_checkpoint_is_an_opponent(tmp_path, monkeypatch):
    policy = FakePolicy(Nim, lambda observation: 1, width=5)
    write_checkpoint(tmp_path / "rival", snapshot(description=policy.description))
    rival = FakePolicy(Nim, perfect_nim, width=2)
    monkeypatch.setattr(opponents, "_load_opponent", lambda *arguments: rival)
    assert evaluate(policy, 6, opponent=tmp_path / "rival").losses == 6
    with pytest.raises(CheckpointError, match="cannot play this game"):
        evaluate(FakePolicy(TICTACTOE), opponent=tmp_path / "rival")


def test_minimax_explains_a_game_that_cannot_be_copied():
    def locked():
        game = Nim()
        game.lock = threading.Lock()
        return game

    with pytest.raises(EnvError, match="__deepcopy__"):
        evaluate(FakePolicy(locked, perfect_nim), 1, opponent="minimax")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (CONNECT4, {"opponent": "perfect"}, "plays only rlapp/TicTacToe-v0"),
        (CONNECT4, {"opponent": "minmax"}, "no opponent 'minmax'"),
        (CONNECT4, {"opponent": "minimax:0"}, "depth from 1"),
        (CONNECT4, {"opponent": "minimax:deep"}, "depth from 1"),
        (Corridor, {"opponent": "minimax"}, "not a two-player game"),
        (Corridor, {"metric": "win_rate"}, "needs a two-player game"),
    ],
)
def test_settings_are_refused_before_training(env, settings, message):
    policy = FakePolicy(env, eval=settings)
    with pytest.raises(UsageError, match=message):
        check_eval_settings(policy.config, policy.description)
