"""The checks that look inside a learner, after its first few updates."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress

import gymnasium
import numpy as np
import tensorflow as tf

from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config
from rlapp.core.agent_factory import make_agent
from rlapp.core.gpu_audit import can_audit, gpu_faults
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.loop.training_loop import TrainingLoop
from rlapp.core.state import read_variables
from rlapp.envs.kinds import open_environment
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.errors import RlappError, UsageError
from rlapp.runs.cpu_tuning import set_threads
from rlapp.runs.distributed.replication import read_weights, set_weights
from rlapp.runs.training.devices import local_devices

_LEAST_UPDATES = 3


class CannotCheckError(Exception):
    """This process or machine cannot make a check."""


class LearnerChecks:
    """Each returns what it found, or raises. `updates` comes first."""

    def __init__(
        self, config: Config, task: Callable[[], gymnasium.Env], resources: ExitStack
    ) -> None:
        # Without XLA the most ops need GPU kernels of their own, and there is less to wait for.
        self._config = with_overrides(config, {"xla": "never"})
        self._builder = EnvBuilder.from_config(config, task)
        self._resources = resources

    def updates(self) -> str:
        self._loop = loop = self._make_loop()
        self._learner = learner = loop.learner
        optimizers = learner.engine.optimizers
        before = {name: read_variables(each.variables) for name, each in optimizers.items()}
        waiting = learner.agent.settings.steps_before_learning() // learner.steps_per_iteration
        period = max(runner.stage.period for runner in learner.engine.stages)
        scalars = loop.advance(waiting + 1).scalars
        steps = max(scalars["train/n_updates"], 1)
        scalars = loop.advance(_LEAST_UPDATES * math.ceil(period / steps)).scalars
        if learner.has_diverged() or scalars["train/skipped_updates"]:
            raise RlappError("A gradient or a variable was NaN or infinite in the first updates.")
        for name, optimizer in optimizers.items():
            after = read_variables(optimizer.variables)
            if idle := [key for key in after if np.array_equal(after[key], before[name][key])]:
                raise RlappError(
                    f"No gradient reaches {', '.join(idle[:5])} of `{name}`. Check each stage's "
                    "`trains`, and that its loss uses these layers."
                )
        return f"Actions are legal, and every weight of {', '.join(optimizers)} is trained."

    def losses(self) -> str:
        """Chunks and replicas add up to the whole batch only if samples are independent."""
        learner, progress = self._learner, tf.constant(0.5)
        with tf.device(learner.group.devices[0]):
            data = learner.replicas[0].fresh_minibatches(tf.identity(learner.iteration))
            whole = data.at(tf.constant(0))
            half = tf.nest.map_structure(lambda x: x[: (len(x) + 1) // 2], whole)
            for runner in learner.engine.stages:
                together, apart = (
                    runner.stage.loss(batch, noise, progress).total
                    for batch, noise in (whole, half)
                )
                together = together[: len(apart)]
                if np.abs(together - apart).max() > self._rounding() * np.abs(together).max():
                    raise RlappError(
                        f"`{runner.name}` gives a sample another term in another batch. Take no "
                        "statistic of the batch there, and draw noise in `draw_loss_noise`."
                    )
        return "A sample's loss depends on that sample alone."

    def replicas(self) -> str:
        if len(self._learner.replicas) < 2:
            raise CannotCheckError("TensorFlow was already running, with one CPU device.")
        first, second = (read_variables(each.agent.variables) for each in self._learner.replicas)
        if differing := [name for name in first if not np.array_equal(first[name], second[name])]:
            raise RlappError(
                f"Two replicas differ in {', '.join(differing[:5])}. Change variables only in a "
                "stage's `after`, and keep what belongs to an episode in the carry."
            )
        return "Two replicas keep the same weights and state."

    def gpu(self) -> str:
        if not can_audit():
            raise CannotCheckError("this build of TensorFlow lists no GPU kernels.")
        if faults := gpu_faults(self._loop.iterate):
            raise RlappError(f"On a GPU the run would end, because {'; and '.join(faults)}.")
        return "Every op on a variable has a GPU kernel."

    def _rounding(self) -> float:
        return 1e-4 if self._config.optimizer.precision == "float32" else 0.05

    def _make_loop(self) -> TrainingLoop:
        config, instances = self._config, self._resources.enter_context(Instances())
        instances.follow(config)
        found = instances.check(self._builder)
        set_threads(config, found.description)
        group = ReplicaGroup(["/CPU:0"])
        with suppress(UsageError):
            devices = local_devices("CPU", 2)
            group = ReplicaGroup(devices, tf.distribute.MirroredStrategy(devices))
        envs = [
            open_environment(self._builder, instances, stream=stream, cores=1)
            for stream in range(group.size)
        ]
        loop = TrainingLoop(lambda: make_agent(found.description, config), envs, group)
        set_weights(loop.learner, read_weights(loop.learner))
        return loop
