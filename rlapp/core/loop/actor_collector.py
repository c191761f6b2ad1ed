"""Collects from a Python environment: hands the actors their policy, and takes their rollout."""

from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.acting import Acting, specs_of
from rlapp.core.compilation import traced
from rlapp.core.environment import Collected, PolicyForActors, PythonEnvironment
from rlapp.core.loop.collector import Collector, Moment, assign
from rlapp.core.loop.gaps import Moves, restarts_after_steps
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.randomness import subkey
from rlapp.core.records import Nest, Rollout, Transition
from rlapp.core.state import named_leaves
from rlapp.policy.litert import Program
from rlapp.spaces.description import Arrays

_FLAGS = ("terminated", "truncated", "moves_again", "life_lost", "idle")


class ActorCollector(Collector):
    env: PythonEnvironment

    def __init__(self, env: PythonEnvironment, acting: Acting) -> None:
        super().__init__(env, acting)
        self.step_spec = spec = self._find_step_spec({}, has_weight=env.may_idle)
        self._count = traced(self._count_steps, xla=True)
        self._moves = Moves()
        self._in_tensorflow: Any = None
        self._weights: list[tf.Variable] = []
        count, length = env.num_envs, self._length
        if first := acting.may_convert and self._program_for(env.rows_of_first_actor):
            variables = named_leaves(self.agent.variables)
            self._weights = [variables[name] for name in first.weights]
        groups = {
            "parameters": ((), [tf.TensorSpec([]), *self._weights]),  # The progress comes first.
            "noise": ((length,), acting.noise_spec(count)),
            "carry": ((length + 1,), self.carry),
            "kept": ((length,), (spec.action, spec.extras)),
        }
        specs = {
            f"{name}/{number}": ((*axes, *x.shape), x.dtype.as_numpy_dtype)
            for name, (axes, nest) in groups.items()
            for number, x in enumerate(tf.nest.flatten(nest))
        }
        policy = PolicyForActors(
            self._act_in_tensorflow,
            acting.first_carry,
            specs,
            lambda rows: self._program_for(rows) if first else None,
        )
        arrays = env.use_policy(policy)
        self._progress = arrays["parameters/0"]
        self._handed_over = [
            array[0] if name.startswith("carry") else array
            for name, array in arrays.items()
            if not name.startswith("kept")
        ]
        self._layout = self._find_layout()
        self.collected_spec = tf.nest.flatten(self._layout)

    def begin(self, key: tf.Tensor, moment: Moment) -> list[tf.Tensor]:
        """What `hand_over` takes."""
        noise = self.agent.draw_noise(subkey(key, "agent"), (self._length, self.env.num_envs))
        parts = tf.nest.flatten((moment.progress, self._weights, noise, self.carry))
        return list(map(tf.identity, parts))

    def hand_over(self, begun: list[tf.Tensor]) -> None:
        for array, tensor in zip(self._handed_over, begun, strict=True):
            array[...] = tensor.numpy()

    def take(self, collected: Collected) -> list[tf.Tensor]:
        """What `finish` takes. They are copies, as a tensor may share an array's memory."""
        outcomes, restarted = collected.outcomes, collected.restarted
        of_moves = [
            *self._packed(collected.observation),
            *(array.copy() for array in (*collected.kept, *collected.numbers)),
        ]
        if self.env.may_wait:
            of_moves = self._moves.latest(of_moves, outcomes["waits"])
        if self.env.may_idle:
            restarted = restarts_after_steps(restarted, outcomes["idle"])
        arrays = [
            *of_moves,
            *self._packed(collected.final_observation),
            *(array.copy() for array in collected.carry),
            np.array([outcomes["reward"], outcomes["success"]], np.float32),
            np.array([*(outcomes[name] for name in _FLAGS), restarted]),
            np.array(collected.env_seconds),
        ]
        return list(map(tf.constant, arrays))

    def finish(self, collected: list[tf.Tensor], moment: Moment) -> Rollout:
        seen, (action, extras), numbers, final, carry, *rest = tf.nest.pack_sequence_as(
            self._layout, collected
        )
        assign(self.carry, carry)
        rollout, *sums = self._count(action, numbers, *rest, moment.untrained_steps)
        self.episodes.record(*sums)
        observation, final = (
            dict(zip(self._packing.fields, x, strict=True)) for x in (seen, final)
        )
        steps = rollout.steps._replace(
            observation=observation, next_observation=final, action=action, extras=extras
        )
        return rollout._replace(steps=steps)

    def first_observations(self, key: tf.Tensor) -> Arrays:
        return self.env.observe()

    def take_info(self) -> InfoTotals:
        return self.env.take_info()

    def _count_steps(
        self,
        action: Nest,
        numbers: Nest,
        rewards: tf.Tensor,
        flags: tf.Tensor,
        env_seconds: tf.Tensor,
        untrained_steps: tf.Tensor,
    ) -> Nest:
        """Scores are of whole episodes: not of lives, nor of what a restart has cut short."""
        reward, success = tf.unstack(rewards)
        terminated, truncated, again, life_lost, idle, restarted = tf.unstack(flags)
        finished, cut = terminated | truncated, tf.pad(restarted[1:], [[0, 1], [0, 0]])
        cleared = finished | cut
        self._forget_sums(restarted[0])
        terminated |= life_lost & self.env.has_lives
        again = again if self.agent.description.names_turns else ()
        steps = Transition({}, action, reward, {}, terminated, truncated | cut, (), (), again)
        success = self.episodes.last_words(tf.where(idle, np.nan, success), cleared)
        idle = idle if self.env.may_idle else None
        rollout, tallies = self._tally(
            steps, numbers, cleared, finished, untrained_steps, idle, env_seconds
        )
        bare = rollout.steps._replace(action={})
        restarted = restarted[0] if self.env.may_restart else ()
        return rollout._replace(steps=bare, restarted=restarted), tallies, success, finished

    def _program_for(self, rows: int) -> Program | None:
        """A lone row is summed in another order than one of several, so it is given company."""
        return self._acting.program(min(max(rows, 2), self.env.num_envs), "collect")

    def _act_in_tensorflow(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        if self._in_tensorflow is None:
            self._in_tensorflow = self._acting.in_tensorflow(self.env.num_envs, "collect")
        return self._in_tensorflow([*inputs, self._progress])

    def _packed(self, observation: Arrays) -> list[np.ndarray]:
        shape = (self._length, self.env.num_envs)
        merged = {name: x.copy().reshape(-1, *x.shape[2:]) for name, x in observation.items()}
        packed = self._packing.pack(merged)
        return [packed[name].reshape(shape + x) for name, (x, _) in self._packing.fields.items()]

    def _find_layout(self) -> Nest:
        """Of what `take` gives, before it is flattened."""
        spec, shape = self.step_spec, (self._length, self.env.num_envs)
        seen = [tf.TensorSpec(shape + x, dtype) for x, dtype in self._packing.fields.values()]
        kept = tf.nest.map_structure(
            lambda x: tf.TensorSpec([self._length, *x.shape], x.dtype), (spec.action, spec.extras)
        )
        limits = len(self.agent.config.constraints)
        return [
            *(seen, kept, tf.TensorSpec((*shape, limits)) if limits else ()),
            *(seen, specs_of(self.carry), tf.TensorSpec((2, *shape))),
            *(tf.TensorSpec((len(_FLAGS) + 1, *shape), tf.bool), tf.TensorSpec([], tf.float64)),
        ]
