"""`rlapp list`: the presets."""

import json
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import click

from rlapp.cli.options import json_option
from rlapp.cli.tables import format_table
from rlapp.cli.wrapping import wrap

if TYPE_CHECKING:
    from rlapp.configs.catalog import Preset

_TASK_WIDTH = 51


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the presets, with their measured scores."""
    from rlapp.configs.catalog import presets

    entries = [_entry(preset) for preset in presets().values()]
    if as_json:
        click.echo(json.dumps({"presets": entries}))
        return
    click.echo(_table(entries))
    click.echo(
        "\nTrain one with `rlapp train PRESET [--agent AGENT]`. Any Gymnasium id works too."
        '\nInstall an [EXTRA] with `pip install ".[EXTRA]"` in your clone of rlapp.'
    )


def _entry(preset: "Preset") -> dict[str, Any]:
    scores = preset.about.get("scores", {})
    return {
        "name": preset.name,
        "env": preset.env,
        "summary": preset.about["summary"],
        "extra": preset.about.get("extra"),
        "scores": {agent: scores.get(agent) for agent in preset.agents},
    }


def _table(entries: list[dict[str, Any]]) -> str:
    """Each preset's task stands under its name and environment, beside its further agents."""
    names = [["PRESET", "ENVIRONMENT"], *([entry["name"], entry["env"]] for entry in entries)]
    width = max(len(name) for name, _ in names)
    heading, *titles = (f"{name:<{width}}  {env}" for name, env in names)
    rows = [[heading, "AGENT", "SCORE"]]
    for title, entry in zip(titles, entries, strict=True):
        task = entry["summary"] + (f" [{entry['extra']}]" if entry["extra"] else "")
        left = [title, *(f"  {line}" for line in wrap(task, _TASK_WIDTH))]
        scores = entry["scores"] or {"any": None}
        shown = [score or "unmeasured" for score in scores.values()]
        rows += map(list, zip_longest(left, scores, shown, fillvalue=""))
    return format_table(rows)
