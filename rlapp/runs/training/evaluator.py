"""Evaluates and films the policy while it trains."""

import dataclasses
import logging
from functools import partial

from rlapp.configs.schema import METRICS
from rlapp.core.loop.replica_group import ReplicaGroup
from rlapp.core.seeds import derive_seed
from rlapp.envs.make.builder import EnvBuilder
from rlapp.errors import RlappError, UsageError
from rlapp.runs.datasets.fitted_q import estimate_return
from rlapp.runs.datasets.reading import Dataset
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.storage import files
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.run_folder import RunFolder
from rlapp.runs.training.baseline import evaluation_seed
from rlapp.runs.training.callbacks import RunState
from rlapp.runs.training.rules import TrainerState
from rlapp.runs.training.sampling import is_clearly_better, training_did_better
from rlapp.runs.training.self_play import SelfPlayScorer, Standing
from rlapp.runs.training.signals import StopSignals
from rlapp.system.paths import quoted

logger = logging.getLogger(__name__)


class Evaluator:
    def __init__(
        self,
        run: RunState,
        builder: EnvBuilder | Dataset | None,
        group: ReplicaGroup,
        signals: StopSignals,
        is_compiled: bool,
    ) -> None:
        """With a dataset in place of a `builder`, a score is an estimate from that."""
        self._run = run
        self._builder = builder
        self._group = group
        self._settings = run.policy.config.eval
        self._seed = evaluation_seed(run.policy.config)
        # The workers of a cluster stop only together, between the learner's calls.
        self._check_signals = signals.check if group.workers == 1 else lambda *_: None
        self._has_warned = False
        self._info_tags: set[str] = set()
        # Whether training's returns tell how sampling would score.
        self._is_like_training = self._settings.is_mean_return and self._settings.is_training_task
        self._is_like_training &= not run.policy.config.constraints
        self._self_play = SelfPlayScorer(run.policy, is_compiled)

    def evaluate(
        self, state: TrainerState, folder: RunFolder | None, ending: bool
    ) -> tuple[EvalReport, Standing]:
        """The chief's report and score, which `state` takes note of.

        Every worker plays, so that none sits waiting long enough to take the chief for dead.
        """
        best = folder.best() if folder and self._may_have_opponents() else None
        own, standing = self.judge(state, best, is_thorough=ending and not self._is_like_training)
        report = EvalReport(**self._group.from_chief(dataclasses.asdict(own)))
        standing = Standing(*self._group.from_chief(standing))
        state.note_standing(report, standing.margin)
        self._run.policy.stochastic = state.stochastic
        return report, standing

    def judge(
        self, state: TrainerState, best: Checkpoint | None, is_thorough: bool
    ) -> tuple[EvalReport, Standing]:
        """This worker's alone. Unless `is_thorough`, sampling is tried only where it promises."""
        if isinstance(self._builder, Dataset):
            return self._estimate(self._builder)
        episodes = Episodes(self._settings.episodes, self._seed, dropped=state.dropped_episodes)
        report, standing = self._play(episodes, PlayOptions()), Standing(None, 0.0, {})
        if report.wins is not None:
            standing = self._self_play.score(report, partial(self._play, episodes), best)
        elif is_thorough or state.stochastic or self._sampling_promises(report):
            report = self._better_way(report, episodes, state)
        scalars = standing.scalars | {"eval/stochastic": float(report.mode == "stochastic")}
        if (metric := self._metric_of(report, state)) is not None:
            scalars["eval/metric"] = metric
        elif not (state.seen_metric == self._settings.metric or self._has_warned):
            self._has_warned = True
            logger.warning("%s so far, so there is no score yet.", self._not_reported())
        score = metric if standing.score is None else standing.score
        return report, Standing(score, standing.margin, scalars)

    def require_metric(self, state: TrainerState) -> None:
        """At the end. A key of `info` that never came is a slip, whereas success may be hard."""
        metric = self._settings.metric
        is_unknown = metric not in (*METRICS, state.seen_metric) and state.best_score is None
        if is_unknown and self._settings.episodes and self._group.is_chief:
            raise UsageError(
                f"{self._not_reported()}. The run is saved. To choose its best checkpoint, use "
                f"`rlapp train --resume {quoted(self._run.run_dir)} --set eval.metric=METRIC`."
            )

    def _estimate(self, data: Dataset) -> tuple[EvalReport, Standing]:
        found = estimate_return(self._run.policy, data, False, self._seed, self._check_signals)
        scalars = {
            "eval/metric": found.estimate,
            "eval/logged": found.logged,
            "eval/strays": found.strays,
        }
        length = round(len(data.reward) / found.episodes)
        return EvalReport([found.estimate], [length], "greedy", 0), Standing(
            found.estimate, 0.0, scalars
        )

    def _may_have_opponents(self) -> bool:
        description = self._run.policy.description
        return description.has_opponents or description.team is not None

    def _sampling_promises(self, greedy: EvalReport) -> bool:
        """Some limits are kept only by a mix of actions."""
        if greedy.limits:
            return not greedy.holds
        return training_did_better(greedy, self._run.metrics)

    def _better_way(
        self, greedy: EvalReport, episodes: Episodes, state: TrainerState
    ) -> EvalReport:
        def gain(first: EvalReport, second: EvalReport) -> float:
            before, after = (self._metric_of(report, state) for report in (first, second))
            if before is None or after is None:
                return 0.0
            return before - after if self._settings.minimize else after - before

        def play(number: int, count: int, stochastic: bool) -> EvalReport:
            seed = derive_seed(self._seed, f"round {number}", bits=31)
            return self._play(
                Episodes(count, seed, dropped=episodes.dropped), PlayOptions(stochastic)
            )

        sampled = self._play(episodes, PlayOptions(stochastic=True))
        holds = [greedy.holds, sampled.holds]
        if not all(holds) or sampled.excess > greedy.excess:
            return sampled if holds == [False, True] else greedy
        return sampled if is_clearly_better(greedy, sampled, self._settings, gain, play) else greedy

    def _metric_of(self, report: EvalReport, state: TrainerState) -> float | None:
        metric = self._settings.metric
        is_success = metric == "success_rate"
        self._info_tags |= {*report.info, *self._run.metrics}
        if report.success_rate is not None if is_success else metric in (*METRICS, *report.info):
            state.seen_metric = metric
            return report.metric(metric)
        if ("rollout/success_rate" if is_success else metric) in self._run.metrics:
            state.seen_metric = metric
        return 0.0 if self._settings.is_count and state.seen_metric == metric else None

    def _not_reported(self) -> str:
        metric = self._settings.metric
        if metric == "success_rate":
            return "eval.metric is success_rate, but no `success` or `is_success` was in `info`"
        keys = sorted(x.removeprefix("info/") for x in self._info_tags if x.startswith("info/"))
        return (
            f"eval.metric is {metric}, but the numbers in `info` were {', '.join(keys) or 'none'}"
        )

    def film(self) -> None:
        """A video that cannot be made does not cost the run."""
        if self._group.is_chief:
            name = self._run.run_dir / "videos" / f"step-{self._run.steps:09d}"
            path = next(files.numbered(str(name), ".mp4"))
            try:
                path.parent.mkdir(exist_ok=True)
                self._play(
                    Episodes(1, self._seed),
                    PlayOptions(self._run.policy.stochastic, video=str(path)),
                )
            except (RlappError, OSError) as error:
                logger.warning("No video at step %s: %s", f"{self._run.steps:,}", error)

    def _play(self, episodes: Episodes, options: PlayOptions) -> EvalReport:
        assert isinstance(self._builder, EnvBuilder)
        return score(self._run.policy, self._builder, episodes, options, self._check_signals)
