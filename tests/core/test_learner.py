"""What every agent's iteration compiles to, and where it runs."""

import gc
import re

import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.gpu_audit import can_audit, gpu_faults
from rlapp.core.loop.replica import Minibatches
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.roles import ONLY_ROLE
from rlapp.core.state import read_variables
from tests.learners import Corridor, make_config, make_learner, two_replicas

AGENTS = ["ppo", "reinforce", "muzero"]
COMPILED_PARTS = ("_unroll", "_update_normalizers", "_make_targets", "_update")


def live_variables():
    return {id(v): v for v in gc.get_objects() if isinstance(v, tf.Variable)}


@pytest.fixture(
    scope="module", params=["ppo", pytest.param("reinforce", marks=pytest.mark.slow), "muzero"]
)
def trained(request):
    """A learner on the second device after a few iterations, and all the variables it made."""
    earlier = live_variables()
    extras = {
        "muzero__priority_alpha": 1,
        "muzero__consistency_weight": 1,
        "muzero__reanalyse": 0.5,
    }
    config = make_config(request.param, xla="auto", **extras if request.param == "muzero" else {})
    learner = make_learner(config, group=ReplicaGroup(["/CPU:1"]))
    learner.advance(1)
    learner.advance(4)
    return learner, [v for key, v in live_variables().items() if key not in earlier]


def functions_of(learner):
    return learner.iterate.graph.as_graph_def().library.function


def test_collection_and_update_are_xla_programs_with_no_host_call(trained):
    learner, _ = trained
    functions = functions_of(learner)
    for part in COMPILED_PARTS:
        name = re.compile(rf"__inference_{part}_\d+")
        [function] = [f for f in functions if name.fullmatch(f.signature.name)]
        assert function.attr["_XlaMustCompile"].b
    operations = {node.op for function in functions for node in function.node_def}
    assert "MatMul" in operations
    assert not [operation for operation in operations if "PyFunc" in operation]


def test_nothing_retraces(trained):
    learner, _ = trained
    learner.advance(3)
    replica = learner.replicas[0]
    traced = (learner.collectors[0].unroll, replica.targets, learner.roles[ONLY_ROLE].update)
    assert [function.experimental_get_tracing_count() for function in traced] == [1, 1, 1]


def test_all_state_and_work_is_on_the_chosen_device(trained):
    learner, variables = trained
    assert len(variables) > 30
    assert {variable.device[-5:] for variable in variables} == {"CPU:1"}
    assert tf.int32 not in {variable.dtype for variable in variables}  # Kept on the host.
    nodes = [node for function in functions_of(learner) for node in function.node_def]
    assert {node.device[-5:] for node in nodes if node.device} == {"CPU:1"}


@pytest.mark.skipif(not can_audit(), reason="this TensorFlow was built without GPU kernels")
def test_ops_on_variables_have_gpu_kernels(trained):
    assert gpu_faults(trained[0].iterate) == []


def test_the_tapes_equal_one_tape_and_no_gradient_is_all_zero(trained):
    learner, _ = trained
    replica, progress = learner.replicas[0], tf.constant(0.0)
    with tf.device(replica.device):
        steps = replica.agent.read(replica.buffer, tf.zeros(2, tf.int64))
        samples = replica.targets(steps).samples
    sums = replica.engine.stages[0].gradients(samples, (), progress)
    with tf.GradientTape(persistent=True) as tape:
        loss = replica.agent.loss(samples, (), progress)
        weight = tf.ones_like(loss.total) if loss.weight is None else loss.weight
        mean = tf.reduce_sum(weight * loss.total) / tf.reduce_sum(weight)
    for name, flat in sums.means(sums.gradients).items():
        optimizer = replica.engine.optimizers[name]
        for key, expected in tape.gradient(mean, optimizer.variables).items():
            np.testing.assert_allclose(optimizer.split(flat)[key], expected, rtol=1e-3, atol=1e-6)
            assert expected.numpy().any(), (name, key)


def test_each_optimizer_counts_one_step_a_minibatch(trained):
    learner, _ = trained
    config, before = learner.agent.config, int(learner.engine.stages[0].steps_taken)
    learner.advance(2)
    each = {"ppo": 2 * 2, "reinforce": 1, "muzero": 8 * 4 // 4}[config.agent]
    counts = {int(o.state()["steps"]) for o in learner.engine.optimizers.values()}
    assert counts == {before + 2 * each}


def test_episode_statistics_span_rollouts():
    learner = make_learner(make_config(), Corridor(4, 21, terminates=True))
    assert "rollout/ep_rew_mean" not in learner.advance(1).scalars
    scalars = learner.advance(40).scalars
    assert (scalars["rollout/ep_rew_mean"], scalars["rollout/ep_len_mean"]) == (21, 21)
    assert "rollout/success_rate" not in scalars


@pytest.mark.parametrize(("terminates", "replicas"), [(True, 1), (False, 2)])
def test_episodes_are_counted_once_by_how_they_end_and_when_they_began(terminates, replicas):
    """Episodes of 7 begin at steps 0, 7, 14, 21, ..., and the first update follows step 16."""
    group = two_replicas() if replicas == 2 else None
    learner = make_learner(make_config(), Corridor(4, 7, terminates), group)
    kind, other = ("terminated", "truncated") if terminates else ("truncated", "terminated")
    for iterations, ended, untrained in [(1, 2, 2), (2, 4, 1), (1, 3, 0)]:
        scalars = learner.advance(iterations).scalars
        assert scalars[f"rollout/{kind}_episodes"] == 4 * replicas * ended
        assert (scalars[f"rollout/{kind}_rew_mean"], scalars[f"rollout/{kind}_rew_std"]) == (7, 0)
        assert scalars[f"rollout/{other}_episodes"] == 0
        assert scalars.get("rollout/untrained_episodes", 0) == 4 * replicas * untrained
        assert (scalars["rollout/reward_min"], scalars["rollout/reward_max"]) == (1, 1)
        assert not {"time/env_seconds", "rollout/actions_at_bounds"} & set(scalars)


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize("agent", ["ppo", "reinforce"])
def test_two_replicas_update_as_one_does_on_the_joined_batch(agent):
    settings = {"optimizer__name": "sgd", f"{agent}__learning_rate": 0.1}
    pair = make_learner(make_config(agent, **settings), group=two_replicas())
    pair.advance(3)
    single = make_learner(make_config(agent, **settings))
    for mine, theirs in zip(
        *(tf.nest.flatten(x.agent.variables) for x in (single, pair)), strict=True
    ):
        mine.assign(theirs)
    before = read_variables(single.agent.variables)

    moment = (tf.constant(3, tf.int64), tf.constant(0.0), tf.constant(1, tf.int64))
    first, second = minibatches = pair.roles[ONLY_ROLE].minibatches(*moment)
    assert not np.array_equal(first.samples["return"], second.samples["return"])
    joined = Minibatches(
        tf.nest.map_structure(lambda *x: tf.concat(x, 0), first.samples, second.samples),
        tf.concat([first.order, second.order + len(first.samples["return"])], axis=1),
        noise=(),
    )
    single.engine.begin_update(*moment[1:])
    pair.roles[ONLY_ROLE].update(minibatches, *moment[:2])
    single.roles[ONLY_ROLE].update([joined], *moment[:2])

    expected = read_variables(single.agent.variables)
    assert max(np.abs(expected[name] - before[name]).max() for name in before) > 1e-3
    for replica in pair.replicas:
        for name, array in read_variables(replica.agent.variables).items():
            np.testing.assert_allclose(array, expected[name], atol=1e-6)


def test_a_replicas_rollout_and_samples_stay_on_its_device():
    learner = make_learner(make_config(xla="auto"), group=two_replicas())
    [loop] = [op for op in learner.iterate.graph.get_operations() if op.type == "While"]
    body = learner.iterate.graph._get_function(loop.get_attr("body").name).graph
    copies = [op for op in body.get_operations() if op.type == "Identity"]
    copies = [op for op in copies if (op.inputs[0].shape.num_elements() or 0) >= 4 * 16]
    assert {op.device[-5:] for op in copies} == {"CPU:0", "CPU:1"}
    assert [op.name for op in copies if op.device != op.inputs[0].device] == []


@pytest.mark.slow_except("ppo")
@pytest.mark.parametrize("agent", AGENTS)
def test_replicas_see_different_steps_and_keep_the_same_weights(agent):
    stop = {"ppo__target_kl": 1e-5, "xla": "auto"} if agent == "ppo" else {}
    learner = make_learner(make_config(agent, **stop), group=two_replicas())
    learner.advance(4)
    first, second = (read_variables(replica.agent.variables) for replica in learner.replicas)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    seen = [r.buffer.latest(4).observation["observation"].numpy() for r in learner.replicas]
    assert not np.array_equal(*seen)
    steps = 4 * 2 * 4 * learner.agent.config.agent_settings.rollout_steps
    assert first["normalizers/observations/observation/count"] == int(learner.env_steps) == steps
    assert int(learner.engine.stages[0].steps_taken) > 0
