"""One task, written in each kind of environment."""

import signal

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.vector import AutoresetMode

import rlapp
from examples.environments.river_python import River
from rlapp.cli.main import main
from rlapp.core.gpu_audit import can_audit, gpu_faults
from rlapp.runs.storage.metrics import read_metrics
from tests.envs.kinds import play, river, synced, training_env
from tests.learners import make_config, make_learner, small_settings
from tests.processes import finish, flags, start, wait_for_checkpoint

CALM = {"env_kwargs.current": 0.0}


def calm_river():
    return gym.wrappers.TimeLimit(River(current=0.0), 30)


def rower(row, number, _):
    """The rows go on with other chances, so that their episodes end in both ways, and apart."""
    return int(np.random.default_rng([row, number]).random() < 0.3 + 0.2 * row)


@pytest.mark.parametrize(
    ("target", "settings", "compiled"),
    [
        (river("python"), CALM, False),
        (river("tensorflow"), CALM, True),
        (river("tensorflow"), CALM | {"compiled_env": False}, False),
        (river("python"), CALM | {"compiled_env": river("tensorflow")}, True),
        (river("jax"), CALM, True),
        (river("jax"), CALM | {"compiled_env": False}, False),
        (river("vector"), CALM, False),
        (river("vector"), CALM | {"wrappers": [{"name": "RecordEpisodeStatistics"}]}, False),
        *((synced(calm_river, mode), {}, False) for mode in AutoresetMode),
        (synced(calm_river, AutoresetMode.NEXT_STEP, count=2), {}, False),
    ],
)
def test_every_kind_gives_the_transitions_of_a_plain_loop(target, settings, compiled):
    with training_env(target, **settings) as env:
        rows = play(env, 100, rower)
    assert env.compiled == compiled
    assert ("not compiled" in env.summary) != compiled
    endings = set()
    for row, steps in enumerate(rows):
        real = calm_river()
        seen, _ = real.reset(seed=0)
        assert len(steps) > 85
        for number, step in enumerate(steps):
            final, reward, terminated, truncated, _ = real.step(rower(row, number, None))
            assert (step["seen"]["observation"], step["final"]["observation"]) == (seen, final)
            assert np.float32(step["reward"]) == np.float32(reward)
            assert (step["terminated"], step["truncated"]) == (terminated, truncated)
            seen = real.reset()[0] if terminated or truncated else final
            endings.add((terminated, truncated))
    assert {(True, False), (False, True)} <= endings


@pytest.mark.parametrize("kind", ["tensorflow", "jax"])
def test_randomness_in_a_compiled_step_has_its_odds_and_differs_by_row_and_time(kind):
    with training_env(river(kind), num_envs=32, **{"env_kwargs.current": 0.4}) as env:
        rows = play(env, 100, lambda *_: 1)
    pushed = np.array(
        [[x["final"]["observation"] <= x["seen"]["observation"] for x in r] for r in rows]
    )
    assert pushed.mean() == pytest.approx(0.4, abs=0.03)
    for first, second in ((pushed[1:], pushed[:-1]), (pushed[:, 1:], pushed[:, :-1])):
        assert (first & second).mean() == pytest.approx(0.16, abs=0.03)


@pytest.mark.slow_except("jax")
@pytest.mark.parametrize("kind", ["tensorflow", "jax", "vector", "team"])
def test_each_example_is_checked_learned_scored_filmed_and_exported(tmp_path, kind):
    def command(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    draws = kind in ("tensorflow", "team")
    verdict = "is ready to train on" + (".\n" if draws else ", with 1 warning.\n")
    assert verdict in command("check-env", river(kind))
    run, settings = tmp_path / "run", {"eval.every": 0, "eval.episodes": 1}
    rlapp.train(river(kind), steps=8000, run_dir=run, settings=settings)
    report = rlapp.evaluate(run, 2, env_kwargs={"current": 0.0})
    assert report.mean == pytest.approx(0.5 if kind == "team" else 0.4)
    assert report.lengths == [7, 7]
    if kind in ("tensorflow", "vector"):
        logged = [row["info/pushed"] for row in read_metrics(run) if "info/pushed" in row]
        assert np.mean(logged) == pytest.approx(0.2, abs=0.02)
    if draws:
        rlapp.evaluate(run, 1, video=tmp_path / "film.gif")
        assert (tmp_path / "film.gif").stat().st_size > 500
    command("export", "--checkpoint", run, "--format", "onnx", "--output", tmp_path / "a.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "agent"), [("tensorflow", "dqn"), ("jax", "ppo")])
def test_a_compiled_kind_resumes_exactly_after_sigkill(tmp_path, kind, agent):
    settings = small_settings(
        agent, steps=6400, checkpoint__every=320, eval__episodes=0, xla="auto"
    )
    whole = rlapp.train(river(kind), run_dir=tmp_path / "whole", settings=settings)
    process = start("train", river(kind), "--run-dir", tmp_path / "cut", *flags(settings))
    wait_for_checkpoint(process, tmp_path / "cut")
    process.send_signal(signal.SIGKILL)
    _, messages = finish(process, status=-signal.SIGKILL)
    assert "(compiled)" in messages and "W0000" not in messages
    assert rlapp.train(resume=tmp_path / "cut").weights_sha256 == whole.weights_sha256


@pytest.mark.slow_except("river_tensorflow", "river_vector", "alphazero")
@pytest.mark.skipif(not can_audit(), reason="this TensorFlow has no GPU kernels")
@pytest.mark.parametrize(
    ("target", "agent"),
    [(river(kind), "dqn") for kind in ("tensorflow", "jax", "vector")]
    + [("pgx/tic_tac_toe", agent) for agent in ("dqn", "muzero", "alphazero")],
)
def test_each_kind_passes_the_gpu_audit(target, agent):
    with training_env(target) as env:
        learner = make_learner(make_config(agent, xla="always", network__blocks=0), env)
    assert gpu_faults(learner.iterate) == []
