import numpy as np
import pytest
from gymnasium import spaces

from rlapp.errors import UsageError
from rlapp.spaces.description import MASK, EnvDescription, Layout, Leaf

PLAIN = [
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [5, 0]], dtype=np.int32),
    spaces.MultiBinary((2, 3)),
    spaces.Box(-1, 1, (2, 3), np.float32),
    spaces.Box(-1, 1, (), np.float32),
    spaces.Box(-1, 1, (2,), np.float16),
    spaces.Box(0, 1, (3,), np.bool_),
    spaces.Box(-3, 3, (2,), np.int8),
    spaces.Box(0, 255, (2, 2), np.uint8),
]
NESTED = spaces.Dict(z=spaces.Tuple(PLAIN), a=spaces.OneOf([PLAIN[0], spaces.Dict(k=PLAIN[3])]))


@pytest.mark.parametrize("space", [*PLAIN, NESTED])
def test_values_survive_the_round_trip_alone_and_in_batches(space):
    space.seed(0)
    layout, values = Layout(space, "action"), [space.sample() for _ in range(12)]
    columns = zip(*map(layout.flatten, values), strict=True)
    pairs = zip(columns, layout.leaves, strict=True)
    batches = [np.array(column, leaf.action_dtype) for column, leaf in pairs]
    singly = [layout.unflatten([batch[row] for batch in batches]) for row in range(12)]
    for restored in (singly, layout.unflatten_batch(batches)):
        np.testing.assert_equal(restored, values)
        assert all(map(space.contains, restored))
        parts = zip(layout.flatten(restored[0]), layout.leaves, strict=True)
        assert space is NESTED or all(part.dtype == leaf.space.dtype for part, leaf in parts)


def test_leaves_keep_the_order_of_the_keys():
    space = spaces.Dict(b=spaces.Tuple([PLAIN[0], PLAIN[3]]), a=spaces.OneOf([PLAIN[0]]))
    names = [leaf.name for leaf in Layout(space, "x").leaves]
    assert names == ["x.b.0", "x.b.1", "x.a.index", "x.a.0"]


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (spaces.Box(-0.1, 0.1, (2,), np.float64), [0.1, -0.1], [0.1, -0.1]),
        (spaces.Box(0, 1000, (3,), np.int32), [6.7, -3, 2000], [7, 0, 1000]),
        (spaces.Box(0, np.inf, (2,), np.float32), [-1, 2.0**100], [0, 2.0**100]),
    ],
)
def test_continuous_actions_land_inside_their_space(space, action, expected):
    declared = Leaf("action", space).declared(np.float32(action))
    assert declared.tolist() == expected
    assert space.contains(declared)


def test_an_environment_may_write_to_its_action():
    batch = np.zeros((2, 2, 3), np.float32)
    Layout(PLAIN[3], "action").unflatten_batch([batch])[0][:] = 1
    assert not batch.any()


@pytest.mark.filterwarnings("error")
def test_the_widest_bounds_are_continuous():
    for dtype, limits in [(np.float64, np.finfo(np.float64)), (np.int64, np.iinfo(np.int64))]:
        assert Leaf("x", spaces.Box(limits.min, limits.max, (1,), dtype)).choices is None


def test_a_description_lists_its_fields():
    observations = spaces.Tuple([PLAIN[8], PLAIN[7], PLAIN[1]])
    actions = spaces.Tuple([PLAIN[1], PLAIN[3], PLAIN[2], PLAIN[7]])
    assert EnvDescription(observations, actions, masked=True).observation_fields == {
        "observation.0": ((2, 2), np.uint8),
        "observation.1": ((2,), np.float32),
        "observation.2": ((2, 2), np.int64),
        MASK: (((2 + 3 + 4 + 5) + 2 * 6 + 7 * 2,), np.bool_),
    }


@pytest.mark.parametrize(
    "space", [spaces.Dict(), spaces.Dict({"a.b": PLAIN[0], "a": spaces.Dict(b=PLAIN[0])})]
)
def test_an_empty_or_ambiguous_space_is_refused(space):
    with pytest.raises(UsageError, match="empty, or two of its keys"):
        Layout(space, "observation")
