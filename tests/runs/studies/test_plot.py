import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rlapp import plot
from rlapp.configs.loader import resolve, to_toml
from rlapp.errors import UsageError
from rlapp.runs.studies.curves import common_band, find_runs, group_runs
from rlapp.runs.studies.figure import draw
from rlapp.runs.studies.fonts import fonts_for

EVAL = "eval/mean_reward"


def make_run(folder, returns=(1, 2, 3), env="Any-v0", **overrides):
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(resolve(env, overrides=overrides)))
    rows = [{"step": 100 * k, "seconds": k / 2, EVAL: x} for k, x in enumerate(returns, 1)]
    lines = [json.dumps(row) for row in [{"step": 50, "seconds": 0.1, "train/loss": 9}, *rows]]
    (folder / "metrics.jsonl").write_text("\n".join([*lines, '{"step": 9000, "eval/me']))


def labels(*folders):
    return {group.label: len(group.runs) for group in group_runs(find_runs(folders))}


def test_runs_are_grouped_by_what_differs_within_an_agent(tmp_path):
    for seed in range(2):
        make_run(tmp_path / f"a{seed}", seed=seed, threads=seed + 1, ppo={"epochs": 1})
        make_run(tmp_path / f"b{seed}", seed=seed, ppo={"epochs": 2})
    make_run(tmp_path / "c", agent="muzero")
    expected = {"PPO, ppo.epochs=1": 2, "PPO, ppo.epochs=2": 2, "MuZero": 1}
    assert labels(tmp_path) == labels(tmp_path, tmp_path / "c") == expected


def test_a_repeated_seed_is_no_second_sample(tmp_path):
    for seed in range(2):
        for name in ("before", "after"):
            make_run(tmp_path / "code" / name / str(seed), seed=seed)
        make_run(tmp_path / "speed" / str(seed), threads=seed + 1)
    assert labels(tmp_path / "code") == {"PPO, after": 2, "PPO, before": 2}
    assert labels(tmp_path / "speed") == {"PPO, threads=1": 1, "PPO, threads=2": 1}


def test_the_band_covers_only_what_every_run_covers():
    slow = np.array([[0, 10, 20], [0, 4, 8], [0, 10, 20]])  # Steps, seconds, values.
    band = common_band([slow, np.array([[5, 15], [1, 2], [1, 3]])])
    assert (band.steps.tolist(), band.x.tolist()) == ([5, 10, 15], [1.5, 2.75, 4])
    assert band.middle.tolist() == [3, 6, 9]
    assert (band.low.tolist(), band.high.tolist()) == ([1, 2, 3], [5, 10, 15])


def test_runs_go_on_alone_after_the_first_one_ends(tmp_path):
    make_run(tmp_path / "a", [10, 20], seed=0)
    make_run(tmp_path / "b", [0, 0, 5, 7], seed=1)
    make_run(tmp_path / "c", env="Other-v0")
    figure = draw(group_runs(find_runs([tmp_path])), [EVAL], "seconds")
    assert [panel.get_title() for panel in figure.axes] == ["Any-v0", "Other-v0"]
    lines = [line.get_xydata().tolist() for line in figure.axes[0].lines]
    assert lines[0] == [[0.5, 5], [1, 10]]
    assert [[1, 0], [1.5, 5], [2, 7]] in lines
    assert figure.legends[0].texts[0].get_text() == "PPO (1 to 2 runs)"


@pytest.mark.parametrize(
    ("name", "mark"), [("a.png", b"\x89PNG"), ("new/a.SVG", b"<svg"), ("a.pdf", b"/FontFile2")]
)
def test_each_format_is_written(rlapp, name, mark):
    make_run("s/a", env_kwargs={"x": "$\\broken{$"})
    make_run("s/b", env_kwargs={"x": "_"})
    rlapp(f"plot s --metric {EVAL} --metric train/loss --output {name}")
    assert mark in Path(name).read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plot run empty -o a.png", "empty has no metrics"),
        ("plot gone -o a.png", "no folder gone"),
        ("plot run --label a --label b -o a.png", "2 labels for 1 curve. Give one --label"),
        ("plot run -o a.bmp", ".png, .svg or .pdf"),
        ("plot run --metric loss -o a.png", "Did you mean train/loss?"),
        ("plot run -o run/config.toml/a.png", "Cannot write"),
    ],
)
def test_bad_plots_get_their_cause(rlapp, line, message):
    make_run("run")
    Path("empty").mkdir()
    assert message in rlapp(line, status=2).stderr
    assert not list(Path().glob("a.*"))


def test_plotting_imports_no_tensorflow(tmp_path):
    make_run(tmp_path / "run")
    command = [sys.executable, "-X", "importtime", "-m", "rlapp", "plot", "run", "-o", "a.png"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in report.stderr.splitlines()}
    assert "matplotlib" in imported
    assert "tensorflow" not in imported


def test_labels_follow_the_folders_and_stay_text(rlapp):
    make_run("a", ppo={"epochs": 1})
    make_run("b", agent="dqn")
    make_run("c", ppo={"epochs": 2})
    names, title = ["_first", "$5 or $\\broken{", "Обучение"], "$x^2$ λ"
    flags = [f"--title={title}", *(f"--label={name}" for name in names)]
    result = rlapp("plot a b c -o a.svg --json", *flags)
    curves = json.loads(result.stdout)["curves"]
    assert [(curve["label"], *curve["runs"]) for curve in curves] == list(
        zip(names, "abc", strict=True)
    )
    texts = re.findall("<!-- (.*) -->", Path("a.svg").read_text("utf-8"))
    assert texts[-4:] == [title, *(f"{name} (1 run)" for name in names)]
    assert "Warning" not in result.stderr
    assert "Give each its own" in rlapp("plot a b -o a.svg --label x --label x", status=2).stderr


def test_letters_are_sought_in_other_fonts(rlapp):
    families, missing = fonts_for("a\u1d81\U000f1234")  # The second is in matplotlib's STIX.
    assert (len(families), missing) == (2, "\U000f1234")
    make_run("a")
    assert "boxes are drawn" in rlapp("plot a -o a.png --title \U000f1234").stderr
    assert "Warning" not in rlapp("plot a -o a.svg --title \U000f1234").stderr
    assert ">\U000f1234</text>" in Path("a.svg").read_text("utf-8")


def test_plotting_from_python(tmp_path):
    make_run(tmp_path / "a")
    result = plot(str(tmp_path / "a"), tmp_path / "a.png", metrics=EVAL, labels="mine")
    assert (result["metrics"], result["curves"][0]["label"]) == ([EVAL], "mine")
    with pytest.raises(UsageError, match="steps or seconds"):
        plot(tmp_path / "a", tmp_path / "a.png", x="hours")
    with pytest.raises(UsageError, match="nothing to plot"):
        plot([], tmp_path / "a.png")
