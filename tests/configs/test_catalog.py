import json

import pytest
from click.testing import CliRunner

from rlapp.agents import BUILT_IN
from rlapp.cli import list_presets
from rlapp.configs import catalog
from rlapp.configs.loader import resolve


@pytest.mark.parametrize("name", catalog.presets())
def test_each_preset_resolves_for_its_agents(name):
    preset = catalog.presets()[name]
    assert name == name.lower()
    assert {"summary"} <= set(preset.about) <= {"summary", "extra", "scores"}
    assert set(preset.about.get("scores", {})) <= set(preset.agents)
    assert preset.agents
    for agent in preset.agents:
        assert resolve(name, overrides={"agent": agent}).env == preset.env


@pytest.mark.parametrize("agent", BUILT_IN)
def test_each_agents_defaults_resolve(agent):
    assert resolve("Any-v0", overrides={"agent": agent}).agent == agent


def test_list_shows_each_agent_with_its_score(lake):
    lines = [
        " ".join(x.split()) for x in CliRunner().invoke(list_presets.command).stdout.split("\n")
    ]
    at = lines.index("lake Lake-v1 ppo 0.93")
    assert lines[at + 1] == "Cross a lake [ice] reinforce unmeasured"


def test_list_as_json(lake):
    listed = json.loads(CliRunner().invoke(list_presets.command, ["--json"]).stdout)["presets"]
    assert {
        "name": "lake",
        "env": "Lake-v1",
        "summary": "Cross a lake",
        "extra": "ice",
        "scores": {"ppo": "0.93", "reinforce": None},
    } in listed
