"""`rlapp play`: a person against a checkpoint, in the terminal."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from rlapp.cli.options import trust_option
from rlapp.cli.playback import device_option, last_option, run_argument, simulations_option
from rlapp.cli.wrapping import fill

_QUIT = ("q", "quit", "exit")


@click.command("play")
@run_argument()
@last_option
@click.option("--second", is_flag=True, help="Let the checkpoint move first.")
@simulations_option
@device_option()
@trust_option
def command(
    path: Path, last: bool, second: bool, simulations: int | None, device: str, trust: bool
) -> None:
    """Play a two-player game against a checkpoint.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.

    Type the number of a move, hint for the move that it would make, undo to take yours back, or q
    to quit.
    """
    from rlapp.runs.evaluation.duel import duel
    from rlapp.runs.policy import load

    policy = load(path, last=last, simulations=simulations, device=device, trust=trust)
    score = duel(policy, partial(_introduce, second), _ask, _show, second)
    if score is None:
        click.echo("Game abandoned.")
    else:
        click.echo("You win." if score > 0 else "You lose." if score < 0 else "A draw.")


def _introduce(second: bool, names: tuple[str, str] | None) -> None:
    sides = f" You are {names[0]}, and rlapp is {names[1]}." if names else ""
    click.echo(fill(f"You move {'second' if second else 'first'}.{sides}"))
    click.echo("To move, type one of the numbers offered and press Enter.")
    click.echo("Type hint for advice, undo to take a move back, or q to quit.")


def _show(board: str, reply: int | None) -> None:
    if reply is not None:
        click.echo(f"rlapp plays {reply}.")
    click.echo(f"\n{board.rstrip()}\n")


def _ask(legal: list[int], hint: Callable[[], int]) -> int | str | None:
    from rlapp.runs.evaluation.duel import UNDO

    moves = {str(move): move for move in legal}
    choices = " ".join(moves)
    while True:
        click.echo(fill(f"Your move ({choices}, or q to quit):") + " ", nl=False)
        line = sys.stdin.buffer.readline().decode(errors="replace")
        if not line or not sys.stdin.isatty():
            click.echo()  # The terminal has not echoed an Enter.
        typed = line.strip().lower()
        if not line or typed in _QUIT:
            return None
        if typed in moves:
            return moves[typed]
        if typed in ("u", UNDO):
            return UNDO
        if typed in ("h", "hint"):
            click.echo(f"Hint: rlapp would play {hint()}.")
        elif typed:
            click.echo(f"{typed[:20]!a} is not a legal move.")
