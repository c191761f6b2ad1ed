"""Scores the run's `baseline` once, on the episodes of its evaluations."""

from rlapp.configs.schema import Config
from rlapp.core.seeds import derive_seed
from rlapp.envs.vector.instances import Instances
from rlapp.runs.evaluation.baselines import Baseline
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.policy_base import EnvFactory

BASELINE = "baseline/"  # Its tags are those of an evaluation, with this in place of `eval/`.


def evaluation_seed(config: Config) -> int:
    """Not that of `rlapp eval`, whose score would then favour the chosen checkpoint."""
    return derive_seed(config.seed, "evaluation", bits=31)


def score_baseline(
    config: Config, factory: EnvFactory | None, instances: Instances
) -> dict[str, float]:
    if not config.baseline:
        return {}
    baseline = Baseline(config.baseline, config, factory, {}, instances)
    episodes = Episodes(config.eval.episodes, evaluation_seed(config))
    report = score(baseline, baseline.builder_for(None, {}), episodes, PlayOptions())
    instances.follow(config)
    scalars = report.scalars()
    if report.limits:
        scalars["eval/holds"] = float(report.holds)
    if config.eval.metric.endswith("_return") or f"eval/{config.eval.metric}" in scalars:
        scalars["eval/metric"] = report.metric(config.eval.metric)
    return {BASELINE + tag.removeprefix("eval/"): value for tag, value in scalars.items()}
