from contextlib import suppress

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import rlapp
from rlapp.cli.main import main
from rlapp.core.randomness import make_key
from rlapp.core.symmetries import Mirror
from rlapp.envs.compiled.connect4 import Connect4
from rlapp.envs.compiled.registry import find_builtin_copy
from rlapp.envs.games import register_games
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import EnvError, UsageError
from rlapp.runs.export.exporter import export
from rlapp.runs.storage.lookup import find_checkpoint, open_all
from rlapp.runs.storage.metrics import read_metrics
from rlapp.runs.training.self_play import SelfPlayScorer
from tests.envs.kinds import training_env
from tests.learners import make_config, make_learner, small_settings
from tests.runs.evaluation.fakes import FakePolicy
from tests.toy_envs import turns

KEY = make_key(0, "test")
TICTACTOE = "rlapp/TicTacToe-v0"
SELF_PLAY = small_settings("alphazero", eval__every=128, eval__episodes=6, checkpoint__keep=9)
SELF_PLAY |= {"alphazero.play_simulations": 300, "eval.opponent": "random", "xla": "auto"}
register_games()


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alphazero")
    return rlapp.train(TICTACTOE, steps=512, run_dir=folder, settings=SELF_PLAY).run_dir


def position(moves):
    game = gym.make(TICTACTOE)
    observation, info = game.reset()
    for move in moves:
        observation, *_, info = game.step(move)
    return observation, info["action_mask"]


def test_act_searches_the_real_rules_even_with_a_network_that_knows_little(run_dir):
    policy = rlapp.load(run_dir)
    assert policy.act(*position([0, 3, 1, 4])) == 2  # Wins.
    assert policy.act(*position([0, 4, 1])) == 2  # Blocks.
    assert policy.act(*position([0, 1, 4, 8])) in (3, 6)  # Makes two threats.


@pytest.mark.slow
def test_its_saved_model_holds_the_search(run_dir, tmp_path):
    written = export(find_checkpoint(run_dir), "saved_model", tmp_path / "model")
    assert written.agreement == (21, 21)  # Few, as each takes 300 simulations.
    boards, masks = zip(position([0, 4, 1]), position([8, 4, 7]), strict=True)
    model = tf.saved_model.load(str(tmp_path / "model"))
    found = model.signatures["serving_default"](
        observation=np.array(boards), action_mask=np.array(masks, bool)
    )
    assert found["action"].numpy().tolist() == [2, 6]


def test_the_best_checkpoint_is_chosen_by_all_opponents(run_dir):
    rows = [row for row in read_metrics(run_dir) if "eval/score" in row]
    best_score, best_margin, best_step = -np.inf, 0, None
    for row in rows:  # A mean return is twice a win rate, less 1.
        random, minimax, earlier = (
            2 * row[f"eval/against/{name}"] - 1 for name in ("random", "minimax", "earlier")
        )
        assert random == pytest.approx(row["eval/mean_reward"], abs=1e-6)
        assert row["eval/score"] == pytest.approx(
            (random + minimax) / 2 + best_margin + earlier, abs=1e-6
        )
        if row["eval/score"] >= best_score:
            best_score, best_margin, best_step = (
                row["eval/score"],
                best_margin + earlier,
                row["step"],
            )
    assert len(rows) == 4 and len(open_all(run_dir / "checkpoints")[0]) > 4
    assert find_checkpoint(run_dir).steps == best_step


@pytest.mark.slow
def test_evaluation_searches_the_true_state_where_act_cannot(tmp_path):
    settings = small_settings(
        "alphazero", eval__episodes=0, alphazero__learning_starts=999, xla="auto"
    )
    rlapp.train(f"{turns.__name__}:Compiled", steps=32, run_dir=tmp_path, settings=settings)
    policy = rlapp.load(tmp_path, simulations=400)
    assert rlapp.evaluate(policy, 2, opponent="minimax:5").returns == [1, -1]
    assert policy.act(9, [1, 1, 1]) == 0  # The untrained network's first choice.
    # Here only taking three stones wins, and the rules of training would say two.
    report = rlapp.evaluate(policy, 2, opponent="minimax:5", env_kwargs={"again": 2})
    assert report.returns[0] == 1 and report.lengths[0] == 3


@pytest.mark.slow
def test_it_searches_the_true_state_of_a_pgx_game(tmp_path):
    settings = small_settings("alphazero", eval__episodes=0, network__blocks=0, xla="auto")
    rlapp.train("pgx/tic_tac_toe", steps=64, run_dir=tmp_path, settings=settings)
    searching, alone = (
        rlapp.evaluate(rlapp.load(tmp_path, simulations=x), 8, opponent="minimax").returns
        for x in (300, 0)
    )
    assert min(searching[::2]) >= 0 > min(alone[::2])  # The games that it starts.


@pytest.mark.slow
def test_a_resumed_run_has_the_same_standings(run_dir, tmp_path):
    class Stop(rlapp.Callback):
        def on_evaluation(self, run, report):
            if run.steps == 256:
                raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        rlapp.train(TICTACTOE, steps=512, run_dir=tmp_path, settings=SELF_PLAY, callbacks=[Stop()])
    assert 0 < find_checkpoint(tmp_path, last=True).steps < 512
    rlapp.train(resume=tmp_path)
    whole, resumed = (
        [(row["step"], row["eval/score"]) for row in read_metrics(x) if "eval/score" in row]
        for x in (run_dir, tmp_path)
    )
    assert resumed == whole
    assert find_checkpoint(tmp_path).weights_sha256 == find_checkpoint(run_dir).weights_sha256


def test_inspect_names_the_score_and_play_takes_simulations(run_dir):
    shown = CliRunner().invoke(main, ["inspect", str(run_dir)]).stdout
    assert "Ranked by    score against all opponents" in shown
    replies = [
        CliRunner().invoke(main, ["play", f"--checkpoint={run_dir}", f"--simulations={x}"], "4\n")
        for x in (0, -1)
    ]
    assert "rlapp plays" in replies[0].stdout and "--simulations" in replies[1].stderr


def test_the_first_opponent_cannot_be_an_earlier_checkpoint(tmp_path):
    with pytest.raises(UsageError, match="no opponent 'earlier'"):
        rlapp.train(TICTACTOE, run_dir=tmp_path, settings=SELF_PLAY | {"eval.opponent": "earlier"})
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(("copy", "minimax"), [(True, True), (f"{turns.__name__}:Compiled", False)])
def test_minimax_joins_unasked_only_if_the_game_that_is_played_is_compiled(copy, minimax):
    policy = FakePolicy(turns.Again, compiled_env=copy, eval={"opponents": None})
    assert ("minimax" in SelfPlayScorer(policy, is_compiled=True)._names) == minimax


@pytest.mark.parametrize("moves_twice", [False, True])
def test_value_targets_match_a_step_by_step_version(moves_twice):
    config = make_config("alphazero", num_envs=1, alphazero__random_moves=0.2)
    config_decay, gamma = config.alphazero.trace_decay, config.alphazero.gamma
    game, longest = (f"{turns.__name__}:Compiled", 4) if moves_twice else (TICTACTOE, 7)
    with training_env(game, num_envs=1, env_kwargs={"max_episode_steps": longest}) as env:
        learner = make_learner(config, env)
    learner.advance(6)
    agent, buffer = learner.agent, learner.replicas[0].buffer
    steps = tf.nest.map_structure(lambda x: x.numpy()[:, 0], buffer.latest(48))

    def expected(t):
        value = steps.extras["value"][t]
        is_cut = not steps.terminated[t] and (steps.truncated[t] or t == 47)
        if is_cut or steps.extras["is_random"][t]:
            return value
        later = 0 if steps.terminated[t] else expected(t + 1)
        sign = 1 if moves_twice and steps.action["discrete"][t, 0] == 1 else -1
        return (1 - config_decay) * value + config_decay * (steps.reward[t] + sign * gamma * later)

    assert steps.truncated.any() and steps.reward.any() and steps.extras["is_random"].any()
    for key in (make_key(seed, "test") for seed in range(4)):
        starts = buffer.sample_windows(key, 16, 1).slots[:, 0].numpy()
        found = agent.targets(agent.read(buffer, key)).samples["value"]
        np.testing.assert_allclose(found, [*map(expected, starts)], atol=1e-5)


@pytest.mark.parametrize(
    ("env", "count"),
    [(TICTACTOE, 7), ("rlapp/Connect4-v0", 1), ("pgx/tic_tac_toe", 7), ("pgx/connect_four", 1)],
)
def test_each_symmetry_is_the_game_played_with_mirrored_moves(env, count):
    game, rng = EnvBuilder(env).make(), np.random.default_rng(0)
    copy = find_builtin_copy(env, {}, 1)
    symmetries = (copy.rules.env if copy else game.compiled()).symmetries()
    assert len({tuple(each.action) for each in symmetries}) == count

    def after(moves):
        game.reset(seed=0)
        return [game.step(int(move)) for move in moves][-1][0]

    moves = rng.permutation(game.action_space.n)[:4]
    for cells, actions in symmetries:
        image = after(np.argsort(actions)[moves])
        np.testing.assert_array_equal(image, after(moves).ravel()[cells])


def test_a_sample_is_mirrored_with_its_policy_and_mask():
    rules = find_builtin_copy("rlapp/Connect4-v0", {}, 1).known_rules()
    board = np.random.default_rng(0).integers(2, size=(40, 6, 7, 2)).astype(np.uint8)
    column = board[:, 0, :, 0]
    observation = {"observation": tf.constant(board), "action_mask": tf.constant(column > 0)}
    mirror = Mirror(rules.symmetries, KEY, len(column))
    images, policy = mirror.observation(observation), mirror.policy(tf.constant(column, tf.float32))
    seen = images["observation"].numpy()
    same, flipped = ((seen == x).all(axis=(1, 2, 3)) for x in (board, board[:, :, ::-1]))
    assert (same ^ flipped).all() and 10 < same.sum() < 30
    np.testing.assert_array_equal(policy, seen[:, 0, :, 0])
    np.testing.assert_array_equal(images["action_mask"], seen[:, 0, :, 0] > 0)


def test_a_symmetry_that_reorders_nothing_is_refused(monkeypatch):
    monkeypatch.setattr(Connect4, "symmetries", lambda _: [rlapp.Symmetry(range(84), [0] * 7)])
    with pytest.raises(EnvError, match="List every index once"):
        find_builtin_copy("rlapp/Connect4-v0", {}, 1).known_rules()


def test_each_symmetry_of_2048_slides_the_same_tiles():
    import jax
    from pgx.play2048 import _slide_and_merge

    slide_left = jax.jit(jax.vmap(_slide_and_merge))

    def slid(board, direction):
        return np.rot90(slide_left(np.rot90(board, direction))[0], -direction)

    board = np.random.default_rng(0).integers(3, size=(4, 4)).astype(np.int32)
    symmetries = EnvBuilder("pgx/2048").make().compiled().symmetries()
    assert len({tuple(each.action) for each in symmetries}) == 7
    for cells, actions in symmetries:
        order = np.reshape(cells, (4, 4, 31))[..., 0] // 31
        for action, original in enumerate(actions):
            image = slid(board.ravel()[order], action)
            np.testing.assert_array_equal(image, slid(board, original).ravel()[order])
