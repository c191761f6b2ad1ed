"""A pool of Gymnasium environments as TensorFlow ops, for the collector's graph loop."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from rlapp.core.env_call import CallError, EnvCall
from rlapp.core.environment import Environment, Outcome, Specs
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.core.records import Tensors
from rlapp.envs.make.left_out import SEEN, Values, merged, values_in, why_not_left_out
from rlapp.envs.vector.changes import Change
from rlapp.envs.vector.layers import Reply, UnfitCallError
from rlapp.envs.vector.pool_protocol import Pool
from rlapp.envs.vector.results import IDLE, LIFE_ENDED, RESTARTED, stacked_specs
from rlapp.errors import EnvError, UsageError
from rlapp.spaces.description import Arrays

# In the snapshots of a run whose left-out parts must not change. Runs from before that rule go on.
_WATCHES = "watches_left_out"


class HostedEnv(Environment):
    """Its state and randomness live in the pool, so TensorFlow's share of both is empty."""

    compiled = False

    def __init__(
        self, pool: Pool, before_step: Callable[[], None], take_back: Callable[[], np.ndarray]
    ) -> None:
        """`before_step` may raise, to abandon the rollout."""
        self._take_back = take_back
        self.pool = pool
        self.description = pool.description
        self.num_envs = pool.num_envs
        self.may_restart = pool.restarts.allowed > 0
        self.has_lives = pool.builder.has_lives
        self.may_idle = pool.may_idle
        self.summary = f"{pool.summary}, not compiled"
        self._before_step = before_step
        self._afresh = np.zeros(pool.num_envs, bool)  # Started so, and the learner not yet told.
        self._fields = self.description.observation_fields
        self._watches: bool | None = None  # Settled by the first save, restore or rollout.
        self._left_out: Values | None = None

    def reset(self, key: tf.Tensor) -> Tensors:
        return {}

    def draw(self, key: tf.Tensor, steps: int) -> Tensors:
        return {}

    def observe(self, state: Tensors) -> Tensors:
        results = [((self.num_envs, *shape), dtype) for shape, dtype in self._fields.values()]
        arrays = self._on_host(self._start_rollout, [], results)
        return dict(zip(self._fields, arrays, strict=True))

    def step(self, state: Tensors, action: Tensors, drawn: Tensors) -> tuple[Tensors, Outcome]:
        results = stacked_specs(self.description, self.num_envs)
        actions = [action[leaf.name] for leaf in self.description.actions.leaves]
        *pairs, signals = self._on_host(self._step, actions, results)
        observation, final = (
            dict(zip(self._fields, arrays, strict=True))
            for arrays in zip(*map(tf.unstack, pairs), strict=True)
        )
        reward, terminated, truncated, again, success = tf.unstack(signals)
        outcome = Outcome(
            observation,
            final,
            reward,
            terminated > 0,
            tf.cast(truncated, tf.bool),
            success,
            goes_on=terminated == LIFE_ENDED if self.has_lives else None,
            restarted=terminated == RESTARTED if self.may_restart else None,
            idle=terminated == IDLE if self.may_idle else None,
            moves_again=again > 0 if self.description.names_turns else None,
        )
        return state, outcome

    def ask(
        self, question: Callable[..., list[np.ndarray]], inputs: list[tf.Tensor], answers: Specs
    ) -> list[tf.Tensor]:
        def on_host(*arrays: np.ndarray) -> list[np.ndarray]:
            self.pool.mark()  # The rollout has been stored, so a failure must not rewind it.
            return self.pool.ask(question, *arrays)

        return self._on_host(on_host, inputs, answers)

    @contextlib.contextmanager
    def call(self, call: EnvCall, at_start: bool) -> Iterator[list[Any]]:
        replies = self._call(call)
        change = Change.made_by(call, replies)
        self.pool.is_in_doubt = change is not None
        if change:
            self.pool.changes.require_room()
        yield [reply.result for reply in replies]
        if change:
            self.pool.is_in_doubt = False
            self.changes_made += 1
            self.pool.keep(change, at_start)

    def take_info(self, state: Tensors) -> InfoTotals:
        self._watches = bool(self._watches)
        if self._watches:
            self._require_nothing_missed()
        return self.pool.take_info()

    def drop_episodes(self) -> None:
        self.pool.drop_episodes()

    def take_back(self) -> np.ndarray:
        afresh, self._afresh = self._afresh | self._take_back(), np.zeros_like(self._afresh)
        return afresh

    def snapshot(self) -> Arrays:
        if self._watches is None:  # Only a new run is saved before anything else is done.
            self._watches = True
        watches = {_WATCHES: np.array(1, np.uint8)} if self._watches else {}
        return self.pool.snapshot(rewind=self.failure is not None) | watches

    def restore(self, snapshot: Arrays) -> np.ndarray:
        self._watches = _WATCHES in snapshot
        try:
            return np.array(self.pool.restore(snapshot))
        except EnvError as error:
            if not self.pool.changes:
                raise
            calls = ", ".join(dict.fromkeys(map(str, self.pool.changes.standing())))
            raise EnvError(
                f"{error}\nA resumed run repeats what its callbacks did: {calls}. If that is the "
                "cause, mend the environment, or start from these weights with `--init-from`."
            ) from error

    def _require_nothing_missed(self) -> None:
        with contextlib.suppress(EnvError):  # A worker that has died is found at its next step.
            if self._left_out is None:
                self._left_out = self.pool.ask(values_in)
            if self._left_out:
                replies = self.pool.call(EnvCall.of(SEEN, False, (), {}))
                self._left_out = merged([self._left_out, *(reply.result for reply in replies)])
        if cause := why_not_left_out(self.pool.builder.name, self._left_out or {}):
            raise UsageError(cause)

    def _call(self, call: EnvCall) -> list[Reply]:
        """If it fails, the next `take_back` makes all instances anew, as they were before it."""
        while True:
            self._afresh |= self._take_back()
            try:
                return self.pool.call(call)
            except UnfitCallError as error:
                raise UsageError(str(error)) from None
            except EnvError as error:
                self.pool.is_in_doubt = True
                # Any other is from a worker that died or hung.
                if isinstance(error, CallError) or not self.pool.restarts.spend(str(error)):
                    raise

    def _start_rollout(self) -> list[np.ndarray]:
        self.pool.mark()
        return self.pool.observe()

    def _step(self, *actions: np.ndarray) -> list[np.ndarray]:
        self._before_step()
        return self.pool.step(actions)

    def _on_host(
        self,
        function: Callable[..., list[np.ndarray]],
        inputs: list[tf.Tensor],
        results: Specs,
    ) -> list[tf.Tensor]:
        def guarded(*arrays: np.ndarray) -> list[np.ndarray]:
            try:
                return function(*arrays)
            except BaseException as error:
                self.failure = error
                raise StopIteration from None  # The one exception that TensorFlow does not log.

        dtypes = [tf.as_dtype(np.dtype(dtype)) for _, dtype in results]
        outputs = tf.nest.flatten(tf.numpy_function(guarded, inputs, dtypes))
        for output, (shape, _) in zip(outputs, results, strict=True):
            output.set_shape(shape)
        return outputs
