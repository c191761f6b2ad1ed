"""Trains every variant on several seeds, and summarises the scores."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import Timeout

from rlapp.errors import UsageError
from rlapp.runs.studies.estimates import final_estimate, median_to_target, rank
from rlapp.runs.studies.hparams import HParamsTable
from rlapp.runs.studies.jobs import (
    EVAL_RETURN,
    Job,
    make_study_folder,
    missing_score,
    objective,
    seeded_jobs,
)
from rlapp.runs.studies.own_files import file_lock
from rlapp.runs.studies.pool import OnProgress, fitting_jobs, train_all
from rlapp.runs.studies.sweep_files import write_table
from rlapp.runs.studies.sweep_folder import choose_folder, take_folder
from rlapp.runs.studies.variants import MAX_RUNS, Variant

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunScore:
    seed: int
    run_dir: str
    eval_return: float | None
    steps_to_target: int | None
    seconds_to_target: float | None
    error: str | None
    score: float | None  # By the variant's `metric`.


@dataclass(frozen=True)
class VariantScore:
    """A row of the table. A run that failed counts as the worst and the slowest."""

    agent: str
    settings: dict[str, Any]
    finished: int
    failed: int
    iqm: float | None
    ci95: tuple[float, float] | None
    target_return: float | None
    reached: int
    steps_to_target: float | None
    seconds_to_target: float | None
    runs: list[RunScore]
    metric: str  # The tag of which `iqm` and `ci95` are.
    minimize: bool
    opponent: str | None  # These four are None outside two-player games.
    wins: int | None
    draws: int | None
    losses: int | None
    kept_limits: int | None  # Of its runs. These two are None without constraints.
    excess: float | None  # The interquartile mean of how far they were from that.


@dataclass(frozen=True)
class SweepResult:
    run_dir: str
    results: list[VariantScore]

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)


def run_sweep(
    variants: Sequence[Variant],
    seeds: int,
    folder: Path | None,
    size: int | None,
    on_progress: OnProgress,
) -> SweepResult:
    """Trains what `folder` still lacks, `size` runs at a time, and writes the table there."""
    if seeds * len(variants) > MAX_RUNS:
        raise UsageError(f"A sweep holds at most {MAX_RUNS:,} runs. Use fewer seeds or values.")
    if len({objective(variant.config) for variant in variants}) > 1:
        raise UsageError(
            "A sweep compares its variants by one eval.metric. Give them all the same."
        )
    folder, variants = choose_folder(variants, folder)
    configs = [variant.config for variant in variants]
    jobs = [
        seeded_jobs(variant.config, seeds, folder / variant.folder_name) for variant in variants
    ]
    # Seed by seed, so that a sweep in progress already compares all its variants.
    queue = [job for same_seed in zip(*jobs, strict=True) for job in same_seed]

    make_study_folder(folder)
    try:
        with file_lock(folder / ".sweep.lock", blocking=False):
            for job in queue:
                job.check_folder()
            code = take_folder(folder, variants)
            size = fitting_jobs(configs, size)
            missing = sum(job.result() is None for job in queue)
            logger.info(
                "%d of %d runs to train, %d at a time, in %s", missing, len(queue), size, folder
            )
            table = HParamsTable((key for x in variants for key in x.settings), configs)
            train_all(
                queue, size, code, "Sweep", on_progress, lambda x: table.add_run(x, x.final_score())
            )
            rows = [score_variant(x, runs) for x, runs in zip(variants, jobs, strict=True)]
            if any(config.constraints for config in configs):
                rows.sort(key=lambda row: rank(row.excess, row.iqm, row.minimize))
            result = SweepResult(str(folder), rows)
            write_table(folder, result.to_json())
    except Timeout:
        raise UsageError(
            f"{folder} is in use by another sweep. Wait for it, or choose another --run-dir."
        ) from None
    return result


def score_variant(variant: Variant, jobs: Sequence[Job]) -> VariantScore:
    runs = [_score_run(job, variant.target_return) for job in jobs]
    finished = [run for run in runs if run.score is not None]
    metric, minimize = objective(variant.config)
    iqm, ci95 = final_estimate([run.score for run in runs], minimize)
    excesses = [
        None if x.score is None else job.final_excess() for x, job in zip(runs, jobs, strict=True)
    ]
    games = [counts for job in jobs if (counts := job.final_games())]
    wins, draws, losses = map(sum, zip(*games, strict=True)) if games else (None, None, None)
    return VariantScore(
        agent=variant.config.agent,
        settings=variant.settings,
        finished=len(finished),
        failed=len(runs) - len(finished),
        iqm=iqm,
        ci95=ci95,
        target_return=variant.target_return,
        reached=sum(run.steps_to_target is not None for run in finished),
        steps_to_target=median_to_target([run.steps_to_target for run in runs]),
        seconds_to_target=median_to_target([run.seconds_to_target for run in runs]),
        runs=runs,
        metric=metric,
        minimize=minimize,
        opponent=variant.config.eval.opponent if games else None,
        wins=wins,
        draws=draws,
        losses=losses,
        kept_limits=excesses.count(0) if variant.config.constraints else None,
        excess=final_estimate(excesses, minimize=True)[0] if variant.config.constraints else None,
    )


def _score_run(job: Job, target_return: float | None) -> RunScore:
    score = job.final_score()
    arrival: dict[str, Any] = {}
    if score is not None and target_return is not None:
        arrival = next((row for row in job.evaluations() if row[EVAL_RETURN] >= target_return), {})
    return RunScore(
        seed=job.config.seed,
        run_dir=str(job.folder),
        eval_return=job.final_return(),
        steps_to_target=arrival.get("step"),
        seconds_to_target=arrival.get("seconds"),
        error=None if score is not None else missing_score(job),
        score=score,
    )
