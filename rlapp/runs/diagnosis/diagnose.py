"""Applies the rules to a run, and orders what they find: `rlapp.diagnose`."""

from dataclasses import replace
from pathlib import Path

from rlapp.runs.diagnosis import of_score, of_task, of_updates
from rlapp.runs.diagnosis.history import History, read_history
from rlapp.runs.diagnosis.report import Diagnosis, Finding
from rlapp.runs.diagnosis.trends import against_random
from rlapp.runs.storage.metrics import METRICS
from rlapp.spaces.sets import suggested_set
from rlapp.system.paths import quoted

_SEE_ABOVE = "The advice above should mend this too."


def diagnose(run: str | Path) -> Diagnosis:
    """Says what is wrong with a run, finished or not, as `rlapp diagnose` does.

    It loads no TensorFlow, and imports nothing that the run names.

    Args:
        run: A run folder, or a checkpoint inside one.
    """
    history = read_history(run)
    return Diagnosis(findings_of(history), _notes(history), is_judged=not history.is_early)


def findings_of(run: History) -> list[Finding]:
    """The gravest first, and a cause before its symptom."""
    found = [of_updates.diverged(run)]
    if not (found[0] or run.is_early):
        no_signal = of_task.goal_never_reached(run) or of_task.constant_reward(run)
        found = [no_signal, of_task.no_episode_ends(run)]
        if not no_signal:  # Or else all the rest would only follow from it.
            found += [*_of_learning(run), of_score.below_baseline(run), of_task.rows_to_pick(run)]
    findings: list[Finding] = []
    for finding in filter(None, (*found, of_task.slow_environment(run))):
        is_repeated = finding.command and any(finding.command == x.command for x in findings)
        findings.append(replace(finding, advice=_SEE_ABOVE, command="") if is_repeated else finding)
    return findings


def _of_learning(run: History) -> list[Finding | None]:
    if run.config.dataset:  # It has no training episodes to judge by.
        return []
    if run.config.constraints:  # Its return is meant to fall, as the penalties rise.
        return [of_updates.updates_too_large(run, is_failing=False), of_score.limit_not_met(run)]
    symptoms = [of_score.no_better_than_random(run), of_score.score_fell(run)]
    cut_off = of_task.episodes_cut_off(run)
    if not any(symptoms):
        # A policy that does well may have no entropy, act at its bounds and have a poor critic.
        too_large = of_updates.updates_too_large(run, is_failing=False)
        return [too_large, cut_off, of_score.still_rising(run)]
    causes = [
        of_updates.updates_too_large(run),
        of_updates.entropy_collapsed(run),
        of_updates.actions_at_bounds(run),
        cut_off,
    ]
    symptoms.append(of_updates.values_explain_nothing(run))
    if cause := next(filter(None, causes), None):
        symptoms = [replace(symptom, command=cause.command) for symptom in symptoms if symptom]
    return [*causes, *symptoms]


def _notes(run: History) -> list[str]:
    if run.status and not run.rows:
        return [f"This run cannot be judged: it has logged nothing, or lost its {METRICS}."]
    if run.is_early:
        return [f"It is too early to judge the learning: {run.steps:,} steps are logged."]
    notes = []
    if not run.status:
        notes.append(f"The run has not ended. It is at step {run.steps:,} of {run.config.steps:,}.")
    if run.lacks_rollout_tags and not run.config.dataset:
        notes.append("An earlier release began this run, and logged too little for some checks.")
    suggested = run.description and suggested_set(run.description, run.config)
    if suggested and suggested[0] == "network.items":
        notes.append(
            f"If the rows of `{suggested[1]}` are things in no order, set {'='.join(suggested)}."
        )
    if run.config.has_env and against_random(run) is None:
        command = f"rlapp eval {quoted(run.folder)} --against random"
        notes.append(f"The run holds no measure of random play. `{command}` takes one.")
    return notes
