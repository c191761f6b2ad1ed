"""Tasks that need a memory: Gymnasium's own, with their velocities hidden."""

import gymnasium as gym


def showing(name: str, kept: list[int]) -> gym.Env:
    env = gym.make(name)
    space = gym.spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gym.wrappers.TransformObservation(env, lambda seen: seen[kept], space)


gym.register("Pole-v0", entry_point=showing, kwargs={"name": "CartPole-v1", "kept": [0, 2]})
gym.register("Swing-v0", entry_point=showing, kwargs={"name": "Pendulum-v1", "kept": [0, 1]})
