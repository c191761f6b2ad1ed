"""`rlapp export`: a policy as a model that runs without rlapp."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlapp.cli.options import PATH, json_option, trust_option
from rlapp.cli.playback import device_option, last_option, run_argument
from rlapp.cli.wrapping import beside, fill

if TYPE_CHECKING:
    from rlapp.runs.export.exporter import Export
    from rlapp.runs.storage.checkpoints import Checkpoint


@click.command("export")
@run_argument()
@last_option
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["saved_model", "onnx", "litert"], case_sensitive=False),
    required=True,
    help="ONNX and LiteRT need the export extra.",
)
@click.option(
    "--output",
    "-o",
    type=PATH,
    required=True,
    metavar="PATH",
    help="A new file, or a new folder for a SavedModel. PATH.json describes it.",
)
@click.option("--greedy", is_flag=True, help="Export it, though it does better by sampling.")
@device_option(default="cpu")
@trust_option
@json_option
def command(
    path: Path,
    last: bool,
    format_name: str,
    output: Path,
    greedy: bool,
    device: str,
    trust: bool,
    as_json: bool,
) -> None:
    """Write a policy as a SavedModel, ONNX or LiteRT model.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.

    The model takes raw observations and returns the environment's actions, for any batch size.
    It is checked against the policy, always on the CPU, before it is written.
    A team with several roles gets a model for each, with the role in its name.
    """
    from rlapp.runs.export.exporter import export_all
    from rlapp.runs.storage.lookup import find_checkpoint
    from rlapp.runs.storage.trust import grant

    checkpoint = find_checkpoint(path, last)
    if trust:
        grant(checkpoint.unchecked_config)
    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        results = export_all(checkpoint, format_name, output, device, greedy)
    if as_json:
        summaries = {role: _summary(result) for role, result in results.items()}
        click.echo(json.dumps(summaries.get("", {"roles": summaries})))
        return
    for result in results.values():
        _show(result, checkpoint, format_name)


def _summary(result: "Export") -> dict[str, Any]:
    return {
        "output": str(result.path),
        "description_path": str(result.description_path),
        **json.loads(result.description_path.read_bytes()),
        "check": {
            "observations": int(result.agreement.observations),
            "matched": int(result.agreement.matched),
            "real_observations": result.real_observations,
        },
    }


def _show(result: "Export", checkpoint: "Checkpoint", format_name: str) -> None:
    from rlapp.runs.export.formats import FORMATS

    config, agreement, output = checkpoint.config, result.agreement, result.path
    lines = [("Policy", f"{config.agent} on {config.env} after {checkpoint.steps:,} steps")]
    for label, ports in (("Input", result.signature.inputs), ("Output", result.signature.outputs)):
        for port in ports:
            shape = ", ".join(["batch", *(str(side or "rows") for side in port.batch_shape[1:])])
            lines.append((label, f"{port.name}: {port.dtype.name} [{shape}]"))
    outside = [wrapper.name for wrapper in config.wrappers]
    if config.frame_stack > 1:
        outside.append(f"a stack of the latest {config.frame_stack} frames")
    if outside:
        lines.append(("You apply", ", then ".join(outside)))
    source = "real" if result.real_observations else "random"
    counts = f"{agreement.matched} of {agreement.observations} {source} observations"
    checked = f"in {FORMATS[format_name].runtime}, it matches policy.act on {counts}"
    paths = [str(result.description_path), str(output)]
    click.echo(fill(f"Wrote {output} and {result.description_path}", keep=paths))
    for label, text in [*lines, ("Checked", checked)]:
        click.echo(beside(f"  {label:<11}", text, keep=[counts]))
