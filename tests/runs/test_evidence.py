"""Limits, intervals, grids and baselines in an evaluation, and the page that holds them."""

import base64
import dataclasses
import html
import json
import re
import tomllib

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import rlapp
from rlapp.cli.main import main
from rlapp.configs.redaction import without_secrets
from rlapp.runs.evaluation.limits import ConstraintResult, joined
from rlapp.runs.report.replay import trace_of
from rlapp.runs.storage.metrics import read_metrics
from tests.learners import small_settings
from tests.runs.throttle import STEPS, THROTTLE, quarter, wide_open

RULE = "tests.runs.throttle:{}".format
MARKUP = "<script>alert('$x$')</script>"


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    arguments = {"note": MARKUP, "api_key": "hunter2"}
    settings = small_settings("ppo", num_workers=0, eval__episodes=8, env_kwargs=arguments)
    settings |= {"baseline": RULE("wide_open"), "constraints": ["info/heat <= 2"]}
    folder = tmp_path_factory.mktemp("run")
    return rlapp.train(THROTTLE, steps=640, settings=settings, run_dir=folder).run_dir


def test_intervals_and_pairs_are_students():
    limits = ["info/heat <= 0.3", "info_sum/heat >= 3", "info_last/weather <= 0.55"]
    report = rlapp.evaluate(quarter, 12, env=THROTTLE, against=wide_open, constraints=limits)
    weather = (np.array(report.returns) / STEPS - 0.5) / 0.1
    expected = stats.ttest_1samp(weather, 0).confidence_interval()
    found = report.to_dict()
    np.testing.assert_allclose(found["info_ci95"]["info/weather"], expected, rtol=1e-3)
    first, second, third = found["constraints"]
    assert first == {
        "constraint": limits[0],
        "value": 0.25,
        "ci95": [0.25] * 2,
        "holds": True,
        "is_rare": False,
    }
    assert (second["value"], second["holds"]) == (2, False)
    assert third["holds"] == (weather.mean() <= 0.55)
    paired = found["against"]["info"]
    assert paired["info_sum/heat"] == {"difference": -6, "ci95": [-6, -6], "significant": True}
    assert paired["info/weather"]["difference"] == 0


@pytest.mark.parametrize(
    ("text", "episodes", "verdict"),
    [
        ("info_sum/fire <= 0.001", 100, "holds, but that may be luck"),
        ("info_sum/fire <= 0.05", 100, "holds"),
        ("info/fire <= 0.02", 100, "holds"),
        ("info_sum/fire <= 50", 1, "holds, but that may be luck"),
    ],
)
def test_an_event_that_never_came_is_ruled_out_only_by_enough_tries(text, episodes, verdict):
    values = {tag: [0.0] * episodes for tag in ("info/fire", "info_sum/fire")}
    assert ConstraintResult.of(text, values, steps=10 * episodes).verdict == verdict


def test_a_broken_limit_is_worse_than_a_wide_interval():
    report = rlapp.evaluate(quarter, 2, env=THROTTLE, constraints="info/heat <= 1")
    wide, broken = (
        dataclasses.replace(report, info_by_episode={"info/heat": x})
        for x in ([0, 1.8], [1.02] * 2)
    )
    assert dataclasses.replace(report, grid=[wide, broken]).worst_in_grid is broken


def test_a_report_tests_the_runs_limits_beside_those_that_it_is_given():
    own = ["info/heat <= 2", "info/heat >= 1", "info/cold <= 3"]
    assert joined(own, ["info/heat <= 5"]) == [*own[1:], "info/heat <= 5"]


def test_a_grid_plays_the_same_seeds_and_points_out_the_worst():
    command = ["eval", "--policy", RULE("quarter"), "--env", THROTTLE, "--episodes", 3]
    command += ["--grid", "unit=1,8", "--grid", "note=a,b", "--constraint", "info/heat<=1"]
    found = cli(*command, "--json")
    assert [(*x["env_kwargs"].values(), x["info/heat"]) for x in found["grid"]] == [
        (unit, note, unit / 4) for unit in (1, 8) for note in "ab"
    ]
    assert all(x["seeds"] == found["seeds"] for x in found["grid"])
    [worst] = [line for line in cli(*command).splitlines() if line.endswith("worst")]
    assert worst.startswith("unit=8, note=a") and "not met" in worst


def test_a_baseline_plays_the_episodes_of_the_runs_evaluations(run):
    logged = {tag: value for row in read_metrics(run) for tag, value in row.items()}
    weather = logged["eval/info/weather"]
    assert logged["baseline/mean_reward"] == pytest.approx(STEPS * (1 + 0.1 * weather))
    assert "below_baseline" in [finding.kind for finding in rlapp.diagnose(run).findings]


def test_a_trace_has_each_action_beside_what_was_seen(run):
    policy = rlapp.load(run)
    report = rlapp.evaluate(policy, 2)
    trace = trace_of(policy, report.seeds[1])
    assert trace.total == pytest.approx(report.returns[1])
    series = {name: dict(points) for name, points in trace.series.items()}
    assert list(series["action"]) == list(range(STEPS))
    for step, action in series["action"].items():
        seen = [series[f"observation[{n}]"][step] for n in range(2)]
        assert action == pytest.approx(policy.act(seen)[0], abs=1e-5)


def test_the_page_stands_alone_and_users_text_stays_text(run, tmp_path):
    output = tmp_path / "new" / "report.html"
    found = cli("report", run, "--output", output, "--episodes", 8, "--grid", "unit=1,99", "--json")
    page = output.read_text()
    assert re.search("<h1>(.*)</h1>", page)[1] == found["verdict"][0]
    assert found["verdict"][0] == (
        f"The policy keeps its limit, but does worse than {RULE('wide_open')} and breaks a limit "
        "in 1 of 2 conditions."
    )
    assert "<script" not in page and "hunter2" not in page
    assert {x[:5] for x in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}
    assert base64.b64decode(re.search('video/mp4;base64,(.*?)"', page)[1])[4:8] == b"ftyp"
    assert len(re.findall("<img", page)) == 2 + 2 + 1 + 1  # Curves, observations, action, return.
    settings = tomllib.loads(html.unescape(re.search('(?s)"settings">(.*?)</pre>', page)[1]))
    stored = tomllib.loads((run / "config.toml").read_text())
    assert settings == stored | {"env_kwargs": {"note": MARKUP, "api_key": "(hidden)"}}


def test_a_report_overwrites_nothing_but_a_page(run):
    with pytest.raises(rlapp.UsageError, match=r"\.html"):
        rlapp.report(run, run / "config.toml")


def test_only_what_opens_a_door_is_hidden():
    given = {"db": "postgres://me:pw@db/x", "Token": ["a"], "tokens": "ab", "max_token": 3}
    hidden = {"db": "postgres://me:(hidden)@db/x", "Token": ["(hidden)"]}
    assert without_secrets(given) == given | hidden
