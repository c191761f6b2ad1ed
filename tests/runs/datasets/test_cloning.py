"""Reading demonstrations, cloning them, and what they leave in the replay."""

import json
import os
import signal

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import tensorflow as tf

import rlapp
from rlapp.configs.loader import resolve
from rlapp.core.actions import from_env, to_env
from rlapp.core.agent_factory import make_agent
from rlapp.envs.checks.probe import opened
from rlapp.envs.make.builder import EnvBuilder
from rlapp.runs.datasets import cloning
from rlapp.runs.datasets.reading import read_dataset
from rlapp.runs.policy import Policy
from rlapp.runs.storage.metrics import read_metrics
from rlapp.spaces.description import EnvDescription
from rlapp.spaces.random_actions import random_action
from tests import toy_envs
from tests.learners import AGENTS, make_config, make_learner, small_settings, task_for
from tests.runs.evaluation.fakes import TICTACTOE


def balance(observation):
    return int(observation[2] + 0.5 * observation[3] > 0)


def brake(observation):
    return np.tanh(-0.5 * observation[2])


def read(folder, env, **settings):
    config = resolve(env, overrides={"demonstrations": str(folder), **settings})
    with opened(EnvBuilder.from_config(config)) as adapter:
        return read_dataset(str(folder), config, adapter.description)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folders = {task: tmp_path_factory.mktemp("data") for task in ("CartPole-v1", "Pendulum-v1")}
    for (task, folder), rule in zip(folders.items(), (balance, brake), strict=True):
        rlapp.evaluate(rule, 20, env=task, record=folder)
    return folders


@pytest.mark.slow
def test_twenty_episodes_of_a_rule_and_1k_steps_score_450(recorded, tmp_path):
    rlapp.train("cartpole", steps="1k", demonstrations=recorded["CartPole-v1"], run_dir=tmp_path)
    assert rlapp.evaluate(rlapp.load(tmp_path, last=True), 20, seed=1).mean >= 450
    clone, *_ = read_metrics(tmp_path)
    assert clone["step"] == 0 and clone["eval/mean_reward"] >= 450


@pytest.mark.slow_except("dqn")
@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "reinforce"])
def test_each_agent_acts_as_the_rule_did_and_learns_on(agent, recorded):
    task = task_for(agent)
    data = read(recorded[task], task)
    quick = {"updates": 600, "learning_rate": 0.02, "label_smoothing": 0}
    learner = make_learner(make_config(agent, cloning=quick, xla="auto"))
    cloning.learn_from(data, learner, lambda: None)
    seen = data.observation["observation"][::7]
    learner.agent.rules, rules = None, learner.agent.rules  # They could improve on the rule.
    actions = Policy.of(learner.agent, 0, "/CPU:0").act_batch(seen)
    learner.agent.rules = rules
    if task == "CartPole-v1":
        assert np.mean(actions == list(map(balance, seen))) > 0.95
    else:
        assert np.abs(actions[:, 0] - list(map(brake, seen))).mean() < 0.1
    stats = learner.advance(1)  # With no wait for `learning_starts`.
    assert stats.scalars["train/n_updates"] > 0 and not stats.diverged


def test_the_first_rollout_hardly_moves_the_statistics_that_the_clone_learned_with(recorded):
    data = read(recorded["CartPole-v1"], "CartPole-v1")
    learner = make_learner(make_config("ppo", cloning__updates=0, num_envs=64))
    cloning.learn_from(data, learner, lambda: None)
    learner.advance(1)  # At random, and so far from what the rule saw.
    seen = data.observation["observation"]
    standardized = learner.agent.observation_normalizer({"observation": seen})["observation"]
    assert np.std(standardized, axis=0).min() > 0.4


@pytest.mark.slow
def test_a_recurrent_policy_clones_what_needs_a_memory(tmp_path):
    class Remember:
        def __call__(self, seen):
            self.cue = int(seen[1]) if seen[:2].any() else self.cue
            return self.cue

    rlapp.evaluate(Remember(), 20, env=toy_envs.Recall, record=tmp_path / "data")
    settings = small_settings(
        "ppo", network__recurrent=True, cloning__updates=100, eval__episodes=20
    )
    result = rlapp.train(
        toy_envs.Recall,
        steps=1,
        settings=settings,
        demonstrations=tmp_path / "data",
        run_dir=tmp_path / "run",
    )
    assert result.eval_return == 1


def test_the_replay_holds_every_step_and_none_that_did_not_happen(tmp_path):
    rlapp.evaluate("random", 5, env="CartPole-v1", record=tmp_path, max_episode_steps=19)
    learner = make_learner(make_config("dqn", cloning__updates=0))
    cloning.learn_from(read(tmp_path, "CartPole-v1"), learner, lambda: None)
    buffer = learner.replicas[0].buffer
    held = tf.nest.map_structure(np.asarray, buffer.latest(int(buffer.steps_written)))
    before, after = held.observation["observation"], held.next_observation["observation"]

    def as_set(*columns):
        return {np.hstack(row).tobytes() for row in zip(*columns, strict=True)}

    expected = set().union(
        *(
            as_set(x.observations[:-1], x.actions, x.rewards, x.observations[1:], x.terminations)
            for x in minari.MinariDataset(tmp_path / "data")
        )
    )
    columns = (before, held.action["discrete"], held.reward, after, held.terminated)
    assert as_set(*(x.reshape(held.reward.size, -1) for x in columns)) == expected
    jumps = (after[:-1] != before[1:]).any(axis=-1)
    np.testing.assert_array_equal(held.ended[:-1], jumps)
    assert held.ended[-1].all()


def test_returns_discount_change_sides_and_go_on_past_a_cut(tmp_path):
    def recorded_steps(policy, env, folder, **options):
        rlapp.evaluate(policy, 1, env=env, record=tmp_path / folder, **options)
        data = read(tmp_path / folder, env)
        with opened(EnvBuilder(env)) as adapter:
            agent = make_agent(adapter.description, make_config("muzero", muzero__gamma=0.5))
        steps = cloning.RecordedSteps(data, agent.description, agent.config)
        return cloning._demonstration(steps.at(steps.all, **cloning.extras_to_clone(steps, agent)))

    cut = recorded_steps(balance, "CartPole-v1", "cut", max_episode_steps=4)
    np.testing.assert_allclose(cut.value, 2)
    lost = recorded_steps(lambda _, mask: mask.argmax(), TICTACTOE, "lost", opponent="perfect")
    moves = np.arange(len(lost.value))
    np.testing.assert_allclose(lost.value, (-0.5) ** moves[::-1])
    np.testing.assert_array_equal(lost.weight, moves % 2 == 0)


@pytest.mark.slow
def test_a_resumed_run_needs_the_dataset_no_more_and_ends_the_same(recorded, tmp_path):
    class Stop(rlapp.Callback):
        def on_update(self, run):
            raise ZeroDivisionError

    data = tmp_path / "data"
    data.symlink_to(recorded["CartPole-v1"])
    settings = small_settings("dqn", cloning__updates=5, eval__episodes=0, dqn__learning_starts=300)
    options = {"steps": 160, "settings": settings, "demonstrations": data}
    whole = rlapp.train("CartPole-v1", run_dir=tmp_path / "whole", **options)
    with pytest.raises(ZeroDivisionError):
        rlapp.train("CartPole-v1", run_dir=tmp_path / "run", callbacks=[Stop()], **options)
    data.unlink()
    assert rlapp.train(resume=tmp_path / "run").weights_sha256 == whole.weights_sha256


def test_ctrl_c_while_cloning_leaves_no_run(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(
        cloning.RecordedSteps, "update_normalizers", lambda *_: os.kill(os.getpid(), signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        rlapp.train("cartpole", demonstrations=recorded["CartPole-v1"], run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("toy", toy_envs.ACTION_KINDS)
def test_from_env_undoes_to_env(toy):
    description, rng = (
        EnvDescription(toy.observation_space, toy.action_space),
        np.random.default_rng(0),
    )
    drawn = [random_action(description, None, rng) for _ in range(9)]
    leaves = [
        x.declared_array(np.array([a[x.name] for a in drawn])) for x in description.actions.leaves
    ]
    back = to_env(description, tf.nest.map_structure(tf.constant, from_env(description, leaves)))
    for found, expected in zip(back.values(), leaves, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_dataset_from_minaris_own_collector_by_its_id_and_with_stacked_frames(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(toy_envs.NestedObservation())
    stacked = gymnasium.wrappers.FrameStackObservation(env, 3)
    frames = [stacked.reset(seed=0)[0], *(stacked.step(1)[0] for _ in range(toy_envs.HORIZON))]
    with pytest.warns(UserWarning):
        env.create_dataset("toys/nested-v0")
    name = toy_envs.env_id(toy_envs.NestedObservation)
    data = read("toys/nested-v0", name, frame_stack=3)
    layout = EnvDescription(
        toy_envs.NestedObservation.observation_space, env.action_space
    ).observations
    for leaf, *expected in zip(layout.leaves, *map(layout.flatten, frames), strict=True):
        np.testing.assert_allclose(data.observation[leaf.name], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("Cue", "GridObservation", r"its `observation` is .*, and should be MultiDiscrete"),
        ("Cue", "NestedObservation", r"its `observation` is .*, and should be Dict"),
        ("Cue", "GridAction", r"its `action` is Discrete\(4\), and should be MultiDiscrete"),
        ("Aim", "LopsidedAction", r"its `action` is Box\(-1.0.*should be Box\(10.0"),
        ("Cue", "Masked", "in episode 0, `infos` lacks a flat `action_mask`"),
    ],
)
def test_other_spaces_are_refused_by_name(source, target, message, tmp_path):
    rlapp.evaluate("random", 1, env=getattr(toy_envs, source), record=tmp_path / "data")
    with pytest.raises(rlapp.UsageError, match=f"does not fit .*{target}.*: {message}"):
        rlapp.train(
            f"tests.toy_envs:{target}-v0",
            demonstrations=tmp_path / "data",
            run_dir=tmp_path / "run",
        )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("observations", np.nan, r"episode 1, at step 2, `observation\[0\]` is NaN"),
        ("actions", 7, "episode 1, at step 2, `action` is 7, which is illegal"),
        ("rewards", np.inf, "episode 1, a reward is infinite"),
    ],
)
def test_bad_values_are_refused_by_place(field, value, message, tmp_path):
    rlapp.evaluate("random", 2, env="CartPole-v1", record=tmp_path)
    with h5py.File(tmp_path / "data" / "main_data.hdf5", "a") as file:
        file[f"episode_1/{field}"][2] = value
    with pytest.raises(rlapp.UsageError, match=message):
        read(tmp_path, "CartPole-v1")


def test_what_is_no_dataset_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def refuses(message, folder=tmp_path):
        with pytest.raises(rlapp.UsageError, match=message):
            read(folder, "CartPole-v1")

    refuses("no dataset of that id", "nowhere-v0")
    refuses("is not a Minari dataset")
    rlapp.evaluate("random", 1, env="CartPole-v1", record=tmp_path)
    (tmp_path / "data" / "main_data.hdf5").write_bytes(b"cut short")
    refuses("Cannot read the dataset")
    file = tmp_path / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    file.write_text(json.dumps(metadata | {"total_steps": 10**13}))
    refuses("takes about 480 TB")
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    refuses("does not say what its spaces are")


@pytest.mark.slow
def test_a_clone_of_a_poor_rule_still_explores_and_finds_what_pays_more(tmp_path):
    class Levers(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-1, 1, (1,))
        action_space = gymnasium.spaces.Discrete(3)

        def reset(self, **options):
            return np.zeros(1, np.float32), {"action_mask": np.array([1, 1, 0], np.int8)}

        def step(self, action):
            return self.reset()[0], 1.0 + action, True, False, self.reset()[1]

    class NoteTheClone(rlapp.Callback):
        def on_start(self, run):
            self.clone = run.policy.explain([0.0], mask=[1, 1, 0])

    rlapp.evaluate(lambda seen: 0, 20, env=Levers, record=tmp_path / "data")
    result = rlapp.train(
        Levers,
        steps=3000,
        settings=small_settings("ppo", cloning__updates=500, ppo__learning_rate=0.01),
        demonstrations=tmp_path / "data",
        run_dir=tmp_path / "run",
        callbacks=[noted := NoteTheClone()],
    )
    np.testing.assert_allclose(noted.clone.probabilities, [0.95, 0.05, 0], atol=0.01)
    assert result.eval_return == 2
