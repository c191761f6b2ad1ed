import gymnasium
import numpy as np
import pytest

from rlapp.envs.make.builder import EnvBuilder
from tests.envs.pools import assert_same, open_pool, run

RAM = {"obs_type": "ram"}


def play(env, seed, steps=150):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps)
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


def test_a_reset_loads_no_rom_and_plays_as_gymnasiums_does():
    arguments = RAM | {"repeat_action_probability": 0.0}
    ours = EnvBuilder("ALE/Breakout-v5", arguments).make()
    theirs = gymnasium.make("ALE/Breakout-v5", **arguments)
    ours.unwrapped._game = "no such game"
    for seed in (1, 2):
        assert_same(play(ours, seed), play(theirs, seed))


def test_sticky_actions_follow_the_seed_at_their_stated_rate():
    env = EnvBuilder("ALE/Breakout-v5", RAM | {"frameskip": 1}).make()
    first, other, again = (play(env, seed) for seed in (1, 2, 1))
    assert_same(first, again)
    assert (first != other).any()
    emulator, stuck = env.unwrapped.ale, 0
    for _ in range(2000):
        before = emulator._held
        emulator.act(2 if before == (3,) else 3)
        stuck += emulator._held == before
    assert stuck / 2000 == pytest.approx(0.25, abs=0.04)


def test_lives_end_for_learning_while_the_game_goes_on_and_is_restored():
    wrappers = (("FireOnReset", {}), ("TerminalOnLifeLoss", {}))
    builder = EnvBuilder("ALE/Breakout-v5", RAM, wrappers)
    with open_pool(builder, 1, steps=500) as pool:
        run(pool, 500)
        saved, steps = pool.snapshot(), run(pool, 500)
        outcomes = pool.actors.rollout.outcomes[:, 0]
        ends = outcomes["terminated"][outcomes["terminated"] | outcomes["life_lost"]].tolist()
        assert ends[ends.index(True) + 1 :][:5] == [False] * 4 + [True]
        assert not pool.restore(saved).any()
        assert_same(run(pool, 500), steps)


def test_fire_serves_the_ball_after_each_life():
    env = EnvBuilder("ALE/Breakout-v5", RAM, (("FireOnReset", {}),)).make()
    env.reset(seed=0)
    assert any(env.step(0)[2] for _ in range(1000))  # Without it, doing nothing lasts for ever.
