"""`rlapp inspect`: what a checkpoint holds, and whether it is intact."""

import json
from pathlib import Path

import click

from rlapp.cli.options import json_option
from rlapp.cli.playback import last_option, run_argument
from rlapp.cli.wrapping import beside


@click.command("inspect")
@run_argument()
@last_option
@json_option
def command(path: Path, last: bool, as_json: bool) -> None:
    """Describe a checkpoint and verify its checksums.

    RUN is a run folder, which stands for its best checkpoint, or one checkpoint.
    """
    from rlapp.configs.loader import read_config
    from rlapp.runs.storage.checkpoints import NETWORKS
    from rlapp.runs.storage.lookup import CHECKPOINTS, CONFIG, find_checkpoint
    from rlapp.runs.storage.named_code import named_code
    from rlapp.spaces.stored import describe

    checkpoint = find_checkpoint(path, last, verify=True)
    config = checkpoint.unchecked_config
    imports, parent = named_code(config), checkpoint.path.parent
    # A resume reads the run's config.toml, which need not agree with the checkpoint.
    if parent.name == CHECKPOINTS and (file := parent.parent / CONFIG).is_file():
        imports = list(dict.fromkeys(imports + named_code(read_config(file, import_agent=False))))
    if as_json:
        summary = {
            "format_version": checkpoint.format_version,
            "env": config.env,
            "agent": config.agent,
            "steps": checkpoint.steps,
            "weights_sha256": checkpoint.weights_sha256,
            "imports": imports,
            "stochastic": checkpoint.stochastic,
        }
        click.echo(json.dumps(summary))
        return

    weights = checkpoint.weights()
    parameters = sum(weights[name].size for name in weights if name.startswith(NETWORKS))
    lines = {
        "Checkpoint": str(checkpoint.path),
        "Files": f"format {checkpoint.format_version}, checksums match",
        "Environment": config.env,
        "Spaces": describe(checkpoint.description),
        "Agent": f"{config.agent}, {parameters:,} parameters",
        "Steps": f"{checkpoint.steps:,} of {config.steps:,}, seed {config.seed}",
        # Without its score: the best's is the highest of many, and so too high.
        "Ranked by": "not evaluated" if checkpoint.score is None else checkpoint.score_name,
        "Actions": "sampled" if checkpoint.stochastic else "greedy",
        "Weights": f"sha256 {checkpoint.weights_sha256}",
        "Imports": ", ".join(imports) or "nothing",
        "Written by": ", ".join(f"{name} {number}" for name, number in checkpoint.versions.items()),
    }
    for label, text in lines.items():
        # A stranger's text must not be able to move the cursor over a line that gives it away.
        shown = text if text.isprintable() else ascii(text)
        click.echo(beside(f"{label:<13}", shown, keep=[str(checkpoint.path)]))
