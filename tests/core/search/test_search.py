import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from rlapp.core.search import tree as trees
from rlapp.core.search.gumbel import Gumbel, halving_schedule
from rlapp.core.search.loop import draw_search_noise, grow, search
from rlapp.core.search.puct import Puct
from rlapp.parts import SearchSettings
from tests.core.search.search_models import TableModel, plain_search

KEY = np.array([1, 2], np.int64)
both_rules = pytest.mark.parametrize("rule", ["puct", "gumbel"])


def searcher(model, settings, discount=0.9, *, noisy=False, xla=False):
    """search(rows, legal, noise, temperature), traced for an unknown batch size."""
    model.discount, shape = discount, [None, model.logits.shape[1]]
    noise_spec = dict.fromkeys(draw_search_noise(settings, KEY, (1,), 1), tf.TensorSpec(shape))
    signature = [tf.TensorSpec([None], tf.int32), tf.TensorSpec(shape, tf.bool)]
    signature += [noise_spec, tf.TensorSpec([])] if noisy else []

    @tf.function(input_signature=signature, jit_compile=xla, autograph=False)
    def run(rows, legal, noise=None, temperature=1.0):
        root = model.root(rows, legal)
        return search(root, model.step, settings, noise, temperature)

    return lambda *inputs: tf.nest.map_structure(np.asarray, run(*inputs))


def walk(node):
    yield node
    for child in node["child_stats"]:
        if "visit" in child:
            yield from walk(child)


@pytest.mark.skipif("RLAPP_SEARCH_TREES" not in os.environ, reason="RLAPP_SEARCH_TREES is not set")
@pytest.mark.parametrize("name", ["muzero_qtransform_tree", "gumbel_muzero_reward_tree"])
def test_repeats_the_reference_tree(name):
    reference = json.loads((Path(os.environ["RLAPP_SEARCH_TREES"]) / f"{name}.json").read_text())
    nodes = sorted(walk(reference["tree"]), key=lambda node: node["evaluation_index"])
    model, visits = TableModel.blank(52, 18), np.zeros((51, 18))
    for row, node in enumerate(nodes):
        model.value[row] = node["raw_value_view"]
        for child in node["child_stats"]:
            edge = row, child["action"]
            model.logits[edge] = np.log(child["prior"])
            if "visit" in child:
                model.successor[edge] = child["evaluation_index"]
                model.reward[edge], visits[edge] = child["reward"], child["visit"]
    settings = SearchSettings(
        simulations=50,
        unvisited_value="zero",
        min_q_range=1e-8,
        considered_actions=8,
        c_visit=20,
        rescale_q=False,
    )

    @tf.function(jit_compile=True, autograph=False)
    def run(legal):
        puct = reference["algorithm"] == "muzero"
        rule = Puct(settings, legal, None, 1.0) if puct else Gumbel(settings, legal, None)
        model.discount = reference["env_config"]["discount"]
        return grow(model.root(tf.constant([0])), model.step, rule, 50)

    tree = run(tf.ones([1, 18], tf.bool))
    found = [trees.read(tree, tf.constant([index])) for index in range(51)]
    np.testing.assert_array_equal([node.visits[0] for node in found], visits)
    expected = [node["value_view"] for node in nodes]
    np.testing.assert_allclose([node.value[0, 0] for node in found], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("changes", "discount"),
    [
        ({"search": "puct"}, 0.9),
        ({"search": "puct", "unvisited_value": "zero", "min_q_range": 1e-8}, -1.0),
        ({"search": "gumbel"}, -0.9),
        ({"search": "gumbel", "considered_actions": 3, "rescale_q": False}, 0.9),
    ],
)
def test_compiled_search_equals_a_plain_one_with_masks_and_noise(changes, discount):
    model, settings = TableModel.random(500, 6), SearchSettings(simulations=30, **changes)
    rng = np.random.default_rng(1)
    legal = rng.permuted(np.arange(6) <= np.arange(12)[:, None] % 6, axis=1)
    noise = tf.nest.map_structure(np.asarray, draw_search_noise(settings, KEY, (12,), 6))
    result = searcher(model, settings, discount, noisy=True, xla=True)(range(12), legal, noise, 1.0)
    assert not result.policy[~legal].any()
    for row in range(12):
        own_noise = {name: array[row] for name, array in noise.items()}
        expected = plain_search(model, row, legal[row], settings, discount, own_noise)
        for found, wanted in zip(result, expected, strict=True):
            np.testing.assert_allclose(found[row], wanted, atol=1e-4)


@both_rules
def test_a_root_is_independent_of_its_batch(rule):
    run = searcher(TableModel.random(100, 4), SearchSettings(search=rule))
    legal = np.tril(np.ones((4, 4), bool))
    together = run(range(4), legal)
    for row in range(4):
        for alone, batched in zip(run([row], legal[[row]]), together, strict=True):
            np.testing.assert_allclose(alone[0], batched[row], atol=1e-5)


@both_rules
@pytest.mark.parametrize(("discount", "best"), [(1.0, 0), (-1.0, 1)])
def test_a_move_that_sets_up_a_win_is_shunned_if_the_opponent_moves_next(rule, discount, best):
    model = TableModel.blank(3, 2)
    model.successor[0, 0], model.reward[1, 1] = 1, 1.0
    result = searcher(model, SearchSettings(search=rule), discount)([0], [[True, True]])
    assert result.action == best
    assert result.policy[0, best] > 0.5
    assert np.sign(result.value) == discount


@both_rules
def test_a_reward_that_ends_the_episode_is_passed_up_for_a_longer_life(rule):
    model = TableModel.blank(3, 2)
    model.reward[0, 0], model.logits[0, 0] = 1.5, 1.0
    model.successor[0, 1] = model.successor[1] = 1
    model.reward[0, 1] = model.reward[1] = 1.0
    result = searcher(model, SearchSettings(search=rule, simulations=100))([0], [[True, True]])
    assert result.action == 1


@both_rules
@pytest.mark.parametrize("actions", [1, 2000])
def test_a_lone_legal_action_takes_all_even_if_its_noise_underflows(rule, actions):
    model, settings = TableModel.random(5, actions), SearchSettings(search=rule, simulations=3)
    model.logits[0, -1] = -1e4
    legal = np.array([np.arange(actions) == actions - 1, np.zeros(actions, bool)])
    noise = tf.nest.map_structure(tf.zeros_like, draw_search_noise(settings, KEY, (2,), actions))
    result = searcher(model, settings, noisy=True)([0, 1], legal, noise, 1.0)
    assert result.action[0] == actions - 1
    np.testing.assert_array_equal(result.policy[0], legal[0])
    assert all(np.isfinite(part).all() for part in result)


@both_rules
def test_a_player_who_moves_twice_collects_the_second_moves_reward(rule):
    model = TableModel.blank(3, 2)
    model.successor[0], model.reward[0, 0], model.reward[1] = 1, 0.3, 1.0
    discount = np.array([[-1.0, 1.0], [0, 0], [0, 0]])  # The second action keeps the turn.
    result = searcher(model, SearchSettings(search=rule, simulations=60), discount)(
        [0], [[True] * 2]
    )
    assert result.action == 1
    assert result.policy_value[0] > 0.85


@both_rules
@pytest.mark.parametrize(("sure", "best"), [(1.0, 0), (2.5, 1)])
def test_a_chance_node_is_worth_its_mean_and_not_its_best_outcome(rule, sure, best):
    model = TableModel.blank(3, 3)
    model.successor[0, 0], model.reward[0, 1] = 1, sure
    model.logits[1], model.reward[1] = np.log([0.1, 0.5, 0.4]), [9.0, 3.0, -1.0]  # A mean of 2.
    model.is_chance = np.array([False, True, False])
    discount = np.array([[1.0, 0, 0], [0, 0, 0], [0, 0, 0]])
    run = searcher(model, SearchSettings(search=rule, simulations=201), discount)
    assert run([0], [[True, True, False]]).action == best
    alone = run([0], [[True, False, False]])  # One simulation makes the node, and 200 pass it.
    assert alone.policy_value[0] == pytest.approx(2 * 200 / 201, abs=0.03)


@both_rules
def test_a_forced_win_is_found_against_the_prior_and_no_illegal_reply_refutes_it(rule):
    model = TableModel.blank(5, 3)
    model.logits[0, 0] = 2.0  # A draw at once.
    model.successor[0, 1], model.successor[1, :2] = 1, [2, 3]
    model.reward[2, 2] = model.reward[3, 0] = 1.0  # After either reply, one move wins.
    model.legal = np.ones((5, 3), bool)
    model.legal[1, 2], model.reward[1, 2], model.logits[1, 2] = False, 5.0, 9.0
    discount = np.where(model.successor == 4, 0.0, -1.0)
    model.value[4] = np.nan  # Nothing behind an end counts.
    result = searcher(model, SearchSettings(search=rule, simulations=300), discount, xla=True)(
        [0], [[True] * 3]
    )
    assert result.action == 1
    assert result.policy_value[0] > 0.6


def test_actions_follow_the_visits_raised_to_one_over_the_temperature():
    model, settings = TableModel.blank(2, 4), SearchSettings(simulations=10, dirichlet_weight=0)
    model.logits[0] = np.log([0.6, 0.3, 0.099, 0.001])
    run, count = searcher(model, settings, noisy=True), 4000
    inputs = [0] * count, np.ones((count, 4), bool), draw_search_noise(settings, KEY, (count,), 4)
    for temperature in (2.0, 1.0, 0.5):
        result = run(*inputs, temperature)
        weights = result.policy[0] ** (1 / temperature)
        drawn = np.bincount(result.action, minlength=4) / count
        np.testing.assert_allclose(drawn, weights / weights.sum(), atol=0.025)
        assert drawn[3] == 0
    for temperature in (1e-30, 0.0):
        assert not run(*inputs, temperature).action.any()


def test_greedy_puct_breaks_a_tie_in_visits_by_q():
    model = TableModel.blank(2, 2)
    model.reward[0] = -1.0, -0.5
    result = searcher(model, SearchSettings(simulations=2))([0], [[True, True]])
    assert result.policy.tolist() == [[0.5, 0.5]]
    assert result.action == 1


@pytest.mark.parametrize(
    ("considered", "simulations", "expected"),
    [
        (1, 4, [0, 1, 2, 3]),
        (2, 5, [0, 0, 1, 1, 2]),
        (4, 16, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]),
        (8, 16, [0] * 8 + [1] * 4 + [2, 2, 3, 3]),
        (16, 3, [0, 0, 0]),
    ],
)
def test_halving_schedule(considered, simulations, expected):
    assert halving_schedule(considered, simulations) == expected
