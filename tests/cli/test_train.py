import json
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from rlapp.cli.main import main
from tests.processes import finish, start


def test_the_main_job(tmp_path):
    """Trains CartPole with the preset, quietly, and scores it in a fresh process."""
    cache, run_dir = tmp_path / "a cache", tmp_path / "run"
    process = start(
        "train", "CartPole", "--run-dir", run_dir, "--json", env={"RLAPP_CACHE_DIR": str(cache)}
    )
    result, said = finish(process)
    assert list(result) == [
        *("run_dir", "status", "steps", "seconds", "steps_per_second", "eval_return"),
        "weights_sha256",
    ]
    assert said.startswith("Environment")
    assert "tensorflow" not in said.lower()
    assert "\r" not in said
    assert f"rlapp eval {run_dir}" in said
    assert said.rstrip().endswith(str(run_dir))  # No finding follows the commands.
    assert len(list(cache.glob("xla-*/*.pb"))) >= 3

    report, _ = finish(start("eval", "--checkpoint", run_dir, "--json"))
    assert (report["episodes"], report["mode"]) == (100, "greedy")
    assert report["mean"] >= 475
    inspected = CliRunner().invoke(main, ["inspect", str(run_dir), "--last", "--json"])
    assert json.loads(inspected.stdout)["weights_sha256"] == result["weights_sha256"]


def test_help_and_print_config_do_not_import_tensorflow():
    program = (
        "import sys; from rlapp.cli.main import main\n"
        "main(['--help'], standalone_mode=False); assert 'numpy' not in sys.modules\n"
        "main(['train', 'cartpole', '--print-config'], standalone_mode=False)\n"
        "assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_two_player_games_default_to_muzero():
    result = CliRunner().invoke(main, ["train", "tests.toy_envs:Nim-v0", "--print-config"])
    assert tomllib.loads(result.stdout)["agent"] == "muzero"


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        ("", "Say what to train"),
        ("cartpol", "cartpole"),
        ("LunarLander-v2", "LunarLander-v3"),
        ("cartpole --agent a3c", "reinforce"),
        ("cartpole --agent sac", "--agent muzero or --agent dqn"),
        ("pendulum --agent dqn", "--agent reinforce or --agent muzero or --agent sac"),
        ("cartpole --set ppo.n_steps=5", "ppo.rollout_steps"),
        ("cartpole --set ppo.gamma=2", "ppo.gamma"),
        ("cartpole --env-kwarg gravity=1", "no keyword argument `gravity`"),
        ("--resume nowhere", "no run folder"),
        ("cartpole --resume .", "Drop the target"),
    ],
)
def test_a_mistake_gets_its_mend_and_leaves_nothing(tmp_path, monkeypatch, arguments, mend):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["train", *arguments.split()])
    assert result.exit_code == 2
    assert mend in result.stderr
    assert not list(tmp_path.iterdir())
