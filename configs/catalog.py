"""The presets that come with rlapp."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path

from rlapp.agents import BUILT_IN
from rlapp.configs.keys import Table

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Preset:
    name: str
    document: Table

    @property
    def env(self) -> str:
        return self.document["env"]

    @property
    def about(self) -> Table:
        """`summary`, and where they apply `extra` and `scores`."""
        return self.document["about"]

    @property
    def agents(self) -> list[str]:
        """The agents that it has tuned settings for."""
        tuned = {*self.document.get("for", {}), self.document.get("agent")}
        return [agent for agent in BUILT_IN if agent in tuned]


@functools.cache
def presets() -> dict[str, Preset]:
    return {
        path.stem: Preset(path.stem, tomllib.loads(path.read_text("utf-8")))
        for path in sorted((_FOLDER / "presets").glob("*.toml"), key=lambda path: path.stem)
    }


def preset_named(name: str) -> Preset | None:
    return presets().get(name.lower())


def preset_for_env(env_id: str) -> Preset | None:
    """Of several presets for one id, the one that changes the environment least."""
    return min(
        (preset for preset in presets().values() if preset.env == env_id),
        key=lambda preset: (len(preset.document.get("env_kwargs", {})), len(preset.name)),
        default=None,
    )
