import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rlapp.cli.main import main
from rlapp.runs.storage.checkpoints import weights_sha256
from rlapp.runs.storage.run_folder import RunFolder
from tests.runs.storage.samples import CONFIG, flip_byte, snapshot


@pytest.fixture
def run(tmp_path):
    with RunFolder.create(CONFIG, tmp_path / "run") as folder:
        folder.save(snapshot(1000, 12.5))
        folder.save(snapshot(2000))
    return folder.path


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


def test_json_needs_no_tensorflow(run):
    command = [sys.executable, "-X", "importtime", "-m", "rlapp", "inspect", run, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(result.stdout) == {
        "format_version": 3,
        "env": "CartPole-v1",
        "agent": "ppo",
        "steps": 1000,
        "weights_sha256": weights_sha256(snapshot(1000).weights),
        "imports": [],
        "stochastic": False,
    }
    assert "safetensors" in result.stderr
    assert "tensorflow" not in result.stderr


def test_text_describes_the_best_or_the_last(run):
    for text in ("ppo, 6 parameters", "1,000 of", "Ranked by    mean_return", "Discrete(2)"):
        assert text in inspect(run).stdout
    lines = inspect(run).stdout.splitlines()
    assert lines[0] == f"Checkpoint   {run / 'checkpoints/step-000001000'}"
    assert max(map(len, lines[1:])) <= 80
    assert "not evaluated" in inspect(run, "--last").stdout


def test_exit_statuses(run):
    flip_byte(run / "checkpoints/step-000001000/training.safetensors")
    damaged, missing = inspect(run, "--json"), inspect(run / "nowhere")
    assert (damaged.exit_code, damaged.stdout) == (1, "")
    assert "training.safetensors does not match" in damaged.stderr
    assert missing.exit_code == 2
