"""Look-up models for the search's tests, and a plain-Python search to compare it with."""

import math
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf
from scipy.special import softmax

from rlapp.parts import Expansion, Root


@dataclass
class TableModel:
    """A state is a row number."""

    successor: np.ndarray  # [states, A]
    reward: np.ndarray  # [states, A]
    logits: np.ndarray  # [states, A]
    value: np.ndarray  # [states]
    discount: np.ndarray | float = 0.9  # [states, A]
    legal: np.ndarray | None = None  # [states, A]
    is_chance: np.ndarray | None = None  # [states]

    @classmethod
    def blank(cls, states, actions):
        """Every action leads to the last state, which is absorbing and worth nothing."""
        shape = (states, actions)
        return cls(np.full(shape, states - 1), np.zeros(shape), np.zeros(shape), np.zeros(states))

    @classmethod
    def random(cls, states, actions):
        rng, shape = np.random.default_rng(0), (states, actions)
        reward, logits = rng.normal(size=(2, *shape))
        return cls(rng.integers(states, size=shape), reward, logits, rng.normal(size=states))

    def root(self, rows, legal=None):
        logits, value = (tf.gather(np.float32(x), rows) for x in (self.logits, self.value))
        return Root(logits, value, {"row": tf.cast(rows, tf.int32)}, legal)

    def step(self, state, action):
        edge = tf.stack([state["row"], action], -1)
        rows = tf.gather_nd(self.successor, edge)
        reward, discount = (
            tf.gather_nd(np.float32(x + 0 * self.reward), edge)
            for x in (self.reward, self.discount)
        )
        flags = (None if x is None else tf.gather(x, rows) for x in (self.legal, self.is_chance))
        return Expansion(reward, discount, *self.root(rows)[:3], *flags)


@dataclass
class PlainNode:
    row: int
    prior: np.ndarray
    reward: float = 0.0
    returns: list = field(default_factory=list)
    children: dict = field(default_factory=dict)

    def edges(self, discount):
        visits, q = np.zeros((2, len(self.prior)))
        for action, child in self.children.items():
            visits[action] = len(child.returns)
            q[action] = child.reward + discount * np.mean(child.returns)
        return visits, q


def puct_scores(node, settings, discount):
    visits, q = node.edges(discount)
    value, n = np.mean(node.returns), len(node.returns)
    known = [value, *q[visits > 0]]
    unvisited = value if settings.unvisited_value == "parent" else min(known)
    q = (np.where(visits > 0, q, unvisited) - min(known)) / max(np.ptp(known), settings.min_q_range)
    return q + node.prior * math.sqrt(n) / (1 + visits) * (1.25 + math.log((n + 19653) / 19652))


def sigma(node, settings, discount):
    visits, q = node.edges(discount)
    mixed = node.returns[0]
    if node.children:
        mean_q = np.average(q, weights=node.prior * (visits > 0))
        mixed = (mixed + visits.sum() * mean_q) / (1 + visits.sum())
    q = np.where(visits > 0, q, mixed)
    if settings.rescale_q:
        q = (q - q.min()) / max(np.ptp(q), 1e-8)
    return (settings.c_visit + visits.max()) * settings.c_scale * q


def improved_policy(node, settings, discount):
    with np.errstate(divide="ignore"):
        return softmax(np.log(node.prior) + sigma(node, settings, discount))


def plain_search(model, row, legal, settings, discount, noise):
    """Descend, expand and back up, one root at a time: as a `SearchResult`."""
    actions = np.flatnonzero(legal)
    prior = softmax(np.where(legal, model.logits[row], -np.inf))
    if settings.search == "puct":
        gammas = noise["gamma"] * legal
        prior += settings.dirichlet_weight * (gammas / gammas.sum() - prior)
    root = PlainNode(row, prior, returns=[model.value[row]])

    def choose(node):
        if settings.search == "puct":
            return np.argmax(puct_scores(node, settings, discount))
        shares = node.edges(discount)[0] / len(node.returns)
        return np.argmax(improved_policy(node, settings, discount) - shares)

    def simulate(node, action):
        if action in node.children:
            child = node.children[action]
            value, depth = simulate(child, choose(child))
        else:
            new = model.successor[node.row, action]
            value, depth = model.value[new], 0
            reward = model.reward[node.row, action]
            child = PlainNode(new, softmax(model.logits[new]), reward, [value])
            node.children[action] = child
        node.returns.append(child.reward + discount * value)
        return node.returns[-1], depth + 1

    def gumbel_score(action):
        bonus = sigma(root, settings, discount)[action]
        return noise["gumbel"][action] + model.logits[row, action] + bonus

    def root_actions():
        while settings.search == "puct":
            yield max(actions, key=puct_scores(root, settings, discount).__getitem__)
        width = considered = min(settings.considered_actions, len(actions))
        phases, survivors = max(1, math.ceil(math.log2(considered))), list(actions)
        while True:
            for _ in range(max(1, settings.simulations // (phases * width))):
                waiting, survivors = survivors, []
                for _ in range(width):
                    survivors.append(max(waiting, key=gumbel_score))
                    waiting.remove(survivors[-1])
                    yield survivors[-1]
            width = min(considered, max(2, width // 2))

    chosen = root_actions()
    depth = max(simulate(root, next(chosen))[1] for _ in range(settings.simulations))
    visits = root.edges(discount)[0]
    if settings.search == "puct":
        action = np.argmax(visits * np.exp(noise["gumbel"]))
        policy = visits / visits.sum()
    else:
        action = max(np.flatnonzero(visits == visits.max()), key=gumbel_score)
        policy = improved_policy(root, settings, discount)
    q = np.where(visits > 0, root.edges(discount)[1], np.mean(root.returns))
    return action, policy, np.mean(root.returns), depth, policy @ q
