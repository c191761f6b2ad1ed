"""Sweeps and tuning: what they rank by, what they reuse, and the files that they leave alone.

`stored_studies.tar.xz` holds the `runs` folder that releases left in the project of
`studies_envs.py`: `LAKE_SWEEP` and `LAKE_TUNE` in format 1, `SWEEP` and `TUNE` in format 2. Since
format 1, four of PPO's defaults on FrozenLake have changed.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest

import rlapp
from tests.defaults.studies_envs import LOTTERY, TINY, write_project

LAKE_SWEEP = "sweep lake.toml --seeds 1"
LAKE_TUNE = "tune lake.toml --trials 1 --seeds 1"
SWEEP = "sweep stall.toml --seeds 1 --grid env_kwargs.pay=1,9 --set eval.metric=median_return"
TUNE = "tune stall.toml --trials 1 --seeds 1 --set eval.metric=success_rate"


@pytest.fixture
def stored(project):
    """The folder of each command's study."""
    write_project(project)
    with tarfile.open(Path(__file__).with_name("stored_studies.tar.xz")) as archive:
        archive.extractall(project, filter="data")
    patterns = ("sweep-Frozen*", "tune-Frozen*", "sweep-stall*", "tune-stall*")
    folders = [next(Path("runs").glob(pattern)) for pattern in patterns]
    return dict(zip((LAKE_SWEEP, LAKE_TUNE, SWEEP, TUNE), folders, strict=True))


def program(line, *words):
    """In a process of its own, which imports the user's files as they are now."""
    command = [sys.executable, "-m", "rlapp", *line.split(), *map(str, words), "--json"]
    return subprocess.run(command, capture_output=True, text=True)


def result_of(line, *words):
    done = program(line, *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def contents(folder, pattern):
    return {path: path.read_bytes() for path in Path(folder).rglob(pattern)}


def scores(result):
    if "results" in result:
        return [row["iqm"] for row in result["results"]]
    return {finalist["trial"]: finalist["score"] for finalist in result["finalists"]}


@pytest.mark.parametrize("names_folder", [False, True])
@pytest.mark.parametrize(
    ("line", "expected"),
    [(LAKE_SWEEP, [0]), (LAKE_TUNE, {None: 0, 0: 0}), (SWEEP, [1, 9]), (TUNE, {None: 1, 0: 0})],
)
def test_a_releases_study_goes_on_and_is_ranked_by_its_metric(
    cli, stored, line, expected, names_folder
):
    folder = stored[line].rename("mine") if names_folder else stored[line]
    logs = contents(".", "train.log")
    for _ in range(2):
        result = cli(*line.split(), *["--run-dir=mine"] * names_folder, "--json").json
        assert (result["run_dir"], scores(result)) == (str(folder), expected)
    assert contents(".", "train.log") == logs
    assert not contents(".", "*.yours*")
    if line == LAKE_TUNE:  # The start wins a tie, and has the defaults of its day.
        assert tomllib.loads((folder / "best.toml").read_text())["ppo"]["epochs"] == 8
    if line == TUNE:  # The release chose the trial, for its return of 9.
        assert [(x["trial"], x["search_score"]) for x in result["finalists"]][1] == (0, 0)
        assert tomllib.loads((folder / "best.toml").read_text())["env_kwargs"] == {}


@pytest.mark.parametrize("line", [LAKE_SWEEP, LAKE_TUNE])
def test_another_command_does_not_get_a_releases_results(cli, stored, line):
    outcome = cli(*line.split(), "--run-dir", stored[line], ppo__value_weight=0.25)
    assert outcome.refuses("other settings")


@pytest.mark.parametrize("has_gone_on", [False, True])
@pytest.mark.parametrize(
    ("line", "name"), [(SWEEP, "sweep.csv"), (SWEEP, "sweep.json"), (TUNE, "best.toml")]
)
def test_an_edited_file_survives(cli, stored, line, name, has_gone_on):
    path = stored[line] / name
    if has_gone_on:
        assert cli(*line.split()).status == 0
    edited = path.read_bytes() + b"# my note\n"
    path.write_bytes(edited)
    for _ in range(2):
        assert cli(*line.split()).status == 0
    assert list(contents(path.parent, f"*{path.suffix}").values()).count(edited) == 1
    assert b"my note" not in path.read_bytes()


def test_the_users_own_database_is_left_alone(cli, stored):
    Path("mine").mkdir()
    shutil.copy(stored[LAKE_TUNE] / "study.db", "mine")
    before = contents("mine", "study.db")
    assert cli(*TUNE.split(), "--run-dir=mine").refuses("study.db")
    assert contents("mine", "study.db") == before


@pytest.mark.slow
def test_code_that_tensorflow_generates_is_no_edit(stored):
    with Path("prices.py").open("a") as file:
        file.write("import tensorflow as tf\n@tf.function\ndef f():\n    return 1\nf()\n")
    assert [result_of(SWEEP)["run_dir"] for _ in range(2)] == [str(stored[SWEEP])] * 2


@pytest.mark.slow
def test_an_edit_gives_new_scores_or_a_refusal_and_loses_nothing(stored):
    assert scores(result_of(SWEEP)) == [1, 9]
    before = contents(stored[SWEEP], "*.json*")
    Path("prices.py").write_text("PRICE = 2.0\n")  # Only the environment's file names this one.
    refused = program(SWEEP, "--run-dir", stored[SWEEP])
    assert (refused.returncode, "prices.py" in refused.stderr.partition("Error:")[2]) == (2, True)

    after = result_of(SWEEP)
    assert scores(after) == [2, 18]
    assert contents(stored[SWEEP], "*.json*") == before
    drawn = rlapp.plot([stored[SWEEP], after["run_dir"]], "both.svg")
    assert [curve["iqm"] for curve in drawn["curves"]] == [1, 9, 2, 18]
    write_project(Path())
    assert result_of(SWEEP)["run_dir"] == str(stored[SWEEP])


@pytest.mark.slow
def test_a_shared_storage_keeps_each_version_of_the_code_apart(project):
    write_project(project)
    line = "tune stall.toml --trials 1 --seeds 1 --storage sqlite:///shared.db --run-dir"
    first = result_of(line, "a")
    Path("prices.py").write_text("PRICE = 2.0\n")
    assert "prices.py" in program(line, "a").stderr.partition("Error:")[2]
    second = result_of(line, "b")
    assert [x["finalists"][0]["search_score"] for x in (first, second)] == [9, 18]
    assert scores(second) == {0: 18, None: 2}


@pytest.mark.slow
def test_a_releases_sweep_gets_more_seeds_with_the_defaults_that_it_stored(cli, stored):
    [row] = cli("sweep", "lake.toml", "--seeds=2", "--json").json["results"]
    old, new = (tomllib.loads(Path(x["run_dir"], "config.toml").read_text()) for x in row["runs"])
    assert row["finished"] == 2
    assert old["ppo"].items() <= new["ppo"].items()


@pytest.mark.slow
def test_seeds_that_diverge_leave_no_score(project):
    write_project(project)
    line = "sweep stall.toml --seeds 1 --grid ppo.learning_rate=1e-3,1e38 --run-dir s"
    done = program(line, "--set=optimizer.name=sgd", "--set=optimizer.max_grad_norm=0")
    assert (done.returncode, scores(json.loads(done.stdout))) == (1, [1, None])
    assert "diverged" in done.stderr


@pytest.mark.slow
def test_a_run_is_not_scored_by_the_evaluation_that_stopped_it(cli, project):
    Path("lottery.py").write_text(LOTTERY)
    Path("lottery.toml").write_text(f'env = "lottery:Lottery"{TINY}stop.target_return = 1')
    line = "sweep lottery.toml --seeds 1 --run-dir s --json"
    [row] = cli(*line.split(), eval__metric="min_return").json["results"]
    assert (row["reached"], row["steps_to_target"]) == (1, 32)
    assert (row["iqm"], row["runs"][0]["eval_return"]) == (0, 0)
    assert rlapp.plot("s", "s.svg")["curves"][0]["iqm"] == 0


@pytest.mark.parametrize("command", ["sweep", "tune"])
def test_a_strangers_function_is_not_called_unasked(cli, stored, tmp_path, monkeypatch, command):
    (tmp_path / "far.py").write_text("def wrap(env):\n    open('called', 'w')\n    raise OSError")
    monkeypatch.syspath_prepend(tmp_path)
    config = next(stored[LAKE_SWEEP].glob("*/*/config.toml"))
    harmless = config.read_text()
    texts = [harmless.replace("wrappers = []", 'wrappers = ["far:wrap"]')]
    texts += [f'{harmless}\n[tune]\nwrappers = [["far:wrap"]]\n'] * (command == "tune")
    for text in reversed(texts):
        config.write_text(text)
        assert cli(command, config).refuses("far:wrap", "--trust")
    assert cli("check-env", config).refuses("far:wrap", "--trust")  # `diagnose` suggests this.
    assert cli(*LAKE_SWEEP.split()).refuses("other settings (wrappers)")
    assert not Path("called").exists()
    cli(command, config, "--trust", "--agent=sac")  # It ends early, as SAC cannot play there.
    assert Path("called").exists()


def test_a_tilde_is_the_home_folder_and_commands_can_be_pasted(cli, stored, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    folder = stored[LAKE_SWEEP].rename(tmp_path / "Bo's sweep")
    Path("lake.toml").rename(tmp_path / "lake.toml")
    outcome = cli("sweep", "~/lake.toml", "--seeds=1", "--run-dir=~/Bo's sweep")
    pasted = shlex.split(outcome.said.partition("Next:")[2].partition("tensorboard")[0])
    assert pasted[:3] == ["rlapp", "plot", str(folder)]
    assert cli("plot", "~/Bo's sweep", "--output=~/a.svg").status == 0
    rlapp.plot("~/Bo's sweep", "~/b.svg")
    assert sorted(path.name for path in tmp_path.glob("*.svg")) == ["a.svg", "b.svg"]
    run = folder / "ppo" / "seed-0"
    assert str(rlapp.diagnose("~/Bo's sweep/ppo/seed-0")) == str(rlapp.diagnose(run))
    assert f"`rlapp eval {shlex.quote(str(run))} --against random`" in str(rlapp.diagnose(run))
    assert not Path("~").exists()
