"""Every agent passes `check_agent`, and each check fails an agent that has its fault."""

import itertools

import pytest
import tensorflow as tf
from click.testing import CliRunner

import rlapp
from examples import td3
from rlapp.cli.main import main
from rlapp.parts import Decision, Loss, Range, Stage
from tests.learners import AGENTS, TD3

# Smaller than the defaults, so that the tests stay short.
QUICK = {
    "ppo": {"ppo.rollout_steps": 32, "network.recurrent": True, "network.memory_size": 8},
    "reinforce": {"reinforce.rollout_steps": 16},
    "pqn": {"num_envs": 8, "pqn.exploration_fraction": 0.01, "exploration.bonus": True},
    # The check's actions are of every kind, so MuZero samples them.
    "muzero": {"num_envs": 8, "muzero.simulations": 8, "muzero.batch_size": 32}
    | {"muzero.chance_outcomes": 2}
    | {"muzero.unroll_steps": 1, "muzero.target_steps": 1, "muzero.learning_starts": 128},
    "alphazero": {"num_envs": 8, "alphazero.simulations": 4, "alphazero.batch_size": 32}
    | {"alphazero.learning_starts": 128, "alphazero.updates_per_step": 0.125},
    "sac": {"sac.batch_size": 32, "sac.learning_starts": 128, "sac.priority_alpha": 0.5}
    | {"network.recurrent": True, "network.memory_size": 8},
    "dqn": {"dqn.batch_size": 32, "dqn.learning_starts": 128, "dqn.priority_alpha": 0.5}
    | {"dqn.exploration_fraction": 0.01},
    TD3: {"td3.batch_size": 32, "td3.learning_starts": 128, "td3.learning_rate": 3e-3}
    | {"td3.exploration_noise": 0.3},
}


@pytest.mark.slow_except("dqn")
@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_passes(agent):
    settings = [f"--set={key}={value}" for key, value in QUICK[agent].items()]
    result = CliRunner().invoke(main, ["check-agent", agent, "--set=network.hidden=32", *settings])
    assert result.exit_code == 0, result.output
    assert [line[:2] for line in result.stdout.splitlines()].count("ok") == 8


class BadRange(td3.TD3):
    class Settings(td3.TD3Settings):
        tuning = {"gamma": Range(0.9, 1.1)}  # noqa: RUF012


class WrongActionShape(td3.TD3):
    def act(self, *arguments):
        return Decision({"continuous": super().act(*arguments).action["continuous"][:, 0]})


class ForgetsItsCarry(td3.TD3):
    def initial_carry(self):
        return {"steps": tf.zeros([])}


class NeverCalled(td3.TD3):
    def __init__(self, description, config):
        super().__init__(description, config)
        self.networks["actor"].dense("spare", 3)


class MeanLoss(td3.TD3):
    def actor_loss(self, *arguments):
        return Loss(tf.reduce_mean(super().actor_loss(*arguments).total))


class TrainsNothing(td3.TD3):
    def stages(self):
        return [Stage(self.critic_loss, trains=["critics"])]


class CutOff(td3.TD3):
    def stages(self):
        return [Stage(self.critic_loss, trains=["critic", "actor"])]


class UsesTheBatch(td3.TD3):
    def actor_loss(self, *arguments):
        total = super().actor_loss(*arguments).total
        return Loss(total / tf.stop_gradient(tf.reduce_sum(tf.abs(total))))


class LearnsAlone(td3.TD3):
    def __init__(self, description, config):
        super().__init__(description, config)
        self.seen = tf.Variable(0.0)

    def targets(self, steps):
        self.seen.assign_add(tf.reduce_sum(steps.reward))
        return super().targets(steps)


class CountsInInt32(td3.TD3):
    def __init__(self, description, config):
        super().__init__(description, config)
        self.count = tf.Variable(0)

    def update_targets(self, rate):
        self.count.assign_add(1)


class WrongSign(td3.TD3):
    def actor_loss(self, *arguments):
        return Loss(-super().actor_loss(*arguments).total)


class OwnRandomness(td3.TD3):
    runs = itertools.count()

    def draw_loss_noise(self, key, shape):
        return super().draw_loss_noise(key + next(self.runs), shape)


@pytest.mark.slow_except(
    "BadRange",
    "WrongActionShape",
    "ForgetsItsCarry",
    "NeverCalled",
    "MeanLoss",
    "TrainsNothing",
)
@pytest.mark.parametrize(
    ("agent", "fault"),
    [
        (BadRange, r"settings: badrange\.gamma is 1\.1"),
        (WrongActionShape, r"updates: .*float32 \(4,\).*must be .*float32 \(4, 2\)"),
        (ForgetsItsCarry, r"updates: .*the carry \(\), and it must be \{'steps'"),
        (NeverCalled, "updates: The layer `spare`.*Call each network once"),
        (MeanLoss, "updates: `actor_loss`.*one term for each sample"),
        (TrainsNothing, r"updates: .*\['critics'\].*actor, critic"),
        (CutOff, "updates: No gradient reaches .* of `actor`"),
        (UsesTheBatch, "losses: `actor_loss`"),
        (LearnsAlone, "replicas: Two replicas differ in state/seen"),
        (CountsInInt32, "GPU: .*int32"),
        (WrongSign, "learning: .*signs of the losses"),
        (OwnRandomness, "resuming: A resumed run differs"),
    ],
)
def test_each_fault_is_named(agent, fault):
    settings = {k.replace("td3", agent.__name__.lower()): v for k, v in QUICK[TD3].items()}
    settings |= {
        "network.hidden": [32],
        "xla": "never",
        "steps": 600 if agent is WrongSign else 5000,
    }
    with pytest.raises(rlapp.RlappError, match=f"check of its {fault}"):
        rlapp.check_agent(agent, settings)
