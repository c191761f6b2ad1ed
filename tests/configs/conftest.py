import logging
import tomllib

import pytest

from rlapp.agents import BUILT_IN
from rlapp.configs import catalog
from rlapp.configs.agent_lookup import settings_class

DEFAULTS = {"frame_stack": 2, "optimizer.weight_decay": 0.25}
LAKE = """
env = "Lake-v1"
steps = 1000
num_envs = 4
env_kwargs.slippery = false
stop.target_return = 0.9
[about]
summary = "Cross a lake"
extra = "ice"
scores.ppo = "0.93"
[for.ppo]
steps = 2000
stop.patience = 3
[for.ppo.ppo]
epochs = 3
gamma = 0.9
[for.reinforce]
steps = 3000
"""
BIG_LAKE = """
env = "Lake-v1"
env_kwargs = { slippery = false, size = 8 }
about.summary = "Cross a larger lake"
"""


@pytest.fixture
def lake(monkeypatch):
    """Stands in for the shipped presets, whose numbers change as they are tuned."""
    presets = {
        name: catalog.Preset(name, tomllib.loads(text))
        for name, text in {"big": BIG_LAKE, "lake": LAKE}.items()
    }
    monkeypatch.setattr(catalog, "presets", lambda: presets)
    for agent in BUILT_IN:
        own = {"num_envs": 16} if agent == "muzero" else {}
        monkeypatch.setattr(settings_class(agent), "defaults", DEFAULTS | own)


@pytest.fixture
def write(tmp_path):
    def write(content, name="config.toml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def messages(caplog, monkeypatch):
    """What the loader logs, even after a test of the command line has taken over the logger."""
    monkeypatch.setattr(logging.getLogger("rlapp"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("rlapp"), "handlers", [])
    caplog.set_level(logging.INFO, "rlapp")
    return caplog
