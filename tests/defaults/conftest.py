"""These tests use only the command line and the public names, so they outlive any redesign."""

import json
import logging
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from rlapp.cli.main import main


class Outcome(NamedTuple):
    status: int
    stdout: str
    said: str  # Both streams, as one line.

    @property
    def json(self):
        assert self.status == 0, self.said
        return json.loads(self.stdout)

    def refuses(self, *causes):
        assert self.status in (1, 2), self.said
        error = self.said.partition("Error:")[2]
        assert all(cause in error for cause in causes), self.said
        return True


@pytest.fixture
def cli():
    """Runs a command in this process. Keywords are settings, with `__` for a dot."""
    logger = logging.getLogger("rlapp")
    before = logger.handlers, logger.level, logger.propagate

    def run(*arguments, **settings):
        flags = (f"--set={key.replace('__', '.')}={value}" for key, value in settings.items())
        result = CliRunner().invoke(main, [*map(str, arguments), *flags], catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, " ".join(result.output.split()))

    yield run
    logger.handlers, logger.propagate = before[0], before[2]
    logger.setLevel(before[1])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working folder. The modules that a test writes there are gone afterwards."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield folder
    for name in sys.modules.keys() - before:
        if Path(vars(sys.modules[name]).get("__file__") or "/").is_relative_to(tmp_path):
            del sys.modules[name]
