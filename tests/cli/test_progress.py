"""Progress, on a clock that the tests move."""

import sys
from types import SimpleNamespace

import pytest

from rlapp.cli import progress
from rlapp.cli.progress import ProgressDisplay
from rlapp.cli.study_display import study_display
from rlapp.runs.studies.pool import StudyStatus

RETURNS = {"rollout/ep_rew_mean": -123456.7, "eval/mean_reward": -1.2345e-5}
OPPONENTS = ("perfect", "random", "minimax", "earlier")
GAMES = RETURNS | {f"eval/against/{name}": 1.0 for name in OPPONENTS}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "monotonic", lambda: clock.now)
    return clock


def state(steps, total, metrics=RETURNS, players=1):
    policy = SimpleNamespace(description=SimpleNamespace(has_opponents=players == 2))
    metrics = metrics | {"time/fps": 1234.5}
    return SimpleNamespace(steps=steps, total_steps=total, metrics=metrics, policy=policy)


# Short: the first and the last. Middling: each tenth too. Long: every 30 s.
@pytest.mark.parametrize(("seconds", "count"), [(1, 2), (100, 11), (3000, 101)])
def test_piped_lines_come_at_a_calm_pace(clock, capsys, seconds, count):
    display = ProgressDisplay()
    for step in [*range(1001), 1000]:
        clock.now = step * seconds / 1000
        display(state(step, 1000))
    lines = capsys.readouterr().err.split("\n")[:-1]
    assert len(lines) == count
    assert all(line.isprintable() for line in lines)
    assert lines[-1].startswith("1.00k/1.00k steps, return -123,457")


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize(
    ("metrics", "players", "shown"),
    [(RETURNS, 1, "return -123,457, eval -1.234e-05"), (GAMES, 2, "v perfect 100%, random 100%")],
)
def test_progress_fits(capsys, monkeypatch, is_terminal, metrics, players, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda file: (79, 24))
    display = ProgressDisplay()
    display(state(123_456_789, 999_000_000, metrics, players))
    display.close()
    last = capsys.readouterr().err.splitlines()[-1]
    assert len(last) <= 80
    assert shown in last
    assert ("return" in last) == (players == 1)
    assert last.endswith("]" if is_terminal else " left")


def test_a_study_of_quick_runs_prints_few_lines(clock, capsys):
    with study_display() as show:
        for finished in range(101):
            clock.now = finished / 10
            show(StudyStatus("Sweep", 100, finished, 0.0, int(finished < 100), 0))
    assert capsys.readouterr().err.splitlines() == [
        "Sweep: 0/100 done, 1 running",
        "Sweep: 50/100 done, 1 running",
        "Sweep: 100/100 done, 0 running",
    ]
