"""Several stages, against a plain NumPy version."""

import numpy as np
import pytest
import tensorflow as tf

from rlapp import parts
from rlapp.configs.loader import resolve
from rlapp.core.state import read_variables
from tests.learners import Corridor, make_learner, two_replicas


class Chase(parts.Agent):
    """`first` is drawn toward 3 + `second`. Every third step, `second` is drawn toward `first`."""

    Settings = parts.ReplaySettings

    def __init__(self, description, config):
        super().__init__(description, config)
        first, second = self.add_network("first"), self.add_network("second")
        self.a, self.b = first.variable("x", 0.0), second.variable("x", 1.0)
        self.slow_a = self.add_target(first).variable("x", 0.0)

    def draw_noise(self, key, shape):
        return ()

    def act(self, observation, carry, noise, progress):
        return parts.Decision(
            {"discrete": tf.zeros([observation["observation"].shape[0], 1], tf.int64)}
        )

    def stages(self):
        return [
            parts.Stage(self.lead, trains=["first"], max_grad_norm=2),
            parts.Stage(self.follow, trains="second", period=3, after=self.tidy),
        ]

    def lead(self, batch, noise, progress):
        return parts.Loss(batch.reward * (self.a - self.b - 3) ** 2)

    def follow(self, batch, noise, progress):
        return parts.Loss(batch.reward * (self.b - self.a) ** 2)

    def tidy(self):
        self.update_targets(0.25)
        self.a.assign(0.5 * self.a)


@pytest.mark.parametrize("replicas", [1, 2])
def test_stages_run_in_order_each_with_its_networks_clip_and_period(replicas):
    own = {"rollout_steps": 1, "batch_size": 2, "learning_starts": 0, "learning_rate": 0.1}
    optimizer = {"name": "sgd", "schedule": "constant", "max_grad_norm": 0}
    settings = {"agent": Chase, "num_envs": 2, "chase": own, "optimizer": optimizer}
    group = two_replicas() if replicas == 2 else None
    learner = make_learner(resolve("Any-v0", overrides=settings), Corridor(2, 5, True), group)
    assert "train/follow" not in learner.advance(1).scalars  # Two steps, so it has not run.
    scalars = learner.advance(6).scalars

    a, b, slow_a, losses = 0.0, 1.0, 0.0, []
    for step in range(1, 15):
        losses.append((a - b - 3) ** 2)
        a -= 0.1 * np.clip(2 * (a - b - 3), -2, 2)
        if step % 3 == 0:
            follow = (b - a) ** 2
            b -= 0.1 * 2 * (b - a)
            slow_a += 0.25 * (a - slow_a)
            a *= 0.5
    for replica in learner.replicas:
        found = read_variables(replica.agent.variables["networks"])
        assert found == pytest.approx({"first/x/x": a, "second/x/x": b, "target_first/x/x": slow_a})
        assert list(replica.engine.optimizers) == ["first", "second"]
    assert scalars["train/lead"] == pytest.approx(np.mean(losses[-2:]), rel=1e-5)
    assert scalars["train/follow"] == pytest.approx(follow, rel=1e-4)
    assert scalars["train/n_updates"] == 14
