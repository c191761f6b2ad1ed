"""The report of `check-env` and `check-agent`."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterable

import click

from rlapp.cli.wrapping import WIDTH, fill, wrap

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
    verdict = f"is ready to {use}{remark}."
    click.echo("\n" + fill(f"{name} {verdict}", keep=[name, verdict]))
    return True


def _hang(text: str) -> str:
    """Wraps the text beside the labels. The indented lines of a traceback are kept whole."""
    lines = []
    for line in text.splitlines():
        lines += [line] if line.startswith(" ") else wrap(line, WIDTH - _INDENT)
    return ("\n" + " " * _INDENT).join(lines)
