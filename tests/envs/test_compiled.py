"""Each compiled copy against the Gymnasium environment that it stands for."""

import dataclasses
from collections import Counter

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.registration import WrapperSpec
from scipy import stats

from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.spaces.description import MASK

KEY = tf.constant([3, 4], tf.int64)
CLASSICS = [
    "Acrobot-v1",
    "CartPole-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
]


def true_state(env):
    """The real environment's state, as its copy stores it."""
    real = env.unwrapped
    if hasattr(real, "ball_row"):
        return [real.ball_row, real.ball_column, real.paddle_column]
    if env.spec.id == "Pendulum-v1":
        return [np.angle(np.exp(1j * real.state[0])), real.state[1]]
    return real.state


def skilled_action(env_id, seen):
    """Reaches what random play does not: goals, walls, speed limits and time limits."""
    if env_id == "CartPole-v1":
        return int(seen @ [0.1, 0.5, 10, 2] > 0)
    if env_id == "Acrobot-v1":
        return 2 * int(seen[5] > 0)
    if env_id == "MountainCar-v0":
        return 2 * int(seen[1] >= 0)
    return np.float32([2.5 if seen[-1] >= 0 else -2.5])  # Out of bounds, so it is clipped.


def play(env_id, kwargs, steps, choose):
    """Real steps, as one array a field. `choose(env, observation, info, episode)` acts."""
    env = gymnasium.make(env_id, **kwargs)
    env.action_space.seed(0)
    seen, info = env.reset(seed=0)
    rows, elapsed, episode = [], 0, 0
    for _ in range(steps):
        row = {"task": np.float32(true_state(env)), "elapsed": elapsed, "before": seen}
        row["action"] = choose(env, seen, info, episode)
        seen, reward, terminated, truncated, info = env.step(row["action"])
        row |= {"final": seen, "reward": reward, "terminated": terminated, "truncated": truncated}
        row["success"] = float(info.get("is_success", np.nan))
        elapsed += 1
        if terminated or truncated:
            (seen, info), elapsed, episode = env.reset(), 0, episode + 1
        rows.append(row | {"after": seen, "next_task": np.float32(true_state(env))})
        rows[-1]["next_elapsed"] = elapsed
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def assert_copy_repeats(env_id, kwargs, real):
    """Gives the copy every real step at once, since rounding would part two long trajectories."""
    copy = find_builtin_copy(env_id, kwargs, len(real["task"]))
    state = {"task": tf.constant(real["task"]), "elapsed": tf.constant(real["elapsed"])}
    ended = real["terminated"] | real["truncated"]
    fresh = np.where(ended[:, None], real["next_task"], np.float32(np.nan))
    step = tf.function(copy.step, jit_compile=True, autograph=False)
    after, outcome = step(state, {"action": real["action"]}, {"fresh": fresh, "key": KEY})

    for ours, theirs in [
        (copy.observe(state)["observation"], "before"),
        (outcome.final_observation["observation"], "final"),
        (outcome.observation["observation"], "after"),
        (copy.observe(after)["observation"], "after"),
        (outcome.reward, "reward"),
        (outcome.success, "success"),
    ]:
        assert ours.shape == real[theirs].shape
        np.testing.assert_allclose(ours, real[theirs], rtol=2e-5, atol=2e-5, err_msg=theirs)
    assert outcome.observation["observation"].numpy().dtype == real["after"].dtype
    np.testing.assert_array_equal(outcome.terminated, real["terminated"])
    np.testing.assert_array_equal(outcome.truncated, real["truncated"])
    np.testing.assert_array_equal(after["elapsed"], real["next_elapsed"])


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        *((env_id, {}) for env_id in CLASSICS),
        ("CartPole-v1", {"sutton_barto_reward": True, "max_episode_steps": 18}),
        ("MountainCar-v0", {"goal_velocity": 0.045}),
        ("MountainCarContinuous-v0", {"goal_velocity": 0.055}),
        ("Pendulum-v1", {"g": 3, "max_episode_steps": 30}),
    ],
)
def test_classic_copy_steps_like_gymnasium(env_id, kwargs):
    def choose(env, seen, info, episode):
        return env.action_space.sample() if episode % 2 else skilled_action(env_id, seen)

    real = play(env_id, kwargs, 2500, choose)
    assert real["truncated"].any()
    assert real["terminated"].any() == (env_id != "Pendulum-v1")
    assert_copy_repeats(env_id, kwargs, real)


def test_cartpole_also_ends_at_the_edge_of_the_track():
    def drift(env, seen, info, episode):
        return int(10 * seen[2] + 2 * seen[3] > (-1) ** episode * 0.5)

    real = play("CartPole-v1", {}, 600, drift)
    last_positions = real["final"][real["terminated"], 0]
    assert last_positions.min() < -2.4 < 2.4 < last_positions.max()
    assert_copy_repeats("CartPole-v1", {}, real)


def test_catch_copy_steps_like_the_game():
    real = play("rlapp/Catch-v0", {}, 900, lambda env, *_: env.action_space.sample())
    assert set(real["reward"]) == {-1, 0, 1}
    assert_copy_repeats("rlapp/Catch-v0", {}, real)


@pytest.mark.parametrize("env_id", ["rlapp/TicTacToe-v0", "rlapp/Connect4-v0"])
def test_board_copy_plays_whole_games_like_the_game(env_id):
    envs = [gymnasium.make(env_id) for _ in range(32)]
    copy = find_builtin_copy(env_id, {}, len(envs))
    assert copy.description.masked and copy.description.players == 2
    step = tf.function(copy.step, jit_compile=True, autograph=False)
    state, drawn = copy.reset(KEY), {"fresh": copy.draw(KEY, 1)["fresh"][0], "key": KEY}
    rng, results = np.random.default_rng(0), Counter()

    def assert_sees(ours, real):
        boards, masks = zip(*((seen, info["action_mask"]) for seen, info in real), strict=True)
        np.testing.assert_array_equal(ours["observation"], np.array(boards), strict=True)
        np.testing.assert_array_equal(ours[MASK], np.array(masks, bool), strict=True)

    # The first Connect Four game is a draw, which random play almost never reaches.
    script = [int(move) for move in "010101101010232323323232454545545454666666"]
    current = [env.reset() for env in envs]
    assert_sees(copy.observe(state), current)
    for turn in range(200):
        actions = np.array([rng.choice(np.flatnonzero(info["action_mask"])) for _, info in current])
        if env_id == "rlapp/Connect4-v0" and turn < len(script):
            actions[0] = script[turn]
        state, outcome = step(state, {"action": actions}, drawn)
        real = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        boards, rewards, terminated, truncated, infos = zip(*real, strict=True)
        final = list(zip(boards, infos, strict=True))
        current = [envs[i].reset() if over else final[i] for i, over in enumerate(terminated)]
        assert_sees(outcome.final_observation, final)
        assert_sees(outcome.observation, current)
        np.testing.assert_array_equal(outcome.reward, rewards)
        np.testing.assert_array_equal(outcome.terminated, terminated)
        np.testing.assert_array_equal(outcome.truncated, truncated)
        results.update(np.compress(terminated, rewards))
    assert results[1] > 200 and results[0] > 0


@pytest.mark.parametrize("env_id", [*CLASSICS, "rlapp/Catch-v0"])
def test_first_states_are_distributed_like_gymnasiums(env_id):
    env, copy = gymnasium.make(env_id), find_builtin_copy(env_id, {}, 100)
    real = np.float32([(env.reset(seed=seed), true_state(env))[1] for seed in range(1000)])
    drawn = copy.draw(KEY, 10)["fresh"].numpy()
    assert drawn.shape == (10, 100, real.shape[1])
    for ours, theirs in zip(drawn.reshape(1000, -1).T, real.T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001
        assert np.ptp(ours) == pytest.approx(np.ptp(theirs), rel=0.02)
    np.testing.assert_array_equal(copy.draw(KEY, 10)["fresh"], drawn)
    assert not np.array_equal(copy.draw(KEY + 1, 10)["fresh"], drawn)
    assert tf.int32 not in {tensor.dtype for tensor in copy.reset(KEY).values()}
    assert copy.description.observation_space == env.observation_space
    assert copy.description.action_space == env.action_space


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("FrozenLake-v1", {}),
        ("Unknown-v0", {}),
        ("my_module:CartPole-v1", {}),
        ("CartPole-v1", {"g": 3.0}),
        ("CartPole-v1", {"render_mode": "rgb_array"}),
        ("CartPole-v1", {"max_episode_steps": 0}),
        ("CartPole-v1", {"max_episode_steps": "many"}),
        ("Pendulum-v1", {"g": "moon"}),
        ("Pendulum-v1", {"g": float("nan")}),
    ],
)
def test_no_copy_for_another_task(env_id, kwargs):
    assert find_builtin_copy(env_id, kwargs, 1) is None


def test_time_limit_can_be_lifted_and_games_can_be_named_by_module():
    assert find_builtin_copy("CartPole-v1", {"max_episode_steps": -1}, 1).time_limit is None
    assert find_builtin_copy("rlapp.envs.games:rlapp/Catch-v0", {}, 1) is not None


def test_copy_follows_a_reregistered_id(monkeypatch):
    spec = gymnasium.spec("Pendulum-v1")

    def copy_of(**changes):
        monkeypatch.setitem(gymnasium.registry, spec.id, dataclasses.replace(spec, **changes))
        return find_builtin_copy(spec.id, {}, 1)

    assert copy_of(entry_point="my_module:Pendulum") is None
    assert copy_of(additional_wrappers=(WrapperSpec("Mine", "my_module:Mine", {}),)) is None
    assert copy_of(max_episode_steps=7).time_limit == 7
    assert copy_of(kwargs={"g": 1.6}).rules.env.g == 1.6
