"""Carries a policy that learned from a log over to an agent that learns online.

Their networks differ, so the policy plays some episodes, and those are the demonstrations.
"""

import logging
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

from rlapp.configs.schema import Config
from rlapp.envs.make.builder import EnvBuilder
from rlapp.envs.vector.instances import Instances
from rlapp.runs.datasets.reading import Dataset, read_dataset
from rlapp.runs.evaluation.recorder import Recorder
from rlapp.runs.evaluation.scoring import Episodes, PlayOptions, score
from rlapp.runs.policy import restore
from rlapp.runs.storage.checkpoints import Checkpoint
from rlapp.spaces.description import EnvDescription

logger = logging.getLogger(__name__)

_STEPS, _FEWEST_EPISODES, _MOST_EPISODES = 10_000, 3, 1000


def episodes_of(
    source: Checkpoint,
    config: Config,
    builder: EnvBuilder,
    instances: Instances,
    check: Callable[[], None],
) -> Dataset:
    """About as many steps as the run will take, up to 10,000. They do not count toward its own."""
    description: EnvDescription = instances.check(builder).description
    source.require_spaces(description)
    teacher = restore(source, source.config, "cpu")
    teacher.config, teacher.instances = config, instances
    trial = score(teacher, builder, Episodes(1, config.seed), PlayOptions())
    wanted = math.ceil(min(_STEPS, config.steps) / trial.lengths[0])
    count = min(max(wanted, _FEWEST_EPISODES), _MOST_EPISODES)
    logger.info("The policy in %s plays %d episodes, for this run to clone.", source.path, count)
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(Path(folder), description, source.config.agent)
        options = PlayOptions(teacher.stochastic, recorder=recorder)
        score(teacher, builder, Episodes(count, config.seed + 1), options, lambda _: check())
        return read_dataset(folder, config, description)
