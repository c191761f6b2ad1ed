import json
from pathlib import Path

from click.testing import CliRunner

from rlapp.cli.main import main
from rlapp.runs.export import samples
from tests.runs.export.test_export import write_random_policy


def test_json_is_the_description_and_the_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(samples, "_COUNT", 8)
    run = write_random_policy(tmp_path / "run", {"env": "CartPole-v1"})
    flags = ["--format", "saved_model", "-o", "model", "--json"]
    result = CliRunner().invoke(main, ["export", str(run), *flags], catch_exceptions=False)
    assert json.loads(result.stdout) == json.loads(Path("model.json").read_text()) | {
        "output": "model",
        "description_path": "model.json",
        "check": {"observations": 8, "matched": 8, "real_observations": True},
    }
