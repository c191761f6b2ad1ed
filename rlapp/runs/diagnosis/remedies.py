"""Changes of settings that may help, and the commands that make them.

An agent's settings are known by their usual names, so a user's agent gets the same advice.
"""

import json
import shlex
from typing import Any

from rlapp.configs.agent_settings import AgentSettings, Range
from rlapp.configs.keys import flatten
from rlapp.configs.schema import NetworkSettings
from rlapp.configs.search_settings import SearchSettings
from rlapp.envs.make.builder import FACTORY_ENV
from rlapp.runs.diagnosis.history import History
from rlapp.runs.storage.lookup import CONFIG
from rlapp.system.paths import quoted

Changes = dict[str, Any]
_USUAL_LOG_STD = NetworkSettings().log_std


def train_again(run: History, changes: Changes) -> str:
    """A new run with the same config, but for `changes`. If they are none, it is a longer one."""
    settings = flatten(run.config.as_table())
    changes = {key: x for key, x in changes.items() if settings.get(key) != x} or more_steps(run)
    config = run.folder / CONFIG
    if run.config.env == FACTORY_ENV:  # A function and a file cannot both be the target.
        return f"rlapp.train(make_env, agent={run.config.agent!r}, settings={changes!r})"
    if needs_python(run):
        return f"rlapp.train({str(config)!r}, settings={changes!r})"
    flags = (
        f"--steps {value}"
        if key == "steps"
        else f"--set {shlex.quote(f'{key}={json.dumps(value)}')}"
        for key, value in changes.items()
    )
    return " ".join(["rlapp train", quoted(config), *flags])


def train_further(run: History, steps: int) -> str:
    if needs_python(run):
        target = "make_env, " * (run.config.env == FACTORY_ENV)
        return f"rlapp.train({target}resume={str(run.folder)!r}, steps={steps})"
    return f"rlapp train --resume {quoted(run.folder)} --steps {steps}"


def learning_rates(run: History) -> dict[str, float]:
    """The agent's and those of single sub-networks, by their keys."""
    rates = {run.key("learning_rate"): run.own("learning_rate")}
    for name, own in run.config.optimizer.networks.items():
        rates[f"optimizer.networks.{name}.learning_rate"] = own.learning_rate
    return {key: rate for key, rate in rates.items() if rate is not None}


def sensible_rates(run: History) -> Range:
    """Those that `rlapp tune` would search."""
    found = _settings_class(run).tuning.get("learning_rate")
    return found if isinstance(found, Range) else Range(1e-5, 1e-2)


def lower_rates(run: History) -> Changes:
    """Those near the highest are lowered."""
    rates = learning_rates(run)
    lower = _rounded(min(max(rates.values(), default=1.0) / 3, _usual_rate(run)))
    return {key: lower for key, rate in rates.items() if rate > lower}


def restored_rates(run: History) -> Changes:
    """For those that are too low to learn with."""
    least = sensible_rates(run).low / 3
    return {key: _usual_rate(run) for key, rate in learning_rates(run).items() if rate < least}


def more_exploration(run: History) -> Changes:
    raised = {
        "entropy_weight": lambda x: max(0.02, 4 * x),
        "initial_temperature": lambda x: max(0.1, x),
        "target_entropy": lambda x: max(-0.5, x),
        "exploration_fraction": lambda x: max(0.5, x),
        "final_epsilon": lambda x: max(0.1, x),
        "exploration_noise": lambda x: max(0.3, x),
        "random_moves": lambda x: max(0.15, x),
    }
    if getattr(run.config.agent_settings, "search", None) == "puct":
        raised["dirichlet_weight"] = lambda x: max(0.5, x)
    else:
        raised["c_scale"] = lambda x: min(0.02, x)  # Gumbel's targets then stay wider.
    changes = {
        run.key(name): _rounded(new(old))
        for name, new in raised.items()
        if (old := run.own(name)) is not None and new(old) != old
    }
    is_narrow = run.config.network.log_std < _USUAL_LOG_STD - 1
    return (usual_spread(run) if is_narrow else {}) or changes


def novelty_bonus(run: History) -> Changes:
    """Nothing if it is on already, or the agent searches."""
    searches = isinstance(run.config.agent_settings, SearchSettings)
    return {} if searches or run.config.exploration.bonus else {"exploration.bonus": True}


def usual_spread(run: History) -> Changes:
    """`init_from` needs the `network` settings as they are."""
    return {} if run.config.init_from else {"network.log_std": _USUAL_LOG_STD}


def better_values(run: History) -> Changes:
    if changes := restored_rates(run):
        return changes
    if run.own("value_weight") == 0:
        return {run.key("value_weight"): 0.5}
    if not run.config.normalize.rewards and not run.config.init_from:
        return {"normalize.rewards": True}
    if (run.own("gamma") or 0) > 0.95:
        return {run.key("gamma"): 0.95}
    return more_steps(run)


def more_steps(run: History) -> Changes:
    return {"steps": 4 * max(run.config.steps, int(run.own("learning_starts") or 0))}


def time_limit(steps: float) -> Changes:
    return {"env_kwargs.max_episode_steps": int(_rounded(steps))}


def needs_python(run: History) -> bool:
    names = (run.config.env, run.config.agent, run.config.network.encoder)
    return run.config.env == FACTORY_ENV or any(name.startswith("__main__:") for name in names)


def _settings_class(run: History) -> type[AgentSettings]:
    settings = run.config.agent_settings
    return type(settings) if isinstance(settings, AgentSettings) else AgentSettings


def _usual_rate(run: History) -> float:
    return _settings_class(run).model_fields["learning_rate"].default


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
