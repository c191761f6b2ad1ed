import logging
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rlapp.cli.main import main
from rlapp.runs.studies import pool


@pytest.fixture
def fake_trainer(monkeypatch):
    script = str(Path(__file__).with_name("fake_trainer.py"))
    monkeypatch.setattr(pool, "TRAINER", [sys.executable, "-IS", script])
    monkeypatch.setattr(pool, "CAN_FORK", False)
    monkeypatch.setattr(pool, "POLL_SECONDS", 0.02)


@pytest.fixture
def rlapp(tmp_path, monkeypatch):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    for attribute in ("handlers", "propagate"):  # The command line changes these.
        logger = logging.getLogger("rlapp")
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))

    def run(line, *words, status=0):
        result = CliRunner().invoke(main, [*line.split(), *words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
