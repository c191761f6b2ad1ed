"""Each kind of environment is learned with the default settings, to its known best return.

`python -m benchmarks.env_kinds` runs every kind with every agent.
"""

import keras
import numpy as np
import pytest

import rlapp
from rlapp.runs.storage.lookup import find_checkpoint
from rlapp.runs.storage.metrics import read_metrics
from tests import toy_envs as toys

CASES = [
    *[("ppo", toy, 5000) for toy in (toys.OffsetDiscrete, toys.NestedObservation, toys.MaskedGrid)],
    *[("ppo", toy, 6000) for toy in (toys.FarObservation, toys.LargeRewards, toys.BitsAction)],
    *[("ppo", toy, 24_000) for toy in (toys.DictAction, toys.Float64Action, toys.ScalarAction)],
    *[("ppo", toy, 24_000) for toy in (toys.LopsidedAction, toys.HugeBoundsAction)],
    ("ppo", toys.MaskedRecall, 12_000),
    ("ppo", toys.Image, 2000),
    ("ppo", toys.TextObservation, 5000),
    ("ppo", toys.CellsObservation, 15_000),
    ("reinforce", toys.Recall, 60_000),
    ("dqn", toys.MaskedRecall, 6000),
    ("pqn", toys.Recall, 40_000),
    ("dqn", toys.ConstantObservation, 2000),
    ("dqn", toys.NoisyObservation, 20_000),
    *[("reinforce", toy, 12_000) for toy in (toys.MaskedByMethod, toys.GridObservation)],
    ("muzero", toys.Masked, 1500),
    ("dqn", toys.MaskedGrid, 2000),
    ("dqn", toys.LargeRewards, 2000),
    ("sac", toys.HalfBoundedAction, 3000),
]


def learn(tmp_path, target, steps, agent="ppo", **settings):
    settings |= {"eval.every": 0, "eval.episodes": 20, "num_workers": 0}
    return rlapp.train(target, agent=agent, steps=steps, run_dir=tmp_path, settings=settings)


@pytest.mark.slow_except("NestedObservation", "TextObservation", "ConstantObservation")
@pytest.mark.parametrize(("agent", "toy", "steps"), CASES)
def test_it_is_learned(tmp_path, agent, toy, steps):
    memory = {"network.recurrent": toy in toys.MEMORY}
    result = learn(tmp_path, toys.env_id(toy), steps, agent, **memory)
    assert result.eval_return >= toy.best_return - 0.1 * (toy.best_return - toy.random_return)

    # As a user's own program would play it. The toys raise on an illegal or ill-typed action.
    policy, env, total = rlapp.load(tmp_path), toy(), 0.0
    for seed in range(10):
        observation, info = env.reset(seed=seed)
        policy.reset()
        for _ in range(toy.horizon):
            mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
            observation, reward, _, _, info = env.step(policy.act(observation, mask=mask))
            total += reward
    assert total / 10 >= toy.best_return - 0.1 * (toy.best_return - toy.random_return)


@pytest.mark.slow
def test_frame_stacking_gives_a_memory_and_is_saved(tmp_path):
    learn(tmp_path, toys.env_id(toys.Recall), 8000, frame_stack=4)
    assert rlapp.evaluate(tmp_path, 30).mean == toys.Recall.best_return


@pytest.mark.slow
def test_a_reused_array_gives_the_weights_of_a_copied_one(train):
    reused, copied = (train(target=t, name=t.__name__) for t in (toys.ReusedArray, toys.Cue))
    assert reused.weights_sha256 == copied.weights_sha256
    with pytest.raises(rlapp.UsageError, match="must be given again"):
        rlapp.evaluate(reused.run_dir)
    assert rlapp.evaluate(rlapp.load(reused.run_dir, env=toys.Cue), 3).lengths == [8] * 3


def test_success_is_logged_and_can_choose_the_best(train):
    result = train(target=toys.env_id(toys.Success), eval__metric="success_rate", eval__episodes=9)
    row = read_metrics(result.run_dir)[-1]
    assert 0.1 < row["rollout/success_rate"] < 0.6
    assert find_checkpoint(result.run_dir).score == row["eval/success_rate"]


@pytest.mark.slow
def test_images_stay_bytes_in_muzeros_replay(train):
    result = train("muzero", toys.env_id(toys.Image), steps=64, network__channels=2)
    checkpoint = find_checkpoint(result.run_dir)
    stored = checkpoint.training()["replicas/0/buffer/frames/next/observation"]
    assert (stored.dtype, stored.shape) == (np.uint8, (64 + 4, 12, 12, 3))
    assert "networks/representation/observation/block0a/kernel" in checkpoint.weights()


def test_clipped_rewards_are_learned_from_and_raw_ones_logged(train):
    result = train("reinforce", toys.env_id(toys.LargeRewards), clip_rewards=True)
    assert set(find_checkpoint(result.run_dir).training()["replicas/0/buffer/fields/reward"]) == {
        0,
        1,
    }
    assert read_metrics(result.run_dir)[-1]["rollout/ep_rew_mean"] > 1000


def two_layers(space):
    return keras.Sequential([keras.layers.Dense(space.shape[0] + n, "relu") for n in (12, 3)])


@pytest.mark.slow
def test_a_users_own_encoder_is_trained_saved_and_seeded(tmp_path, messages):
    encoder = {"network.encoder": f"{__name__}:two_layers"}
    first, second = (learn(tmp_path / n, toys.env_id(toys.Cue), 4000, **encoder) for n in "ab")
    assert first.weights_sha256 == second.weights_sha256
    weights = find_checkpoint(first.run_dir).weights()
    assert weights["networks/encoder/custom/2.kernel"].shape == (16, 7)
    assert weights["networks/encoder/custom/3.bias"].any()
    assert rlapp.evaluate(first.run_dir, 5).mean == toys.Cue.best_return


def test_act_refuses_what_it_cannot_use(train):
    policy = rlapp.load(train(target=toys.env_id(toys.Masked), steps=64).run_dir)
    cue = np.float32([1, 0, 0, 0])
    drawn = {int(policy.act(cue, [0, 1, 0, 1], stochastic=True)) for _ in range(60)}
    assert drawn == {1, 3}
    for observation, mask, cause in [
        (cue, None, "trained with action masks"),
        (cue, [0, 0, 0, 0], "allows no action"),
        (cue[:3], [1, 1, 1, 1], r"\(3,\).*\(4,\)"),
        (cue * np.nan, [1, 1, 1, 1], "NaN"),
    ]:
        with pytest.raises(rlapp.UsageError, match=cause):
            policy.act(observation, mask)
