"""`rlapp export`: a policy as a model that runs without rlapp."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from rlapp.cli.options import PATH, json_option, trust_option
from rlapp.cli.playback import device_option, last_option, run_argument
from rlapp.cli.wrapping import beside, fill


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
    """
    from rlapp.runs.export.exporter import export
    from rlapp.runs.export.formats import FORMATS
    from rlapp.runs.storage.lookup import find_checkpoint
    from rlapp.runs.storage.trust import grant

    checkpoint = find_checkpoint(path, last)
    if trust:
        grant(checkpoint.unchecked_config)
    with redirect_stdout(sys.stderr):  # An environment's own prints must not spoil the result.
        result = export(checkpoint, format_name, output, device, greedy=greedy)

    config, agreement = checkpoint.config, result.agreement
    if as_json:
        summary = {
            "output": str(output),
            "description_path": str(result.description_path),
            **json.loads(result.description_path.read_bytes()),
            "check": {
                "observations": int(agreement.observations),
                "matched": int(agreement.matched),
                "real_observations": result.real_observations,
            },
        }
        click.echo(json.dumps(summary))
        return
    lines = [("Policy", f"{config.agent} on {config.env} after {checkpoint.steps:,} steps")]
    for label, ports in (("Input", result.signature.inputs), ("Output", result.signature.outputs)):
        for port in ports:
            shape = ", ".join(map(str, ["batch", *port.shape]))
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
