"""Vectors and teams: no false transition, whatever their rows do."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import rlapp
from examples.environments.river_team import Regatta
from examples.environments.river_vector import Rivers
from rlapp import EnvError, UsageError
from rlapp.configs.loader import resolve
from rlapp.core.loop.gaps import close_gaps
from rlapp.core.records import Rollout, Transition
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.studies.environments import as_trained
from rlapp.spaces.description import MASK
from tests.envs.kinds import play, river, synced, training_env
from tests.learners import make_config, make_learner, small_settings

MODES = pytest.mark.parametrize("mode", list(AutoresetMode))


class Countdown(gym.Env):
    """Counts down from 2 to 5 in one reused array, and is cut off at 0. Each step pays 1."""

    observation_space = spaces.Box(0, 5, (1,))
    action_space = spaces.Discrete(6)

    def __init__(self):
        self.left = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left[0] = self.np_random.integers(2, 6)
        return self.left, {MASK: np.arange(6) == self.left}

    def step(self, action):
        assert action == self.left[0]
        self.left -= 1
        cost = 0.5 if self.left[0] == 0 else 0  # An int at first, as is common.
        info = {MASK: np.arange(6) == self.left, "cost": cost}
        return self.left, 1.0, False, self.left[0] == 0, info


def legal(row, number, seen):
    return int(seen[MASK].argmax())


@MODES
def test_reused_arrays_masks_and_mixed_numbers_come_through(mode):
    with training_env(synced(Countdown, mode)) as env:
        rows = play(env, 60, legal)
        info = env.take_info().means()
    steps = [step for steps in rows for step in steps]
    for step in steps:
        assert step["final"]["observation"] == step["seen"]["observation"] - 1
        assert step["final"][MASK].argmax() == step["final"]["observation"]
        assert (step["reward"], step["truncated"]) == (1, step["final"]["observation"] == 0)
    share = np.mean([step["truncated"] for step in steps])
    assert info == pytest.approx(
        {"info/cost": share / 2, "info_sum/cost": 0.5, "info_last/cost": 0.5}
    )


@pytest.mark.slow_except("ppo", "dqn")
@pytest.mark.parametrize("agent", ["ppo", "reinforce", "dqn", "muzero"])
def test_the_buffer_and_the_scores_hold_only_true_steps(agent):
    more = {"network__recurrent": True} if agent == "ppo" else {}
    with training_env(synced(Countdown, AutoresetMode.NEXT_STEP), **small_settings(agent)) as env:
        learner = make_learner(make_config(agent, **more), env)
        scalars = learner.advance(12).scalars
    buffer = learner.replicas[0].buffer
    steps = tf.nest.map_structure(np.array, buffer.latest(16))
    seen, after = (
        steps.observation["observation"][..., 0],
        steps.next_observation["observation"][..., 0],
    )
    np.testing.assert_array_equal(after, seen - 1)
    np.testing.assert_array_equal(steps.action["discrete"][..., 0], seen)
    assert (steps.reward == 1).all() and 0.6 < steps.weight.mean() < 0.95
    goes_on = ~steps.ended[:-1]
    np.testing.assert_array_equal(seen[1:][goes_on], after[:-1][goes_on])
    assert scalars["rollout/ep_rew_mean"] == scalars["rollout/ep_len_mean"]
    assert scalars["rollout/ep_len_mean"] == pytest.approx(3.5, abs=0.5)
    if agent == "ppo":
        samples = learner.replicas[0].fresh_minibatches(tf.constant(0, tf.int64)).at(0)[0]
        weight = learner.agent.loss(samples, (), tf.constant(0.0)).weight
        assert 0 < np.count_nonzero(weight) < weight.shape[0]


def test_real_steps_close_up_and_the_rest_are_copies_that_are_cut_off():
    """The first row's gap is inside an episode, the second's before one, and the third is idle."""
    idle = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1], [0, 0, 1]], bool)
    marks = 10 * np.arange(5)[:, None] + np.arange(3)  # Time, then row.
    marks, ends, starts, never = map(tf.constant, (marks, marks == 11, marks == 41, marks < 0))
    steps = Transition({}, {}, marks, {}, ends, never, ())
    closed = close_gaps(Rollout(steps, marks, gaps=(tf.constant(idle), starts)))
    steps = tf.nest.map_structure(np.array, closed.steps)
    is_real = steps.weight == 1
    assert np.where(is_real, steps.reward, -1).T.tolist() == [
        [0, 20, 40, -1, -1],
        [1, 11, -1, -1, 41],
        [-1] * 5,
    ]
    assert set(steps.reward[~is_real]) == set(steps.reward[is_real])
    assert steps.ended[~is_real].all()
    assert steps.reward[is_real & steps.truncated].tolist() == [40]
    np.testing.assert_array_equal(steps.terminated, steps.reward == 11)
    np.testing.assert_array_equal(closed.discounted_return, steps.reward)


def test_a_vector_entry_point_gets_its_arguments_and_is_one_instance():
    made = []

    def make(**kwargs):
        made.append(kwargs)
        return Rivers(**kwargs)

    gym.register("Rivers-v0", vector_entry_point=make, max_episode_steps=5, kwargs={"current": 0})
    with training_env("Rivers-v0", num_envs=6) as env:
        rows = play(env, 10, lambda *_: 1)
    assert made[-1] == {"num_envs": 6, "current": 0, "max_episode_steps": 5}
    # All rows end together, so no step is spent on their reset.
    assert [[x["final"]["observation"] for x in steps] for steps in rows] == [
        [1, 2, 3, 4, 5] * 2
    ] * 6


def test_adjacent_seeds_share_no_stream():
    def streams(seed):
        with training_env(synced(Countdown, AutoresetMode.SAME_STEP), seed=seed) as env:
            return {tuple(x["action"] for x in steps) for steps in play(env, 50, legal)}

    assert len(streams(0) | streams(1)) == 8


def misdeclared(mode, said):
    def make(num_envs):
        vector = gym.vector.VectorWrapper(synced(Countdown, mode)(num_envs))
        inner = vector.env
        outer = type("Own", (gym.vector.VectorEnv,), {"metadata": {"autoreset_mode": said}})()
        for name in ("num_envs", "single_observation_space", "single_action_space", "step"):
            setattr(outer, name, getattr(inner, name))
        outer.reset = lambda seed=None, options=None: inner.reset(seed=seed)  # Drops `reset_mask`.
        return outer

    return make


@pytest.mark.parametrize(
    ("mode", "said", "cause"),
    [
        (AutoresetMode.SAME_STEP, None, "gives `final_obs`, so it resets at once"),
        (AutoresetMode.NEXT_STEP, "SameStep", 'not in `info\\["final_obs"\\]`'),
        (AutoresetMode.DISABLED, "Disabled", "must start only the rows"),
        (AutoresetMode.DISABLED, "Never", "autoreset mode 'Never'"),
    ],
)
def test_a_vector_that_breaks_its_mode_is_refused(mode, said, cause):
    with pytest.raises(EnvError, match=cause), training_env(misdeclared(mode, said)) as env:
        play(env, 30, legal)


class Capsizing(Rivers):
    calls = 0

    def step(self, actions):
        place, rewards, *rest = super().step(actions)
        Capsizing.calls += self.num_envs > 1
        return (
            place,
            rewards * (np.nan if (Capsizing.calls, self.num_envs) == (40, 4) else 1),
            *rest,
        )


def test_after_a_fault_a_batch_goes_on_or_resumes_with_fresh_episodes(tmp_path, caplog):
    settings = small_settings("ppo", steps=320, eval__episodes=1, eval__every=0)
    target = f"{__name__}:Capsizing"
    with pytest.raises(EnvError, match="in row 0, `reward` is NaN"):
        rlapp.train(target, run_dir=tmp_path / "a", settings=settings)
    assert rlapp.train(resume=tmp_path / "a").status == "completed"
    assert "4 of 4 environments start fresh episodes" in caplog.text
    Capsizing.calls = 0
    rlapp.train(target, run_dir=tmp_path / "b", settings=settings | {"recovery.env_restarts": 1})
    assert read_metrics(tmp_path / "b")[-1]["env/restarts"] == 1


class Relay(Regatta):
    """Blue joins after two steps."""

    def reset(self, seed=None, options=None):
        seen, infos = super().reset(seed)
        self.agents.remove("blue")
        return seen, infos

    def step(self, actions):
        assert set(actions) == set(self.agents)
        seen, *rest = super().step(actions)
        if self.steps == 2:
            self.agents.append("blue")
            seen["blue"] = self.places["blue"]
        return seen, *rest


def test_agents_that_join_late_and_leave_early_give_only_their_own_steps():
    with training_env(Relay, num_envs=6, env_kwargs={"current": 0}) as env:
        rows = play(env, 14, lambda *_: 1)
    for steps, start in zip(rows, [0, 1, 2] * 2, strict=True):
        assert [x["seen"]["observation"] for x in steps] == [*range(start, 7)] * 2
        assert [x["final"]["observation"] for x in steps] == [*range(start + 1, 8)] * 2
        assert [x["terminated"] for x in steps] == [x["reward"] == 1 for x in steps]


class Unlike(Regatta):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "blue" else 2)


def test_agents_with_other_spaces_keep_their_own():
    team = probe(EnvBuilder(f"{__name__}:Unlike")).description.team
    choices = {role.name: team.parts[role.part].action_space.n for role in team.roles}
    assert choices == {"red": 2, "green": 2, "blue": 3}


def test_a_time_limit_counts_the_steps_of_the_whole_team():
    with training_env(Regatta, num_envs=3, env_kwargs={"max_episode_steps": 4}) as env:
        rows = play(env, 8, lambda *_: 0)
    assert [[x["truncated"] for x in steps] for steps in rows] == [([False] * 3 + [True]) * 2] * 3


class Signs(Regatta):
    """Each agent is shown its own sign once, and is paid its number if it repeats it later."""

    def reset(self, seed=None, options=None):
        _, infos = super().reset(seed)
        self.signs = {agent: int(self.rng.integers(2)) for agent in self.agents}
        return {agent: sign + 1 for agent, sign in self.signs.items()}, infos

    def step(self, actions):
        self.steps += 1
        over = dict.fromkeys(actions, self.steps == 2)
        rewards = {
            agent: number * (over[agent] and actions[agent] == self.signs[agent])
            for number, agent in enumerate(actions, 1)
        }
        self.agents = [] if self.steps == 2 else self.agents
        return dict.fromkeys(actions, 0), rewards, over, dict.fromkeys(actions, False), {}


@pytest.mark.slow
def test_each_agent_has_a_memory_and_a_return_of_its_own(tmp_path):
    settings = small_settings("ppo", network__recurrent=True, ppo__learning_rate=0.01)
    rlapp.train(Signs, steps=6000, run_dir=tmp_path, settings=settings | {"eval.every": 0})
    report = rlapp.evaluate(tmp_path, 20, env=Signs)
    assert report.to_dict()["agent_returns"] == {"red": 1, "green": 2, "blue": 3}
    assert (report.mean, set(report.lengths)) == (2, {2})
    assert read_metrics(tmp_path)[-1]["eval/agent_return/blue"] == 3


@pytest.mark.parametrize(
    ("builder", "cause"),
    [
        (EnvBuilder(river("team"), frame_stack=2), "several agents, and frame_stack is for one"),
        (EnvBuilder("pettingzoo/classic/rsp-v2"), "Did you mean `pettingzoo/classic/rps-v2`"),
    ],
)
def test_a_team_that_cannot_be_made_is_refused(builder, cause):
    with pytest.raises(UsageError, match=cause):
        builder.make()


@pytest.mark.parametrize(
    "name", ["pettingzoo/classic/rps-v2", "pettingzoo.classic.rps_v2:parallel_env"]
)
def test_pettingzoos_own_environment_is_played(name):
    with training_env(name, num_envs=2, env_kwargs={"max_cycles": 3}) as env:
        rock, paper = play(env, 6, lambda row, *_: row)
    assert [(x["reward"], y["reward"]) for x, y in zip(rock, paper, strict=True)] == [(-1, 1)] * 6
    assert [x["truncated"] for x in rock] == [False, False, True] * 2


def test_a_team_named_as_if_it_took_turns_is_told_its_other_name(tmp_path):
    file = tmp_path / "crew.py"
    file.write_text("def env(): ...\ndef parallel_env(): ...\n")
    with pytest.raises(UsageError, match=r"do not take turns.*crew\.py:parallel_env`"):
        EnvBuilder(f"{file}:env").make()


def test_a_study_plans_the_rows_that_its_runs_will_have():
    configs = [resolve(river(kind), overrides={"agent": "ppo"}) for kind in ("team", "vector")]
    assert [config.num_envs for config in as_trained(configs)] == [9, 8]


def test_a_vector_that_only_this_process_registered_is_played_in_a_worker():
    gym.register("Unseen-v0", vector_entry_point=lambda num_envs: Rivers(num_envs, current=0))
    with training_env("Unseen-v0", num_workers=1, frame_stack=2) as env:
        [steps, *_] = play(env, 2, lambda *_: 1)
    assert "1 worker" in env.summary
    assert [x["final"]["observation"].tolist() for x in steps] == [[0, 1], [1, 2]]


@pytest.mark.slow
def test_an_exclusive_team_is_never_open_twice(tmp_path):
    class Counted(Regatta):
        open = 0

        def __init__(self):
            super().__init__()
            Counted.open += 1
            assert Counted.open == 1

        def close(self):
            Counted.open -= 1

    settings = small_settings("ppo", num_envs=1, exclusive=True, eval__episodes=2)
    assert rlapp.train(Counted, steps=144, run_dir=tmp_path, settings=settings).steps == 144
    assert Counted.open == 0
