"""Draws MuZero's windows from the shared buffer, reading only the observations that it needs."""

from typing import NamedTuple

import tensorflow as tf

from rlapp.agents.muzero.actions import Choices, Samples
from rlapp.agents.muzero.settings import MuZeroSettings
from rlapp.agents.muzero.targets import Span, bootstrap_states
from rlapp.parts import (
    Buffer,
    Mirror,
    Nest,
    Tensors,
    subkey,
)


class Replayed(NamedTuple):
    """`N` windows of `W = K + n + 1` steps. Past its span, a window repeats its last real step."""

    slot: tf.Tensor  # [N] where each starts
    relative_probability: tf.Tensor  # [N]
    span: Span
    observation: Tensors  # [N, ...] at state 0
    action: tf.Tensor  # [N, K, ...] codes; random after the span
    reward: tf.Tensor  # [N, W]
    moves_again: Nest  # [N, W] bool, in a game that names its turns
    policy: tf.Tensor  # [N, K + 1, A] as searched when acting
    candidates: Nest  # [N, K + 1, A, ...] the actions that `policy` weighs, if they were sampled
    search_value: tf.Tensor  # [N, K + 1] as searched at the bootstrap states, in raw reward
    bootstrap_observation: Tensors  # [N, K + 1, ...], or only the span's last: [N, 1, ...]
    next_observation: Tensors  # [N, K, ...] at states 1..K; empty unless a loss needs them
    to_reanalyse: Tensors  # [R, K + 1, ...] of the first R windows; empty if R is 0
    reanalysis_draws: Nest  # [R, K + 1, A, ...] the noise of its actions, if they are sampled
    search_metrics: Tensors  # of the latest rollout

    def seen_in(self, mirror: Mirror) -> "Replayed":
        """The states to bootstrap from stay as they are, as their images are worth the same."""
        return self._replace(
            observation=mirror.observation(self.observation),
            action=mirror.action(self.action),
            policy=mirror.policy(self.policy),
            next_observation=mirror.observation(self.next_observation),
            to_reanalyse=mirror.observation(self.to_reanalyse),
        )


def replay(
    buffer: Buffer, key: tf.Tensor, count: int, settings: MuZeroSettings, actions: Choices | Samples
) -> Replayed:
    unroll, fields = settings.unroll_steps, buffer.fields
    # One step more than the targets' rewards need: the search value of the last bootstrap state.
    windows = buffer.sample_windows(key, count, unroll + settings.target_steps + 1)
    terminated, truncated, reward = buffer.gather(
        (fields.terminated, fields.truncated, fields.reward), windows.slots
    )
    windows = windows.cut_after(terminated | truncated)
    span = Span(windows.length, tf.gather(terminated, windows.length - 1, batch_dims=1))
    last_step, slots_at = span.length[:, None] - 1, windows.slots_at
    unrolled = slots_at(tf.range(unroll + 1))
    policy = buffer.gather(fields.extras["policy"], unrolled)
    random_action = actions.random_codes(subkey(key, "absorbing"), (count, unroll))
    real_action = actions.code(buffer.gather(fields.action, unrolled[:, :-1]))
    is_real = (tf.range(unroll) <= last_step)[(..., *[None] * (real_action.shape.rank - 2))]
    bootstrap = bootstrap_states(span, unroll, settings.target_steps)
    into_bootstrap = slots_at(bootstrap - 1 if settings.bootstrap == "network" else last_step)
    reanalysed = round(settings.reanalyse * count)
    latest = buffer.latest_slots(settings.rollout_steps)
    latest_policy = buffer.gather(fields.extras["policy"], latest)
    return Replayed(
        slot=windows.slots[:, 0],
        relative_probability=windows.relative_probability,
        span=span,
        observation=buffer.gather(fields.observation, windows.slots[:, 0]),
        action=tf.where(is_real, real_action, random_action),
        reward=reward,
        moves_again=buffer.gather(fields.moves_again, windows.slots),
        policy=policy,
        candidates=buffer.gather(fields.extras["candidates"], unrolled),
        search_value=buffer.gather(fields.extras["value"], slots_at(bootstrap)),
        bootstrap_observation=buffer.gather(fields.next_observation, into_bootstrap),
        next_observation=buffer.gather(
            fields.next_observation if settings.reads_successors else {}, unrolled[:, :-1]
        ),
        to_reanalyse=buffer.gather(fields.observation if reanalysed else {}, unrolled[:reanalysed]),
        reanalysis_draws=actions.draw_noise(subkey(key, "reanalyse"), (reanalysed, unroll + 1))
        if reanalysed
        else (),
        search_metrics={
            "search/depth": tf.reduce_mean(buffer.gather(fields.extras["depth"], latest)),
            "search/policy_entropy": -tf.reduce_mean(
                tf.reduce_sum(tf.math.xlogy(latest_policy, latest_policy), axis=-1)
            ),
        },
    )
