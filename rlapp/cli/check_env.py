"""`rlapp check-env`: what is right and wrong with an environment, before any training."""

import contextlib
import sys
import textwrap
import warnings
from collections import Counter

import click

from rlapp.cli.options import collect_overrides, env_kwarg_option
from rlapp.errors import EnvError

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_INDENT = 23  # The widths of the level and the topic.


@click.command("check-env")
@click.argument("target", metavar="ID")
@env_kwarg_option
def command(target: str, env_kwargs: tuple[str, ...]) -> None:
    """Check an environment, and say how to mend what is wrong.

    ID is a Gymnasium id or module:Id-v0. A preset or a .toml file is checked with its wrappers.
    The exit status is 1 if a fault would stop training; warnings leave it 0.
    """
    from rlapp.configs.loader import resolve
    from rlapp.envs.hosted.checks import check_env
    from rlapp.envs.hosted.recipe import EnvRecipe
    from rlapp.runs.evaluation.frames import render_frame

    config = resolve(target, overrides=collect_overrides((), env_kwargs))
    recipe = EnvRecipe.from_config(config)
    levels: Counter[str] = Counter()
    report = sys.stdout
    # An environment's own prints must not break up the report.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*not in the possible render_modes")
        for topic, level, text in check_env(recipe, config.num_envs, render_frame):
            levels[level] += 1
            label = click.style(f"{level:<9}", fg=_COLOURS[level])
            click.echo(f"{label}{topic:<14}{_hang(text)}", file=report)
    if levels["fault"]:
        raise EnvError(f"{recipe.name} cannot be trained on until the fault above is mended.")
    count = levels["warning"]
    remark = f", with {count} warning{'s' * (count > 1)}" if count else ""
    click.echo(f"\n{recipe.name} is ready to train on{remark}.")


def _hang(text: str) -> str:
    """Wraps the first paragraph beside the labels. The lines of a traceback are kept whole."""
    first, *rest = text.splitlines()
    lines = textwrap.wrap(first, 100 - _INDENT, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * _INDENT).join([*lines, *rest])
