"""Fitted Q evaluation (Le et al., 2019): a policy's return, estimated from a log alone.

Q is undiscounted and sees the steps that are left, so that it compares with the log's own returns.
Each of several fits learns from a resample of the episodes, and judges those that it never saw.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from rlapp.configs.schema import Config
from rlapp.core.actions import from_env
from rlapp.core.agent import Agent
from rlapp.core.networks.distributions import PolicyHead
from rlapp.core.networks.subnetwork import SubNetwork, chain
from rlapp.core.records import Nest, Tensors, Transition
from rlapp.core.update.stages import Loss, Stage
from rlapp.errors import RlappError, UsageError
from rlapp.runs.datasets.estimate import LogEstimate, share_straying
from rlapp.runs.datasets.reading import Dataset
from rlapp.runs.datasets.steps import DivergedError, RecordedSteps
from rlapp.runs.policy import Policy
from rlapp.spaces.description import EnvDescription

_FITS, _STUDENT_T = 5, 2.776  # The second is for four degrees of freedom.
_LONGEST, _PIECE = 1000, 200  # A longer episode is cut into pieces, each judged from its start.
_UPDATES_A_STEP = 100  # In about so many, a value travels back a step.
_UPDATES = (3000, 40_000)
_BATCH, _RATE, _TAU = 256, 2e-3, 0.05


class FittedQ(Agent):
    """A step's extras: the share of the horizon `left`, `next_action`, and each fit's `weight`."""

    def __init__(self, description: EnvDescription, config: Config, horizon: int) -> None:
        super().__init__(description, config)
        self._code, self._step = PolicyHead(description).code, 1.0 / horizon
        network = self.add_network("q")
        self.values, self._targets = self._make(network), self._make(self.add_target(network))

    def draw_noise(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("It only judges.")

    act = draw_noise

    def stages(self) -> list[Stage]:
        return [Stage(self.loss, ["q"], after=lambda: self.update_targets(_TAU))]

    def loss(self, batch: Transition, noise: Nest, progress: tf.Tensor) -> Loss:
        left, extras = batch.extras["left"], batch.extras
        ahead = self._targets(batch.next_observation, extras["next_action"], left - self._step)
        is_last = batch.terminated | (left < 1.5 * self._step)
        target = extras["reward"][:, None] + tf.where(
            is_last[:, None], 0.0, tf.stop_gradient(ahead)
        )
        errors = tf.square(self.values(batch.observation, batch.action, left) - target)
        return Loss(tf.reduce_sum(extras["weight"] * errors, axis=1))

    def build(self, batch: Transition) -> None:
        for values in (self.values, self._targets):
            values(batch.observation, batch.action, batch.reward)

    def _make(self, network: SubNetwork) -> Callable[[Tensors, Tensors, tf.Tensor], tf.Tensor]:
        encode = self.make_encoder(network)
        fits = [
            chain(network.hidden(f"{n}/hidden"), network.head(f"{n}/value", 2, gain=0.1))
            for n in range(_FITS)
        ]

        def values(observation: Tensors, action: Tensors, left: tf.Tensor) -> tf.Tensor:
            """`[B, fits]`. One output counts once, and the other for each step that is left."""
            inputs = tf.concat([encode(observation), self._code(action), 4 * left[:, None] - 2], 1)
            shares = tf.stack([tf.ones_like(left), 4 * left], axis=1)
            return tf.stack([tf.reduce_sum(fit(inputs) * shares, axis=1) for fit in fits], axis=1)

        return values


def estimate_return(
    policy: Policy, data: Dataset, stochastic: bool, seed: int, check: Callable[[], None]
) -> LogEstimate:
    """`check` is called now and then, and may raise."""
    description = policy.description
    if policy.config.network.recurrent or description.players > 1 or description.team:
        raise UsageError("A log can judge only a lone agent's policy that has no memory.")
    steps = RecordedSteps(data, description, policy.config)
    piece, left = _pieces(steps)
    chosen = from_env(
        description, policy.act_on_arrays(data.observation, seed if stochastic else None)
    )
    starts, horizon = np.flatnonzero(np.diff(piece, prepend=-1)), int(left.max())
    returns, rows = np.bincount(piece, data.reward), steps.all + data.episode
    rng = np.random.default_rng(seed)
    fold = rng.permutation(len(starts)) % _FITS
    is_seen = (fold[:, None] != np.arange(_FITS)) | (len(starts) < _FITS)
    scale = float(np.sqrt(np.mean(np.square(returns)))) / 4 or 1.0
    extras = {
        "left": (left / horizon).astype(np.float32),
        "reward": data.reward / np.float32(scale),
        "next_action": {kind: x[rows + 1] for kind, x in chosen.items()},
        "weight": (is_seen * rng.exponential(size=is_seen.shape))[piece].astype(np.float32),
    }

    updates = int(np.clip(_UPDATES_A_STEP * horizon, *_UPDATES))
    config = steps.config_to_fit(policy.config, updates, _BATCH, _RATE)
    network = config.network.model_copy(update={"hidden": (64, 64), "activation": "silu"})
    config = config.model_copy(update={"network": network, "seed": seed})
    with tf.device(policy.device):
        agent = FittedQ(description, config, horizon)
        agent.build(steps.at(starts[:1]))
        steps.update_normalizers(agent)
        try:
            steps.fit(agent, policy.device, check, **extras)
        except DivergedError:
            raise RlappError(
                "The estimate diverged, so this log cannot judge the policy."
            ) from None
        first = steps.at(
            starts, left=extras["left"], action={k: x[rows] for k, x in chosen.items()}
        )
        values = (
            scale
            * agent.values(first.observation, first.extras["action"], first.extras["left"]).numpy()
        )

    codes = (PolicyHead(description).code(x).numpy() for x in (steps.action, chosen))
    states = np.hstack([x.reshape(len(x), -1) for x in data.observation.values()])[rows]
    strays = share_straying(states, next(codes), next(codes)[rows], piece, description.mask_size)
    return _summed_up(values, values[np.arange(len(starts)), fold], returns, data, strays)


def _pieces(steps: RecordedSteps) -> tuple[np.ndarray, np.ndarray]:
    """Each step's piece, and the steps from it to that piece's time limit."""
    position, length = steps.all - steps.first, steps.last - steps.first + 1
    size = np.where(length > _LONGEST, _PIECE, _LONGEST)
    piece = np.cumsum(position % size == 0) - 1
    end = np.minimum(position // size * size + size, length)
    # One that terminated could have gone on as long as any other.
    has_terminated = steps.data.terminated[steps.last] & (length <= _LONGEST)
    end = np.where(has_terminated, min(length.max(), _LONGEST), end)
    return piece, end - position


def _summed_up(
    values: np.ndarray, held_out: np.ndarray, returns: np.ndarray, data: Dataset, strays: float
) -> LogEstimate:
    """Of each piece: `[pieces, fits]` values, that of the fit which never saw it, its return."""
    episodes = int(data.episode[-1]) + 1
    pieces_each, of_fits = len(returns) / episodes, _STUDENT_T * values.mean(axis=0).std(ddof=1)

    def interval(terms: np.ndarray) -> list[float]:
        of_pieces = NormalDist().inv_cdf(0.975) * terms.std() / np.sqrt(max(len(terms) - 1, 1))
        return [
            float(pieces_each * (terms.mean() + x * np.hypot(of_fits, of_pieces))) for x in (-1, 1)
        ]

    estimate, logged = (float(pieces_each * x.mean()) for x in (held_out, returns))
    difference = interval(held_out - returns)
    return LogEstimate(
        estimate, interval(held_out), logged, difference, strays, episodes, len(returns)
    )
