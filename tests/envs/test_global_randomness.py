import copy

import numpy as np

from rlapp.envs.global_randomness import unseeded_generators


def test_a_new_generator_without_a_seed_is_noticed_and_a_copy_is_not():
    seeded = np.random.default_rng(1)
    with unseeded_generators() as made:
        copy.deepcopy(seeded)
        assert made == []
        np.random.default_rng()
    assert made == ["numpy"]
