"""Evaluates and films the policy while it trains."""

import dataclasses
import logging
from functools import partial

from rlapp.configs.schema import METRICS
from rlapp.core.randomness import derive_seed
from rlapp.core.replica_group import ReplicaGroup
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import RlappError
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.training.callbacks import RunState
from rlapp.runs.training.ladder import Ladder, Standing
from rlapp.runs.training.signals import StopSignals

logger = logging.getLogger(__name__)


class Evaluator:
    def __init__(
        self,
        run: RunState,
        recipe: EnvRecipe,
        group: ReplicaGroup,
        signals: StopSignals,
        is_compiled: bool,
    ) -> None:
        self._run = run
        self._recipe = recipe
        self._group = group
        self._settings = run.policy.config.eval
        # Not the episodes of `rlapp eval`, whose score would then favour the chosen checkpoint.
        self._seed = derive_seed(run.policy.config.seed, "evaluation", bits=31)
        # The workers of a cluster stop only together, between the learner's calls.
        self._check_signals = signals.check if group.workers == 1 else None
        self._has_warned = False
        is_game = run.policy.description.players == 2
        self._ladder = Ladder(run.policy, is_compiled) if is_game else None

    def evaluate(self, dropped: list[int]) -> tuple[EvalReport, Standing]:
        """The chief's report and score. `dropped` gains the numbers of episodes that fail.

        Every worker plays, so that none sits waiting long enough to take the chief for dead.
        """
        episodes = Episodes(self._settings.episodes, self._seed, dropped=dropped)
        own = self._play(episodes, PlayOptions())
        report = EvalReport(**self._group.from_chief(dataclasses.asdict(own)))
        standing = Standing(None, 0.0, {})
        if self._ladder:
            run_dir = self._run.run_dir if self._group.is_chief else None
            placed = self._ladder.place(report, partial(self._play, episodes), run_dir)
            standing = Standing(*self._group.from_chief(placed))
        if standing.score is None:
            standing = standing._replace(score=self._metric_of(report))
        return report, standing

    def _metric_of(self, report: EvalReport) -> float | None:
        metric = self._settings.metric
        if metric == "success_rate" and report.success_rate is None:
            self._warn("no episode had `success` or `is_success` in its `info`", "scores 0")
            return 0.0
        if metric not in METRICS and metric not in report.info:
            keys = [tag.partition("/")[2] for tag in report.info if tag.startswith("info/")]
            self._warn(f"the numbers in `info` were: {', '.join(keys) or 'none'}", "has no score")
            return None
        return report.metric(metric)

    def film(self) -> None:
        """A video that cannot be made does not cost the run."""
        if self._group.is_chief:
            path = self._run.run_dir / "videos" / f"step-{self._run.steps:09d}.mp4"
            try:
                path.parent.mkdir(exist_ok=True)
                self._play(Episodes(1, self._seed), PlayOptions(video=str(path)))
            except (RlappError, OSError) as error:
                logger.warning("No video at step %s: %s", f"{self._run.steps:,}", error)

    def _play(self, episodes: Episodes, options: PlayOptions) -> EvalReport:
        return score(self._run.policy, self._recipe, episodes, options, self._check_signals)

    def _warn(self, cause: str, effect: str) -> None:
        if not self._has_warned:
            metric = self._settings.metric
            logger.warning(
                "eval.metric is %s, but %s. Such an evaluation %s.", metric, cause, effect
            )
        self._has_warned = True
