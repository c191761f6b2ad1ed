"""The games' own rules, against known counts and positions worked out on paper."""

import copy
import subprocess
import sys
from collections import Counter
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlapp.envs.games import register_games
from rlapp.errors import EnvError, UsageError

TICTACTOE, CONNECT4, CATCH = GAMES = ["rlapp/TicTacToe-v0", "rlapp/Connect4-v0", "rlapp/Catch-v0"]


def after(env_id, moves, **kwargs):
    env = gymnasium.make(env_id, **kwargs)
    env.reset(seed=0)
    return env, [env.step(int(move)) for move in moves]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("env_id", GAMES)
def test_passes_gymnasiums_checker(env_id):
    register_games()  # A second registration would warn.
    check_env(gymnasium.make(env_id).unwrapped)


def test_games_are_found_by_module_and_need_no_tensorflow():
    script = (
        "import sys, gymnasium\n"
        f"for name in {GAMES}: gymnasium.make('rlapp.envs.games:' + name).reset()\n"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tictactoe_has_the_known_number_of_positions_and_endings():
    env = gymnasium.make(TICTACTOE).unwrapped
    board, info = env.reset()
    seen, endings, open_games = {board.tobytes()}, Counter(), [(env, info)]
    while open_games:
        parent, parent_info = open_games.pop()
        for action in np.flatnonzero(parent_info["action_mask"]):
            child = copy.deepcopy(parent)
            board, reward, terminated, _, info = child.step(action)
            if board.tobytes() in seen:
                continue
            seen.add(board.tobytes())
            if terminated:
                endings["draw" if reward == 0 else "X" if board.sum() % 2 else "O"] += 1
            else:
                open_games.append((child, info))
    assert len(seen) == 5478
    assert endings == {"X": 626, "O": 316, "draw": 16}


@pytest.mark.parametrize("moves", ["0101010", "3344556", "60102030", "01122323363", "65544343303"])
def test_connect4_pays_the_move_that_makes_four(moves):
    _, steps = after(CONNECT4, moves)
    assert [step[1:3] for step in steps] == [(0, False)] * (len(moves) - 1) + [(1, True)]


def test_connect4_lines_do_not_wrap_round_the_edge():
    _, steps = after(CONNECT4, "5566001")
    assert not steps[-1][2]


def test_observation_is_from_the_side_of_the_player_to_move():
    _, (first, second) = after(CONNECT4, "33")
    assert np.argwhere(first[0]).tolist() == [[5, 3, 1]]
    assert np.argwhere(second[0]).tolist() == [[4, 3, 1], [5, 3, 0]]


@pytest.mark.parametrize(
    ("env_id", "moves", "action", "message"),
    [
        (TICTACTOE, "4", 4, r"4 is not a legal move.*\[0, 1, 2, 3, 5, 6, 7, 8\]"),
        (TICTACTOE, "", -1, "not a legal move"),
        (TICTACTOE, "03142", 8, "game is over"),
        (CONNECT4, "000000", 0, "not a legal move"),
        (CATCH, "", 3, "not a legal move"),
        (CATCH, "1" * 9, 1, "has landed"),
    ],
)
def test_illegal_move_is_refused_and_changes_nothing(env_id, moves, action, message):
    env, _ = after(env_id, moves, render_mode="ansi")
    before = env.render()
    with pytest.raises(EnvError, match=message):
        env.step(action)
    assert env.render() == before


def test_catch_can_always_be_won_from_its_pixels_and_standing_still_loses():
    env = gymnasium.make(CATCH)
    for seed in range(20):
        for chase in (True, False):
            image, _ = env.reset(seed=seed)
            ball, rewards = image[0].argmax(), []
            for _ in range(9):
                action = 1 + chase * np.sign(ball - image[-1].argmax())
                image, reward, terminated, _, info = env.step(action)
                rewards.append(reward)
            caught = chase or ball == 2
            assert terminated and info["is_success"] == caught
            assert rewards == [0] * 8 + [1 if caught else -1]


def test_text_shows_the_stones_and_the_numbers_to_type():
    ansi = partial(after, render_mode="ansi")
    assert ansi(TICTACTOE, "40")[0].render().splitlines()[::2] == [
        " O | 1 | 2",
        " 3 | X | 5",
        " 6 | 7 | 8",
    ]
    assert ansi(CONNECT4, "336")[0].render().splitlines()[-3:] == [
        " . . . O . . .",
        " . . . X . . X",
        " 0 1 2 3 4 5 6",
    ]


@pytest.mark.parametrize(
    ("env_id", "move", "cell"), [(TICTACTOE, 5, (1, 2)), (CONNECT4, 1, (5, 1))]
)
def test_picture_changes_only_where_the_stone_lands(env_id, move, cell):
    env, _ = after(env_id, "", render_mode="rgb_array")
    before = env.render()
    env.step(move)
    changed = np.argwhere((env.render() != before).any(axis=-1))
    side = len(before) // env.observation_space.shape[0]
    assert np.unique(changed // side, axis=0).tolist() == [list(cell)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unknown_render_mode_is_refused():
    with pytest.raises(UsageError, match="rgb_array"):
        gymnasium.make(CATCH, render_mode="svg")
