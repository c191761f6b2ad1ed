import gymnasium
import numpy as np
import pytest

from rlapp.configs.loader import (
    config_from_dict,
    differences,
    read_config,
    resolve,
    to_toml,
    with_overrides,
)
from rlapp.errors import UsageError

pytestmark = pytest.mark.usefixtures("lake")


def test_later_layers_win(write):
    path = write('env = "Lake-v1"\nseed = 5\n[ppo]\ngamma = 0.8\nclip_range = 0.3')
    config = resolve(path, overrides={"ppo.clip_range": 0.4, "env_kwargs": {"size": 3}})
    assert config.frame_stack == 2  # The defaults.
    assert (config.num_envs, config.steps, config.ppo.epochs) == (4, 2000, 3)  # The preset.
    assert (config.seed, config.ppo.gamma) == (5, 0.8)  # The file.
    assert config.ppo.clip_range == 0.4
    assert config.env_kwargs == {"slippery": False, "size": 3}


def test_a_file_may_have_overlays_and_name_a_preset(write):
    path = write('env = "big"\nsteps = 10\n[for.reinforce]\nsteps = 20')
    assert resolve(path).steps == 10
    config = resolve(path, overrides={"agent": "REINFORCE"})
    assert (config.env, config.steps, config.env_kwargs["size"]) == ("Lake-v1", 20, 8)


def test_an_id_takes_its_plainest_preset_and_says_so(messages):
    assert resolve("LaKe") == resolve("lake")
    assert messages.text == ""
    assert resolve("Lake-v1") == resolve("lake")
    assert "Using the lake preset for Lake-v1" in messages.text


def test_an_untuned_agent_is_reported(messages):
    assert resolve("lake", overrides={"agent": "muzero"}).steps == 1000
    assert "no tuned settings for muzero" in messages.text


@pytest.mark.parametrize("name", ["Other-v3", "my.module:Thing", "<python factory>", "Taxi", "Zzz"])
def test_whatever_may_be_an_id_is_passed_on(name):
    assert resolve(name).env == name


def test_a_registered_word_is_an_id_even_when_near_a_preset(monkeypatch):
    with pytest.raises(UsageError, match=r"Did you mean lake\?"):
        resolve("lakes")
    monkeypatch.setitem(gymnasium.registry, "lakes", gymnasium.envs.registration.EnvSpec("lakes"))
    assert resolve("lakes").env == "lakes"


def test_the_default_agent_is_asked_for_only_when_none_is_named():
    seen = []

    def choose(provisional):
        seen.append(provisional.env_kwargs)
        return "muzero"

    config = resolve("Game-v0", overrides={"env_kwargs.size": 3}, default_agent=choose)
    assert (config.agent, config.num_envs) == ("muzero", 16)
    assert resolve("Game-v0", overrides={"agent": "ppo"}, default_agent=choose).agent == "ppo"
    assert seen == [{"size": 3}]


def test_explicit_steps_turn_off_only_the_presets_stopping_rules(write):
    assert resolve("lake").stop.target_return == 0.9
    path = write('env = "Lake-v1"\nstop.seconds = 60')
    stop = resolve(path, overrides={"steps": "5k", "stop.gradient_ratio": 0.1}).stop
    assert (stop.target_return, stop.patience) == (None, 0)
    assert (stop.seconds, stop.gradient_ratio) == (60, 0.1)


def test_neither_preset_nor_defaults_leak_into_a_resolved_file(write):
    config = resolve("Other-v0", overrides={"optimizer.weight_decay": None, "env_kwargs.map": None})
    config = with_overrides(config, {"env": "Lake-v1"})
    path = write(to_toml(config))
    assert resolve(path) == read_config(path) == config
    assert config.env_kwargs == {"map": None}
    assert "[muzero]" not in path.read_text()


def test_another_agents_flag_warns_and_changes_nothing(messages):
    assert resolve("lake", overrides={"muzero.gamma": 0.5}) == resolve("lake")
    assert "muzero.gamma has no effect" in messages.text


def test_differences_are_dotted_keys():
    config = resolve("lake")
    changed = with_overrides(config, {"steps": 7, "ppo": {"epochs": 1}, "env_kwargs.new": None})
    assert set(differences(config, changed)) == {"steps", "ppo.epochs", "env_kwargs.new"}
    assert differences(config, config) == []


@pytest.mark.parametrize(
    ("given", "hidden"),
    [("64,32", (64, 32)), (128, (128,)), ("[8, 8]", (8, 8)), ((4,), (4,)), ([], ())],
)
def test_lists_as_typed(given, hidden):
    assert resolve("lake", overrides={"network.hidden": given}).network.hidden == hidden


def test_numpy_scalars_become_plain():
    config = resolve("Other-v0", overrides={"env_kwargs": {"a.b": np.float32(0.5), "on": np.True_}})
    assert '"a.b" = 0.5\non = true' in to_toml(config)


@pytest.mark.parametrize(
    ("key", "agent", "meant"),
    [
        ("n_steps", "ppo", "ppo.rollout_steps"),
        ("ppo.n_steps", "ppo", "ppo.rollout_steps"),
        ("ent_coef", "reinforce", "reinforce.entropy_weight"),
        ("total_timesteps", "ppo", "steps"),
        ("lr", "muzero", "muzero.learning_rate"),
        ("learning-rate", "ppo", "ppo.learning_rate"),
        ("optimizer.learning_rate", "ppo", "ppo.learning_rate"),
        ("batch_size", "ppo", "ppo.minibatches"),
        ("train_freq", "dqn", "dqn.rollout_steps"),
        ("exploration_final_eps", "dqn", "dqn.final_epsilon"),
        ("n_steps", "sac", "sac.target_steps"),
        ("ent_coef", "sac", "sac.initial_temperature"),
        ("batch_size", "muzero", "muzero.batch_size"),
        ("ppo.epocs", "ppo", "ppo.epochs"),
        ("netwrok.hidden", "ppo", "network.hidden"),
        ("ppo.max_grad_norm", "ppo", "optimizer.max_grad_norm"),
        ("eval_every", "ppo", "eval.every"),
        ("ppo.seed", "ppo", "seed"),
        ("optimizer.networks.critic.lr", "ppo", "optimizer.networks.critic.learning_rate"),
    ],
)
def test_a_wrong_key_gets_the_one_that_was_meant(key, agent, meant):
    with pytest.raises(UsageError) as error:
        resolve("lake", overrides={key: 1, "agent": agent})
    assert f"{key} is not a setting. Did you mean {meant}?" in str(error.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ppo.gamma": 2}, "ppo.gamma is 2, but should be less than or equal to 1"),
        ({"eval.every": "often"}, "eval.every is 'often', but should be a whole .* or 'auto'"),
        ({"steps": True}, "steps is true, but"),
        (
            {"agent": "a3c"},
            "'ppo', 'reinforce', 'muzero', 'sac', 'dqn', 'pqn', 'alphazero', 'iql' or",
        ),
        ({"normalize": True}, "such as normalize.observations"),
        ({"ppo.rollout_steps": 8, "ppo.minibatches": 7}, r"\(32\). Try ppo.minibatches=8"),
        ({"ppo.rollout_steps": 8, "ppo.minibatches": 4, "optimizer.chunks": 16}, r"chunks.*\(8\)"),
        ({"agent": "muzero", "muzero.batch_size": 10, "optimizer.chunks": 4}, r"chunks.*\(10\)"),
        ({"agent": "muzero", "network.recurrent": True}, "only with .*PPO.*not with muzero"),
        ({"agent": "muzero", "exploration.bonus": True}, "does not work with muzero"),
        ({"pruning.start": 0.9, "pruning.end": 0.1}, "pruning.start"),
        (
            {
                "agent": "muzero",
                "muzero": {"replay_size": 27, "rollout_steps": 1, "unroll_steps": 2},
                "muzero.target_steps": 3,
            },
            "Raise it to 28",
        ),
        ({"env_kwargs.table": np.zeros(3)}, "env_kwargs.table holds a ndarray"),
        ({"env_kwargs.limit": float("inf")}, "finite"),
        ({"env_kwargs.big": 2**70}, "64 bits"),
        ({"env_kwargs.map": [0] * 100_000}, "KiB"),
        ({"env_kwargs" + ".a" * 20: 1}, "nested"),
    ],
)
def test_bad_values_get_their_cause(overrides, message):
    with pytest.raises(UsageError, match=message):
        resolve("lake", overrides=overrides)


def test_errors_name_the_file_only_when_it_is_at_fault(write):
    path = write('env = "Lake-v1"\nppo.gamma = 3')
    with pytest.raises(UsageError) as error:
        resolve(path, overrides={"ppo.epochs": 0})
    gamma, epochs = str(error.value).splitlines()
    assert epochs.startswith("ppo.epochs is 0")
    assert gamma.startswith(f"{path}: ppo.gamma is 3")


def test_a_run_folder_is_no_target(write):
    with pytest.raises(UsageError, match="--resume"):
        resolve(str(write("").parent))


@pytest.mark.parametrize("data", [[], {}, {"env": 3}, {"env": "A-v0", "for": 1}, {1: 2}])
def test_a_damaged_manifests_config_is_refused(data):
    with pytest.raises(UsageError):
        config_from_dict(data)


def test_a_file_written_out_for_another_agent_gets_a_warning(write, messages):
    path = write(to_toml(resolve("Any-v0")))
    resolve(path)
    assert "written out" not in messages.text
    resolve(path, overrides={"agent": "muzero"})
    assert "written out for ppo" in messages.text
