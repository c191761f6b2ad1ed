"""The text of `rlapp eval`."""

from rlapp.cli.tables import format_table
from rlapp.cli.wrapping import beside, fill
from rlapp.runs.datasets.estimate import LogEstimate
from rlapp.runs.evaluation.limits import with_value
from rlapp.runs.evaluation.report import Comparison, EvalReport
from rlapp.runs.evaluation.statistics import number, with_interval
from rlapp.runs.report.verdict import arguments_of

_MOST_SEEDS_SHOWN = 5


def report_text(report: EvalReport, opponent: str) -> str:
    parts = [_lines(_summary(report, opponent))]
    parts += [_limits(report)] * bool(report.limits)
    parts += [_comparison(report.against)] if report.against else []
    parts += [_grid(report)] if report.grid else []
    return "\n\n".join(parts)


def estimate_text(found: LogEstimate) -> str:
    lines = {
        "Estimate": with_interval(found.estimate, found.ci95),
        "Logged": number(found.logged),
        "Difference": with_interval(found.estimate - found.logged, found.difference_ci95),
        "Strays": f"in {found.strays:.0%} of the log's states",
    }
    return f"{_lines(lines)}\n\n{fill(found.verdict)}"


def _lines(lines: dict[str, str]) -> str:
    width = max(13, *(len(label) for label in lines if len(label) <= 30))
    return "\n".join(beside(f"  {label:<{width}} ", text) for label, text in lines.items())


def _limits(report: EvalReport, whose: str = "The") -> str:
    return "\n".join(
        fill(f"{whose} limit {x.constraint} {x.verdict}{with_value(x)}.", keep=[x.constraint])
        for x in report.constraints
    )


def _comparison(other: Comparison) -> str:
    theirs, pairs = other.report, len(other.differences)
    lines = {
        "Its mean": with_interval(theirs.mean, theirs.ci95, theirs.episodes),
        "Difference": with_interval(other.difference, other.ci95, pairs),
    }
    for tag, paired in other.info.items():
        lines[f"  in {tag}"] = with_interval(paired["difference"], paired["ci95"], pairs)
    verdicts = [
        fill(other.verdict, keep=[other.policy]),
        _limits(theirs, f"For {other.policy}, the"),
    ]
    ending = "\n".join(filter(None, verdicts))
    return f"Against {other.policy}, in the same episodes:\n{_lines(lines)}\n\n{ending}"


def _grid(report: EvalReport) -> str:
    heading = ["Arguments", "Mean return", *["Difference"] * bool(report.against), *report.limits]
    rows, worst = [[*heading, ""]], report.worst_in_grid
    for each in report.grid:
        row = [arguments_of(each, report.grid), number(each.mean)]
        row += [number(each.against.difference)] if each.against else []
        for limit in each.constraints:
            value = "none" if limit.value is None else number(limit.value)
            row.append(f"{value}, {'holds' if limit.holds else 'not met'}")
        rows.append([*row, "worst" * (each is worst)])
    return format_table(rows)


def _summary(report: EvalReport, opponent: str) -> dict[str, str]:
    arguments = ", ".join(f"{key}={value!r}" for key, value in report.env_kwargs.items())
    lines = {"Arguments": arguments} if arguments else {}
    lines["Mean return"] = with_interval(report.mean, report.ci95, report.episodes)
    if report.episodes > 1:
        least, most = number(min(report.returns)), number(max(report.returns))
        spread = f"standard deviation {number(report.std)}, from {least} to {most}"
        lines["Spread"] = spread if len(set(report.returns)) > 1 else "none"
    lines |= {f"  of {name}": number(x) for name, x in (report.agent_returns or {}).items()}
    lines["Mean length"] = f"{sum(report.lengths) / report.episodes:,.1f} steps"
    if report.success_rate is not None:
        lines["Success rate"] = f"{report.success_rate:.1%}"
    if report.wins is not None:
        lines["Games"] = (
            f"{report.wins} won, {report.draws} drawn, {report.losses} lost against {opponent}"
        )
    if report.capped:
        lines["Capped"] = (
            f"{report.capped} stopped unfinished after {max(report.lengths):,} steps "
            "(see --max-episode-steps)"
        )
    if report.dropped:
        lines["Dropped"] = f"{report.dropped} that failed, and were replaced by later episodes"
    by_return = [seed for _, seed in sorted(zip(report.returns, report.seeds, strict=True))]
    lines["Seeds"] = (
        ", ".join(map(str, report.seeds))
        if report.episodes <= _MOST_SEEDS_SHOWN
        else f"worst {by_return[0]}, best {by_return[-1]}"
    ) + " (see --episode-seed)"
    for tag, ends in report.info_ci95.items():
        spread = " (95% interval {:,.4g} to {:,.4g})".format(*ends) * (ends[0] < ends[1])
        lines[tag] = f"{report.info[tag]:,.6g}{spread}"
    return lines
