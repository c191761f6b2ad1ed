"""Groups the agents of a game into roles, and finds a role's part of the team's arrays.

Where agents have different spaces, the team's space is a `Tuple` of them all. Each row then fills
its own part, and leaves the others blank.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlapp.errors import UsageError, did_you_mean
from rlapp.spaces.description import MASK, STATE, Arrays, EnvDescription, Role, TeamDescription


def roles_by_name(agents: Sequence[str], parts: Sequence[int]) -> tuple[Role, ...]:
    """Agents share a role if their spaces agree and their names differ only by a number."""
    groups = defaultdict(list)
    for agent, part in zip(agents, parts, strict=True):
        groups[_stem(agent), part].append(agent)
    stems = [stem for stem, _ in groups]
    roles: dict[str, Role] = {}
    for (stem, part), members in groups.items():
        name = stem if stems.count(stem) == 1 else _plain(members[0])
        while name in roles:
            name += "_"
        roles[name] = Role(name, tuple(members), part)
    return tuple(roles.values())


def regrouped(team: TeamDescription, wanted: Mapping[str, Sequence[str]]) -> TeamDescription:
    """With the roles of the setting `roles`. An agent that it leaves out keeps the usual one."""
    parts = {agent: role.part for role in team.roles for agent in role.agents}
    left, roles = dict(parts), []
    for name, agents in wanted.items():
        if name != _plain(name) or not agents:
            raise UsageError(f"roles.{name} needs agents, and a name of letters, digits, _ and -.")
        for agent in agents:
            if agent not in parts:
                hint = did_you_mean(agent, parts) or f"The agents are {', '.join(team.agents)}."
                raise UsageError(f"roles.{name} lists `{agent}`, which is no agent. {hint}")
            if left.pop(agent, None) is None:
                raise UsageError(f"`roles` lists `{agent}` twice. Give each agent one role.")
            if parts[agent] != parts[agents[0]]:
                raise UsageError(
                    f"roles.{name} lists `{agents[0]}` and `{agent}`, whose spaces differ. They "
                    "cannot share networks, so give them a role each."
                )
        roles.append(Role(name, tuple(x for x in team.agents if x in agents), parts[agents[0]]))
    for role in roles_by_name(list(left), list(left.values())):
        roles.append(role._replace(name=f"other_{role.name}") if role.name in wanted else role)
    return replace(team, roles=tuple(roles))


def listed_roles(team: TeamDescription) -> str:
    return "; ".join(f"{role.name} ({', '.join(role.agents)})" for role in team.roles)


def listed_sides(team: TeamDescription) -> str:
    """To end a sentence."""
    sides = (
        ", ".join(x for x, own in zip(team.agents, team.sides, strict=True) if own == side)
        for side in range(max(team.sides, default=-1) + 1)
    )
    return f": {' against '.join(sides)}" * bool(team.sides)


def role_named(description: EnvDescription, name: Any, part: int | None = None) -> Role:
    """That of an agent, or of one like it with another number. It may be the role's own name."""
    roles = [x for x in description.roles if part in (None, x.part)]
    for fits in (
        lambda role: str(name) in role.agents,
        lambda role: name == role.name,
        lambda role: name is not None and _stem(str(name)) in map(_stem, role.agents),
        lambda role: True,
    ):
        if len(found := list(filter(fits, roles))) == 1:
            return found[0]
    agents = ", ".join(agent for role in description.roles for agent in role.agents)
    fault = "needs to know whose turn it is" if name is None else f"has no agent `{name}`"
    raise UsageError(f"This policy has several roles, and {fault}. Its agents are {agents}.")


def description_of(description: EnvDescription, role: Role) -> EnvDescription:
    """What the agents of one role see and do."""
    team = description.team
    assert team
    own = replace(team, agents=role.agents, roles=(role._replace(part=0),), parts=(), sides=())
    spaces = team.parts[role.part] if team.parts else description
    return replace(spaces, encoding=description.encoding, team=own, computes_rewards=False)


def role_descriptions(description: EnvDescription) -> list[EnvDescription]:
    """One for each role. Without several, that is the description itself."""
    roles = description.roles
    return [description_of(description, role) for role in roles] if roles[1:] else [description]


class Part:
    """Where one pair of spaces lies among the team's."""

    def __init__(self, description: EnvDescription, index: int) -> None:
        parts = description.team.parts if description.team else ()
        self.description = own = parts[index] if parts else description
        self._whole = description

        def names(layout: Any, kind: str) -> dict[str, str]:
            prefix = f"{kind}.{index}" if parts else kind
            return {x.name: prefix + x.name.removeprefix(kind) for x in layout.leaves}

        # By a leaf's own name, that in the team's arrays.
        self.observations = names(own.observations, "observation")
        self.actions = names(own.actions, "action")
        self.mask, self.discrete, self.continuous = (
            slice(sum(map(size, parts[:index])), sum(map(size, parts[:index])) + size(own))
            for size in (
                lambda x: x.mask_size,
                lambda x: len(x.choices),
                lambda x: x.continuous_size,
            )
        )

    def observation(self, whole: Mapping[str, Any]) -> dict[str, Any]:
        """From the team's arrays or tensors, with any leading axes."""
        own = {name: whole[source] for name, source in self.observations.items()}
        if self.description.masked:
            own[MASK] = whole[MASK][..., self.mask]
        return own | ({STATE: whole[STATE]} if STATE in whole else {})

    def whole_action(self, own: Arrays) -> Arrays:
        """One unbatched action as the team's."""
        blank = {x.name: np.clip(0, *x.bounds) for x in self._whole.actions.leaves}
        return blank | {name: own[source] for source, name in self.actions.items()}


def _stem(agent: str) -> str:
    return _plain(re.sub(r"[-_ .]*\d+", "", agent)).strip("_-") or "agent"


def _plain(name: str) -> str:
    """Fit for a file's name, and for a tag."""
    return re.sub(r"[^\w-]", "_", name)
