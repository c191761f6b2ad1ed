import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.runs.diagnosis import of_score
from tests.processes import ROOT
from tests.runs.diagnosis.logs import flat, paying, write_run


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_json_and_text_with_and_without_findings(tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "bad", flat, paying(0))
    results = [
        run("diagnose", name, *flag) for flag in (["--json"], []) for name in ("good", "bad")
    ]
    assert [result.exit_code for result in results] == [0] * 4
    good, bad, good_text, bad_text = (result.stdout for result in results)
    assert (json.loads(good), good_text) == ({"findings": []}, "Found nothing wrong.\n")
    [finding] = json.loads(bad)["findings"]
    assert list(finding) == ["kind", "problem", "evidence", "numbers", "advice", "command"]
    assert json.loads(bad) == rlapp.diagnose("bad").to_dict()
    assert "All 100,000 steps paid 0." in bad_text
    assert "    rlapp train bad/config.toml --set exploration.bonus=true" in bad_text
    assert run(*finding["command"].split()[1:], "--print-config").exit_code == 0


@pytest.mark.parametrize("inside", ["checkpoints", "checkpoints/step-000100000", "config.toml"])
def test_a_path_inside_a_run_means_the_run(tmp_path, inside):
    write_run(tmp_path / "run", flat)
    expected = run("diagnose", "run").stdout
    assert "no better than random" in expected
    assert run("diagnose", "--checkpoint", f"run/{inside}").stdout == expected


@pytest.mark.parametrize(
    ("path", "mend"),
    [
        ("nowhere", "no run at nowhere"),
        ("runs", "such as runs/a"),
        ("copy", "outside its run"),
        ("runs/a/checkpoints/step-000100000/manifest.json", "not a run folder"),
        ("garbled", "not valid TOML"),
    ],
)
def test_what_is_no_run_is_refused(tmp_path, path, mend):
    folder = write_run(tmp_path / "runs" / "a")
    shutil.copytree(next(folder.glob("checkpoints/*")), "copy")
    (write_run(tmp_path / "garbled") / "config.toml").write_text("[[")
    result = run("diagnose", path, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert mend in result.stderr


def test_a_run_that_was_killed_at_any_moment(tmp_path):
    folder = write_run(tmp_path / "run", flat, status=None, rows=20)
    with (folder / "metrics.jsonl").open("a") as log:
        log.write('{"step": 41000, "train/approx_kl": "x", "rollout/reward_min": NaN}\n{"step": 4')
    assert "no better than random" in run("diagnose", "run").stdout
    shutil.rmtree(folder / "checkpoints")
    assert "It is at step 41,000 of 100,000" in run("diagnose", "run").stdout
    (folder / "metrics.jsonl").unlink()
    assert "too early" in run("diagnose", "run").stdout


@pytest.mark.parametrize("agent", ["ppo", "reinforce", "muzero"])
def test_a_run_of_format_1_says_what_it_lacks(agent):
    diagnosis = rlapp.diagnose(ROOT / "tests" / "fixtures" / "format-1" / agent)
    assert diagnosis.findings == []
    assert "An earlier release began this run" in str(diagnosis)


def test_an_old_log_still_shows_a_flat_curve(tmp_path):
    new = ["reward_min", "reward_max", "terminated_episodes", "untrained_episodes"]
    tags = {f"rollout/{name}": None for name in new}
    for name, score, kinds in [
        ("same", flat, ["constant_reward"]),
        ("wavers", lambda x: 20 + x, ["no_better_than_random"]),
        ("learns", lambda x: min(20 + 400 * x, 200), []),
    ]:
        found = rlapp.diagnose(write_run(tmp_path / name, score, tags)).findings
        assert [finding.kind for finding in found] == kinds


def test_it_imports_neither_tensorflow_nor_what_the_run_names(tmp_path):
    config = write_run(tmp_path / "run", flat) / "config.toml"
    text = config.read_text().replace('"ppo"', '"mine:Own"').replace("[ppo]", "[own]")
    config.write_text(text.replace('"CartPole-v1"', '"mine:Env"'))
    (tmp_path / "mine.py").write_text("raise SystemExit(9)")
    program = (
        "import sys; from rlapp.cli.main import main\n"
        "main(['diagnose', 'run'], standalone_mode=False); assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no better than random" in done.stdout


def test_train_ends_with_the_gravest_finding_and_outlives_a_failed_diagnosis(tmp_path, monkeypatch):
    """A run that has ended is only summed up again."""
    write_run(tmp_path / "run", flat, {"train/approx_kl": 0.5})
    said = run("train", "--resume", "run").stderr
    gravest, second = rlapp.diagnose("run").findings
    assert said.endswith(f"\n{gravest}\n")
    assert second.problem not in said
    assert "  rlapp eval run\n" in said
    assert "  rlapp diagnose run\n" in said
    assert max(map(len, said.splitlines())) <= 80

    monkeypatch.setattr(of_score, "score_fell", lambda run: 1 / 0)
    result = run("train", "--resume", "run", "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (0, "completed")
    assert "could not be diagnosed" in result.stderr
