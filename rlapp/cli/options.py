"""Options that `train`, `sweep` and `tune` share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rlapp.agents import BUILT_IN
from rlapp.system import paths

AGENT_METAVAR = "|".join([*BUILT_IN, "MODULE:CLASS"])


class _Count(click.ParamType):
    name = "count"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        from rlapp.configs.fields import parse_count

        try:
            count = parse_count(value)
        except ValueError as error:
            self.fail(f"{value!r} {error}.", param, ctx)
        if count < 1:
            self.fail(f"{value!r} should be at least 1.", param, ctx)
        return count


class _UserPath(click.Path):
    """A shell leaves the `~` of `--run-dir=~/x` as it is."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(paths.expanded(value), param, ctx)


COUNT = _Count()
PATH = _UserPath(path_type=Path)
FILE = _UserPath(path_type=Path, dir_okay=False)

steps_option = click.option(
    "--steps",
    type=COUNT,
    metavar="N",
    help="Environment steps, such as 100k or 1.5M. Turns off the preset's stopping rules.",
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as ppo.learning_rate=3e-4. Repeatable.",
)
env_kwarg_option = click.option(
    "--env-kwarg",
    "env_kwargs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Pass an argument to the environment. Repeatable.",
)
constraint_option = click.option(
    "--constraint",
    "constraints",
    multiple=True,
    metavar="LIMIT",
    help='A limit to keep, such as "info/violation <= 0.02". Repeatable.',
)
dataset_option = click.option(
    "--dataset", metavar="DIR|ID", help="Learn from this Minari dataset, with no environment."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
trust_option = click.option(
    "--trust", is_flag=True, help="Call the functions that a stored run names, from now on."
)
run_dir_option = click.option(
    "--run-dir",
    type=PATH,
    metavar="DIR",
    help="Where to keep the results.  [default: a folder under runs/]",
)


def collect_overrides(
    assignments: Sequence[str], env_kwargs: Sequence[str], **flags: Any
) -> dict[str, Any]:
    """The dotted keys set by `--set`, by `--env-kwarg` and by those of `flags` that were given."""
    from rlapp.configs.documents import parse_assignments

    return {
        **parse_assignments(assignments),
        **{f"env_kwargs.{key}": value for key, value in parse_assignments(env_kwargs).items()},
        **{key: value for key, value in flags.items() if value not in (None, ())},
    }


def required_target(target: str | None, dataset: str | None) -> str:
    from rlapp.configs.schema import NO_ENV

    if not (target or dataset):
        raise click.UsageError("Missing argument 'TARGET'. Give one, or a --dataset.")
    return target or NO_ENV
