"""How the agent's -1, 0 and 1 become actions, whatever the size of the bounds."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from rlapp.core.actions import to_env
from rlapp.spaces.description import EnvDescription

LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "encoding", "expected"),
    [
        (0, 5e6, "f4", 3, [0, 2.5e6, 5e6]),
        (1e12, 3e12, "f8", 3, [1e12, 2e12, 3e12]),
        (-4e-9, 0, "f4", 3, [-4e-9, -2e-9, 0]),
        (0, 10**7, "i8", 3, [0, 5e6, 1e7]),
        (-LARGEST, LARGEST, "f4", 3, [-1, 0, 1]),
        (-1e20, 1e20, "f4", 3, [-1, 0, 1]),
        (-(2**31), 2**31 - 1, "i4", 3, [-1, 0, 1]),
        (0, LARGEST, "f4", 3, [0, 1, 2]),
        (-5e9, np.inf, "f4", 3, [-1, 0, 1]),
        (1e9, np.inf, "f4", 3, [1e9, 2e9, 3e9]),
        (0, 5e6, "f4", 2, [0, 1, 2]),  # As stored policies learned it.
        (-1e9, 1e9, "f4", 1, [-1, 0, 1]),
    ],
)
def test_real_bounds_are_spanned_and_stand_ins_are_not(low, high, dtype, encoding, expected):
    space = spaces.Box(low, high, (1,), np.dtype(dtype).type)
    description = EnvDescription(spaces.Discrete(2), space, encoding=encoding)
    action = to_env(description, {"continuous": tf.constant([[-1.0], [0.0], [1.0]])})["action"]
    np.testing.assert_allclose(action[:, 0], expected, rtol=1e-6)
