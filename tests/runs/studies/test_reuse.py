"""What a study compares, and when it uses a stored result again."""

import json
import sys
import tomllib
from pathlib import Path

import optuna
import pytest

from rlapp.agents.ppo.settings import PPOSettings
from rlapp.configs.agent_settings import Range
from rlapp.runs.studies import code_versions, pool
from rlapp.runs.studies.estimates import final_estimate
from rlapp.system import sources
from tests.defaults.studies_envs import write_project
from tests.runs.studies.hparams_tab import read_tab
from tests.runs.throttle import THROTTLE

pytestmark = pytest.mark.usefixtures("fake_trainer")
SWEEP = "sweep cartpole --agent ppo --steps 1000 --jobs 3 --json"
RATES = "--grid ppo.learning_rate=1e-3,1e-4"
TUNE = "tune cartpole --agent ppo --steps 1000 --jobs 3 --seeds 1 --json"


def result(outcome):
    return json.loads(outcome.stdout)


def settings(pattern):
    return [tomllib.loads(path.read_text()) for path in sorted(Path().glob(pattern))]


@pytest.mark.parametrize(
    ("metric", "expected"), [("success_rate", [0.5, 0.6]), ("min_return", [100, 120])]
)
def test_every_figure_is_in_the_metric(rlapp, metric, expected):
    line = f"{SWEEP} {RATES} --seeds 1 --set eval.metric={metric} --run-dir s"
    rows = result(rlapp(line))["results"]
    assert [(x["metric"], x["iqm"]) for x in rows] == [(f"eval/{metric}", x) for x in expected]
    assert f"IQM {metric.replace('_', ' ').upper()}" in rlapp(line.replace("--json", "")).stdout
    drawn = result(rlapp("plot s -o a.svg --json"))
    assert (drawn["metrics"][1], [x["iqm"] for x in drawn["curves"]]) == (
        f"eval/{metric}",
        expected,
    )
    assert sorted(x["comparison/score"] for x in read_tab("s").values()) == pytest.approx(expected)


@pytest.mark.parametrize("minimize", [False, True])
def test_finalists_are_ranked_by_the_metric(rlapp, minimize):
    flags = f"--set eval.metric=success_rate --set eval.minimize={minimize}"
    finalists = result(rlapp(f"{TUNE} --trials 2 {flags}"))["finalists"]
    rates = [x["score"] for x in finalists]
    assert rates == pytest.approx([1 - x["eval_return"] / 200 for x in finalists])
    assert rates == sorted(rates, reverse=not minimize)


@pytest.mark.parametrize(
    ("scores", "minimize", "iqm"),
    [
        ([9, None, None], False, None),
        ([1, 2, 3, 10, None], False, 2),
        ([1, 2, 3, 10, None], True, 5),
        ([1, 2, 3, None, None], False, None),
    ],
)
def test_a_failed_run_counts_as_the_worst(scores, minimize, iqm):
    assert final_estimate(scores, minimize) == (iqm, None)


def test_a_variant_whose_seeds_diverge_has_no_figure_in_the_table_or_the_plot(rlapp):
    line = f"{SWEEP} --seeds 3 --set ppo.learning_rate=1e-3 --grid env_kwargs.diverge_below=0,2"
    steady, wild = result(rlapp(f"{line} --target-return 50 --run-dir s", status=1))["results"]
    assert (steady["iqm"], steady["steps_to_target"]) == (101, 500)
    assert (wild["iqm"], wild["ci95"], wild["steps_to_target"]) == (None, None, None)
    assert [x["iqm"] for x in result(rlapp("plot s -o a.svg --json"))["curves"]] == [101, None]


def test_the_users_files_survive_at_every_name(rlapp):
    names = ["sweep.csv", "sweep.json", ".study.json", ".sweep.lock"]
    Path("s").mkdir()
    for name in names:
        Path("s", name).write_text(f"my {name}")
    line = f"{SWEEP} --seeds 1 --run-dir s"
    rlapp(f"{line} --env-kwarg fail_seed=0", status=1)
    for name in ("config.toml", "result.json"):
        Path("s/ppo/seed-0", name).write_text(f"my {name}")
    rlapp(line)
    rlapp(f"{line} --seeds 2")
    kept = sorted(path.read_text() for path in Path("s").rglob("*.yours*"))
    assert kept == sorted(f"my {name}" for name in [*names, "config.toml", "result.json"])


@pytest.mark.parametrize("folder", ["", "--run-dir s"])
def test_a_sweep_keeps_its_defaults_when_rlapps_change(rlapp, monkeypatch, folder):
    first = result(rlapp(f"{SWEEP} --seeds 1 {RATES} {folder}"))["run_dir"]
    monkeypatch.setattr(PPOSettings, "defaults", {"optimizer.epsilon": 0.5})
    again = rlapp(f"{SWEEP} --seeds 2 {RATES} {folder}")
    assert result(again)["run_dir"] == first
    assert "optimizer.epsilon=1e-05" in again.stderr
    rlapp(f"{SWEEP} --seeds 1 {RATES},1e-2 --run-dir {first}")
    rlapp(f"{SWEEP} --seeds 1 --run-dir new")
    found = settings(f"{first}/*/*/config.toml") + settings("new/*/*/config.toml")
    assert [config["optimizer"]["epsilon"] for config in found] == [1e-5] * 5 + [0.5]


def test_a_study_keeps_its_defaults_and_its_space_when_rlapps_change(rlapp, monkeypatch):
    first = result(rlapp(f"{TUNE} --trials 1"))
    monkeypatch.setattr(PPOSettings, "defaults", {"optimizer.epsilon": 0.5})
    monkeypatch.setattr(PPOSettings, "tuning", {"learning_rate": Range(0.5, 0.6)})
    again = result(rlapp(f"{TUNE} --trials 2"))
    assert (again["study"], again["completed"]) == (first["study"], 2)
    _, added = settings("runs/*/trials/*/config.toml")
    assert (added["optimizer"]["epsilon"], added["ppo"]["learning_rate"] < 0.5) == (1e-5, True)


@pytest.mark.parametrize("line", [f"{SWEEP} --seeds 1", f"{TUNE} --trials 1"])
def test_a_strangers_notes_cannot_name_code(rlapp, line):
    rlapp(f"{line} --run-dir s")
    Path("bad.py").write_text("open('imported', 'w')")
    notes = Path("s/.study.json")
    honest = notes.read_text()
    for old, new in [
        ('"wrappers": []', '"wrappers": ["bad:wrap"]'),
        ('"agent": "ppo"', '"agent": "bad:PPO"'),
        ('"space": [', '"space": [["wrappers", [["bad:wrap"]]], '),
    ]:
        notes.write_text(honest.replace(old, new))
        rlapp(f"{line[:-1]}2 --run-dir s")
    assert not Path("imported").exists()
    assert not any("bad:" in path.read_text() for path in Path("s").rglob("*.toml"))


def test_another_way_of_scoring_starts_again(rlapp, monkeypatch):
    first = result(rlapp(f"{SWEEP} --seeds 1"))["run_dir"]
    monkeypatch.setattr(code_versions, "_SCORING", {"rlapp's way of scoring": "next"})
    assert result(rlapp(f"{SWEEP} --seeds 1"))["run_dir"] == f"{first}-2"
    assert "way of scoring" in rlapp(f"{SWEEP} --seeds 1 --run-dir {first}", status=2).stderr


@pytest.fixture
def edit(rlapp, monkeypatch):
    """Writes the project at a price. With `is_next`, as if for another process."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(price, is_next=True):
        write_project(Path(), price)
        if is_next:
            sources.forget({"stall", "prices"} & sources.own_modules().keys())

    write(1)
    yield write
    write(1)


@pytest.mark.parametrize("line", ["sweep stall.toml --seeds 3", "tune stall.toml --trials 3"])
def test_an_edit_in_the_middle_stops_a_study(rlapp, edit, monkeypatch, line):
    start = pool.Pool.start

    def start_and_edit(self, job):
        start(self, job)
        edit(20 if job.config.seed % 1000 == 1 else 1, is_next=False)

    line += " --jobs 1 --json"
    with monkeypatch.context() as patch:
        patch.setattr(pool.Pool, "start", start_and_edit)
        assert "prices.py has changed while" in rlapp(line, status=1).stderr
    (first,) = Path("runs").iterdir()
    assert len(list(first.rglob("starts"))) == 2
    edit(20)
    assert result(rlapp(line))["run_dir"] != str(first)
    edit(1)
    assert result(rlapp(line))["run_dir"] == str(first)


def test_a_run_that_met_an_edit_is_kept_and_does_not_count(rlapp, edit):
    line = "sweep stall.toml --seeds 2 --run-dir s"
    rlapp(line)
    notes = Path("s/ppo/seed-1/.study.json")
    notes.write_text(notes.read_text().replace(sources.fingerprint()["prices.py"], "other"))
    assert len(result(rlapp("plot s -o a.svg --json"))["curves"]) == 2
    assert "prices.py" in rlapp(line, status=2).stderr

    notes.with_name("result.json").unlink()  # As when it was stopped on the way.
    rlapp(line)
    assert sorted(x.name for x in Path("s/ppo").iterdir()) == ["seed-0", "seed-1", "seed-1.unused"]
    assert [len(x["runs"]) for x in result(rlapp("plot s -o a.svg --json"))["curves"]] == [2]


def test_a_storage_file_may_be_in_the_home_folder(rlapp, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    study = result(rlapp(f"{TUNE} --trials 1 --storage sqlite:///~/mine.db"))["study"]
    assert optuna.get_all_study_names(f"sqlite:///{tmp_path}/mine.db") == [study]


def test_what_keeps_its_limits_comes_first(rlapp):
    limit = "--constraint info/heat<=1"
    rows = result(rlapp(f"{SWEEP} {RATES} --seeds 1 {limit}"))["results"]
    assert [(x["iqm"], x["kept_limits"]) for x in rows] == [(80, 1), (100, 0)]
    Path("rates.toml").write_text(f'env = "{THROTTLE}"\n[tune]\n"ppo.learning_rate" = [1e-4, 1e-3]')
    finalists = result(rlapp(f"tune rates.toml --trials 4 --seeds 1 --json {limit}"))["finalists"]
    assert finalists[0]["excess"] == 0 < finalists[-1]["excess"]
    assert finalists[0]["score"] < finalists[-1]["score"]
