"""The update engine: an optimizer for each sub-network, their schedules, and an agent's stages."""

from collections.abc import Sequence

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.networks.subnetwork import SubNetwork
from rlapp.core.records import Nest, Tensors
from rlapp.core.update.optimizers import FlatOptimizer
from rlapp.core.update.pruning import scheduled_sparsity
from rlapp.core.update.schedules import decay
from rlapp.core.update.stages import Stage, StageRunner
from rlapp.errors import UsageError


class Engine:
    def __init__(
        self,
        networks: dict[str, SubNetwork],
        stages: Sequence[Stage],
        config: Config,
        kernel_threads: int = 0,
    ) -> None:
        stages = [_checked(stage, networks, config.agent) for stage in stages]
        if not stages:
            raise UsageError(f"{config.agent} has no stages, so it would learn nothing.")
        self.optimizers = {
            name: FlatOptimizer(network, config)
            for name, network in networks.items()
            if network.trainable and any(name in stage.trains for stage in stages)
        }
        for name in config.optimizer.networks.keys() - self.optimizers.keys():
            raise UsageError(
                f"optimizer.networks.{name}: this agent trains no such sub-network. "
                f"It has {', '.join(self.optimizers)}."
            )
        self._config = config
        self.stages = [
            StageRunner(stage, self.optimizers, config.optimizer, kernel_threads)
            for stage in stages
        ]
        self.rate_scale = tf.Variable(1.0, trainable=False)  # Lowered by each rollback.

    def begin_update(self, progress: tf.Tensor, env_steps: tf.Tensor) -> Tensors:
        """Sets the learning rates and pruning masks for the next update."""
        settings = self._config.optimizer
        factor = self.rate_scale * decay(settings.schedule, progress, settings.final_fraction)
        if settings.warmup_steps:
            factor *= tf.minimum(tf.cast(env_steps, tf.float32) / settings.warmup_steps, 1.0)
        for optimizer in self.optimizers.values():
            optimizer.begin_update(factor)
        metrics = {"train/learning_rate": factor * self._config.agent_settings.learning_rate}
        if self._config.pruning.sparsity:
            reached = tf.cast(env_steps / self._config.steps, tf.float32)
            metrics["train/sparsity"] = scheduled_sparsity(self._config.pruning, reached)
            for optimizer in self.optimizers.values():
                optimizer.prune(metrics["train/sparsity"])
        return metrics

    def step_counts(self) -> Tensors:
        """The steps of the stage that has taken most, and the skipped steps of all."""
        return {
            "train/n_updates": tf.reduce_max([stage.steps_taken for stage in self.stages]),
            "train/skipped_updates": tf.reduce_sum([stage.steps_skipped for stage in self.stages]),
        }

    def state(self) -> Nest:
        return {
            "optimizers": {name: optimizer.state() for name, optimizer in self.optimizers.items()},
            "stages": [stage.state() for stage in self.stages],
            "rate_scale": self.rate_scale,
        }


def _checked(stage: Stage, networks: dict[str, SubNetwork], agent: str) -> Stage:
    """With `trains` as a tuple."""
    trains = (stage.trains,) if isinstance(stage.trains, str) else tuple(stage.trains)
    if not set(trains) <= set(networks) or not any(networks[name].trainable for name in trains):
        usable = [name for name, network in networks.items() if network.trainable]
        raise UsageError(
            f"A stage of {agent} trains {list(trains)}. Name sub-networks that have weights: "
            f"{', '.join(usable) or 'make one with `add_network`'}."
        )
    if not (isinstance(stage.period, int) and stage.period >= 1):
        raise UsageError(f"A stage of {agent} has the period {stage.period!r}. Give 1 or more.")
    return stage._replace(trains=trains)
