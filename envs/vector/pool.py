"""A replica's Python environments, as training sees them: actors that collect whole rollouts."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rlapp.core.env_call import CallError, EnvCall
from rlapp.core.environment import Collected, PolicyForActors, PythonEnvironment
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.checks.probe import Probe, trains_as_batch
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.make.left_out import SEEN, Values, merged, values_in, why_not_left_out
from rlapp.envs.placement import Placement
from rlapp.envs.vector.actor import Seeds
from rlapp.envs.vector.actors import Actors
from rlapp.envs.vector.changes import Change
from rlapp.envs.vector.handles import Handle, WorkerHandle
from rlapp.envs.vector.history import History, ReplayHistory
from rlapp.envs.vector.layers import Reply, UnfitCallError, gather
from rlapp.envs.vector.restarts import Restarts
from rlapp.envs.vector.rollout import RolloutPolicy, group
from rlapp.errors import EnvError, UsageError
from rlapp.spaces.description import STATE, Arrays

# In the snapshots of a run whose left-out parts must not change. Runs from before that rule go on.
_WATCHES = "watches_left_out"


def rows_of_instance(builder: EnvBuilder, found: Probe, num_envs: int) -> int | None:
    """None for a single environment. A vector may take any size, so all its rows stay together."""
    return (found.agents or num_envs) if trains_as_batch(builder, found) else None


class ActorPool(PythonEnvironment):
    """Each episode's seed depends only on its row and its number, so it is of no consequence how
    the rows are shared out. The methods are described in `core/environment.py`.
    """

    def __init__(
        self,
        builder: EnvBuilder,
        found: Probe,
        seeds: Seeds,
        shape: tuple[int, int],
        placement: Placement,
        timeout: float,
        restarts: Restarts,
    ) -> None:
        """`shape` is the steps and the rows of a rollout."""
        description, size = found.description, rows_of_instance(builder, found, shape[1])
        actors = Actors(builder, description, seeds, shape, size, placement, timeout, restarts)
        self.builder, self.description, self.actors = builder, description, actors
        self.num_envs = actors.count * actors.size
        self.has_lives, self.may_idle = builder.has_lives, size is not None
        self.may_restart = restarts.allowed > 0
        self.rows_of_first_actor = actors.rows[0].stop
        self.history = (
            History(actors.rollout, actors.count)
            if size
            else ReplayHistory(actors.rollout, actors.count, description)
        )
        self._rollout, self._restarts = actors.rollout, restarts
        self.may_wait = bool(found.agents)
        batch = f"{found.agents} agents to an instance" if found.agents else "a vector"
        self.kind, self._is_repeatable = batch if size else "Gymnasium", found.repeatable
        workers = f", {actors.num_workers} worker{'s' * (actors.num_workers > 1)}"
        self.summary = f"{self.kind}{workers * bool(actors.num_workers)}, not compiled"
        self._acts_in_trainer = True
        self._has_started = self._is_lent = False
        self._is_in_doubt = False  # Whether the instances may differ from the history.
        self._afresh = np.zeros(self.num_envs, bool)  # Started so, and the learner not yet told.
        self._watches: bool | None = None  # Settled by the first save, restore or rollout.
        self._left_out: Values | None = None

    @property
    def is_as_made(self) -> bool:
        return not (self.history.changes or self._is_in_doubt)

    def use_policy(self, policy: PolicyForActors) -> Arrays:
        arrays = self.actors.policy_memory.allocate(policy.specs)
        self._acts_in_trainer = not self.actors.load_policy(policy.program_for)
        self._policy = RolloutPolicy(policy.act, policy.first_carry, self._rollout, arrays)
        self._policy_arrays = arrays
        return arrays

    def observe(self) -> Arrays:
        self._recover_between_rollouts()
        fields = zip(self.description.observation_fields, self._rollout.shown, strict=True)
        return {name: array[-1].copy() for name, array in fields}

    def collect(self, check: Callable[[], None]) -> Iterator[None]:
        self._recover_between_rollouts()
        rollout, actors, steps = self._rollout, self.actors, len(self._rollout.outcomes)
        if self._is_in_doubt:
            raise EnvError(f"{self.builder.name} failed earlier, and cannot be stepped on.")
        for observations in rollout.observations:
            observations[0] = observations[-1]
        rollout.restarted[:] = rollout.clocks[:] = rollout.seconds[:] = 0
        self._is_in_doubt, actors.on_progress = True, check
        try:
            while (t := min(clocks := [int(rollout.clocks[x.start]) for x in actors.rows])) < steps:
                # All get past a fault before it is dealt with, so timing decides nothing.
                limit = min((clocks[actor] + 1 for actor in actors.faults), default=steps)
                limit = t + 1 if self._acts_in_trainer else limit
                behind = [x for x, at in enumerate(clocks) if at < limit and x not in actors.faults]
                if not behind:
                    self._recover_at(t, clocks)
                    continue
                if self._acts_in_trainer:
                    self._policy(t)
                rollout.limit[0] = limit
                for actor in behind:
                    actors.handles[actor].send("actor.collect")
                yield
                actors.await_answers(behind)
        finally:
            rollout.limit[0], actors.on_progress = 0, lambda: None
        self._policy.clear_carry(steps)

    def keep_rollout(self) -> Collected:
        rollout, arrays = self._rollout, self._policy_arrays
        self.history.add_rollout()
        self._is_in_doubt = False
        names = [*self.description.observation_fields, *[STATE] * bool(self.description.state_size)]
        return Collected(
            {name: array[:-1] for name, array in zip(names, rollout.observations, strict=True)},
            dict(zip(names, rollout.finals, strict=False)),
            rollout.finals[len(names) :],
            rollout.outcomes,
            rollout.restarted[:-1],
            [array[-1] for array in group(arrays, "carry")],
            group(arrays, "kept"),
            float(rollout.seconds.max()),
        )

    def ask(self, question: Callable[..., Any], *arguments: Any) -> Any:
        return self.actors.handles[0].call("actor.ask", question, *arguments)

    @contextlib.contextmanager
    def call(self, call: EnvCall, at_start: bool) -> Iterator[list[Any]]:
        replies = self._call(call)
        change = Change.made_by(call, replies)
        self._is_in_doubt = change is not None
        if change:
            self.history.changes.require_room()
        yield [reply.result for reply in replies]
        if change:
            self._is_in_doubt = False
            self.changes_made += 1
            self.history.add_change(change)
        if change and at_start:
            for actor, handle in enumerate(self.actors.handles):
                handle.send("actor.start_again")
                self.actors.await_start(actor)
            self._note_starts()

    def take_info(self) -> InfoTotals:
        self._watches = bool(self._watches)
        if self._watches:
            self._require_nothing_missed()
        totals = InfoTotals()
        for each in self.actors.call_all("actor.take_info"):
            totals.add(each)
        return totals

    def drop_episodes(self) -> None:
        self._wait_until_started()
        self.history.drop(range(self.actors.count))

    def snapshot(self) -> Arrays:
        self._wait_until_started()
        if self._watches is None:  # Only a new run is saved before anything else is done.
            self._watches = True
        return self.history.snapshot() | (
            {_WATCHES: np.ones((), np.uint8)} if self._watches else {}
        )

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> np.ndarray:
        self._watches = _WATCHES in snapshot
        try:
            return self._restore(snapshot)
        except EnvError as error:
            if not self.history.changes:
                raise
            calls = ", ".join(dict.fromkeys(map(str, self.history.changes.standing())))
            raise EnvError(
                f"{error}\nA resumed run repeats what its callbacks did: {calls}. If that is the "
                "cause, mend the environment, or start from these weights with `--init-from`."
            ) from error

    def take_back(self) -> np.ndarray:
        afresh, self._afresh = self._afresh, np.zeros_like(self._afresh)
        if not (self._is_in_doubt or self._is_lent):
            return afresh
        if not self._is_repeatable:
            self.drop_episodes()  # A robot must not be sent through its old actions in vain.
        return afresh | self._restore(self.history.snapshot())

    def lend(self) -> Handle:
        """The first actor's process, for other use of its instances until `take_back`."""
        if not self._is_lent:
            self._recover_between_rollouts()
        self._is_lent = True
        self.actors.handles[0].drain()
        self.actors.replace_if_lost(0)
        return self.actors.handles[0]

    def close(self) -> None:
        self.actors.close()

    def _wait_until_started(self) -> None:
        if not self._has_started:
            self.actors.wait_until_started()
            self._has_started = True
            self._note_starts()

    def _note_starts(self) -> None:
        self.history.begin(range(self.actors.count))
        self._drop_failed(self.actors.faults)

    def _drop_failed(self, actors: Any) -> None:
        for actor in actors:
            self.history.drop(self.actors.failed(actor))

    def _recover_between_rollouts(self) -> None:
        """An episode that failed to start is dealt with only now, when there is a run to save."""
        self._wait_until_started()
        for actor in [] if self._is_in_doubt else sorted(self.actors.faults):
            self.history.begin(self._recover(actor, -1, self.actors.faults))

    def _recover_at(self, t: int, clocks: list[int]) -> None:
        failed = [actor for actor in sorted(self.actors.faults) if clocks[actor] == t]
        for actor in failed:
            by_instance = self._rollout.restarted[t].reshape(self.actors.count, -1)
            by_instance[self._recover(actor, t, failed)] = True

    def _recover(self, actor: int, t: int, failed: Any) -> list[int]:
        try:
            return self.actors.recover(actor, self.history.changes.standing(), t)
        except EnvError:
            self._drop_failed(x for x in failed if x in self.actors.faults)
            raise

    def _restore(self, snapshot: Mapping[str, np.ndarray]) -> np.ndarray:
        self._wait_until_started()
        actors, is_as_made = self.actors, self.is_as_made
        episodes = self.history.read(snapshot)
        numbers = self._rollout.episodes[:: actors.size]
        numbers[:] = saved = [episode.number for episode in episodes]
        for actor in range(len(actors.handles)):
            actors.handles[actor].drain()
            # Only a new instance is known to be without the changes.
            if actors.faults.pop(actor, None) or not is_as_made:
                with contextlib.suppress(EnvError):  # A worker that has died is replaced below.
                    actors.handles[actor].call("actor.vector.close")
            actors.replace_if_lost(actor)
            actors.handles[actor].send(
                "actor.restore", [episodes[index] for index in actors.instances_of(actor)]
            )
        actors.await_answers(range(len(actors.handles)))
        for actor, error in list(actors.faults.items()):
            if not actors.handles[actor].is_lost:  # It stopped short, so all its instances restart.
                actors.faults[actor] = EnvError(str(error))
                actors.recover(actor, self.history.changes.standing(), -1)
        afresh = numbers != saved
        for actor in actors.faults:
            afresh[actors.instances_of(actor)] = True
        self.history.take_up(episodes, afresh)
        self._drop_failed(actors.faults)
        self._is_in_doubt = self._is_lent = False
        return np.repeat(afresh, actors.size)

    def _call(self, call: EnvCall) -> list[Reply]:
        """If it fails, the next `take_back` makes all instances anew, as they were before it."""
        while True:
            self._afresh = self.take_back()
            self._recover_between_rollouts()
            try:
                return self._apply(call)
            except UnfitCallError as error:
                raise UsageError(str(error)) from None
            except EnvError as error:
                self._is_in_doubt = True
                # Any other is from a worker that died or hung.
                if isinstance(error, CallError) or not self._restarts.spend(str(error)):
                    raise

    def _apply(self, call: EnvCall) -> list[Reply]:
        for handle in self.actors.handles:
            handle.send("apply", call, isinstance(handle, WorkerHandle))
        return gather(handle.answer for handle in self.actors.handles)

    def _require_nothing_missed(self) -> None:
        with contextlib.suppress(EnvError):  # A worker that has died is found at its next step.
            if self._left_out is None:
                self._left_out = self.ask(values_in)
            if self._left_out:
                replies = self._apply(EnvCall.of(SEEN, False, (), {}))
                self._left_out = merged([self._left_out, *(reply.result for reply in replies)])
        if cause := why_not_left_out(self.builder.name, self._left_out or {}):
            raise UsageError(cause)
