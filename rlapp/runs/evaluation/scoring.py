"""Scores or shows a policy or a baseline in the real Gymnasium environment."""

import itertools
import math
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rlapp.configs.schema import EARLIER, Config, EvalSettings
from rlapp.core.metrics.info_numbers import InfoTotals
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.episode_envs import InstanceError, Opened
from rlapp.envs.vector.eval_envs import EvalEnvs
from rlapp.envs.vector.instances import Instances
from rlapp.errors import RlappError, UsageError
from rlapp.runs.evaluation.baselines import RANDOM, Baseline, RandomPlayer
from rlapp.runs.evaluation.episodes import Episode, Player, PolicyPlayer, Result, episode_seed
from rlapp.runs.evaluation.frames import prepare_to_render
from rlapp.runs.evaluation.match import EpisodeError, HistoryMattersError, Match
from rlapp.runs.evaluation.opponents import choose_opponent, make_opponent
from rlapp.runs.evaluation.outputs import WindowClosedError, open_outputs
from rlapp.runs.evaluation.report import EvalReport, missing_metric
from rlapp.runs.evaluation.rows import AllRows, rows_differ
from rlapp.runs.evaluation.statistics import values_by_episode
from rlapp.runs.evaluation.teams import agent_returns, are_rivals, success_rate
from rlapp.runs.policy import Policy
from rlapp.spaces.description import EnvDescription

_MOST_ROWS_ONE_BY_ONE = 64  # Whole rounds of more take too long, and rows are drawn at random.


@dataclass
class Episodes:
    """Which episodes to play: the first `count` of those that `seed` decides."""

    count: int
    seed: int
    alone: bool = False  # Whether `seed` is that of one episode.
    dropped: list[int] = field(default_factory=list)  # The numbers of those that have failed.
    num_envs: int | None = None  # Of a vector that takes it: that of the first to play them.

    def seeds(
        self, sides: int, rows: int, count: int, done: Container[int] = ()
    ) -> Iterator[tuple[int, int]]:
        """The numbers and seeds of those among the first `count` that are not `done`."""
        numbers = (number for number in itertools.count() if number not in self.dropped)
        seed = int(self.seed)
        for _, number in zip(range(count), numbers, strict=False):
            if number not in done:
                yield number, seed if self.alone else episode_seed(seed, number, sides, rows)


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
    builder: EnvBuilder,
    episodes: Episodes,
    options: PlayOptions,
    on_progress: Callable[[int], None] | None = None,
) -> EvalReport:
    """After a fault, it goes on with another episode while the run's restarts last.

    If the rows of a vector differ, `episodes.count` grows until each has played equally often.
    """
    before, results = len(episodes.dropped), dict[int, Result]()

    def progress() -> None:
        if on_progress:
            on_progress(min(len(results), episodes.count))

    with _staged(policy, builder, episodes, options, stop_on_close=False) as stage:
        envs, rows, count = stage.envs, stage.rows, episodes.count
        is_feasible = rows <= _MOST_ROWS_ONE_BY_ONE or isinstance(stage.match.players[0], AllRows)
        is_uneven = count % rows and is_feasible and not episodes.alone
        whole = max(2, math.ceil(count / rows)) * rows if is_uneven else count
        if stage.on_state:
            stage.play(count, results, stage.on_state, progress)
        stage.play(whole, results, None, progress)
        played = [results[number] for number in sorted(results)]
        if stage.agents[1:] and envs.has_rivals is None and not stage.is_game:
            envs.has_rivals = are_rivals(played)  # Random play may never have been paid.
            if envs.has_rivals and not stage.on_state:
                results.clear()
                stage.seat_players()
                stage.play(count, results, None, progress)
                played = [results[number] for number in sorted(results)]
        if is_uneven and rows_differ(played, rows):
            episodes.count = math.ceil(count / rows) * rows
        dropped = (len(episodes.dropped) - before) // rows
        return _report(played[: episodes.count], policy, options, envs, dropped, stage.is_game)


def watch(
    policy: Policy,
    builder: EnvBuilder,
    episodes: Episodes,
    video: Path | None,
    stochastic: bool = False,
) -> Generator[Result, None, None]:
    """Yields episodes as they are filmed, or shown until the viewer closes the window."""
    options = PlayOptions(stochastic, render=video is None, video=video)
    with (
        suppress(WindowClosedError),
        _staged(policy, builder, episodes, options, stop_on_close=True) as stage,
    ):
        seeds = episodes.seeds(stage.sides, stage.rows, episodes.count)
        yield from stage.match.play(seeds, stage.on_state)


def check_eval_settings(config: Config, description: EnvDescription) -> None:
    """Refuses, before training, an `eval.opponent` or `eval.metric` that does not fit."""
    if description.players == 2:
        for name in {config.eval.opponent} | (set(config.eval.opponents or ()) - {EARLIER}):
            choose_opponent(name, config.eval.env or config.env, description)
    elif description.team and description.team.has_rivals is not False:
        return
    elif config.eval.opponents:
        raise _no_opponent(config.env, "eval.opponents")
    elif config.eval.metric == "win_rate":
        raise missing_metric("win_rate")
    elif config.eval.opponent != EvalSettings().opponent:
        raise _no_opponent(config.env, "eval.opponent")


class _Stage:
    """The instances, what they turn out to be like, and the match that suits them."""

    def __init__(
        self,
        policy: Policy | Baseline,
        builder: EnvBuilder,
        episodes: Episodes,
        options: PlayOptions,
        instances: Instances,
        envs: EvalEnvs,
    ) -> None:
        self._policy, self._builder, self._episodes = policy, builder, episodes
        self._options, self._instances, self.envs = options, instances, envs
        self.on_state: Callable[[Episode], None] | None = None
        if envs.is_stateful:
            envs.close()  # So that every evaluation starts at the same place in its data.
        episodes.num_envs = episodes.num_envs or policy.config.num_envs
        envs.num_envs = 1 if builder.changes else episodes.num_envs  # As in training.
        opened = self._open()
        self.rows, self.agents = opened.rows, opened.sides
        if (team := policy.description.team) and len(team.sides) == len(opened.sides):
            self.agents = team.sides
        if opened.drew and envs.instances_differ is None:
            envs.instances_differ = False
            if policy.config.exclusive:
                envs.close()
            with suppress(RlappError):  # The episodes will meet any fault that matters to them.
                envs.instances_differ = instances.check(builder).instances_differ
        self.seat_players()

    def seat_players(self) -> None:
        policy, builder, options = self._policy, self._builder, self._options
        player = (
            policy.player()
            if isinstance(policy, Baseline)
            else PolicyPlayer(policy, options.stochastic, builder)
        )
        # A wrapper sees one row, and one memory can follow one row.
        if self.rows > 1 and not (builder.changes or getattr(player, "has_one_memory", False)):
            player = AllRows(player, self.rows)
        opponent = self._opponent()
        self.is_game = opponent is not None
        self.sides = max(self.agents, default=1) + 1 if opponent else 1
        cap = options.max_episode_steps or policy.config.eval.max_episode_steps
        players = [player, opponent] if opponent else [player]
        self.match = Match(self.envs, policy.description, players, cap, self.agents)

    def play(
        self,
        count: int,
        results: dict[int, Result],
        on_state: Callable[[Episode], None] | None,
        on_step: Callable[[], None],
    ) -> None:
        """Fills `results` up to the first `count` episodes."""
        episodes, rows = self._episodes, self.rows
        while len(results) < count:
            try:
                seeds = episodes.seeds(self.sides, rows, count, done=results)
                for result in self.match.play(seeds, on_state, on_step):
                    results[result.number] = result
            except HistoryMattersError:
                results.clear()
                self.envs.close()
            except EpisodeError as error:
                for first in (number // rows * rows for number in error.numbers):
                    episodes.dropped += range(first, first + rows)  # So that no row counts more.
                for number in results.keys() & episodes.dropped:
                    del results[number]
                if episodes.alone or not self._instances.restarts.spend(str(error)):
                    raise

    def _open(self) -> Opened:
        while True:
            _, seed = next(self._episodes.seeds(1, 1, 1))
            try:
                return self.envs.open(0, seed)
            except InstanceError as error:
                if not self._instances.restarts.spend(str(error)):
                    raise

    def _opponent(self) -> Player | None:
        policy, builder, options = self._policy, self._builder, self._options
        given, has_rivals = options.opponent, self.envs.has_rivals
        may_have_rivals = len(self.agents) > 1 and has_rivals is not False
        if not (policy.description.players == 2 or has_rivals):
            if given is None:
                return None
            if not may_have_rivals:
                raise _no_opponent(builder.name, "the opponent")
        if isinstance(given, Policy):
            given = given.fitted_to(builder, self._instances)
            return PolicyPlayer(given, options.stochastic or given.stochastic, builder)
        name = policy.config.eval.opponent if given is None else _opponent_name(given)
        kind = name.strip().lower().partition(":")[0]
        if self.agents and kind == RANDOM:
            return RandomPlayer()
        if self.agents and kind in ("minimax", "perfect"):
            raise UsageError(
                f"The {kind} opponent is for a policy that learned by self-play, and the agents of "
                f"{builder.name} act at once or by themselves. Use random, or the path of a run."
            )
        return make_opponent(name, builder, policy, options.stochastic)


@contextmanager
def _staged(
    policy: Policy | Baseline,
    builder: EnvBuilder,
    episodes: Episodes,
    options: PlayOptions,
    stop_on_close: bool,
) -> Iterator[_Stage]:
    shows = options.render or options.video is not None
    if shows:
        prepare_to_render(builder)
    with (
        policy.opened_instances() as instances,
        open_outputs(builder.name, options.render, options.video, stop_on_close) as show,
        ExitStack() as opened,
    ):
        policy = policy.fitted_to(builder, instances)
        mode = "rgb_array" if shows else None
        envs = opened.enter_context(instances.eval_envs(builder, policy.description, mode))
        viewers = [viewer for viewer in (options.recorder, show) if viewer]

        def on_state(episode: Episode) -> None:
            for viewer in viewers:
                viewer(episode)

        stage = _Stage(policy, builder, episodes, options, instances, envs)
        stage.on_state = on_state if viewers else None
        yield stage


def _report(
    results: list[Result],
    policy: Policy | Baseline,
    options: PlayOptions,
    envs: EvalEnvs,
    dropped: int,
    is_game: bool,
) -> EvalReport:
    info = InfoTotals()
    for result in results:
        info.add(result.info)
    returns = [result.total for result in results]
    samples = policy.rule is None if isinstance(policy, Baseline) else options.stochastic
    return EvalReport(
        returns=returns,
        lengths=[result.length for result in results],
        mode="stochastic" if samples else "greedy",
        capped=sum(result.capped for result in results),
        success_rate=success_rate(results),
        wins=sum(total > 0 for total in returns) if is_game else None,
        draws=sum(total == 0 for total in returns) if is_game else None,
        losses=sum(total < 0 for total in returns) if is_game else None,
        seeds=[result.seed for result in results],
        env=envs.name,
        env_kwargs=envs.arguments(),
        info=info.means(),
        dropped=dropped or None,
        agent_returns=agent_returns(results),
        info_by_episode=values_by_episode([result.info for result in results]),
        limits=list(policy.config.constraints),
    )


def _opponent_name(opponent: str | Path) -> str:
    # A Path always means a folder, even one named `random`.
    return str(opponent.expanduser().absolute()) if isinstance(opponent, Path) else str(opponent)


def _no_opponent(env: str, setting: str) -> UsageError:
    return UsageError(f"{env} is not a two-player game, so it has no opponent. Drop {setting}.")
