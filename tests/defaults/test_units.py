"""An agent learns the same in any units, and a log in other units is refused."""

import warnings

import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import rlapp
from tests.defaults.learning_envs import Dial, Gauge
from tests.learners import small_settings

ENVS = "tests.defaults.learning_envs"
LARGE = {"signal": 1e-6, "background": 1.0, "low": 2e9, "high": 7e9, "coin": 1e12}
SMALL = {"signal": 1e-12, "low": 0.0, "high": 5e-9, "coin": 1e-12}


def train(env, agent, units, run_dir, steps=2000):
    settings = small_settings(agent, num_workers=0, eval__every=0, eval__episodes=1)
    settings |= {f"{agent}.learning_rate": 0.01}
    rlapp.train(f"{ENVS}:{env}", env_kwargs=units, steps=steps, settings=settings, run_dir=run_dir)
    return rlapp.load(run_dir, last=True)


def test_a_faint_sensor_sets_gigawatts_and_explain_gives_watts(tmp_path):
    policy = train("Dial", "ppo", LARGE, tmp_path)
    for sensor, best in ((1, 3e9), (1 + 1e-6, 6e9)):
        seen = np.float32([sensor, 5000, 0])
        assert policy.act(seen)[0] == pytest.approx(best, abs=4e8)
        explanation = policy.explain(seen)
        assert explanation.mean[0] == pytest.approx(best, abs=4e8)
        assert 1e7 < explanation.std[0] < 2e9


@pytest.mark.slow
@pytest.mark.parametrize("units", [LARGE, SMALL], ids=["large", "small"])
@pytest.mark.parametrize(
    ("agent", "env", "steps"),
    [
        ("reinforce", "Dial", 6000),
        ("sac", "Dial", 3000),
        ("dqn", "Switch", 1000),
        ("muzero", "Switch", 1000),
    ],
)
def test_every_agent_learns_in_any_units(agent, env, steps, units, tmp_path):
    policy = train(env, agent, units, tmp_path, steps)
    assert rlapp.evaluate(policy, 30).mean / units["coin"] > 0.7  # Without the sensor it is 0.


def test_the_random_baseline_spans_wide_bounds():
    # Uniform over the dial, the mean miss is (0.2^2 + 0.8^2) / 2. At one end it is 0.5.
    report = rlapp.evaluate("random", 400, env=lambda: Dial(low=0.0, high=5e6))
    assert report.mean == pytest.approx(1 - 0.34 / 0.3, abs=0.15)


@pytest.fixture
def clone(cli, project, monkeypatch):
    """Trains on `Gauge` from a log of one observation and action."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(project))

    def run(logged, action, **own):
        env, seen = Gauge(**own), np.float32([[0, logged]] * 2)
        columns = {"rewards": [0.0], "terminations": [True], "truncations": [False]}
        episode = EpisodeBuffer(observations=seen, actions=np.float32([[action]]), **columns)
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        with warnings.catch_warnings(action="ignore"):  # That it names no author.
            minari.create_dataset_from_buffers("log-v0", [episode] * 10, **spaces)
        flags = [f"--env-kwarg={key}={value}" for key, value in own.items()]
        settings = small_settings("ppo", steps=1, cloning__updates=0, num_workers=0)
        return cli("train", f"{ENVS}:Gauge", "--demonstrations=log-v0", *flags, **settings)

    return run


@pytest.mark.parametrize(
    ("action", "reach", "said"), [(-45, 1, ("-45", "[-1, 1]")), (0.5, 1e-9, ("0.5", "1e-09]"))]
)
def test_actions_in_other_units_are_refused(clone, action, reach, said):
    assert clone(1, action, reach=reach).refuses("far outside", *said)


def test_observations_in_other_units_are_refused(clone, project):
    assert clone(100, 0).refuses("`observation[1]` is 100", "[0, 1]")
    assert not (project / "runs").exists()


def test_rounding_past_a_bound_is_fine_and_so_is_what_the_environment_itself_shows(clone):
    outcome = clone(100, 1.01, shows=100)
    assert outcome.status == 0 and "Cloning 10 steps" in outcome.said


def test_a_file_is_no_dataset(cli, project):
    (project / "log.csv").write_text("observation,action\n0,1\n")
    outcome = cli("train", "cartpole", "--demonstrations", "log.csv")
    assert outcome.refuses("log.csv is a file", "Minari dataset")
