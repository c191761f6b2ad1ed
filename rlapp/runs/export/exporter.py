"""Writes a checkpoint's policy and its description, or nothing at all."""

import contextlib
import importlib.util
import io
import json
import logging
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlapp.configs.agent_lookup import agent_title
from rlapp.configs.loader import with_overrides
from rlapp.configs.schema import Config
from rlapp.errors import RlappError, UsageError
from rlapp.policy.simulations import simulations_of, with_simulations
from rlapp.runs.export.check import Agreement, MismatchError, compare
from rlapp.runs.export.formats import FORMATS, Format
from rlapp.runs.export.samples import gather
from rlapp.runs.export.signature import Signature
from rlapp.runs.policy import Policy, restore
from rlapp.runs.policy_base import EnvFactory
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.runs.storage.files import TEMPORARY_PREFIX, reason
from rlapp.system.extras import needs_extra
from rlapp.system.tf_import import import_tensorflow, silenced_stderr
from rlapp.version import __version__

logger = logging.getLogger(__name__)

_DESCRIPTION_VERSION = 1
_LONGEST_CAUSE = 300  # Converters put whole graphs in their messages.
_MISSING_OP = re.compile(r"No Op registered for (\w+)|'tf\.(\w+)' op is neither")


class Export(NamedTuple):
    """What was written, and how it fared in the check."""

    signature: Signature
    path: Path
    agreement: Agreement
    real_observations: bool

    @property
    def description_path(self) -> Path:
        return Path(f"{self.path}.json")


def export_all(
    checkpoint: Checkpoint, format_name: str, output: Path, device: str, greedy: bool
) -> dict[str, Export]:
    """By role, or under no name if there is one. `team.onnx` then becomes `team-ROLE.onnx`."""
    if not (roles := checkpoint.description.roles)[1:]:
        return {"": export(checkpoint, format_name, output, device, greedy=greedy)}
    paths = {role: output.with_stem(f"{output.stem}-{role.name}") for role in roles}
    _require_free(*paths.values(), *(Path(f"{path}.json") for path in paths.values()))
    with _staging_folder(output) as folder:
        staged = {
            role.name: export(
                checkpoint.of_role(role), format_name, folder / path.name, device, greedy=greedy
            )
            for role, path in paths.items()
        }
        for written in list(folder.iterdir()):
            written.rename(output.with_name(written.name))
    return {name: x._replace(path=output.with_name(x.path.name)) for name, x in staged.items()}


def export(
    checkpoint: Checkpoint,
    format_name: str,
    output: Path,
    device: str = "cpu",
    env: EnvFactory | None = None,
    greedy: bool = False,
) -> Export:
    """Writes `output` and `output.json`, once the model has passed its check."""
    target = FORMATS[format_name]
    description_path = Path(f"{output}.json")
    if checkpoint.stochastic and not greedy:
        raise UsageError(
            "This policy does clearly better by sampling its actions, and an export takes the "
            "likeliest. `rlapp eval --greedy` scores that. To export it anyway, add --greedy."
        )
    _require_modules(target)
    _require_free(output, description_path)
    with _staging_folder(output) as folder:
        config = _portable_config(checkpoint.config, target)
        source = restore(checkpoint, config, device, env)
        if (
            config.agent_settings.needs_rules
            and simulations_of(config)
            and not (source.agent.rules and source.agent.rules.rebuilds_state)
        ):
            logger.info(
                "The search needs a state that an observation does not give, so the export holds "
                "the policy network alone. Score it with `rlapp eval --simulations 0`."
            )
            source = restore(checkpoint, config := with_simulations(config, 0), device)
        # A GPU may multiply more coarsely than the check allows, and the runtimes are on the CPU.
        policy = source if "CPU" in source.device else restore(checkpoint, config, "cpu", env)
        from rlapp.runs.export import graph  # Now that TensorFlow has started.

        signature, samples = graph.signature_of(policy), gather(policy)
        staged_model, staged_description = folder / "model", folder / "description"
        with _converting(target):
            target.write(graph.serving_function(source, signature), staged_model)
            with import_tensorflow().device(policy.device):
                agreement = compare(policy, target.load(staged_model), signature, samples.episodes)
        text = json.dumps(_describe(checkpoint, policy, signature, format_name), indent=2)
        staged_description.write_text(text + "\n", encoding="utf-8")
        _require_free(output, description_path)
        staged_model.rename(output)
        staged_description.rename(description_path)
    return Export(signature, output, agreement, samples.real)


def _require_modules(target: Format) -> None:
    missing = [name for name in target.modules if importlib.util.find_spec(name) is None]
    if missing:
        packages = " ".join(name.replace("_", "-") for name in missing)
        raise UsageError(needs_extra(target.title, "export", packages))


def _require_free(*paths: Path) -> None:
    taken = [str(path) for path in paths if os.path.lexists(path)]
    if taken:
        raise UsageError(
            f"An export overwrites nothing, and would replace {' and '.join(taken)}. "
            "Give --output a new name, or remove the old export."
        )


def _portable_config(config: Config, target: Format) -> Config:
    """Less what the target cannot hold."""
    if config.optimizer.precision != "float32":
        logger.info(
            "This policy was trained in %s. It is exported and checked in float32, "
            "the precision of its weights.",
            config.optimizer.precision,
        )
    # Serving runtimes may lack XLA, and would compile again for every batch size.
    config = with_overrides(config, {"optimizer.precision": "float32", "xla": "never"})
    if simulations_of(config) and not target.holds_search:
        logger.info(
            "%s holds %s's policy network alone, without the search, so it may play worse. "
            "Score it with `rlapp eval --simulations 0`; `--format saved_model` keeps the search.",
            *(target.title, agent_title(config.agent)),
        )
        config = with_simulations(config, 0)
    return config


@contextlib.contextmanager
def _staging_folder(output: Path) -> Iterator[Path]:
    """A temporary folder beside `output`, so that moving out of it is atomic."""
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=output.parent) as folder:
            yield Path(folder)
    except OSError as error:
        raise RlappError(
            f"Cannot write {output}: {reason(error)}. Choose another --output."
        ) from error


@contextlib.contextmanager
def _converting(target: Format) -> Iterator[None]:
    """Keeps the converters' chatter off the screen, and puts their failures in a line or two."""
    mend = "Nothing was written. Try another --format."
    try:
        with (
            silenced_stderr(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    except MismatchError as error:
        raise RlappError(f"The {target.title} model failed its check: {error}.\n{mend}") from None
    except (OSError, RlappError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_CAUSE]
        if missing := _MISSING_OP.search(str(error)):
            cause = f"it has no op for this use of TensorFlow's {missing[1] or missing[2]}."
        raise RlappError(f"{target.title} cannot hold this policy: {cause}\n{mend}") from error


def _describe(
    checkpoint: Checkpoint, policy: Policy, signature: Signature, format_name: str
) -> dict[str, Any]:
    config = policy.config
    return {
        "format_version": _DESCRIPTION_VERSION,
        "format": format_name,
        "rlapp_version": __version__,
        "agent": config.agent,
        "steps": checkpoint.steps,
        "weights_sha256": checkpoint.weights_sha256,
        "simulations": simulations_of(config),
        **config.model_dump(mode="json", include={"env", "env_kwargs", "wrappers", "frame_stack"}),
        **({"agents": team.agents} if (team := policy.description.team) else {}),
        **({"table": table} if (table := policy.description.table) else {}),
        "inputs": [port.describe() for port in signature.inputs],
        "outputs": [port.describe() for port in signature.outputs],
    }
