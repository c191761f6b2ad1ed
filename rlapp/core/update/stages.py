"""The stages of a gradient step: each a loss, and the sub-networks that it trains."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import NamedTuple

import tensorflow as tf

from rlapp.configs.schema import OptimizerSettings
from rlapp.core.compilation import traced
from rlapp.core.networks.dense import quick_gradients
from rlapp.core.records import Nest, Tensors
from rlapp.core.update.optimizers import FlatOptimizer, flatten
from rlapp.errors import UsageError

_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_SCALE_DOUBLES = 2000
# Skipping this many gradient steps in a row, or this many whole updates, is divergence.
_STUCK_STEPS, _STUCK_UPDATES = 25, 3


class Loss(NamedTuple):
    """Per-sample terms. The engine takes their weighted mean over all chunks and replicas."""

    total: tf.Tensor  # [N]
    metrics: Tensors | None = None  # [N] each, logged as `train/<name>`
    weight: tf.Tensor | None = None  # [N]; 0 leaves a sample out


class Stage(NamedTuple):
    """A loss, and what to do with it. Its mean is logged under the loss function's name."""

    # From a minibatch, its noise and `progress`. A sample's terms must not depend on the others.
    loss: Callable[[Nest, Nest, tf.Tensor], Loss]
    trains: Iterable[str]  # Sub-networks. The loss may pass through others, which it leaves alone.
    max_grad_norm: float | None = None  # Over those; 0 is no limit, None `optimizer.max_grad_norm`.
    period: int = 1  # It runs on every `period`-th minibatch.
    after: Callable[[], None] | None = None  # Follows each step that it takes.
    # Given the metrics' means: whether to drop this step, and the rest of the update.
    ends_update: Callable[[Tensors], tf.Tensor] | None = None


class GradientSums(NamedTuple):
    """Weighted sums over samples. Divided by `weight`, they are means."""

    gradients: Tensors  # one flat vector a sub-network
    metrics: Tensors
    weight: tf.Tensor

    def means(self, sums: Tensors) -> Tensors:
        return {name: value / tf.maximum(self.weight, 1e-20) for name, value in sums.items()}


class StageRunner:
    """`gradients` returns sums, which a driver may add across replicas before it calls `apply`."""

    def __init__(
        self,
        stage: Stage,
        optimizers: dict[str, FlatOptimizer],
        settings: OptimizerSettings,
        kernel_threads: int = 0,
    ) -> None:
        """`optimizers` are those of all stages."""
        self.stage = stage
        name = getattr(stage.loss, "__name__", "")
        self.name = name.lstrip("_") if name.isidentifier() else "_".join([*stage.trains, "loss"])
        self.optimizers = {name: optimizers[name] for name in stage.trains if name in optimizers}
        self._settings = settings
        self._kernel_threads = kernel_threads
        self.steps_taken = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.steps_skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.skipped_in_a_row = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._loss_scale = None
        if settings.precision == "float16":
            self._loss_scale = tf.Variable(_FIRST_LOSS_SCALE, trainable=False)

    def gradients(self, batch: Nest, noise: Nest, progress: tf.Tensor) -> GradientSums:
        """The sums over `batch`, taken one chunk at a time."""
        chunks = self._settings.chunks
        if chunks == 1:
            return self._chunk_gradients(batch, noise, progress)
        count = tf.nest.flatten(batch)[0].shape[0]
        if count % chunks:
            raise UsageError(
                f"optimizer.chunks = {chunks} does not divide the {count} samples or sequences "
                "of a minibatch. Choose a number that does."
            )
        stacked = tf.nest.map_structure(
            lambda x: tf.reshape(x, [chunks, count // chunks, *x.shape[1:]]), (batch, noise)
        )
        chunk_gradients = traced(self._chunk_gradients, xla=False)

        def of_chunk(index: tf.Tensor | int) -> GradientSums:
            return chunk_gradients(*tf.nest.map_structure(lambda x: x[index], stacked), progress)

        return tf.while_loop(
            lambda index, _: index < chunks,
            lambda index, sums: (index + 1, tf.nest.map_structure(tf.add, sums, of_chunk(index))),
            (1, of_chunk(0)),
            parallel_iterations=1,
        )[1]

    def apply(self, sums: GradientSums, wanted: tf.Tensor | bool = True) -> Tensors:
        """Clips by the norm over its sub-networks and steps them, unless anything is not finite.

        Returns the gradient norms before clipping.
        """
        gradients = sums.means(sums.gradients)
        squares = {name: tf.reduce_sum(tf.square(g)) for name, g in gradients.items()}
        norm = tf.sqrt(tf.add_n(list(squares.values())))
        limit = self.stage.max_grad_norm
        limit = self._settings.max_grad_norm if limit is None else float(limit)
        shrink = limit / tf.maximum(norm, limit) if limit else 1.0
        finite = tf.math.is_finite(norm)
        taken = finite & wanted & (sums.weight > 0)

        def step() -> None:
            for name, optimizer in self.optimizers.items():
                optimizer.step(gradients[name] * shrink)
            if self.stage.after is not None:
                self.stage.after()

        tf.cond(taken, step, lambda: None)
        self._count(taken, finite, sums.metrics[self.name])
        norms = {f"gradient_norm/{name}": tf.sqrt(square) for name, square in squares.items()}
        return {"gradient_norm/all": norm, **norms}

    def is_stuck(self, minibatches: int, run_is_over: tf.Tensor) -> tf.Tensor:
        """Whether its latest skips are more than bad luck, with `minibatches` in an update."""
        limit = _STUCK_UPDATES * max(1, minibatches // self.stage.period)
        tried, in_a_row = self.steps_taken + self.steps_skipped, tf.identity(self.skipped_in_a_row)
        spoilt_the_end = run_is_over & (in_a_row > 0) & (10 * in_a_row >= tried)
        return (in_a_row >= min(limit, _STUCK_STEPS)) | spoilt_the_end

    def state(self) -> dict[str, tf.Variable]:
        state = {
            "steps_taken": self.steps_taken,
            "steps_skipped": self.steps_skipped,
            "skipped_in_a_row": self.skipped_in_a_row,
        }
        return state if self._loss_scale is None else state | {"loss_scale": self._loss_scale}

    def _chunk_gradients(self, batch: Nest, noise: Nest, progress: tf.Tensor) -> GradientSums:
        tapes = {name: tf.GradientTape(watch_accessed_variables=False) for name in self.optimizers}
        variables = {name: list(self.optimizers[name].variables.values()) for name in tapes}
        with (
            quick_gradients(self.steps_taken.device, self._kernel_threads),
            ExitStack() as recording,
        ):
            for name, tape in tapes.items():
                recording.enter_context(tape).watch(variables[name])
            loss = self._checked(self.stage.loss(batch, noise, progress))
            if penalties := [x for each in self.optimizers.values() for x in each.penalties()]:
                penalty = tf.add_n(penalties)
                metrics = {**(loss.metrics or {}), "regularization_loss": penalty}
                loss = Loss(loss.total + penalty, metrics, loss.weight)
            weight = tf.ones_like(loss.total) if loss.weight is None else loss.weight
            weight /= weight.shape[0]  # Keeps the sums at the size of means, as float16 needs.
            objective = tf.reduce_sum(weight * loss.total)
            scaled = objective if self._loss_scale is None else objective * self._loss_scale
        gradients = {}
        for name, tape in tapes.items():
            parts = tape.gradient(scaled, variables[name], unconnected_gradients="zero")
            flat = flatten([tf.convert_to_tensor(part) for part in parts])
            gradients[name] = flat if self._loss_scale is None else flat / self._loss_scale
        terms = loss.metrics or {}
        metrics = {name: tf.reduce_sum(weight * value) for name, value in terms.items()}
        total_weight = tf.constant(1.0) if loss.weight is None else tf.reduce_sum(weight)
        return GradientSums(gradients, {self.name: objective, **metrics}, total_weight)

    def _checked(self, loss: Loss) -> Loss:
        """A stray axis would broadcast against the weights, and learn something else in silence."""
        if not isinstance(loss, Loss):
            raise UsageError(f"`{self.name}` returned a {type(loss).__name__}. Return a `Loss`.")
        if loss.total.shape.rank != 1:
            raise UsageError(
                f"`{self.name}` returned a total of shape {loss.total.shape}. Return one term for "
                "each sample, `[N]`: the engine takes their mean."
            )
        for name, term in {**(loss.metrics or {}), "weight": loss.weight}.items():
            if tf.is_tensor(term) and term.shape.rank and term.shape != loss.total.shape:
                raise UsageError(
                    f"`{self.name}` returned `{name}` in the shape {term.shape}, and its total in "
                    f"{loss.total.shape}. Give them one shape."
                )
        return loss

    def _count(self, taken: tf.Tensor, finite: tf.Tensor, loss: tf.Tensor) -> None:
        skipped = tf.cast(~finite, tf.int64)
        self.steps_taken.assign_add(tf.cast(taken, tf.int64))
        self.steps_skipped.assign_add(skipped)
        if self._loss_scale is not None:
            # While only the scaled gradient overflows, the loss scale is still being found.
            skipped *= tf.cast((self._loss_scale <= 1.0) | ~tf.math.is_finite(loss), tf.int64)
            grows = taken & (self.steps_taken % _STEPS_BEFORE_SCALE_DOUBLES == 0)
            change = tf.where(finite, tf.where(grows, 2.0, 1.0), 0.5)
            self._loss_scale.assign(tf.maximum(self._loss_scale * change, 1.0))
        self.skipped_in_a_row.assign(skipped * (self.skipped_in_a_row + 1))
