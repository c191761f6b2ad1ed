"""No agent has an op that would end a run on a GPU, and the audit would see one."""

import pytest
import tensorflow as tf

from rlapp.core.gpu_audit import can_audit, gpu_faults
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.envs.games import register_games
from tests.learners import TD3, make_config, make_learner

pytestmark = pytest.mark.skipif(not can_audit(), reason="this TensorFlow has no GPU kernels")


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("ppo", "rlapp/TicTacToe-v0", {"network__recurrent": True, "pruning__sparsity": 0.5}),
        ("reinforce", "rlapp/TicTacToe-v0", {"optimizer__precision": "float16"}),
        ("muzero", "rlapp/TicTacToe-v0", {"muzero__priority_alpha": 1, "muzero__reanalyse": 0.5}),
        ("muzero", "rlapp/TicTacToe-v0", {"muzero__state": "map", "muzero__chance_outcomes": 2}),
        ("alphazero", "rlapp/TicTacToe-v0", {}),
        ("sac", "Pendulum-v1", {"sac__priority_alpha": 0.5}),
        ("dqn", "rlapp/TicTacToe-v0", {"dqn__priority_alpha": 0.5}),
        ("dqn", "CartPole-v1", {"network__recurrent": True, "exploration__bonus": True}),
        ("pqn", "rlapp/TicTacToe-v0", {}),
        (TD3, "Pendulum-v1", {}),
    ],
)
def test_every_agent_passes_with_masks_bytes_and_priorities(agent, env, settings):
    register_games()
    config = make_config(agent, xla="always", network__blocks=0, **settings)  # As on a GPU.
    assert gpu_faults(make_learner(config, find_builtin_copy(env, {}, 4)).iterate) == []


@pytest.mark.parametrize(
    ("index", "xla", "fatal"),
    [("int64", False, True), ("int32", False, False), ("int64", True, False)],
)
def test_a_bool_scatter_is_found_inside_loops_and_calls(index, xla, fatal):
    flags = tf.Variable(tf.zeros(4, tf.bool))

    @tf.function(jit_compile=xla)
    def write():
        flags.scatter_update(tf.IndexedSlices(tf.constant([True]), tf.constant([1], index)))

    def loop():
        tf.while_loop(lambda i: i < 2, lambda i: [(write(), i + 1)[1]], [0])

    expected = ["ResourceScatterUpdate(Tindices=int64, dtype=bool) has no GPU kernel"] * fatal
    assert gpu_faults(tf.function(loop, autograph=False).get_concrete_function()) == expected


def test_an_int32_variable_is_found():
    count = tf.Variable(0)
    [fault] = gpu_faults(tf.function(lambda: count.assign_add(1)).get_concrete_function())
    assert "int32" in fault
