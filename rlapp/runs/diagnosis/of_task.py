"""Findings in what the environment gives: its rewards, its episodes and its speed."""

from rlapp.configs.search_settings import SearchSettings
from rlapp.core.metrics.rollout_tags import ENV_SECONDS, REWARD_MAX, REWARD_MIN, Returns
from rlapp.runs.diagnosis import remedies
from rlapp.runs.diagnosis.history import RETURN, History
from rlapp.runs.diagnosis.report import Finding
from rlapp.spaces.sets import suggested_set
from rlapp.system.processes import available_cores

_LEAST_EPISODES = 10
_LONG_EPISODE = 1000  # Steps. Few of Gymnasium's time limits are longer.
_ENV_SHARE = 0.9
_ENV_LEAST_SECONDS = 10  # Less is not worth a change.


def constant_reward(run: History) -> Finding | None:
    """A constant reward still teaches if episodes differ in length, as CartPole's do."""
    reward, same = _only_reward(run), _only_return(run)
    if reward == 0:
        evidence, numbers = f"All {run.steps:,} steps paid 0.", {"reward": 0.0}
    elif same is not None and run.starts_at_random:  # Or else it may have begun perfect.
        evidence, numbers = f"Every training episode returned {same:,.4g}.", {"return": same}
    else:
        return None
    return Finding(
        "constant_reward",
        "The reward never varies, so there is nothing to learn from.",
        evidence,
        numbers | {"steps": run.steps},
        "Check what `step` returns, and any wrapper. If the reward is only rare, pay for progress "
        f"toward it, start from --demonstrations, or {_how_to_explore(run)}",
        _explore(run),
    )


def goal_never_reached(run: History) -> Finding | None:
    reward, cut = _only_reward(run), Returns.logged(run.rows, "truncated").episodes
    successes = run.values("rollout/success_rate")
    episodes = int(run.returns(0).episodes)
    if any(successes) or any(run.values("eval/success_rate")) or episodes < _LEAST_EPISODES:
        return None
    if successes and not run.is_self_play:
        evidence = f"None of {episodes:,} training episodes reported a success."
    elif reward is not None and reward < 0 and cut == episodes:
        evidence = f"Every step paid {reward:,.4g}, and all {episodes:,} episodes ran out of time."
    else:
        return None
    return Finding(
        "goal_never_reached",
        "The goal is never reached.",
        evidence,
        {"episodes": episodes},
        f"Pay for progress toward it, start from --demonstrations, or {_how_to_explore(run)}",
        _explore(run),
    )


def no_episode_ends(run: History) -> Finding | None:
    each = run.steps // (run.config.num_envs * run.config.replicas)
    ends_in_evaluation = any(x < run.config.eval.episodes for x in run.values("eval/capped"))
    if run.config.dataset or run.values(RETURN) or each <= _LONG_EPISODE or ends_in_evaluation:
        return None
    return Finding(
        "no_episode_ends",
        "No episode ever ends.",
        f"Each environment has taken {each:,} steps without `terminated` or `truncated`.",
        {"steps_each": each},
        "So there is no return to judge by, and it never sees a start again. Set a time limit:",
        remedies.train_again(run, remedies.time_limit(_LONG_EPISODE)),
    )


def episodes_cut_off(run: History) -> Finding | None:
    """Only where ending pays. To last until the limit is the aim in many tasks."""
    ended, cut = (Returns.logged(run.part(0.8), kind) for kind in ("terminated", "truncated"))
    if run.is_self_play:  # A game that is cut off has no result.
        is_loss = True
    else:
        early, late = (Returns.logged(run.part(0.5), x) for x in ("terminated", "truncated"))
        error = (early.std**2 / max(early.episodes, 1) + late.std**2 / max(late.episodes, 1)) ** 0.5
        is_loss = early.episodes >= 3 and early.mean - late.mean > 3 * error
    total = int(ended.episodes + cut.episodes)
    if total < _LEAST_EPISODES or cut.episodes <= ended.episodes or not is_loss:
        return None
    evidence = f"Of the last {total:,} episodes, {cut.episodes / total:.0%} were truncated."
    numbers = {"share": cut.episodes / total}
    if not run.is_self_play:
        evidence += f" Those return {late.mean:,.4g}, and the others {early.mean:,.4g}."
        numbers |= {"truncated_return": late.mean, "terminated_return": early.mean}
    return Finding(
        "episodes_cut_off",
        "Most episodes are cut off before they end.",
        evidence,
        numbers,
        "Give them more time. If `step` sets `truncated` itself, raise the limit there. Otherwise:",
        remedies.train_again(
            run,
            remedies.time_limit(4 * max(run.values("rollout/ep_len_mean"), default=_LONG_EPISODE)),
        ),
    )


def rows_to_pick(run: History) -> Finding | None:
    suggested = run.description and suggested_set(run.description, run.config)
    settings = run.config.agent_settings
    if not suggested or suggested[0] != "network.picks" or isinstance(settings, SearchSettings):
        return None
    return Finding(
        "rows_to_pick",
        "The action seems to pick one row of the observation.",
        f"`{suggested[1]}` has a row for each action, and the networks learn each row apart.",
        {},
        "If its rows are things in no order, let them share their weights:",
        remedies.train_again(run, dict([suggested])),
    )


def slow_environment(run: History) -> Finding | None:
    """The time of acting, which for a search is most of a rollout's, is not counted."""
    rows = [row for row in run.rows[1:] if ENV_SECONDS in row]  # The first includes compiling.
    in_env = sum(row[ENV_SECONDS] for row in rows)
    phases = [f"time/{phase}_seconds" for phase in ("collect", "targets", "update")]
    total = sum(row.get(phase, 0.0) for row in rows for phase in phases)
    if in_env < _ENV_LEAST_SECONDS or not total or in_env < _ENV_SHARE * total:
        return None
    config = run.config
    workers = min(config.num_envs, available_cores())
    if config.num_workers != "auto" and max(config.num_workers, 1) < workers:
        advice = "Step its instances in more processes:"
        command = remedies.train_again(run, {"num_workers": workers})
    else:
        advice = (
            "Make `step` and `reset` faster, use more cores, or write a compiled copy. An agent "
            "with a replay needs fewer steps."
        )
        command = ""
    return Finding(
        "slow_environment",
        "The environment takes nearly all the time.",
        f"Its steps took {in_env:,.0f} s of {total:,.0f} s ({in_env / total:.0%}).",
        {"share": in_env / total, "seconds": in_env},
        advice,
        command,
    )


def _how_to_explore(run: History) -> str:
    return "reward novelty:" if remedies.novelty_bonus(run) else "explore more and for longer:"


def _explore(run: History) -> str:
    changes = remedies.novelty_bonus(run) or remedies.more_exploration(run)
    return remedies.train_again(run, changes | remedies.more_steps(run))


def _only_reward(run: History) -> float | None:
    """What every step paid, if all paid the same."""
    seen = {*run.values(REWARD_MIN), *run.values(REWARD_MAX)}
    return seen.pop() if len(seen) == 1 and not run.lacks_rollout_tags else None


def _only_return(run: History) -> float | None:
    """What every episode returned. Self-play's sum may well be the same in every game."""
    if run.is_self_play:
        return None
    if run.lacks_rollout_tags:
        means = run.values(RETURN)
        is_flat = len(means) >= 5 and len({*means, *run.values("eval/mean_reward")}) == 1
        return means[0] if is_flat else None
    found = run.returns(0)
    is_flat = found.episodes >= _LEAST_EPISODES and found.std <= 1e-6 * abs(found.mean)
    return found.mean if is_flat else None
