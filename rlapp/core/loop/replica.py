"""One device's copy of the agent, with its own random stream and buffer."""

from typing import NamedTuple, NoReturn

import tensorflow as tf

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.core.acting import specs_of
from rlapp.core.agent import Agent, Targets
from rlapp.core.compilation import host_of, traced, uses_xla
from rlapp.core.constraints import Multipliers
from rlapp.core.environment import Ask
from rlapp.core.loop.gaps import close_gaps
from rlapp.core.metrics.averages import Averages
from rlapp.core.metrics.value_fit import measuring_value_fit
from rlapp.core.networks.dense_kernel import kernel_threads
from rlapp.core.networks.normalizers import Sums
from rlapp.core.novelty import Novelty
from rlapp.core.randomness import make_key
from rlapp.core.records import Nest, Rollout, Tensors, Transition
from rlapp.core.replay.buffer import Buffer, Shaping
from rlapp.core.roles import Roles, members_of
from rlapp.core.update.engine import Engine
from rlapp.core.update.stages import GradientSums
from rlapp.errors import UsageError
from rlapp.spaces.packing import Packing


class Minibatches(NamedTuple):
    """The data of one update."""

    samples: Nest  # [N, ...]
    order: tf.Tensor  # [gradient steps, minibatch]: indices into the samples
    noise: Nest  # [gradient steps, minibatch, ...]

    def at(self, step: tf.Tensor) -> tuple[Nest, Nest]:
        """The samples and the noise of one gradient step."""
        indices = tf.gather(self.order, step)
        return (
            tf.nest.map_structure(lambda x: tf.gather(x, indices), self.samples),
            tf.nest.map_structure(lambda x: tf.gather(x, step), self.noise),
        )


class Replica:
    """The steps of an iteration, cut wherever replicas must add up their sums."""

    def __init__(
        self,
        whole: Agent,
        role: str,
        step_spec: Transition,
        index: int,
        device: str,
        ask: Ask | None,
        multipliers: Multipliers | None,
        buffer_length: int | None,
    ) -> None:
        """It learns for one role of the `whole` agent, whose steps `step_spec` describes."""
        self._whole, self._role, self._multipliers = whole, role, multipliers
        self.agent = agent = members_of(whole)[role]
        self.rows = whole.rows(role) if isinstance(whole, Roles) else slice(None)
        self.step_spec = step_spec = self._own_spec(step_spec)
        self.index = index  # Among the replicas of all workers.
        self.device = device
        self._ask = ask or _refuse_question
        config, settings = agent.config, agent.settings
        self._replays = isinstance(settings, ReplaySettings) or bool(buffer_length)
        # On a GPU, each write to a variable of integers would copy all of it to the host and back.
        self.buffer_device = host_of(device) if self._replays else device
        with tf.device(host_of(device)):
            self.novelty = Novelty(agent) if config.exploration.bonus else None
        with tf.device(self.buffer_device):
            self.buffer = Buffer(
                step_spec,
                buffer_length or settings.buffer_length(config.num_envs),
                agent.prioritized,
                write_length=0 if buffer_length else settings.rollout_steps,
                stacking=Packing(agent.description).stacking(config.frame_stack),
                tracks_episodes=agent.tracks_episodes,
                shaping=self._shaping(),
            )
        with tf.device(device):
            self.learns_in_xla = uses_xla(agent.description, config, device, learning=True)
            stages = [measuring_value_fit(stage) for stage in agent.stages()]
            threads = kernel_threads(config, agent.description, device)
            self.engine = Engine(agent.networks, stages, config, threads)
            self.targets = traced(agent.targets, self.learns_in_xla)
        self.averages = Averages(device)
        # Otherwise its steps have been learned from, and the next write replaces them all.
        self.saves_buffer = self.buffer.outlasts_a_write or config.overlap

    def own_rollout(self, rollout: Rollout) -> Rollout:
        """Its role's part of the team's."""
        if not isinstance(self._whole, Roles):
            return rollout
        steps = self._whole.own_steps(self._role, rollout.steps)
        own = rollout._replace(steps=steps, restarted=(), measured=())
        own = tf.nest.map_structure(lambda x: tf.gather(x, self.rows, axis=1), own)
        restarted = tf.nest.map_structure(lambda x: tf.gather(x, self.rows), rollout.restarted)
        return own._replace(restarted=restarted)

    def cut_episodes(self, rollout: Rollout, is_dropped: tf.Tensor | bool = False) -> None:
        """Before `store`, where a row's next steps will not go on from its latest."""
        cut = tf.nest.flatten(rollout.restarted)
        if rollout.gaps:
            cut.append(tf.reduce_all(rollout.gaps[0], axis=0) | is_dropped)
        if cut:
            self.end_episodes(tf.reduce_any(cut, axis=0))

    def store(self, rollout: Rollout, progress: tf.Tensor) -> Nest:
        """Adds a rollout to the buffer, and returns the part of it that `measure` takes."""
        if rollout.gaps:
            rollout = traced(close_gaps, self.learns_in_xla)(rollout)
        steps, terms = rollout.steps, {}
        reward = steps.reward
        if self.novelty:
            with tf.device(host_of(self.device)):
                terms["bonus"] = self.novelty.visit(steps, progress)
        if self._multipliers:
            terms["costs"] = rollout.costs
            reward = self._multipliers.penalized(reward, rollout.costs)
        with tf.device(self.buffer_device):
            self.buffer.write(steps, terms)
        ends = (steps.terminated, steps.truncated)
        return steps.observation, reward, rollout.discounted_return, *ends

    def state(self) -> Nest:
        """Its own variables, beside the buffer."""
        return {"novelty": self.novelty.state()} if self.novelty else {}

    def measure(self, collected: Nest) -> Nest:
        observation, *of_rewards = collected
        return (
            self.agent.observation_normalizer.measure(observation),
            self.agent.reward_normalizer.measure(*of_rewards),
        )

    def update_statistics(self, sums: Nest) -> None:
        self.agent.observation_normalizer.update(sums[0])
        self.agent.reward_normalizer.update(sums[1])
        if self._replays:
            self.agent.observation_normalizer.refresh()

    def read(self, iteration: tf.Tensor) -> Nest:
        with tf.device(self.buffer_device):
            return self.agent.read(self.buffer, self.key("read", iteration))

    def ask_environment(self, steps: Nest) -> Nest:
        return self.agent.ask_environment(steps, self._ask)

    def prepare(self, steps: Nest, progress: tf.Tensor, env_steps: tf.Tensor) -> Targets:
        """Sets the schedules, and makes targets of what `read` returned."""
        targets = self.targets(steps)
        self.averages.add(
            {**(targets.metrics or {}), **self.engine.begin_update(progress, env_steps)}
        )
        return targets._replace(metrics=None)

    def measure_advantages(self, targets: Targets) -> Sums:
        advantage = tf.reshape(targets.samples["advantage"], [-1])
        weight = targets.samples.get("weight")
        return Sums.of(advantage, None if weight is None else tf.reshape(weight, [-1]))

    def standardize_advantages(self, targets: Targets, sums: Sums) -> Targets:
        advantage = sums.standardize(targets.samples["advantage"])
        return targets._replace(samples=targets.samples | {"advantage": advantage})

    def make_minibatches(self, targets: Targets, iteration: tf.Tensor) -> Minibatches:
        """Stores the new priorities, if there are any, and draws the minibatches."""
        if targets.priorities is not None:
            with tf.device(self.buffer_device):
                self.buffer.set_priorities(*targets.priorities)
        count = tf.nest.flatten(targets.samples)[0].shape[0]
        order = self.agent.minibatch_order(self.key("order", iteration), count)
        noise = self.agent.draw_loss_noise(self.key("loss", iteration), tuple(order.shape))
        return Minibatches(targets.samples, order, noise)

    def gradients(
        self, minibatches: Minibatches, stage: int, step: tf.Tensor, progress: tf.Tensor
    ) -> GradientSums:
        return self.engine.stages[stage].gradients(*minibatches.at(step), progress)

    def apply(self, sums: GradientSums, stage: int, continues: tf.Tensor) -> tf.Tensor:
        """Takes a stage's step, if the update `continues`. Returns whether it still does."""
        runner, metrics = self.engine.stages[stage], sums.means(sums.metrics)
        if runner.stage.ends_update is not None:
            continues &= ~runner.stage.ends_update(metrics)
        norms = runner.apply(sums, continues)
        self.averages.add({f"train/{name}": value for name, value in metrics.items()} | norms)
        return continues

    def end_update(self) -> None:
        self.averages.end_update()
        if not self._replays:  # Only now, so that it has learned on what it saw when it acted.
            self.agent.observation_normalizer.refresh()

    def fresh_minibatches(self, iteration: tf.Tensor) -> Minibatches:
        """From this replica's buffer alone. Changes nothing."""
        targets = self.targets(self.read(iteration))._replace(priorities=None)
        if self.agent.standardize_advantages:
            targets = self.standardize_advantages(targets, self.measure_advantages(targets))
        return self.make_minibatches(targets, iteration)

    def histograms(self, iteration: tf.Tensor, progress: tf.Tensor) -> Tensors:
        """Distributions on one fresh minibatch."""
        batch, noise = self.fresh_minibatches(iteration).at(tf.constant(0))
        values = self.agent.histograms(batch)
        for stage in self.engine.stages if self.agent.config.log.histograms else ():
            sums = stage.gradients(batch, noise, progress)
            for network, flat in sums.means(sums.gradients).items():
                optimizer = stage.optimizers[network]
                for name, gradient in optimizer.split(flat).items():
                    values[f"weights/{network}/{name}"] = tf.identity(optimizer.variables[name])
                    values[f"gradients/{network}/{name}"] = gradient
        return values

    def end_episodes(self, restarted: tf.Tensor) -> None:
        """Keeps targets from running on into the episodes of `[B]` environments that restarted."""
        with tf.device(self.buffer_device):
            self.buffer.truncate(restarted)

    def key(self, purpose: str, counter: tf.Tensor | int) -> tf.Tensor:
        return replica_key(self.agent, self.index, purpose, counter)

    def _own_spec(self, spec: Transition) -> Transition:
        def own(steps: Transition) -> Transition:
            rollout = Rollout(tf.nest.map_structure(lambda x: x[None], steps), ())
            return tf.nest.map_structure(lambda x: x[0], self.own_rollout(rollout).steps)

        if self.agent is self._whole:
            return spec
        return specs_of(traced(own, xla=False).get_concrete_function(spec).structured_outputs)

    def _shaping(self) -> Shaping | None:
        def reward_of(reward: tf.Tensor, terms: Tensors) -> tf.Tensor:
            if self._multipliers:
                reward = self._multipliers.penalized(reward, terms["costs"])
            return reward + self.novelty.weight() * terms["bonus"] if self.novelty else reward

        shapes: dict[str, list[int]] = {"bonus": []} if self.novelty else {}
        if self._multipliers:
            shapes["costs"] = [len(self.agent.config.constraints)]
        return Shaping(shapes, reward_of) if shapes else None


def replica_key(agent: Agent, index: int, purpose: str, counter: tf.Tensor | int) -> tf.Tensor:
    return make_key(agent.config.seed, f"replica{index}/{purpose}", counter)


def _refuse_question(*_: object) -> NoReturn:
    raise UsageError(
        "The agent asks the environment questions, as hindsight replay does, and a compiled "
        "one cannot answer. Set `compiled_env=false`, or the agent's `hindsight=false`."
    )
