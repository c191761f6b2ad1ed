"""The update engine: a gradient tape and an optimizer for each sub-network.

`gradients` returns sums, which a driver may add across replicas before it calls `apply`.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.agent import Loss
from rlapp.core.compilation import traced
from rlapp.core.dense import quick_kernel_gradients
from rlapp.core.networks import SubNetwork
from rlapp.core.optimizers import FlatOptimizer, flatten
from rlapp.core.pruning import scheduled_sparsity
from rlapp.core.records import Nest, Tensors
from rlapp.core.schedules import decay
from rlapp.errors import UsageError

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_SCALE_DOUBLES = 2000


class GradientSums(NamedTuple):
    """Weighted sums over samples. Divided by `weight`, they are means."""

    gradients: Tensors  # one flat vector a sub-network
    metrics: Tensors
    weight: tf.Tensor

    def means(self, sums: Tensors) -> Tensors:
        return {name: value / tf.maximum(self.weight, 1e-20) for name, value in sums.items()}


class Engine:
    def __init__(
        self,
        networks: dict[str, SubNetwork],
        loss: Callable[[Tensors, tf.Tensor], Loss],
        config: Config,
    ) -> None:
        for name in config.optimizer.networks.keys() - networks.keys():
            raise UsageError(
                f"optimizer.networks.{name}: this agent has no such sub-network. "
                f"It has {', '.join(networks)}."
            )
        self._loss = loss
        self._config = config
        self.optimizers = {
            name: FlatOptimizer(network, config)
            for name, network in networks.items()
            if network.trainable
        }
        self.rate_scale = tf.Variable(1.0, trainable=False)  # Lowered by each rollback.
        self.steps_taken = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.steps_skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.skipped_in_a_row = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._loss_scale = None
        if config.optimizer.precision == "float16":
            self._loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False)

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

    def gradients(self, batch: Tensors, progress: tf.Tensor) -> GradientSums:
        """The sums over `batch`, taken one chunk at a time."""
        chunks = self._config.optimizer.chunks
        if chunks == 1:
            return self._chunk_gradients(batch, progress)
        count = tf.nest.flatten(batch)[0].shape[0]
        if count % chunks:
            raise UsageError(
                f"optimizer.chunks = {chunks} does not divide the {count} samples or sequences "
                "of a minibatch. Choose a number that does."
            )
        stacked = tf.nest.map_structure(
            lambda x: tf.reshape(x, [chunks, count // chunks, *x.shape[1:]]), batch
        )
        chunk_gradients = traced(self._chunk_gradients, xla=False)

        def of_chunk(index: tf.Tensor | int) -> GradientSums:
            return chunk_gradients(tf.nest.map_structure(lambda x: x[index], stacked), progress)

        return tf.while_loop(
            lambda index, _: index < chunks,
            lambda index, sums: (index + 1, tf.nest.map_structure(tf.add, sums, of_chunk(index))),
            (1, of_chunk(0)),
            parallel_iterations=1,
        )[1]

    def apply(self, sums: GradientSums, wanted: tf.Tensor | bool = True) -> Tensors:
        """Clips by the global norm and steps every optimizer, unless anything is not finite.

        Returns the gradient norms before clipping.
        """
        gradients = sums.means(sums.gradients)
        squares = {name: tf.reduce_sum(tf.square(g)) for name, g in gradients.items()}
        norm = tf.sqrt(tf.add_n(list(squares.values())))
        limit = self._config.optimizer.max_grad_norm
        shrink = limit / tf.maximum(norm, limit) if limit else 1.0
        finite = tf.math.is_finite(norm)
        taken = finite & wanted & (sums.weight > 0)

        def step() -> None:
            for name, optimizer in self.optimizers.items():
                optimizer.step(gradients[name] * shrink)

        tf.cond(taken, step, lambda: None)
        self._count(taken, finite)
        norms = {f"gradient_norm/{name}": tf.sqrt(square) for name, square in squares.items()}
        return {"gradient_norm/all": norm, **norms}

    def state(self) -> Nest:
        state = {
            "optimizers": {name: optimizer.state() for name, optimizer in self.optimizers.items()},
            "rate_scale": self.rate_scale,
            "steps_taken": self.steps_taken,
            "steps_skipped": self.steps_skipped,
            "skipped_in_a_row": self.skipped_in_a_row,
        }
        if self._loss_scale is not None:
            state["loss_scale"] = self._loss_scale
        return state

    def _chunk_gradients(self, batch: Tensors, progress: tf.Tensor) -> GradientSums:
        tapes = {name: tf.GradientTape(watch_accessed_variables=False) for name in self.optimizers}
        variables = {name: list(self.optimizers[name].variables.values()) for name in tapes}
        with quick_kernel_gradients(self.rate_scale.device), ExitStack() as recording:
            for name, tape in tapes.items():
                recording.enter_context(tape).watch(variables[name])
            loss = self._loss(batch, progress)
            weight = tf.ones_like(loss.total) if loss.weight is None else loss.weight
            weight /= weight.shape[0]  # Keeps the sums at the size of means, as float16 needs.
            objective = tf.reduce_sum(weight * loss.total)
            scaled = objective if self._loss_scale is None else objective * self._loss_scale
        gradients = {}
        for name, tape in tapes.items():
            parts = tape.gradient(scaled, variables[name], unconnected_gradients="zero")
            flat = flatten([tf.convert_to_tensor(part) for part in parts])
            gradients[name] = flat if self._loss_scale is None else flat / self._loss_scale
        metrics = {name: tf.reduce_sum(weight * value) for name, value in loss.metrics.items()}
        total_weight = tf.constant(1.0) if loss.weight is None else tf.reduce_sum(weight)
        return GradientSums(gradients, {"loss": objective, **metrics}, total_weight)

    def _count(self, taken: tf.Tensor, finite: tf.Tensor) -> None:
        skipped = tf.cast(~finite, tf.int64)
        self.steps_taken.assign_add(tf.cast(taken, tf.int64))
        self.steps_skipped.assign_add(skipped)
        self.skipped_in_a_row.assign(skipped * (self.skipped_in_a_row + 1))
        if self._loss_scale is not None:
            grows = taken & (self.steps_taken % _STEPS_BEFORE_SCALE_DOUBLES == 0)
            change = tf.where(finite, tf.where(grows, 2.0, 1.0), 0.5)
            self._loss_scale.assign(tf.maximum(self._loss_scale * change, 1.0))
