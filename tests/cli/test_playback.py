"""`rlapp eval`, `watch` and `play`, around a scripted policy."""

import json
from typing import ClassVar

import pytest
from click.testing import CliRunner
from gymnasium import spaces

from rlapp.cli.main import main
from tests.runs.evaluation.fakes import TICTACTOE, Corridor, FakePolicy, Nim


@pytest.fixture
def rlapp(monkeypatch):
    def run(policy, command, *arguments, typed=None):
        monkeypatch.setattr("rlapp.runs.policy.load", lambda *_, **options: policy)
        arguments = [command, *["--checkpoint"] * (command == "eval"), "run", *map(str, arguments)]
        return CliRunner().invoke(main, arguments, input=typed, catch_exceptions=False)

    return run


class Chatty(Corridor):
    def step(self, action):
        print("debugging")
        return super().step(action)


def test_json_is_all_that_eval_prints(rlapp):
    result = rlapp(FakePolicy(lambda: Chatty(4)), "eval", "--json", "--stochastic")
    report = json.loads(result.stdout)
    assert list(report) == [
        "episodes",
        "returns",
        "lengths",
        "mean",
        "std",
        "ci95",
        "mode",
        "capped",
        "seeds",
        "env",
        "env_kwargs",
    ]
    assert (report["returns"], report["mode"]) == ([4] * 100, "stochastic")
    assert "debugging" in result.stderr


def test_eval_says_its_mode_and_what_was_capped(rlapp):
    policy = FakePolicy(lambda: Corridor(9))
    text = rlapp(policy, "eval", "--episodes", 2, "--max-episode-steps", 5).stdout
    assert "2 greedy episodes" in text
    assert "5.00 (95% interval 5.00 to 5.00)" in text
    assert "2 stopped unfinished after 5 steps" in text


def test_eval_reports_games(rlapp):
    policy = FakePolicy(Nim, lambda observation: int(observation["observation"]) % 4 or 1)
    arguments = ("eval", "--episodes", 3, "--opponent", "minimax:7")
    assert "2 won, 0 drawn, 1 lost against minimax:7" in rlapp(policy, *arguments).stdout
    report = json.loads(rlapp(policy, *arguments, "--json").stdout)
    assert (report["wins"], report["draws"], report["losses"]) == (2, 0, 1)


def test_watch_films_the_episodes_that_eval_scores(rlapp, tmp_path):
    policy = FakePolicy(Corridor)
    report = json.loads(rlapp(policy, "eval", "--seed", 7, "--episodes", 3, "--json").stdout)
    result = rlapp(policy, "watch", "--seed", 7, "--video", tmp_path / "v.gif")
    assert result.stdout.splitlines() == [
        f"Episode {number}: return {length} in {length} steps, seed {seed}"
        for number, length, seed in zip((1, 2, 3), report["lengths"], report["seeds"], strict=True)
    ]
    assert (tmp_path / "v.gif").read_bytes().startswith(b"GIF89a")


@pytest.mark.parametrize(
    "command", [["eval"], ["watch", "--video", "v.mp4"], ["play"]], ids=lambda words: words[0]
)
def test_a_missing_checkpoint(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, [*command, "--checkpoint", "nowhere"])
    assert result.exit_code == 2
    assert "no checkpoint or run folder at nowhere" in result.stderr


def test_play_asks_again_until_a_move_is_legal(rlapp):
    typed = b"4\n0\n9\nfour\n\xff\n\n 2 \n6\n"
    result = rlapp(FakePolicy(TICTACTOE), "play", typed=typed)
    assert result.stdout.count("is not a legal move") == 4
    assert result.stdout.count("rlapp plays") == 2
    assert " O | O | X\n---+---+---\n 3 | X | 5\n---+---+---\n X | 7 | 8" in result.stdout
    assert result.stdout.endswith("You win.\n")


def test_play_gives_hints_and_takes_moves_back(rlapp):
    result = rlapp(FakePolicy(TICTACTOE), "play", typed="undo\n0\nhint\n8\nundo\nUndo\n4\n2\n6\n")
    assert result.stdout.startswith("You move first.")
    assert "Hint: rlapp would play 2." in result.stdout
    assert (
        result.stdout.count("0 | 1 | 2\n---+---+---\n 3 | 4 | 5") == 3
    )  # At the start, and after two of the undos.
    assert result.stdout.count("rlapp plays") == 4
    assert " O | O | X\n---+---+---\n 3 | X | 5\n---+---+---\n X | 7 | 8" in result.stdout
    assert result.stdout.endswith("You win.\n")


def test_play_second(rlapp):
    result = rlapp(FakePolicy(TICTACTOE), "play", "--second", typed="8\n7\n")
    assert result.stdout.index("rlapp plays 0.") < result.stdout.index("Your move")
    assert result.stdout.endswith("You lose.\n")


@pytest.mark.parametrize("typed", ["", "4\n", "4\nQ\n5\n"])
def test_play_ends_cleanly_on_q_or_end_of_input(rlapp, typed):
    result = rlapp(FakePolicy(TICTACTOE), "play", typed=typed)
    assert result.exit_code == 0
    assert result.stdout.endswith("Game abandoned.\n")


def test_play_shows_the_observation_of_a_game_with_no_text(rlapp):
    result = rlapp(FakePolicy(Nim, lambda observation: 1), "play", typed="3\n3\n")
    assert "observation:\n7" in result.stdout
    assert result.stdout.endswith("You win.\n")


def test_play_needs_a_game(rlapp):
    result = rlapp(FakePolicy(Corridor), "play")
    assert result.exit_code == 2
    assert "rlapp watch" in result.stderr


class NamedNim(Nim):
    metadata: ClassVar = {"players": 2, "player_names": ("red", "blue")}


class SteeredNim(Nim):
    action_space = spaces.Box(1, 3, ())


@pytest.mark.parametrize(
    ("game", "flags", "side"),
    [
        (NamedNim, [], "You move first. You are red, and rlapp is blue."),
        (NamedNim, ["--second"], "You move second. You are blue, and rlapp is red."),
        (Nim, ["--second"], "You move second."),
    ],
)
def test_play_begins_with_the_side_and_how_to_move(rlapp, game, flags, side):
    lines = rlapp(FakePolicy(game, lambda observation: 1), "play", *flags).stdout.splitlines()
    assert lines[:2] == [side, "To move, type one of the numbers offered and press Enter."]


def test_play_says_nothing_before_a_refusal(rlapp):
    result = rlapp(FakePolicy(SteeredNim), "play")
    assert (result.exit_code, result.stdout) == (2, "")


def test_json_is_all_that_watch_prints(rlapp, tmp_path):
    video = tmp_path / "v.gif"
    policy = FakePolicy(lambda: Chatty(4, "rgb_array"))
    watched = json.loads(rlapp(policy, "watch", "--video", video, "--json").stdout)
    scored = json.loads(rlapp(policy, "eval", "--episodes", 3, "--json").stdout)
    shared = {key: scored[key] for key in ("episodes", "returns", "lengths", "seeds", "capped")}
    assert watched == shared | {"opponent": None, "video": str(video)}


def test_watch_names_the_opponent(rlapp, tmp_path):
    result = rlapp(FakePolicy(TICTACTOE), "watch", "--episodes", 1, "--video", tmp_path / "v.gif")
    assert " against random in " in result.stdout
