import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlapp.envs.adapters.single import EnvAdapter
from rlapp.envs.checks.probe import probe
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import EnvError, UsageError
from rlapp.spaces.description import MASK, EnvDescription
from rlapp.spaces.masks import flatten_mask
from rlapp.spaces.random_actions import random_action
from tests import toy_envs as toys


def adapt(env):
    return EnvAdapter(env, "Toy")


def play(adapter, seed, choose):
    observation, total, ended = adapter.reset(seed), 0.0, False
    while not ended:
        for name, (shape, dtype) in adapter.description.observation_fields.items():
            assert (observation[name].shape, observation[name].dtype) == (shape, dtype)
        observation, reward, ended, _, _ = adapter.step(choose(observation))
        total += reward
    return total


def spoiled(spoil, base=toys.Cue):
    """An adapter, reset, whose first step's result goes through `spoil`."""
    env = base()
    step = env.step
    env.step = lambda action: spoil(*step(action))
    adapter = adapt(env)
    adapter.reset(0)
    return adapter


def step_well(adapter):
    return adapter.step({"action": np.int64(adapter.env.unwrapped.solution())})


@pytest.mark.parametrize("toy", toys.LEARNABLE + toys.MEMORY)
def test_a_toy_pays_its_stated_returns_through_flat_arrays(toy):
    adapter = adapt(EnvBuilder(toys.env_id(toy)).make())
    description, rng = adapter.description, np.random.default_rng(0)

    def best(_):
        parts = description.actions.flatten(adapter.env.solution())
        pairs = zip(description.actions.leaves, parts, strict=True)
        return {leaf.name: np.asarray(part, leaf.action_dtype) for leaf, part in pairs}

    def random(observation):
        return random_action(description, observation.get(MASK), rng)

    assert play(adapter, 0, best) == pytest.approx(toy.best_return)
    mean = np.mean([play(adapter, seed, random) for seed in range(60)])
    tolerance = 0.2 if toy in toys.MEMORY else 0.07 * toy.best_return
    assert mean == pytest.approx(toy.random_return, abs=tolerance)
    assert description.masked == (toy in (*toys.MASKED, toys.MaskedRecall))


def test_taxi_gives_what_gymnasium_gives():
    adapter, reference = adapt(gym.make("Taxi-v4")), gym.make("Taxi-v4")
    observation, (state, info) = adapter.reset(3), reference.reset(seed=3)
    for turn in range(50):
        assert observation["observation"] == state
        np.testing.assert_array_equal(observation[MASK], info["action_mask"] == 1)
        legal = np.flatnonzero(observation[MASK])
        action = legal[turn % len(legal)]
        observation, reward, *_ = adapter.step({"action": action})
        state, expected, _, _, info = reference.step(action)
        assert reward == expected


def test_observations_are_copies():
    adapter = adapt(toys.ReusedArray())
    first = adapter.reset(0)["observation"]
    expected = first.tolist()
    later = [step_well(adapter)[0]["observation"].tolist() for _ in range(5)]
    assert first.tolist() == expected
    assert any(observation != expected for observation in later)


def test_a_mask_method_is_found_under_wrappers():
    inner = toys.MaskedByMethod()
    adapter = adapt(gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(inner, 5)))
    np.testing.assert_array_equal(adapter.reset(1)[MASK], inner.legal)


@pytest.mark.parametrize("info", [{}, {MASK: np.zeros(4)}, {MASK: []}, {MASK: None}])
@pytest.mark.parametrize("terminated", [True, False])
def test_the_last_observation_needs_no_legal_action(info, terminated):
    adapter = spoiled(lambda o, r, *_: (o, r, terminated, not terminated, info), toys.Masked)
    assert step_well(adapter)[0][MASK].all()


def test_a_truncated_episode_keeps_its_last_mask():
    adapter = spoiled(lambda o, r, _, __, info: (o, r, False, True, info), toys.Masked)
    np.testing.assert_array_equal(step_well(adapter)[0][MASK], adapter.env.legal)


NESTED = spaces.Dict(b=spaces.Discrete(2), aim=spaces.Box(0, 1), a=spaces.MultiDiscrete([2, 3]))


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), [0.0, 1.0, 1.0], "011"),
        (spaces.MultiDiscrete([2, 3]), np.int8([0, 1, 1, 0, 1]), "01101"),
        (spaces.MultiDiscrete([2, 3]), ([0, 1], [1, 0, 1]), "01101"),
        (
            spaces.MultiDiscrete([[2, 2], [2, 3]]),
            (([0, 1], [1, 0]), ([1, 1], [0, 0, 1])),
            "011011001",
        ),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), "100111"),
        (spaces.MultiBinary(2), [True, False, True, True], "1011"),
        (NESTED, {"a": ([1, 0], [0, 0, 1]), "b": [0, 1], "aim": None}, "0110001"),
        (NESTED, {"b": [0, 1]}, "0111111"),
        (spaces.Tuple([spaces.Box(0, 1), spaces.Discrete(2)]), (None, [1, 0]), "10"),
        (spaces.OneOf([spaces.Discrete(2), spaces.Discrete(3)]), ([0, 1], None), "1101111"),
    ],
)
def test_masks_in_every_form(space, mask, expected):
    flat = flatten_mask(EnvDescription(spaces.Discrete(1), space), mask)
    assert flat.dtype == np.bool_
    assert "".join(str(int(flag)) for flag in flat) == expected


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (spaces.Discrete(3), [1, 1], r"shape \(2,\).*3 in all"),
        (spaces.Discrete(3), "yes", "is a str"),
        (spaces.Discrete(3), [0, 0, 0], "allows no action"),
        (spaces.Discrete(3), np.array([0, -np.inf, 0]), "1 or True for legal"),
        (spaces.Discrete(3), np.array([0, 1, 2]), "1 or True for legal"),
        (spaces.MultiDiscrete([2, 3]), [1, 1, 0, 0, 0], "allows no action"),
        (spaces.MultiDiscrete([2, 3]), ([1, 1, 1], [1, 1]), "does not fit"),
        (spaces.Box(0, 1), [1], "no discrete"),
        (NESTED, {"c": [1, 1]}, "does not fit"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, message):
    with pytest.raises(UsageError, match=message):
        flatten_mask(EnvDescription(spaces.Discrete(1), space), mask)


@pytest.mark.parametrize(
    ("info", "expected"),
    [({"success": True}, 1.0), ({"is_success": np.float32(0)}, 0.0), ({"other": 1}, math.nan)],
)
def test_success(info, expected):
    np.testing.assert_equal(step_well(spoiled(lambda *result: (*result[:4], info)))[4], expected)


def test_harmless_slips_are_accepted():
    adapter = spoiled(lambda o, r, *_: (o.tolist(), np.array([r]), np.array([True]), 0, {}))
    observation, reward, terminated, truncated, _ = step_well(adapter)
    assert observation["observation"].tolist() == adapter.env.show().tolist()
    assert (reward, terminated, truncated) == (1.0, True, False)


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        (toys.NanObservation, r"`observation\[2\]` is NaN"),
        (toys.InfiniteReward, r"`reward` is infinite"),
        (toys.WrongShape, r"`observation` has shape \(1,\), but its space declares \(4,\)"),
        (toys.WrongDtype, r"`observation` has dtype float64.* uint8"),
        (toys.OutOfRange, r"`observation` is 2, which is outside Discrete\(4, start=-2\)"),
        (toys.EmptyMask, "allows no action"),
        (toys.OldStep, r"old `gym` API.*terminated, truncated"),
        (toys.Raises, r'(?s)faults.py", line \d+, in spoil.*RuntimeError: the simulator'),
    ],
)
def test_a_fault_names_the_environment_the_step_and_the_field(toy, message):
    adapter = adapt(gym.wrappers.TimeLimit(toy(at=3), 100))
    adapter.reset(7)
    step_well(adapter), step_well(adapter)
    with pytest.raises(EnvError, match=message) as caught:
        step_well(adapter)
    assert str(caught.value).startswith("Toy failed at step 3 of the episode with seed 7")
    assert "adapter.py" not in str(caught.value)


@pytest.mark.parametrize(
    ("base", "spoil", "message"),
    [
        (toys.Cue, lambda *_: None, "`step` has the wrong form"),
        (toys.Cue, lambda o, r, t, _, i: (o, r, t, i), "old `gym` API"),
        (toys.Cue, lambda o, r, *rest: (o, None, *rest), "`reward` is None"),
        (toys.Cue, lambda o, r, *rest: (o, [1, 2], *rest), r"`reward` is \[1, 2\]"),
        (toys.Cue, lambda o, r, *rest: (o, 1e300, *rest), "finite in float32"),
        (toys.Cue, lambda *result: (*result[:4], None), "`info` is None"),
        (toys.Cue, lambda o, *rest: ({"o": o}, *rest), "is a dict of dtype object"),
        (toys.Cue, lambda o, *rest: ([[1], [2, 3]], *rest), "is a list of dtype object"),
        (toys.OffsetDiscrete, lambda o, *rest: (0.5, *rest), "dtype float64.*int64"),
        (toys.NestedObservation, lambda o, *rest: ({"a": o["a"]}, *rest), "has no key 'z'"),
        (toys.NestedObservation, lambda o, *rest: (1, *rest), "nested differently"),
        (
            toys.NestedObservation,
            lambda o, *rest: ({**o, "z": (0, np.array([0, np.inf]))}, *rest),
            r"`observation.z.1\[1\]` is infinite",
        ),
        (toys.Masked, lambda *result: (*result[:4], {}), "mask is missing"),
        (toys.Masked, lambda *result: (*result[:4], {MASK: [1]}), r"mask has shape \(1,\)"),
    ],
)
def test_other_faults(base, spoil, message):
    with pytest.raises(EnvError, match=message):
        step_well(spoiled(spoil, base))


@pytest.mark.parametrize("reset", [lambda: np.zeros(4), lambda seed: np.zeros(2)])
def test_an_old_reset_says_how_to_convert(reset):
    env = toys.Cue()
    env.reset = reset
    with pytest.raises(EnvError, match=r"old `gym` API.*\(observation, info\)"):
        adapt(env)


def test_the_users_own_unpacking_error_is_not_blamed_on_the_old_api():
    def spoil(*_):
        _a, _b = range(3)

    with pytest.raises(EnvError, match="too many values") as caught:
        step_well(spoiled(spoil))
    assert "`gym`" not in str(caught.value)


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        (toys.SequenceObservation, "`observation.note` is a Sequence space.*pad"),
        (toys.GraphObservation, "`observation` is a Graph space.*pad"),
        (toys.SequenceAction, "`action` is a Sequence space.*pad"),
    ],
)
def test_spaces_of_no_fixed_size_are_refused_by_name(toy, message):
    with pytest.raises(UsageError, match=message):
        adapt(toy())


def test_players_come_from_the_metadata():
    assert adapt(toys.Nim()).description.players == 2
    assert adapt(toys.Cue()).description.players == 1
    env = toys.Nim()
    env.metadata = {"players": 3}
    with pytest.raises(UsageError, match="1 or 2 players"):
        adapt(env)


def test_the_quick_check_finds_a_mask_that_reset_leaves_out():
    def factory():
        env = toys.Masked()
        env.score = lambda action: 0.0
        env.info = lambda: {MASK: env.legal} if env.steps else {}
        return env

    with pytest.raises(EnvError, match="from every `reset` too"):
        probe(EnvBuilder("Toy", factory=factory))


def test_the_quick_check_leaves_global_randomness_alone():
    def factory():
        return gym.wrappers.TransformReward(toys.Cue(), lambda _: np.random.random())

    np.random.seed(5)
    probe(EnvBuilder("Toy", factory=factory))
    assert np.random.random() == np.random.RandomState(5).random()
