"""Behaviour cloning: does what the log did, whatever came of it."""

import tensorflow as tf

from rlapp.agents.bc.settings import BCSettings
from rlapp.parts import (
    MASK,
    ActorCritic,
    Agent,
    Config,
    Decision,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    Stage,
    Tensors,
    Transition,
)


class BC(Agent):
    Settings = BCSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.model = ActorCritic(self, with_critic=False)

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.model.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        return Decision(self.model.act(observation, carry, noise).action)

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.model.explain(observation, carry)

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=self.networks)]

    def loss(self, batch: Transition, noise: Nest, progress: tf.Tensor) -> Loss:
        features, _ = self.model.features(batch.observation)
        return Loss(
            -self.model.policy(features, batch.observation.get(MASK)).log_prob(batch.action)
        )
