"""`rlapp check-agent`: the checks that every agent must pass."""

import click

from rlapp.cli.findings import show_findings
from rlapp.cli.options import collect_overrides, set_option
from rlapp.errors import RlappError


@click.command("check-agent")
@click.argument("agent")
@set_option
def command(agent: str, assignments: tuple[str, ...]) -> None:
    """Check that an agent learns, resumes, replicates and exports.

    AGENT is your own, as module:Class, or a built-in one. The checks take about a minute.
    The exit status is 1 if one fails.
    """
    from rlapp.runs.agent_checks.suite import agent_findings

    findings = agent_findings(agent, collect_overrides(assignments, ()))
    if not show_findings(agent, findings, "train with"):
        raise RlappError(f"{agent} failed the check above.")
