"""Output fits 80 columns, and what a user would copy stays whole."""

import logging
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from rlapp.cli.findings import show_findings
from rlapp.cli.main import main
from rlapp.cli.tables import format_table
from rlapp.cli.wrapping import format_message

WORDS = "some words that fill a line " * 2


def widest(text):
    return max(map(len, text.splitlines()))


def message(text, *arguments, level=logging.INFO):
    return format_message(logging.LogRecord("rlapp", level, "", 0, text, arguments, None))


@pytest.mark.parametrize("line", ["list", "-h", *(f"{x} -h" for x in main.list_commands(None))])
def test_the_presets_and_every_help_fit(line):
    result = CliRunner().invoke(main, line, prog_name="rlapp")
    assert result.exit_code == 0
    assert widest(result.stdout) <= 80


cell = st.lists(st.text("abc=.", min_size=1, max_size=20), min_size=1, max_size=5).map(" ".join)
name = st.lists(st.text("xyz=.", min_size=1, max_size=78), min_size=1, max_size=4).map(" ".join)


@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(name, cell, cell), min_size=1, max_size=3))
def test_a_table_fits_and_keeps_every_word(rows):
    rows = [("NAME", "ONE", "TWO"), *rows]
    table = format_table(rows)
    assert widest(table) <= 80
    assert sorted(table.split()) == sorted(" ".join(map(" ".join, rows)).split())


def test_a_long_name_wraps_under_itself():
    assert format_table([["NAME", "SCORE"], [f"{'a' * 50} {'b' * 50}", "1 to 2"]]).split("\n") == [
        f"{'NAME':<74}SCORE",
        f"{'a' * 50:<74}1 to 2",
        f"  {'b' * 50}",
    ]


def test_findings_fit_and_keep_commands_and_tracebacks_whole(capsys):
    command, frame = "`rlapp train mine.py --set gamma=0.9`", f'  File "{"/my code" * 9}.py"'
    show_findings("Mine-v0", [("steps", "warning", f"{WORDS}{command} {WORDS}\n{frame}")], "use")
    lines = capsys.readouterr().out.splitlines()
    assert any(command in line for line in lines)
    assert [line.strip() for line in lines if len(line) > 80] == [frame.strip()]


def test_a_line_that_introduces_a_run_wraps_beside_its_label():
    first, second = message(f"Parameters   {WORDS * 2}").split("\n")
    assert len(first) <= 80
    assert second.startswith(" " * 13 + "that fill")


def test_messages_keep_paths_and_warnings_whole():
    folder = Path("my runs/" * 12)
    assert message("%-13s%s", "Run folder", folder) == f"Run folder   {folder}"
    assert message("Training in %s", folder) == f"Training in\n  {folder}"
    assert widest(message(WORDS * 3)) <= 80
    assert message(WORDS * 3, level=logging.WARNING) == f"Warning: {WORDS * 3}"
