import csv
import json
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from rlapp.configs.loader import resolve
from rlapp.runs.studies import pool
from rlapp.runs.studies.variants import parse_grid, plan_variants

pytestmark = pytest.mark.usefixtures("fake_trainer")
SWEEP = "sweep cartpole --agent ppo --steps 1000 --set ppo.learning_rate=1e-3 --jobs 3"


def starts(folder):
    return {path.parent.name: len(path.read_text()) for path in Path(folder).rglob("starts")}


def test_the_table_holds_each_variants_scores(rlapp):
    result = rlapp(
        f"{SWEEP} --seeds 4 --agent reinforce --grid ppo.learning_rate=1e-3,1e-4 "
        "--set reinforce.learning_rate=0.1 --target-return 81.5 --run-dir s --json"
    )
    good, poor, reinforce = json.loads(result.stdout)["results"]
    assert [run["eval_return"] for run in good["runs"]] == [100, 101, 102, 103]
    assert [run["steps_to_target"] for run in good["runs"]] == [900, 900, 800, 800]
    assert (good["iqm"], good["steps_to_target"], good["seconds_to_target"]) == (101.5, 850, 4.25)
    assert 100 <= good["ci95"][0] < 101.5 < good["ci95"][1] <= 103
    assert (poor["iqm"], poor["reached"], poor["steps_to_target"]) == (81.5, 2, None)
    assert (reinforce["iqm"], reinforce["settings"]) == (61.5, {})
    assert result.stderr.count("the same in every run") == 1
    assert "no effect" not in result.stderr

    assert json.loads(Path("s/sweep.json").read_text()) == json.loads(result.stdout)
    rows = list(csv.DictReader(Path("s/sweep.csv").read_text().splitlines()))
    assert [(row["ppo.learning_rate"], row["iqm"]) for row in rows] == [
        ("0.001", "101.5"),
        ("0.0001", "81.5"),
        ("", "61.5"),
    ]
    config = tomllib.loads(Path(good["runs"][0]["run_dir"], "config.toml").read_text())
    assert (config["threads"], config["num_workers"]) == (1, 0)


def test_the_same_command_finds_its_folder_and_trains_only_what_is_missing(rlapp):
    first = json.loads(rlapp(f"{SWEEP} --seeds 1 --json").stdout)
    assert first["results"][0]["ci95"] is None
    assert "100.5" in rlapp(f"{SWEEP} --seeds 2").stdout
    assert starts(first["run_dir"]) == {"seed-0": 1, "seed-1": 1}
    other = json.loads(rlapp(f"{SWEEP} --seeds 1 --set ppo.epochs=1 --json").stdout)
    assert other["run_dir"] != first["run_dir"]


def test_failed_runs_are_reported_and_tried_again(rlapp):
    line = f"{SWEEP} --seeds 3 --env-kwarg fail_seed=0 --env-kwarg kill_seed=1 --run-dir s --json"
    result = rlapp(line, status=1)
    (row,) = json.loads(result.stdout)["results"]
    assert (row["finished"], row["failed"], row["iqm"]) == (1, 2, None)
    assert row["runs"][0]["error"] == "the pole fell off"
    assert "signal 9" in row["runs"][1]["error"]
    assert "2 of 3 runs failed" in result.stderr

    Path("s/ppo/seed-0/mended").touch()
    (row,) = json.loads(rlapp(line, status=1).stdout)["results"]
    assert [run["score"] for run in row["runs"]] == [100, None, 102]
    assert starts("s") == {"seed-0": 2, "seed-1": 2, "seed-2": 1}


def test_other_settings_never_join_a_folders_results(rlapp):
    rlapp(f"{SWEEP} --seeds 1 --run-dir s --env-kwarg fail_seed=0", status=1)
    rlapp(f"{SWEEP} --seeds 1 --run-dir s")  # Nothing was trained, so the mend is welcome.
    refusal = rlapp(f"{SWEEP} --seeds 2 --run-dir s --set ppo.gamma=0.5", status=2).stderr
    assert "other settings (ppo.gamma)" in refusal
    assert starts("s") == {"seed-0": 2}
    with FileLock("s/.sweep.lock"):
        assert "in use" in rlapp(f"{SWEEP} --run-dir s", status=2).stderr
    assert "single run" in rlapp(f"{SWEEP} --run-dir s/ppo/seed-0", status=2).stderr


def test_no_text_in_the_csv_is_a_formula(rlapp):
    rlapp(f"{SWEEP} --seeds 1 --run-dir s --grid", "env_kwargs.x==1+1,@A1,-a,+b,a;=2,-3,../up")
    rows = csv.DictReader(Path("s/sweep.csv").read_text().splitlines())
    cells = [row["env_kwargs.x"] for row in rows]
    assert cells == ["'=1+1", "'@A1", "'-a", "'+b", "a;'=2", "-3", "../up"]
    assert len(list(Path("s").glob("*/seed-0"))) == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--grid ppo.epochs", "KEY=A,B"),
        ("--grid ppo.epochs=1,,2", "KEY=A,B"),
        ("--grid seed=1,2", "--seeds"),
        ("--grid n_steps=1,2", "ppo.rollout_steps"),
        ("--grid ppo.gamma=0.5,2", "ppo.gamma is 2"),
        ("--grid muzero.gamma=0.5,0.6", "--agent muzero"),
        ("--set env=CartPole-v9", "CartPole-v1"),
        ("--seeds 10001", "at most"),
    ],
)
def test_bad_sweeps_are_refused_before_anything_is_made(rlapp, flags, message):
    assert message in rlapp(f"{SWEEP} {flags}", status=2).stderr
    assert not Path("runs").exists()


def test_grid_values_keep_their_own_commas():
    grid = parse_grid(["network.hidden=[64,64], [8]", 'a="x,y",z', "steps=1k,2e3"])
    assert grid == {"network.hidden": [[64, 64], [8]], "a": ["x,y", "z"], "steps": ["1k", 2000]}


def test_the_target_is_the_lowest_stopping_return_or_else_the_environments(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('env = "CartPole-v1"\npreset = false')
    assert plan_variants(str(path), [], {}, {})[0].target_return == 475
    variants = plan_variants(str(path), [], {"stop.target_return": [490, 480, None]}, {})
    assert [variant.target_return for variant in variants] == [480] * 3


def test_a_game_gets_muzero():
    assert plan_variants("rlapp/TicTacToe-v0", [], {}, {})[0].config.agent == "muzero"


@pytest.mark.parametrize(
    ("overrides", "free_gib", "jobs"),
    [({}, 64, 8), ({"threads": 3}, 64, 2), ({"num_workers": 16}, 64, 1), ({}, 3, 3)],
)
def test_jobs_fit_the_cores_and_the_memory(monkeypatch, overrides, free_gib, jobs):
    monkeypatch.setattr(pool, "available_cores", lambda: 8)
    memory = SimpleNamespace(available=free_gib * 2**30)
    monkeypatch.setattr(pool.psutil, "virtual_memory", lambda: memory)
    assert pool.fitting_jobs([pool.on_one_core(resolve("cartpole", overrides=overrides))]) == jobs


def test_a_number_in_info_can_be_what_is_compared(rlapp):
    metric = "--set eval.metric=info_last/speed --set eval.minimize=true"
    table = rlapp(f"{SWEEP} --seeds 1 --grid ppo.learning_rate=1e-3,1e-4 {metric} --run-dir s")
    assert "IQM info_last/speed (LOWER IS BETTER)" in table.stdout
    assert [row["iqm"] for row in json.loads(Path("s/sweep.json").read_text())["results"]] == [
        50,
        40,
    ]
    rlapp("plot s --metric eval/info_last/speed --output speed.svg")
    assert "speed" in Path("speed.svg").read_text()


def test_a_table_with_long_names_fits_and_loses_nothing(rlapp):
    long = "env_kwargs.prices=data/prices-of-every-market-from-1990-to-2020.csv"
    grid = f"--grid ppo.learning_rate=1e-3,1e-4 --grid ppo.epochs=4 --grid {long}"
    table = rlapp(f"{SWEEP} --seeds 2 {grid} --target-return 90 --run-dir s").stdout
    assert max(map(len, table.splitlines())) <= 80
    assert table.count(long) == 4
    assert re.findall(r"2/2 +([\d.]+) +(\d+ to \d+)", table) == [
        ("100.5", "100 to 101"),
        ("80.5", "80 to 81"),
    ]
    assert re.search(r"90 +2/2 +900 +4\.5", table)


def test_a_games_table_has_the_results_against_each_opponent(rlapp):
    line = "sweep tictactoe --steps 1000 --seeds 2 --grid eval.opponent=random,perfect --run-dir s"
    table = rlapp(line).stdout
    assert re.findall(r" (\w+) +20 +1 +4\n", table) == ["random", "perfect"]
    row = json.loads(Path("s/sweep.json").read_text())["results"][1]
    assert [row[key] for key in ("opponent", "wins", "draws", "losses")] == ["perfect", 20, 1, 4]
    drawn = json.loads(rlapp("plot s -o a.svg --json").stdout)
    assert drawn["metrics"] == ["eval/mean_reward", "eval/min_return"]  # The preset's eval.metric.
    assert "against random or perfect" in Path("a.svg").read_text()


def test_the_figure_shows_the_tables_numbers_in_its_order(rlapp):
    line = f"{SWEEP} --seeds 2 --grid ppo.learning_rate=1e-3,1e-4 --run-dir s --json"
    table = json.loads(rlapp(line).stdout)["results"]
    drawn = json.loads(rlapp("plot s -o a.svg --json --label good --label poor").stdout)
    assert drawn["metrics"] == ["rollout/ep_rew_mean", "eval/mean_reward"]
    assert (
        [(curve["iqm"], curve["ci95"]) for curve in drawn["curves"]]
        == [(row["iqm"], row["ci95"]) for row in table]
        == [(100.5, [100, 101]), (80.5, [80, 81])]
    )
    texts = re.findall("<!-- (.*) -->", Path("a.svg").read_text())
    assert texts.index("100.5") < texts.index("80.5") < texts.index("good (2 runs)")
    assert "(last 100 episodes, while exploring)" in texts

    rlapp("plot s -o b.svg --metric rollout/ep_rew_mean")
    assert "as in the table" not in Path("b.svg").read_text()
