import logging

import pytest

import rlapp
from tests.learners import small_settings


@pytest.fixture
def train(tmp_path):
    """Trains a small agent in a new folder.

    Keyword names spell dots as double underscores.
    """

    def run(agent="ppo", target="CartPole-v1", callbacks=(), name="run", **settings):
        quick = {"steps": 640, "eval__every": 0, "eval__episodes": 2, "eval__max_episode_steps": 30}
        settings = small_settings(
            agent,
            **quick | {"log__every": 64, "checkpoint__every": 0, "num_workers": 0} | settings,
        )
        return rlapp.train(target, run_dir=tmp_path / name, settings=settings, callbacks=callbacks)

    return run


@pytest.fixture
def messages(caplog):
    """What the user is told. The command line, once run, keeps messages from the root logger."""
    logger = logging.getLogger("rlapp")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, "rlapp"):
        yield caplog
    logger.removeHandler(caplog.handler)
