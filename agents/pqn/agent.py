"""PQN (Gallici et al., 2024): Q(lambda) on fresh rollouts, with no replay and no target network.

Many environments side by side, and normalised layers, keep it stable instead.
"""

import tensorflow as tf

from rlapp.agents.pqn.settings import PQNSettings
from rlapp.parts import (
    Agent,
    Config,
    Decision,
    Demonstration,
    EnvDescription,
    Estimates,
    Loss,
    Nest,
    QNetwork,
    Stage,
    Targets,
    Tensors,
    Transition,
    epsilon_at,
    generalized_advantages,
    shuffled_minibatches,
)


class PQN(Agent):
    Settings = PQNSettings
    settings: PQNSettings

    def __init__(self, description: EnvDescription, config: Config) -> None:
        super().__init__(description, config)
        self.network = QNetwork(self, self.add_network("q"))

    def draw_noise(self, key: tf.Tensor, shape: tuple[int, int]) -> Nest:
        return self.network.draw_noise(key, shape)

    def act(self, observation: Tensors, carry: Nest, noise: Nest, progress: tf.Tensor) -> Decision:
        action, after, extras = self.network.act(observation, carry, noise, self.epsilon(progress))
        kept = {"value": extras["value"], **self.network.memory.extras(carry, after)}
        return Decision(action, after, kept)

    def epsilon(self, progress: tf.Tensor) -> tf.Tensor:
        return epsilon_at(progress, self.settings.exploration_fraction, self.settings.final_epsilon)

    def targets(self, steps: Transition) -> Targets:
        """G_t = r_t + gamma ((1 - lambda) max Q(s_(t+1), .) + lambda G_(t+1))."""
        memory, settings, best_t = self.network.memory, self.settings, steps.extras["value"]
        returns = best_t + generalized_advantages(
            self.reward_normalizer(steps.reward),
            best_t,
            memory.next_values(steps, best_t, self.network.best_value),
            steps.terminated,
            steps.truncated,
            settings.gamma,
            settings.trace_decay,
        )
        samples = {"observation": steps.observation, "action": steps.action, "return": returns}
        if tf.is_tensor(steps.weight):
            samples["weight"] = steps.weight
        return Targets(memory.cut(samples, steps, settings.minibatches))

    def minibatch_order(self, key: tf.Tensor, sample_count: int) -> tf.Tensor:
        settings = self.settings
        return shuffled_minibatches(key, sample_count, settings.epochs, settings.minibatches)

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, trains=["q"])]

    def loss(self, batch: Tensors, noise: Nest, progress: tf.Tensor) -> Loss:
        features, batch = self.network.memory.of_samples(batch)
        value = self.network.value(self.network.outputs(features), batch["action"]["discrete"])
        metrics = {"value": value, "value_target": batch["return"]}
        metrics["epsilon"] = self.epsilon(progress)
        return Loss(0.5 * tf.square(value - batch["return"]), metrics, batch.get("weight"))

    def explain(self, observation: Tensors, carry: Nest) -> Estimates:
        return self.network.explain(observation, carry, self.epsilon(tf.ones([])))

    def cloning_loss(self, batch: Demonstration, key: tf.Tensor) -> Loss:
        return self.network.cloning_loss(batch)
