"""The report of `check-env` and `check-agent`."""

import contextlib
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable

import click

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_INDENT = 23  # The widths of the level and the topic.


def show_findings(name: str, findings: Iterable[tuple[str, str, str]], use: str) -> bool:
    """Prints each as it comes. Returns whether `name` is fit to `use`."""
    levels: Counter[str] = Counter()
    report = sys.stdout
    with contextlib.redirect_stdout(sys.stderr):  # The user's own prints must not break it up.
        for topic, level, text in findings:
            levels[level] += 1
            label = click.style(f"{level:<9}", fg=_COLOURS[level])
            click.echo(f"{label}{topic:<14}{_hang(text)}", file=report)
    if levels["fault"]:
        return False
    count = levels["warning"]
    remark = f", with {count} warning{'s' * (count > 1)}" if count else ""
    click.echo(f"\n{name} is ready to {use}{remark}.")
    return True


def _hang(text: str) -> str:
    """Wraps the first paragraph beside the labels. The lines of a traceback are kept whole."""
    first, *rest = text.splitlines()
    lines = textwrap.wrap(first, 100 - _INDENT, break_long_words=False, break_on_hyphens=False)
    return ("\n" + " " * _INDENT).join([*lines, *rest])
