"""`rlapp export`: a policy as a model that runs without rlapp."""

from pathlib import Path

import click

from rlapp.cli.playback import device_option, last_option, run_argument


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
    type=click.Path(path_type=Path),
    required=True,
    metavar="PATH",
    help="A new file, or a new folder for a SavedModel. PATH.json describes it.",
)
@device_option(default="cpu")
def command(path: Path, last: bool, format_name: str, output: Path, device: str) -> None:
    """Write a policy as a SavedModel, ONNX or LiteRT model.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.

    The model takes raw observations and returns the environment's actions, for any batch size.
    It is checked against the policy, always on the CPU, before it is written.
    """
    from rlapp.runs.export.exporter import export
    from rlapp.runs.export.formats import FORMATS
    from rlapp.runs.storage.lookup import find_checkpoint

    checkpoint = find_checkpoint(path, last)
    result = export(checkpoint, format_name, output, device)

    config, agreement = checkpoint.config, result.agreement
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
    checked = (
        f"in {FORMATS[format_name].runtime}, it matches policy.act on "
        f"{agreement.matched} of {agreement.observations} {source} observations"
    )
    click.echo(f"Wrote {output} and {result.description_path}")
    for label, text in [*lines, ("Checked", checked)]:
        click.echo(f"  {label:<11}{text}")
