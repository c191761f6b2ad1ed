"""The part of `rlapp check-env` that tries the faster form on which training would run."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from rlapp.configs.schema import Config
from rlapp.core.environment import PolicyForActors, collect_side_by_side
from rlapp.envs.checks.probe import Probe, opened, trains_as_batch
from rlapp.envs.checks.thorough import Finding
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.placement import Placement
from rlapp.envs.vector.actor import Seeds
from rlapp.envs.vector.instances import Instances
from rlapp.envs.vector.pool import ActorPool
from rlapp.envs.vector.restarts import Restarts
from rlapp.errors import RlappError
from rlapp.spaces.random_actions import random_action
from rlapp.spaces.roles import listed_roles, listed_sides, regrouped, role_descriptions
from rlapp.spaces.sets import check_sets, suggested_set
from rlapp.system.tf_import import import_tensorflow

_BATCH_STEPS, _SECONDS = 200, 5.0


def check_structure(config: Config, builder: EnvBuilder, instances: Instances) -> Iterator[Finding]:
    """The roles of a game, and the sets in its observations."""
    found, topic = instances.check(builder), "roles"
    try:
        description = found.description
        if team := description.team:
            description = replace(description, team=(team := regrouped(team, config.roles)))
            rivals = f" They are rivals{listed_sides(team)}."
            kind = {True: rivals, False: " They are no rivals.", None: ""}
            duel = "Two players of a zero-sum game, who learn by self-play."
            yield Finding(
                topic,
                "ok",
                duel
                if found.is_duel and not config.roles
                else f"{listed_roles(team)}.{kind[team.has_rivals]}",
            )
        topic = "sets"
        check_sets(roles := role_descriptions(description), config)
    except RlappError as error:
        yield Finding(topic, "fault", str(error))
        return
    for setting, key in dict.fromkeys(filter(None, (suggested_set(x, config) for x in roles))):
        picked = ", and the action picks one" * (setting == "network.picks")
        text = (
            f"If the rows of `{key}` are things in no order{picked}, add `--set {setting}={key}`."
        )
        yield Finding(topic, "warning", text)


def check_training_form(
    config: Config, builder: EnvBuilder, instances: Instances
) -> Iterator[Finding]:
    """Says nothing of a plain Gymnasium environment that has no copy."""
    topic = "batch"
    try:
        found = instances.check(builder)
        if trains_as_batch(builder, found):
            yield _batch(config, builder, found)
        elif isinstance(config.compiled_env, str) or found.trains_as == "compiled":
            topic = "compiling"
            yield from _compiled(config, builder, found)
    except RlappError as error:
        yield Finding(topic, "fault", str(error))


def _batch(config: Config, builder: EnvBuilder, found: Probe) -> Finding:
    description, rng = found.description, np.random.default_rng(0)
    rows = found.rows * max(1, min(config.num_envs, 16) // found.rows)
    deadline, steps = time.monotonic() + _SECONDS, 0

    def act(inputs: list[np.ndarray]) -> list[np.ndarray]:
        seen = dict(zip(description.observation_fields, inputs, strict=True))
        masks = (description.mask_in({k: x[row] for k, x in seen.items()}) for row in range(rows))
        actions = [random_action(description, mask, rng).values() for mask in masks]
        return [np.array(column) for column in zip(*actions, strict=True)]

    pool = ActorPool(builder, found, Seeds(0, 0), (1, rows), Placement(0, True), 0, Restarts())
    with closing(pool):
        pool.use_policy(PolicyForActors(act))
        while steps < _BATCH_STEPS and time.monotonic() < deadline:
            collect_side_by_side([pool])
            steps += 1
    return Finding("batch", "ok", f"It trains as {pool.kind}; {rows} rows took {steps} steps.")


def _compiled(config: Config, builder: EnvBuilder, found: Probe) -> Iterator[Finding]:
    import_tensorflow()
    from rlapp.envs.compiled.comparison import DifferenceError, compare
    from rlapp.envs.compiled.opening import NeedsJaxError, open_copy, open_own
    from rlapp.envs.kinds import STEPPED_BY_JAX, require_no_options

    if not isinstance(config.compiled_env, str):
        if builder.changes or not config.compiled_env:
            setting = next(iter(builder.changes), "compiled_env=false")
            yield Finding("compiling", "warning", f"Because of {setting}, it is not compiled.")
            return
        try:
            open_own(config, builder, found)
        except NeedsJaxError as cause:
            yield Finding("compiling", "warning", f"{cause} {STEPPED_BY_JAX}")
        else:
            yield Finding("compiling", "ok", "Training runs it inside the compiled loop.")
        return
    require_no_options(config, builder, found)
    copy = open_copy(config, builder, found)
    yield Finding("compiling", "ok", f"Training runs {copy.rules.name} inside the compiled loop.")
    with opened(builder) as original:
        try:
            steps = compare(copy, original)
        except DifferenceError as difference:
            yield Finding("copy", "fault", str(difference))
            return
    if steps:
        yield Finding("copy", "ok", f"It agrees with the original over {steps:,} steps.")
    else:
        yield Finding(
            "copy",
            "warning",
            "Not compared step by step, as the observation does not give the state. The odds of "
            "their episodes agree, which a small difference would pass too. Give the copy a "
            "`state_of(self, original)` that returns the original's state.",
        )
