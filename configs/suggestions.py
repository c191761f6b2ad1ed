"""Finds the key that was meant by a misspelt one, or by another tool's name for it."""

import difflib

from rlapp.configs.agent_lookup import agent_sections
from rlapp.configs.keys import schema_fields
from rlapp.configs.schema import Config

# Names in Stable-Baselines3, CleanRL, RLlib and muzero-general. A key without its section is
# looked up in the section of the agent in use; the first that the agent has is the answer.
_OTHER_NAMES = {
    "env": "env_id env_name environment gym_id",
    "agent": "algo algorithm",
    "steps": "total_timesteps n_timesteps timesteps total_steps training_steps max_steps",
    "seed": "random_seed",
    "num_envs": "n_envs num_envs_per_env_runner",
    "num_workers": "workers n_workers num_env_runners num_rollout_workers",
    "env_kwargs": "env_config env_args",
    "wrappers": "env_wrapper",
    "frame_stack": "n_stack stacked_observations",
    "device": "cuda num_gpus",
    "network.hidden": "net_arch hidden_sizes hidden_size hidden_layers fcnet_hiddens layers "
    "policy_kwargs",
    "network.activation": "activation_fn fcnet_activation",
    "network.recurrent": "use_lstm lstm rnn",
    "network.memory_size": "lstm_hidden_size lstm_cell_size",
    "network.log_std": "log_std_init",
    "normalize.observations": "norm_obs normalize_observations",
    "normalize.rewards": "norm_reward normalize_reward normalize_returns",
    "optimizer.max_grad_norm": "grad_clip clipnorm",
    "optimizer.schedule": "anneal_lr lr_schedule",
    "optimizer.epsilon": "eps adam_eps",
    "eval.every": "eval_freq eval_interval evaluation_interval",
    "eval.episodes": "n_eval_episodes",
    "checkpoint.every": "save_freq checkpoint_freq checkpoint_interval save_interval",
    "log.every": "log_interval",
    "stop.target_return": "reward_threshold",
    "learning_rate": "lr lr_init",
    "target_steps": "td_steps n_step n_steps",
    "rollout_steps": "n_steps num_steps nsteps rollout_fragment_length horizon train_freq",
    "epochs": "n_epochs update_epochs num_epochs num_sgd_iter",
    "minibatches": "num_minibatches n_minibatches nminibatches batch_size minibatch_size",
    "gamma": "discount discount_factor",
    "gae_lambda": "lambda lambda_ lam",
    "clip_range": "clip_coef clip_param clip_eps clip_ratio cliprange",
    "value_clip_range": "clip_range_vf vf_clip_param clip_vloss",
    "value_weight": "vf_coef vf_loss_coeff value_coef value_loss_weight",
    "entropy_weight": "ent_coef entropy_coeff entropy_coef",
    "normalize_advantages": "norm_adv normalize_advantage",
    "target_kl": "kl_target",
    "replay_size": "buffer_size replay_buffer_size",
    "learning_starts": "min_replay_size num_steps_sampled_before_learning_starts",
    "unroll_steps": "num_unroll_steps",
    "updates_per_step": "gradient_steps utd_ratio replay_ratio",
    "tau": "target_update_interval target_network_frequency polyak",
    "final_epsilon": "exploration_final_eps end_e",
    "initial_temperature": "ent_coef alpha initial_alpha",
    "actor_period": "policy_delay policy_frequency",
    "hindsight": "her replay_buffer_class",
    "simulations": "num_simulations",
    "value_support": "support_size",
    "priority_alpha": "per_alpha",
    "dirichlet_alpha": "root_dirichlet_alpha",
    "dirichlet_weight": "root_exploration_fraction",
}


def explain_unknown(key: str, schema: type[Config], section: str) -> str:
    """Says that `key` is no setting, and what to write instead."""
    meant = meant_keys(key, schema, section)
    if not meant:
        return (
            f"{key[:80]} is not a setting. --print-config lists them all; "
            "the environment's own arguments go under env_kwargs."
        )
    message = f"{key[:80]} is not a setting. Did you mean {' or '.join(meant)}?"
    if meant[0].endswith(".minibatches") and key.endswith("_size"):
        rollout = meant[0].replace("minibatches", "rollout_steps")
        message += f" It is their number: num_envs x {rollout} / batch size."
    return message


def meant_keys(key: str, schema: type[Config], section: str) -> list[str]:
    """The settings that `key` most likely stands for, where `section` is the run's agent's."""
    parts = key[:200].lower().replace("-", "_").replace(" ", "_").split(".")
    sections = set(agent_sections(schema))
    unused = sections - {parts[0] if parts[0] in sections else section}
    if not parts[0].startswith("clon"):  # Its names are an agent's too, and far less often meant.
        unused.add("cloning")
    known = [
        name
        for name, _ in schema_fields(schema)
        if name.split(".")[0] not in unused and not name.startswith("wrappers.")
    ]
    if parts[:2] == ["optimizer", "networks"] and len(parts) > 3:
        known = [name.replace("NAME", key.split(".")[2]) for name in known if "NAME" in name]
    else:
        known = [name for name in known if "NAME" not in name]

    def named(word: str) -> list[str]:
        found = [name for name in known if word in (name, name.rpartition(".")[2])]
        within = [name for name in found if name.startswith(f"{parts[0]}.")]
        return within or ([word] if word in found else found)

    if found := [name for name in known if name.replace(".", "_") == "_".join(parts)]:
        return found
    if found := named(parts[-1]):
        return found
    for word in reversed(parts):
        for ours, theirs in _OTHER_NAMES.items():
            if word in theirs.split() and (found := named(ours)):
                return found
    if close := difflib.get_close_matches(".".join(parts), known, n=1, cutoff=0.8):
        return close
    words = {name.rpartition(".")[2] for name in known} | {"env_kwargs"}
    for word in (parts[-1], parts[0]):
        if close := difflib.get_close_matches(word, sorted(words), n=1, cutoff=0.7):
            return named(close[0])
    return []
