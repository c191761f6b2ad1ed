"""Scores or shows a policy or a baseline in the real Gymnasium environment."""

import itertools
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlapp.configs.schema import EARLIER, Config, EvalSettings
from rlapp.core.info_numbers import InfoTotals
from rlapp.core.spaces import EnvDescription
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.envs.hosted.restarts import Restarts
from rlapp.envs.hosted.slots import Slots
from rlapp.errors import UsageError
from rlapp.runs.evaluation.baselines import Baseline
from rlapp.runs.evaluation.episodes import (
    Episode,
    EpisodeError,
    HistoryMattersError,
    Match,
    Player,
    PolicyPlayer,
    Result,
    episode_seed,
)
from rlapp.runs.evaluation.frames import prepare_to_render
from rlapp.runs.evaluation.opponents import choose_opponent, make_opponent
from rlapp.runs.evaluation.outputs import WindowClosedError, open_outputs
from rlapp.runs.evaluation.report import EvalReport, missing_metric
from rlapp.runs.policy import Policy


@dataclass
class Episodes:
    """Which episodes to play: the first `count` of those that `seed` decides."""

    count: int
    seed: int
    alone: bool = False  # Whether `seed` is that of one episode.
    dropped: list[int] = field(default_factory=list)  # The numbers of those that have failed.

    def seeds(self, players: int, done: Container[int] = ()) -> dict[int, int]:
        """Of those that are not `done`, by their numbers."""
        numbers = (number for number in itertools.count() if number not in self.dropped)
        return {
            number: int(self.seed) if self.alone else episode_seed(int(self.seed), number, players)
            for number in itertools.islice(numbers, self.count)
            if number not in done
        }


class PlayOptions(NamedTuple):
    """As the arguments of `evaluate`."""

    stochastic: bool = False
    max_episode_steps: int | None = None
    opponent: str | Path | Policy | None = None
    render: bool = False
    video: str | Path | None = None
    recorder: Callable[[Episode], None] | None = None


def score(
    policy: Policy | Baseline,
    recipe: EnvRecipe,
    episodes: Episodes,
    options: PlayOptions,
    on_progress: Callable[[int], None] | None = None,
) -> EvalReport:
    """After a fault, it goes on with another episode while the run's restarts last."""
    results: dict[int, Result] = {}
    with _stage(policy, recipe, options, stop_on_close=False) as (match, on_state, slots, restarts):
        before = len(episodes.dropped)

        def progress() -> None:
            if on_progress:
                on_progress(len(results))

        while seeds := episodes.seeds(policy.description.players, done=results):
            try:
                for result in match.play(seeds, on_state, progress):
                    results[result.number] = result
            except HistoryMattersError:
                results.clear()
                slots.close()
            except EpisodeError as error:
                episodes.dropped += error.numbers
                if episodes.alone or not restarts.spend(str(error)):
                    raise
        played = [results[number] for number in sorted(results)]
        return _report(played, policy, options, slots, len(episodes.dropped) - before)


def watch(
    policy: Policy,
    recipe: EnvRecipe,
    episodes: Episodes,
    video: Path | None,
    stochastic: bool = False,
) -> Generator[Result, None, None]:
    """Yields episodes as they are filmed, or shown until the viewer closes the window."""
    options = PlayOptions(stochastic, render=video is None, video=video)
    with (
        suppress(WindowClosedError),
        _stage(policy, recipe, options, stop_on_close=True) as (match, on_state, _, _),
    ):
        yield from match.play(episodes.seeds(policy.description.players), on_state)


def check_eval_settings(config: Config, description: EnvDescription) -> None:
    """Refuses, before training, an `eval.opponent` or `eval.metric` that does not fit."""
    if description.players == 2:
        for name in {config.eval.opponent} | (set(config.eval.opponents or ()) - {EARLIER}):
            choose_opponent(name, config.eval.env or config.env, description)
    elif config.eval.opponents:
        raise _no_opponent(config.env, "eval.opponents")
    elif config.eval.metric == "win_rate":
        raise missing_metric("win_rate")
    elif config.eval.opponent != EvalSettings().opponent:
        raise _no_opponent(config.env, "eval.opponent")


@contextmanager
def _stage(
    policy: Policy | Baseline, recipe: EnvRecipe, options: PlayOptions, stop_on_close: bool
) -> Iterator[tuple[Match, Callable[[Episode], None] | None, Slots, Restarts]]:
    settings, description = policy.config.eval, policy.description
    players: list[Player] = [
        policy.player()
        if isinstance(policy, Baseline)
        else PolicyPlayer(policy, options.stochastic, recipe)
    ]
    if isinstance(options.opponent, Policy):
        samples = options.stochastic or options.opponent.stochastic
        players.append(PolicyPlayer(options.opponent, samples, recipe))
    elif description.players == 2:
        name = settings.opponent if options.opponent is None else _opponent_name(options.opponent)
        players.append(make_opponent(name, recipe, policy, options.stochastic))
    elif options.opponent is not None:
        raise _no_opponent(recipe.name, "the opponent")
    shows = options.render or options.video is not None
    if shows:
        prepare_to_render(recipe)
    with (
        policy.opened_instances() as instances,
        open_outputs(recipe.name, options.render, options.video, stop_on_close) as show,
        instances.slots(recipe, description, "rgb_array" if shows else None) as slots,
    ):
        if slots.is_stateful:
            slots.close()  # So that every evaluation starts at the same place in its data.
        cap = options.max_episode_steps or settings.max_episode_steps
        viewers = [viewer for viewer in (options.recorder, show) if viewer]

        def on_state(episode: Episode) -> None:
            for viewer in viewers:
                viewer(episode)

        match = Match(slots, description, players, cap)
        yield match, on_state if viewers else None, slots, instances.restarts


def _report(
    results: list[Result],
    policy: Policy | Baseline,
    options: PlayOptions,
    slots: Slots,
    dropped: int,
) -> EvalReport:
    is_game, info = policy.description.players == 2, InfoTotals()
    for result in results:
        info.add(result.info)
    returns = [result.total for result in results]
    of_agents = [result.agent_returns for result in results if result.agent_returns]
    by_agent = {
        name: float(np.mean([x[name] for x in of_agents])) for name in next(iter(of_agents), ())
    }
    samples = policy.rule is None if isinstance(policy, Baseline) else options.stochastic
    successes = np.array([result.success for result in results])
    return EvalReport(
        returns=returns,
        lengths=[result.length for result in results],
        mode="stochastic" if samples else "greedy",
        capped=sum(result.capped for result in results),
        # Many environments mention success only when it happens, so silence is a failure.
        success_rate=None if np.isnan(successes).all() else float(np.nan_to_num(successes).mean()),
        wins=sum(total > 0 for total in returns) if is_game else None,
        draws=sum(total == 0 for total in returns) if is_game else None,
        losses=sum(total < 0 for total in returns) if is_game else None,
        seeds=[result.seed for result in results],
        env=slots.name,
        env_kwargs=slots.arguments(),
        info=info.means(),
        dropped=dropped or None,
        agent_returns=by_agent or None,
    )


def _opponent_name(opponent: str | Path) -> str:
    # A Path always means a folder, even one named `random`.
    return str(opponent.expanduser().absolute()) if isinstance(opponent, Path) else str(opponent)


def _no_opponent(env: str, setting: str) -> UsageError:
    return UsageError(f"{env} is not a two-player game, so it has no opponent. Drop {setting}.")
