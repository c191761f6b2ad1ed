"""The part of `rlapp check-env` that tries the faster form on which training would run."""

import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from rlapp.configs.schema import Config
from rlapp.envs.batched.pool import BatchPool, trains_as_batch
from rlapp.envs.hosted.checks import Finding
from rlapp.envs.hosted.instances import Instances
from rlapp.envs.hosted.probe import Probe, opened
from rlapp.envs.hosted.random_actions import random_action
from rlapp.envs.hosted.recipe import EnvRecipe
from rlapp.errors import RlappError
from rlapp.system.tf_import import import_tensorflow

_BATCH_STEPS, _SECONDS = 200, 5.0


def check_training_form(
    config: Config, recipe: EnvRecipe, instances: Instances
) -> Iterator[Finding]:
    """Says nothing of a plain Gymnasium environment that has no copy."""
    topic = "batch"
    try:
        found = instances.check(recipe)
        if trains_as_batch(recipe, found):
            yield _batch(config, recipe, found)
        elif isinstance(config.compiled_env, str) or found.trains_as == "compiled":
            topic = "compiling"
            yield from _compiled(config, recipe, found)
    except RlappError as error:
        yield Finding(topic, "fault", str(error))


def _batch(config: Config, recipe: EnvRecipe, found: Probe) -> Finding:
    description, rng = found.description, np.random.default_rng(0)
    rows = found.rows * max(1, min(config.num_envs, 16) // found.rows)
    deadline, steps = time.monotonic() + _SECONDS, 0
    with closing(BatchPool(recipe, found, rows, seed=0)) as pool:
        while steps < _BATCH_STEPS and time.monotonic() < deadline:
            by_row = zip(*pool.observe(), strict=True)
            seen = (dict(zip(description.observation_fields, row, strict=True)) for row in by_row)
            actions = [random_action(description, description.mask_in(x), rng) for x in seen]
            pool.step([np.array([action[name] for action in actions]) for name in actions[0]])
            steps += 1
    return Finding("batch", "ok", f"It trains as {pool.summary}; {rows} rows took {steps} steps.")


def _compiled(config: Config, recipe: EnvRecipe, found: Probe) -> Iterator[Finding]:
    import_tensorflow()
    from rlapp.envs.compiled.comparison import DifferenceError, compare
    from rlapp.envs.compiled.opening import NeedsJaxError, open_copy, open_own
    from rlapp.envs.kinds import STEPPED_BY_JAX, require_no_options

    if not isinstance(config.compiled_env, str):
        if recipe.changes or not config.compiled_env:
            setting = next(iter(recipe.changes), "compiled_env=false")
            yield Finding("compiling", "warning", f"Because of {setting}, it is not compiled.")
            return
        try:
            open_own(config, recipe, found)
        except NeedsJaxError as cause:
            yield Finding("compiling", "warning", f"{cause} {STEPPED_BY_JAX}")
        else:
            yield Finding("compiling", "ok", "Training runs it inside the compiled loop.")
        return
    require_no_options(config, recipe, found)
    copy = open_copy(config, recipe, found)
    yield Finding("compiling", "ok", f"Training runs {copy.rules.name} inside the compiled loop.")
    with opened(recipe) as original:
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
