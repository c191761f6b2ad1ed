"""The cost of an observation follows its size, and not its number of keys or widest choice."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.agent_factory import make_agent
from rlapp.errors import UsageError
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.packing import Packing
from rlapp.spaces.sets import check_sets
from tests.learners import make_config

KINDS = [
    spaces.Box(-5, 5, (2, 1)),
    spaces.Discrete(3, start=-1),
    spaces.MultiBinary(2),
    spaces.Box(0, 9, (), np.uint8),
    spaces.MultiDiscrete([2, 2]),
]


def many_keys(count):
    space = spaces.Dict(
        {f"k{index:03}": KINDS[index % len(KINDS)] for index in range(count)}, seed=0
    )
    return EnvDescription(space, spaces.Discrete(2))


def batch_of(description, count=3):
    layout = description.observations
    rows = [layout.flatten(description.observation_space.sample()) for _ in range(count)]
    pairs = zip(layout.leaves, zip(*rows, strict=True), strict=True)
    return {leaf.name: np.array(column, leaf.observation_dtype) for leaf, column in pairs}


def features(description, batch, **settings):
    agent = make_agent(description, make_config(**settings))
    packed = Packing(description).pack(batch)
    return agent.model.features(tf.nest.map_structure(tf.constant, packed))[0].numpy()


def test_ten_times_the_keys_need_no_more_arrays_or_variables():
    few, many = (make_agent(many_keys(count), make_config()) for count in (90, 900))
    assert len(few.blank_observation()) == len(many.blank_observation()) == 4
    assert len(tf.nest.flatten(few.variables)) == len(tf.nest.flatten(many.variables))


def test_a_few_tables_stay_apart_as_they_may_be_sets():
    assert len(Packing(many_keys(20)).fields) == 4 + 3  # No other floats are left to pack.
    config = make_config(network__items="k005")
    assert make_agent(many_keys(20), config).networks["encoder"].layers
    with pytest.raises(UsageError, match="one of at most 16"):
        check_sets([many_keys(90)], config)


def test_packing_only_reorders_the_features():
    description = many_keys(40)
    batch = batch_of(description, 30)
    for normalize in (False, True):
        packed, apart = (
            features(replace(description, encoding=n), batch, normalize__observations=normalize)
            for n in (2, 1)
        )
        assert sorted(packed.T.tolist()) == sorted(apart.T.tolist())


def one_leaf(space):
    return keras.layers.Lambda(lambda leaves: leaves["observation.k015"])


def test_a_users_encoder_still_gets_each_leaf_by_name():
    batch = batch_of(many_keys(40))
    found = features(many_keys(40), batch, network__encoder=f"{__name__}:one_leaf")
    np.testing.assert_array_equal(found, batch["observation.k015"].reshape(3, 2))


def test_one_hots_are_as_gymnasium_flattens_them_and_were_padded_in_the_first_encoding():
    space = spaces.MultiDiscrete([2, 9, 3], start=[0, 4, -1], seed=0)
    description = EnvDescription(space, spaces.Discrete(2))
    batch = batch_of(description)
    expected = [spaces.flatten(space, row) for row in batch["observation"]]
    np.testing.assert_array_equal(features(description, batch), expected)
    padded = np.eye(9)[batch["observation"] - space.start].reshape(3, 27)
    np.testing.assert_array_equal(features(replace(description, encoding=1), batch), padded)
