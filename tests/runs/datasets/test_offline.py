"""Learning from a log, and judging by it, where the true returns are known."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.runs.datasets.estimate import LogEstimate, share_straying
from rlapp.runs.datasets.reading import read_dataset
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests.learners import small_settings
from tests.runs.throttle import STEPS, THROTTLE, quarter

SMALL = {"network.hidden": [32], "eval.episodes": 0}


def record(folder, levels):
    """Mostly half closed, and sometimes at random."""
    rng = np.random.default_rng(0)

    def operator(observation):
        if levels:
            return rng.integers(levels) if rng.random() < 0.5 else 1
        return [rng.uniform() if rng.random() < 0.5 else 0.2]

    arguments = {"levels": levels}
    return rlapp.evaluate(operator, 100, env=THROTTLE, env_kwargs=arguments, record=folder).mean


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    return folder, record(folder, 0)


@pytest.fixture(scope="module")
def learned(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("iql")
    return rlapp.train(dataset=log[0], steps=1500, settings=SMALL, run_dir=folder).run_dir


def test_iql_beats_the_log_and_the_estimate_knows_it(log, learned, tmp_path):
    truth = rlapp.evaluate(learned, 100, env=THROTTLE).mean
    assert truth > log[1] + 1.5
    found = rlapp.report(learned, tmp_path / "report.html")
    estimate = found["estimate"]
    assert estimate["logged"] == pytest.approx(log[1], rel=1e-5)
    assert estimate["estimate"] == pytest.approx(truth, abs=0.3)
    assert estimate["ci95"][0] < estimate["estimate"] < estimate["ci95"][1]
    assert "from a log alone" in found["verdict"][0]


def test_a_cut_off_episode_goes_on_from_an_average_logged_state(tmp_path):
    """The clock's last reading starts no step, so the log says nothing of its value."""
    rlapp.evaluate(quarter, 100, env=THROTTLE, record=tmp_path / "log")
    settings = SMALL | {"normalize.rewards": False, "iql.expectile": 0.5, "iql.gamma": 0.9}
    run = rlapp.train(
        dataset=tmp_path / "log", steps=4000, settings=settings, run_dir=tmp_path / "run"
    )
    policy = rlapp.load(run.run_dir)
    for step, weather in itertools.product((0, STEPS - 1), (0.1, 0.9)):
        average = (0.5 + 0.1 * 0.5) / (1 - 0.9)
        own_share = 1 - 0.9 ** (STEPS - step)
        expected = average + own_share * 0.1 * (weather - 0.5) / (1 - 0.9)
        value = policy.explain([step / STEPS, weather]).value
        assert value == pytest.approx(expected, abs=0.1)


@pytest.mark.slow_except("bc")
@pytest.mark.parametrize(("agent", "action"), [("iql", 2), ("bc", 1)])
def test_choices_in_a_run_that_is_scored_in_its_environment(agent, action, tmp_path):
    record(tmp_path / "log", 3)
    settings = SMALL | {
        "env_kwargs.levels": 3,
        "eval.episodes": 10,
        "dataset": str(tmp_path / "log"),
    }
    run = rlapp.train(
        THROTTLE, agent=agent, steps=1500, settings=settings, run_dir=tmp_path / "run"
    )
    assert rlapp.load(run.run_dir).act([0.5, 0.5]) == action
    assert run.eval_return == pytest.approx(STEPS * ((action / 2) ** 0.5 + 0.05), abs=0.3)


def test_a_better_choice_outweighs_the_logs_usual_one(tmp_path):
    record(tmp_path / "log", 3)
    run = rlapp.train(dataset=tmp_path / "log", steps=1500, settings=SMALL, run_dir=tmp_path / "a")
    assert rlapp.load(run.run_dir).act([0.5, 0.5]) == 2


def test_a_resume_is_exact(log, learned, tmp_path):
    class Stop(rlapp.Callback):
        def on_update(self, run):
            run.stop()

    rlapp.train(dataset=log[0], steps=1500, settings=SMALL, run_dir=tmp_path, callbacks=[Stop()])
    assert (
        rlapp.train(resume=tmp_path).steps == read_metrics(tmp_path)[-1]["train/n_updates"] == 1500
    )
    whole, resumed = (find_checkpoint(x, last=True).weights() for x in (learned, tmp_path))
    np.testing.assert_equal(resumed, whole)


def test_export_needs_no_environment(learned, tmp_path):
    import onnxruntime

    options = ["--format", "onnx", "--output", f"{tmp_path}/a.onnx"]
    result = CliRunner().invoke(main, ["export", str(learned), *options])
    assert result.exit_code == 0, result.output
    seen = np.float32([[0.25, 0.5]])
    [action] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"observation": seen})
    np.testing.assert_allclose(action, rlapp.load(learned).act_batch(seen), atol=1e-5)


@pytest.mark.slow
def test_sac_carries_the_policy_on(learned, tmp_path):
    settings = small_settings("sac", init_from=str(learned), num_workers=0, eval__episodes=100)
    rlapp.train(THROTTLE, steps=256, settings=settings, run_dir=tmp_path)
    truth = rlapp.evaluate(learned, 100, env=THROTTLE).mean
    assert read_metrics(tmp_path)[0]["eval/mean_reward"] == pytest.approx(truth, abs=0.3)


@pytest.mark.slow
def test_a_sweep_ranks_by_the_estimate(log, tmp_path):
    options = ["--dataset", str(log[0]), "--agent", "bc", "--agent", "iql", "--seeds", "1"]
    options += ["--steps", "1000", "--run-dir", str(tmp_path), "--json"]
    result = CliRunner().invoke(main, ["sweep", *options])
    assert result.exit_code == 0, result.output
    scores = {x["agent"]: x["iqm"] for x in json.loads(result.stdout)["results"]}
    assert scores["iql"] > scores["bc"] + 1


def test_what_does_not_fit_is_refused(log, learned, tmp_path):
    with pytest.raises(rlapp.UsageError, match="--agent iql or bc"):
        rlapp.train(dataset=log[0], agent="sac", run_dir=tmp_path)
    with pytest.raises(rlapp.UsageError, match="--dataset DIR"):
        rlapp.train(THROTTLE, agent="iql", run_dir=tmp_path)
    with pytest.raises(rlapp.UsageError, match="learns from a log"):
        rlapp.check_agent("iql")
    with pytest.raises(rlapp.RlappError, match="spaces"):
        rlapp.evaluate(learned, env="Pendulum-v1")
    result = CliRunner().invoke(main, ["eval", str(learned), "--against", "random"])
    assert result.exit_code == 2 and "--against is for playing" in result.output


def test_a_policy_that_strays_gets_no_verdict():
    rng = np.random.default_rng(0)
    states, episode = rng.uniform(-1, 1, (2000, 1)), np.arange(2000) // 10
    logged = states + rng.normal(0, 0.1, states.shape)
    assert share_straying(states, logged, states, episode) < 0.02
    strays = share_straying(states, logged, -states, episode)
    assert strays > 0.7
    assert "cannot judge" in LogEstimate(9, [8, 10], 0, [8, 10], strays, 200, 200).verdict
    assert "too short" in LogEstimate(9, [8, 10], 0, [8, 10], 0, 3, 3).verdict


def test_a_choice_strays_where_the_log_never_made_it_however_rare_the_others_are():
    rng = np.random.default_rng(0)
    states, episode = rng.uniform(-1, 1, (4000, 1)), np.arange(4000) // 10
    explored = rng.integers(np.where(states[:, 0] < 0, 20, 19)) * (rng.random(4000) < 0.2)
    logged, first, last = (np.eye(20)[x] for x in (explored, [0] * 4000, [19] * 4000))
    assert share_straying(states, logged, first, episode, 20) == 0
    assert 0.45 < share_straying(states, logged, last, episode, 20) < 0.75


def from_table(folder, name, amounts, modes, *more):
    rows = [f"{n // 4},0.5,0.5,{amounts[n % 2]},{modes[n % len(modes)]},1" for n in range(24)]
    (folder / f"{name}.csv").write_text("\n".join(["day,a,b,amount,mode,reward", *rows]))
    options = ["--observation=a,b", "--reward=reward", "--episode=day", f"--output={folder / name}"]
    result = CliRunner().invoke(main, ["dataset", str(folder / f"{name}.csv"), *options, *more])
    assert result.exit_code == 0, result.output
    return folder / name


def cloned(data):
    settings = SMALL | {"xla": "never", "bc.learning_rate": 0.03}
    run = rlapp.train(dataset=data, agent="bc", steps=100, settings=settings, run_dir=f"{data}-run")
    return rlapp.load(run.run_dir)


def test_a_policy_refuses_a_log_whose_choices_mean_something_else(tmp_path):
    options = ((0, 1), ["eco", "high", "off"], "--action=mode", "--discrete=mode")
    policy = cloned(january := from_table(tmp_path, "january", *options))
    february = from_table(tmp_path, "february", (0, 1), ["high", "low", "off"], *options[2:])
    with pytest.raises(rlapp.UsageError, match=r"'low'.*policy knows.*'eco'.*--like"):
        rlapp.estimate(policy, february)
    march = from_table(tmp_path, "march", (0, 1), ["off", "high"], options[2], f"--like={january}")
    assert read_dataset(str(march), policy.config, policy.description).action[0][:2].tolist() == [
        2,
        1,
    ]
    assert not rlapp.diagnose(f"{january}-run").notes


def test_a_logs_actions_are_clipped_to_a_simulators_bounds_or_refused(tmp_path):
    near = cloned(from_table(tmp_path, "near", (0.98, 1.18), ["x"], "--action=amount"))
    assert rlapp.evaluate(near, 2, env=THROTTLE).info["info/heat"] == 1
    percent = cloned(from_table(tmp_path, "percent", (0, 100), ["x"], "--action=amount"))
    with pytest.raises(rlapp.RlappError, match="other spaces"):
        rlapp.evaluate(percent, 2, env=THROTTLE)
