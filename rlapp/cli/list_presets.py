"""`rlapp list`: the presets."""

import click

from rlapp.cli.tables import format_table


@click.command("list")
def command() -> None:
    """List the presets, with their measured scores."""
    from rlapp.configs.catalog import presets

    rows = [["PRESET", "ENVIRONMENT", "EXTRA", "AGENT", "SCORE", "TASK"]]
    for preset in presets().values():
        names = [preset.name, preset.env, preset.about.get("extra", "")]
        task = preset.about["summary"]
        for agent in preset.agents or ["any"]:
            rows.append(
                [*names, agent, preset.about.get("scores", {}).get(agent, "unmeasured"), task]
            )
            names, task = ["", "", ""], ""
    click.echo(format_table(rows))
    click.echo(
        "\nTrain one with `rlapp train PRESET [--agent AGENT]`. Any Gymnasium id works too."
        '\nInstall an EXTRA with `pip install ".[EXTRA]"` in your clone of rlapp.'
    )
