"""What the evidence says of a policy, in plain words."""

from typing import NamedTuple

from rlapp.configs.redaction import without_secrets
from rlapp.runs.datasets.estimate import LogEstimate
from rlapp.runs.evaluation.limits import with_value
from rlapp.runs.evaluation.report import EvalReport
from rlapp.runs.evaluation.statistics import number, with_interval


class Verdict(NamedTuple):
    headline: str
    tone: str  # good, mixed or bad
    sentences: list[str]


def verdict_of(report: EvalReport | None, estimate: LogEstimate | None) -> Verdict:
    """The headline joins a claim about each kind of evidence, and has the worst one's tone."""
    claims: list[tuple[str, str]] = []
    sentences = []
    if report:
        claims, sentences = _claims(report), _sentences(report)
    if estimate:
        claims += [] if report else [("has been judged from a log alone, and not tried", "mixed")]
        sentences += [
            f"From the log, its mean return is {with_interval(estimate.estimate, estimate.ci95)}, "
            f"where the log's own is {number(estimate.logged)}.",
            estimate.verdict,
        ]
    claims = claims or [("has been scored, but compared with nothing", "mixed")]
    tone = min((tone for _, tone in claims), key=["bad", "mixed", "good"].index)
    good, rest = ([x for x, its in claims if (its == "good") == side] for side in (True, False))
    headline = ", but ".join(" and ".join(part) for part in (good, rest) if part)
    return Verdict(f"The policy {headline}.", tone, sentences)


def arguments_of(report: EvalReport, among: list[EvalReport]) -> str:
    """Those that tell it from the others."""
    own = without_secrets(report.env_kwargs)
    keys = [key for key in own if len({repr(x.env_kwargs.get(key)) for x in among}) > 1]
    return ", ".join(f"{key}={own[key]}" for key in keys or own)


def _claims(report: EvalReport) -> list[tuple[str, str]]:
    claims, limits = [], "its limit" + "s" * (len(report.limits) > 1)
    if not report.holds:
        claims.append((f"does not keep {limits}", "bad"))
    elif not all(x.is_sure for x in report.constraints):
        claims.append((f"is within {limits}, though perhaps by luck", "mixed"))
    elif report.limits:
        claims.append((f"keeps {limits}", "good"))
    if other := report.against:
        if not other.significant:
            claims.append((f"cannot be told from {other.policy} by its return", "mixed"))
        elif other.difference > 0:
            claims.append((f"does better than {other.policy}", "good"))
        elif report.holds and not other.report.holds:
            claims.append(
                (f"has a lower return than {other.policy}, which breaks a limit", "mixed")
            )
        else:
            claims.append((f"does worse than {other.policy}", "bad"))
    if broken := sum(not x.holds for x in report.grid):
        claims.append((f"breaks a limit in {broken} of {len(report.grid)} conditions", "mixed"))
    return claims


def _sentences(report: EvalReport) -> list[str]:
    mean = with_interval(report.mean, report.ci95, report.episodes)
    found = [f"Over {report.episodes:,} episodes, its mean return is {mean}."]
    if report.wins is not None:
        found.append(f"It won {report.wins}, drew {report.draws} and lost {report.losses}.")
    found += [f"The limit {x.constraint} {x.verdict}{with_value(x)}." for x in report.constraints]
    if other := report.against:
        found.append(
            f"In the same episodes, {other.policy} gets {number(other.report.mean)}"
            f"{', and breaks a limit' * (not other.report.holds)}. "
            + other.verdict.replace("It ", "The policy ", 1)
        )
    if worst := report.worst_in_grid:
        found.append(
            f"Its worst condition is {arguments_of(worst, report.grid)}, with a mean return of "
            f"{number(worst.mean)}{' and a broken limit' * (not worst.holds)}."
        )
    if report.capped:
        found.append(f"{report.capped} episodes were stopped unfinished.")
    return found
