"""Environments under Gymnasium's normalising wrappers, and ones with a part of no fixed size."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import WrapperSpec


class Rent(gym.Env):
    """Pays 50 for each of four steps, whatever is done."""

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 4
        return self.show(), {}

    def step(self, action):
        self.left -= 1
        return self.show(), 50.0, self.left == 0, False, {}

    def show(self):
        return np.float32([self.left])


class Scaler(wrappers.NormalizeReward):
    pass


class Whitener(wrappers.NormalizeObservation):
    pass


def scaled(env=None):
    return wrappers.RecordEpisodeStatistics(Scaler(env or Rent()))


def scaled_and_clipped():
    return wrappers.ClipReward(scaled(), -10, 10)


def whitened(env=None):
    return Whitener(env or Rent())


def frozen():
    env = whitened()
    env.update_running_mean = False
    return env


def scaled_vector():
    return wrappers.vector.NormalizeReward(gym.vector.SyncVectorEnv([Rent] * 2))


def vector_of_scaled():
    return gym.vector.SyncVectorEnv([scaled] * 2)


def whitened_vector(num_envs):
    return wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Rent] * num_envs))


def whitened_later():
    """Stands for a run that was stored when the wrappers were still taken."""
    return whitened(scaled_and_clipped()) if os.environ.get("WHITENED") else frozen()


class Parcel:
    def __init__(self, weight):
        self.weight = weight


class Parcels(gym.Space):
    def contains(self, x):
        return isinstance(x, Parcel)

    def __eq__(self, other):
        return isinstance(other, Parcels)

    __hash__ = None


class Errand(Rent):
    """Its note changes as `changes` says: never, within or between episodes, or late."""

    observation_space = spaces.Dict(
        left=Rent.observation_space,
        board=spaces.Dict(
            note=spaces.Sequence(spaces.Sequence(spaces.Text(9))),
            stops=spaces.Sequence(spaces.Discrete(9)),
            parcel=Parcels(),
        ),
    )
    shown = 0

    def __init__(self, changes="never"):
        self.changes = changes

    def show(self):
        self.shown += 1
        turns = {
            "within": self.left == 2,
            "between": self.np_random_seed % 8 >= 4,
            "late": self.shown > 250,
        }
        note = ("right",) if turns.get(self.changes) else ("left",)
        stops = (1, self.left if self.changes == "stops" else 2)
        parcel = Parcel(self.left if self.changes == "parcel" else 2)
        return {
            "left": super().show(),
            "board": {"note": (note,), "stops": stops, "parcel": parcel},
        }


def errands(num_envs, changes):
    return gym.vector.SyncVectorEnv([lambda: Errand(changes)] * num_envs)


gym.register("Scaled-v0", entry_point=scaled)
gym.register("ScaledAndClipped-v0", entry_point=scaled_and_clipped)
gym.register("Whitened-v0", entry_point=whitened)
gym.register("WhitenedVector-v0", vector_entry_point=whitened_vector)
gym.register("Frozen-v0", entry_point=frozen)
gym.register("Errands-v0", vector_entry_point=errands)
gym.register(
    "ScaledBySpec-v0",
    entry_point=Rent,
    additional_wrappers=(WrapperSpec("NormalizeReward", "gymnasium.wrappers:NormalizeReward", {}),),
)
