"""Compiled environments that hide state or do not, and copies that are true or are not."""

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import rlapp
from examples.environments.river_tensorflow import River

ROUNDS = 6


def draw(key, *shape):
    return tf.random.stateless_uniform(shape, key, 0, 3, tf.int64)


class Doors(rlapp.CompiledEnv):
    """Six rounds: open the one of three doors that hides a prize. Honest play scores 2."""

    observation_space = spaces.Discrete(ROUNDS + 1)
    action_space = spaces.Discrete(3)

    def reset(self, key, count):
        return {"round": tf.zeros([count], tf.int64), "prize": self.hide(key, count)}

    def hide(self, key, count):
        return draw(key, count, ROUNDS)

    def door(self, state):
        return tf.gather(state["prize"], state["round"] % ROUNDS, batch_dims=1)

    def moved(self, state, action, key):
        return {}

    def step(self, state, action, key):
        after = state | {"round": state["round"] + 1} | self.moved(state, action, key)
        return rlapp.Step(after, action == self.door(state), after["round"] >= ROUNDS)

    def observe(self, state):
        return state["round"]


class HiddenEachStep(Doors):
    def hide(self, key, count):
        return draw(key, count)

    def door(self, state):
        return state["prize"]

    def moved(self, state, action, key):
        return {"prize": draw(key, action.shape[0])}


class HiddenLater(HiddenEachStep):
    def hide(self, key, count):
        return tf.zeros([count], tf.int64)


class Keyed(Doors):
    """The state holds a seed, from which each step finds the door."""

    def hide(self, key, count):
        return tf.random.stateless_uniform([count], key, 0, 2**31 - 1, tf.int64)

    def door(self, state):
        return state["prize"] // 7 % 3

    def moved(self, state, action, key):
        return {"prize": state["prize"] * 48271 % (2**31 - 1)}


class OneArray(Doors):
    def reset(self, key, count):
        return tf.pad(draw(key, count, ROUNDS), [[0, 0], [1, 0]])

    def step(self, state, action, key):
        step = super().step({"round": state[:, 0], "prize": state[:, 1:]}, action, key)
        return step._replace(state=state + tf.one_hot(0, ROUNDS + 1, dtype=tf.int64))

    def observe(self, state):
        return state[:, 0]


class InTheWind(Doors):
    """No two observations are the same, as they show a wind that does nothing."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def reset(self, key, count):
        wind = tf.random.stateless_normal([count, 3], key + 1)
        return super().reset(key, count) | {"wind": wind}

    def moved(self, state, action, key):
        return {"wind": tf.random.stateless_normal(state["wind"].shape, key)}

    def observe(self, state):
        return state["wind"]


class Hinted(InTheWind):
    """The observation is a noisy hint of the door."""

    def reset(self, key, count):
        state = super().reset(key, count)
        return state | {"wind": 0.7 * state["wind"] + tf.one_hot(self.door(state), 3)}

    def moved(self, state, action, key):
        door = self.door(state | {"round": state["round"] + 1})
        return {"wind": 0.7 * super().moved(state, action, key)["wind"] + tf.one_hot(door, 3)}


class StrongestWind(InTheWind):
    """Sound: the door is that of the strongest wind, which the state also keeps."""

    def reset(self, key, count):
        state = super().reset(key, count)
        return state | {"prize": tf.argmax(state["wind"], axis=1)}

    def door(self, state):
        return state["prize"]

    def moved(self, state, action, key):
        wind = super().moved(state, action, key)["wind"]
        return {"wind": wind, "prize": tf.argmax(wind, axis=1)}


class Shown(HiddenEachStep):
    """Sound: it shows the door, and hides only the round and a seed that nothing uses."""

    def reset(self, key, count):
        return super().reset(key, count) | {"seed": Keyed().hide(key + 1, count)}

    def observe(self, state):
        return state["prize"]


class PythonDoors(gym.Env):
    observation_space, action_space = Doors.observation_space, Doors.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round, self.prize = 0, self.np_random.integers(3, size=ROUNDS)
        return 0, {}

    def step(self, action):
        found = action == self.prize[self.round]
        self.round += 1
        return self.round, float(found), self.round == ROUNDS, False, {}


class RicherDoors(Doors):
    def step(self, state, action, key):
        step = super().step(state, action, key)
        return step._replace(reward=2 * tf.cast(step.reward, tf.float32))


class RicherBank(River):
    """It differs only on the far bank, which random play seldom reaches."""

    def step(self, state, action, key):
        step = super().step(state, action, key)
        return step._replace(reward=tf.where(step.terminated, 2.0, step.reward))


class Endless(River):
    def step(self, state, action, key):
        return super().step(state, action, key)._replace(terminated=False)


class CutShort(River):
    def step(self, state, action, key):
        step = super().step(state, action, key)
        return step._replace(truncated=step.state["place"] == 3)


class Swing(rlapp.CompiledEnv):
    """Pendulum-v1, with no `state_of`: its observation does not give its state."""

    observation_space = gym.make("Pendulum-v1").observation_space
    action_space = gym.make("Pendulum-v1").action_space
    gravity, price = 15.0, 1.0

    def reset(self, key, count):
        return tf.random.stateless_uniform([count, 2], key, -1.0, 1.0) * [np.pi, 1.0]

    def step(self, state, action, key):
        (angle, spin), torque = tf.unstack(state, axis=1), action[:, 0]
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = tf.clip_by_value(spin + 0.05 * (self.gravity * tf.sin(angle) + 3 * torque), -8, 8)
        return rlapp.Step(tf.stack([angle + 0.05 * spin, spin], 1), -self.price * cost, False)

    def observe(self, state):
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)


class DearSwing(Swing):
    price = 1.1


class HeavySwing(Swing):
    gravity = 17.0


class PythonStairs(gym.Env):
    """It cuts its own episodes short, with no registered limit."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return int(action), 1.0, False, self.steps == 4, {}


class Stairs(rlapp.CompiledEnv):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    max_episode_steps = 4

    def reset(self, key, count):
        return tf.zeros([count], tf.int64)

    def step(self, state, action, key):
        return rlapp.Step(action, 1.0, False)


class LongerStairs(Stairs):
    max_episode_steps = 5
