import gymnasium
import numpy as np
import pytest

from rlapp.errors import CheckpointError, EnvError, UsageError
from rlapp.runs.evaluation.evaluate import evaluate
from tests.runs.evaluation.fakes import Corridor, FakePolicy


class Wearing(Corridor):
    """Pays more the more it has been used, which `reset` does not undo."""

    wear = 0

    def step(self, action):
        self.wear += 1
        observation, _, *rest = super().step(action)
        return observation, self.wear + 100 * int(action), *rest


def lean_with_the_pole(observation):
    return int(observation["observation"][2] > 0)


def test_returns_are_those_of_a_plain_gymnasium_loop():
    policy = FakePolicy("CartPole-v1", lean_with_the_pole)
    report = evaluate(policy, 9)

    expected = []
    env = gymnasium.make("CartPole-v1")
    for seed in report.seeds:
        observation, _ = env.reset(seed=seed)
        expected.append(0)
        ended = False
        while not ended:
            observation, reward, ended, _, _ = env.step(int(observation[2] > 0))
            expected[-1] += reward
    assert len(set(expected)) > 3
    assert report.returns == report.lengths == expected
    assert (report.mode, report.capped, report.success_rate) == ("greedy", 0, None)
    assert evaluate(policy, episode_seed=report.seeds[4]).returns == [expected[4]]


def test_episodes_do_not_depend_on_how_many_run_side_by_side(tmp_path):
    def returns(width, episodes=12, **options):
        policy = FakePolicy(Wearing, width=width)
        return evaluate(policy, episodes, stochastic=True, **options).returns

    reference = returns(width=1)
    assert len(set(reference)) > 6
    assert returns(width=5) == returns(width=32) == reference
    assert returns(width=5, video=tmp_path / "v.mp4") == reference
    assert returns(width=5, episodes=4) == reference[:4]
    assert returns(width=5, seed=1)[:-1] not in (reference[1:], reference[:-1])


def test_an_endless_episode_ends_at_the_cap():
    endless = {"env": Corridor, "env_kwargs": {"length": -1}}
    default = evaluate(FakePolicy(**endless), 1)
    assert (default.lengths, default.capped) == ([10_000], 1)
    configured = FakePolicy(**endless, eval={"max_episode_steps": 7})
    assert evaluate(configured, 2).lengths == [7, 7]
    assert evaluate(configured, 2, max_episode_steps=3).lengths == [3, 3]


def test_an_environments_own_end_is_not_a_cap():
    limited = FakePolicy(lambda: gymnasium.wrappers.TimeLimit(Corridor(-1), 10_050))
    report = evaluate(limited, 1)
    assert (report.lengths, report.capped) == ([10_050], 0)
    assert evaluate(FakePolicy(lambda: Corridor(5)), 1, max_episode_steps=5).capped == 0


@pytest.mark.parametrize("says_failure", [True, False])
def test_success_rate(says_failure):
    class Goal(Corridor):
        def step(self, action):
            *result, _ = super().step(action)
            success = bool(action == 1 and self.left == 0)
            result[1] = float(success)
            return *result, {"is_success": success} if success or says_failure else {}

    report = evaluate(FakePolicy(Goal), 20, stochastic=True)
    assert 0 < report.success_rate < 1
    assert report.success_rate == np.mean(report.returns)


def test_progress_is_reported_and_can_abort():
    made, seen = [], []

    def factory():
        made.append(Corridor(3))
        return made[-1]

    def on_progress(done):
        seen.append(done)
        if len(seen) == 4:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        evaluate(FakePolicy(factory, width=2), 10, on_progress=on_progress)
    assert seen == [0, 0, 1, 1]
    assert [env.closed for env in made] == [True] * 3


def test_environments_are_closed_after_a_fault_or_a_mismatch():
    made = []

    class Faulty(Corridor):
        def __init__(self):
            super().__init__()
            made.append(self)

        def step(self, action):
            raise ValueError("the motor stalled")

    with pytest.raises(EnvError, match="the motor stalled"):
        evaluate(FakePolicy(Corridor), env=Faulty)
    with pytest.raises(CheckpointError, match=r"(?s)policy: .*Box.*environment: .*Discrete\(1\)"):
        evaluate(FakePolicy("CartPole-v1"), env=Faulty)
    assert [env.closed for env in made] == [True] * 2


def test_another_id_is_played():
    report = evaluate(FakePolicy("CartPole-v1", balance), 2, env="CartPole-v0")
    assert report.lengths == [200, 200]


def balance(observation):
    return int(observation["observation"] @ [0.1, 0.5, 10, 2] > 0)


def test_a_factory_must_make_new_environments():
    shared = Corridor()
    with pytest.raises(UsageError, match="same environment twice"):
        evaluate(FakePolicy(lambda: shared))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"episodes": 2.5}, "episodes"),
        ({"seed": -1}, "seed"),
        ({"max_episode_steps": 0}, "max_episode_steps"),
        ({"opponent": "random"}, "not a two-player game"),
        ({"env": Corridor()}, "a function that makes"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(FakePolicy(Corridor), **options)


def test_only_a_policy_or_a_path_can_be_evaluated():
    with pytest.raises(UsageError, match=r"rlapp\.load"):
        evaluate({"run_dir": "runs/x"})
