"""Each library of JAX environments, against that library's own stepping."""

import os
import subprocess
import sys

import gymnasium as gym
import jax
import numpy as np
import pgx
import pytest
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv

import rlapp
from examples.environments.river_jax import River
from rlapp import EnvError, UsageError
from rlapp.envs.checks.probe import opened
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.evaluation.frames import picture_of
from rlapp.spaces.description import MASK
from tests.envs.kinds import play, river, training_env
from tests.learners import small_settings


def test_gymnasiums_cartpole_is_compiled_with_its_limit_and_last_observation():
    real = gym.make("phys2d/CartPole-v1").unwrapped.func_env
    with training_env("phys2d/CartPole-v1", **{"env_kwargs.max_episode_steps": 6}) as env:
        rows = play(env, 40, lambda row, number, _: number % 2 if row else 1)
    assert env.compiled
    for step in (step for steps in rows for step in steps):
        expected = real.transition(step["seen"]["observation"], step["action"], None)
        np.testing.assert_allclose(step["final"]["observation"], expected, atol=1e-5)
        assert step["terminated"] == real.terminal(expected, None)
    assert [x["truncated"] for x in rows[1][:12]] == ([False] * 5 + [True]) * 2
    assert len({steps[t]["seen"]["observation"][0] for steps in rows[1:] for t in (0, 6)}) == 6


@pytest.mark.parametrize("env_id", ["phys2d/CartPole-v1", "tabular/Blackjack-v0"])
def test_a_seed_gives_the_episode_that_it_gives_in_gymnasium(env_id):
    ours, theirs = EnvBuilder(env_id).make(), gym.make(env_id)
    for seed in range(3):
        np.testing.assert_allclose(ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0], atol=1e-6)
        ended = False
        while not ended:
            (seen, *outcome, _), (expected, *real_outcome, _) = ours.step(1), theirs.step(1)
            np.testing.assert_allclose(seen, expected, atol=1e-5)
            assert outcome == real_outcome
            ended = outcome[1]


def test_a_pgx_game_follows_the_rules_of_our_own():
    rng = np.random.default_rng(0)
    with training_env("pgx/tic_tac_toe") as env:
        rows = play(env, 60, lambda *seen: int(rng.choice(np.flatnonzero(seen[2][MASK]))))
    assert (env.compiled, env.description.players) == (True, 2)
    for steps in rows:
        real = EnvBuilder("rlapp/TicTacToe-v0").make()
        seen, info = real.reset()
        for step in steps:
            np.testing.assert_array_equal(step["seen"]["observation"], seen)
            np.testing.assert_array_equal(step["seen"][MASK], info[MASK])
            seen, reward, terminated, _, info = real.step(step["action"])
            assert (step["reward"], step["terminated"]) == (reward, terminated)
            seen, info = real.reset() if terminated else (seen, info)
    assert sum(step["reward"] for steps in rows for step in steps) > 10


@pytest.mark.slow
def test_a_pgx_game_trains_by_self_play_and_meets_minimax(tmp_path):
    settings = small_settings("muzero", network__blocks=0, eval__episodes=0, xla="auto")
    del settings["agent"]
    rlapp.train("pgx/tic_tac_toe", steps=256, run_dir=tmp_path, settings=settings)
    report = rlapp.evaluate(tmp_path, 4, opponent="minimax:2")
    assert report.wins + report.draws + report.losses == 4 and report.losses


def test_a_pgx_player_may_move_twice():
    with opened(EnvBuilder("pgx/backgammon")) as game:
        seen, rng, again = game.reset(0), np.random.default_rng(0), []
        for _ in range(12):
            before = game.env.state_leaves()
            move = rng.choice(np.flatnonzero(seen["action_mask"]))
            seen, *_ = game.step({"action": move})
            again.append(game.moves_again)
            assert game.moves_again == (before[0] == game.env.state_leaves()[0])  # current_player
    assert 0 < sum(again) < 12


def test_minatar_takes_its_arguments_and_is_drawn():
    kwargs = {"sticky_action_prob": 0.0}
    real = type(pgx.make("minatar-breakout"))(**kwargs)
    with opened(EnvBuilder("pgx/minatar-breakout", kwargs), "rgb_array") as adapter:
        seen = adapter.reset(3)["observation"]
        state = real.init(jax.random.split(jax.random.PRNGKey(3))[0])
        for action in (1, 2, 2):
            np.testing.assert_array_equal(seen, state.observation)
            state = jax.jit(real.step)(state, action, jax.random.PRNGKey(0))
            seen = adapter.step({"action": np.array(action)})[0]["observation"]
        picture, _ = picture_of(adapter)
    assert not adapter.description.masked
    np.testing.assert_array_equal(picture[::32, ::32].any(axis=2), seen.any(axis=2))


def test_gymnax_gives_the_last_observation_and_takes_parameters():
    gymnax = pytest.importorskip("gymnax")
    real, params = gymnax.make("Pendulum-v1")
    kwargs = {"env_kwargs": {"g": 3.0, "max_steps_in_episode": 5}}
    with training_env("gymnax/Pendulum-v1", **kwargs) as env:
        [steps, *_] = play(env, 10, lambda *_: np.float32([0.5]))
    assert [x["truncated"] for x in steps] == ([False] * 4 + [True]) * 2
    assert not any(x["terminated"] for x in steps)
    _, like = real.reset(jax.random.PRNGKey(0), params)
    for step in steps:
        cos, sin, spin = step["seen"]["observation"]
        state = like.replace(theta=np.arctan2(sin, cos), theta_dot=spin)
        seen, _, reward, *_ = real.step_env(None, state, step["action"], params.replace(g=3.0))
        np.testing.assert_allclose(step["final"]["observation"], seen, atol=1e-5)
        assert step["reward"] == pytest.approx(float(reward), abs=1e-4)


def test_a_gymnax_environment_whose_done_includes_the_limit_is_truncated_there():
    gymnax = pytest.importorskip("gymnax")
    base = gymnax.environments.environment

    class Older(base.Environment):
        default_params = base.EnvParams(max_steps_in_episode=3)

        def reset_env(self, key, params):
            return 0, base.EnvState(time=0)

        def step_env(self, key, state, action, params):
            state = base.EnvState(time=state.time + 1)
            return state.time, state, 0, self.is_terminal(state, params) | (action == 1), {}

        def is_terminal(self, state, params):
            return state.time >= params.max_steps_in_episode

        def action_space(self, params):
            return gymnax.environments.spaces.Discrete(4)

        observation_space = action_space

    with training_env(Older) as env:
        waits, quits, *_ = play(env, 3, lambda row, *_: row)
    assert [(x["terminated"], x["truncated"]) for x in waits] == [(0, 0), (0, 0), (0, 1)]
    assert all(x["terminated"] for x in quits)


class Branching(River):
    def terminal(self, state, rng, params=None):
        return bool(state == 7)


def test_what_jax_cannot_trace_is_named(caplog):
    with (
        pytest.raises(EnvError, match=r"(?s)JAX cannot trace.*in terminal"),
        training_env(Branching),
    ):
        pass
    with training_env(lambda: FunctionalJaxEnv(Branching())) as env:  # This one can be stepped.
        assert not env.compiled and "JAX cannot trace" in caplog.text


@pytest.mark.parametrize(
    ("target", "kwargs", "cause"),
    [
        ("pgx/otello", {}, "Did you mean `pgx/othello`"),
        ("pgx/sparrow_mahjong", {}, "has 3 players"),
        ("pgx/2048", {"size": 5}, "takes no keyword argument"),
        (river("jax"), {"curent": 0}, "takes no keyword argument `curent`"),
    ],
)
def test_a_wrong_name_or_argument_is_refused(target, kwargs, cause):
    with pytest.raises(UsageError, match=cause):
        EnvBuilder(target, kwargs).make()


@pytest.mark.slow
def test_a_run_that_was_stepped_from_python_resumes_so(tmp_path, monkeypatch, caplog):
    settings = small_settings("ppo", eval__episodes=0, optimizer__schedule="constant")
    with monkeypatch.context() as before:
        before.setattr("rlapp.envs.make.builder.adapter_for", lambda _: None)
        whole = rlapp.train(
            "phys2d/CartPole-v1", steps=128, run_dir=tmp_path / "a", settings=settings
        )
        rlapp.train("phys2d/CartPole-v1", steps=64, run_dir=tmp_path / "b", settings=settings)
    assert rlapp.train(resume=tmp_path / "b", steps=128).weights_sha256 == whole.weights_sha256
    assert "fresh episodes" not in caplog.text


def run_python(script):
    own = {k: v for k, v in os.environ.items() if not k.startswith(("JAX", "XLA_PYTHON"))}
    prelude = "import sys\nfrom rlapp.envs.make.builder import EnvBuilder\n"
    done = subprocess.run([sys.executable, "-c", prelude + script], env=own, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


def test_jax_is_kept_off_the_gpu():
    script = "EnvBuilder('pgx/2048').make()\nimport jax, os\nprint(jax.config.jax_platforms)\n"
    assert run_python(script + "print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])") == [
        "cpu",
        "false",
    ]


def test_a_missing_extra_is_named():
    jax_targets = ["pgx/2048", "phys2d/CartPole-v1", "gymnax/CartPole-v1", river("jax")]
    teams = [river("team"), "pettingzoo.sisl.pursuit_v6:parallel_env", "pettingzoo/sisl/pursuit-v6"]
    lines = run_python(f"""
sys.modules.update(jax=None, pettingzoo=None)
for target in {jax_targets + teams}:
    try:
        EnvBuilder(target).make()
    except Exception as error:
        print(type(error).__name__, error)
""")
    extras = ["jax"] * len(jax_targets) + ["pettingzoo"] * len(teams)
    for line, extra in zip(lines, extras, strict=True):
        assert line.startswith("UsageError") and f"needs the {extra} extra" in line
