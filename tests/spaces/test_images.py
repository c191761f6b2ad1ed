import numpy as np
import pytest
from gymnasium import spaces

from rlapp.core.networks.normalizers import ObservationNormalizer
from rlapp.spaces.description import EnvDescription, Leaf
from rlapp.spaces.images import image_form
from tests.learners import make_config


def form(shape, **options):
    return image_form(Leaf("observation", spaces.Box(0, 1, shape)), **options)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((6, 7, 17), (0, 6, 7)),
        ((17, 6, 7), (1, 6, 7)),
        ((8, 8, 119), (0, 8, 8)),
        ((119, 8, 8), (1, 8, 8)),
        ((10, 9, 14), (0, 10, 9)),
        ((6, 7, 2), (0, 6, 7)),
        ((2, 6, 7), (1, 6, 7)),
        ((210, 160, 3), (0, 210, 160)),
        ((3, 64, 256), (1, 64, 256)),
        ((4, 6, 7, 17), (1, 6, 7)),
    ],
)
def test_convolutions_slide_over_the_board(shape, expected):
    assert form(shape) == expected


def test_a_setting_overrides_the_layout_and_a_stored_policy_keeps_its_own():
    assert form((6, 7, 17), layout="channels_first") == (1, 7, 17)
    assert form((3, 64, 64), layout="channels_last") == (0, 3, 64)
    assert form((6, 7, 17), encoding=1) == (1, 7, 17)


@pytest.mark.parametrize(("encoding", "statistics"), [(1, ()), (2, (4, 10, 5))])
def test_a_stacked_table_is_standardised_as_numbers_by_the_dense_encoder(encoding, statistics):
    table = spaces.Box(-np.inf, np.inf, (4, 10, 5))
    description = EnvDescription(table, spaces.Discrete(2), encoding=encoding)
    normalizer = ObservationNormalizer(description, make_config(network__encoder="dense"))
    assert normalizer.state()["observation"]["mean"].shape == statistics
