"""The settings of an agent that searches."""

from typing import Annotated, Literal

from pydantic import Field

from rlapp.configs.agent_settings import ReplaySettings
from rlapp.configs.fields import AnyCase, Fraction, NonNegative, Positive, PositiveCount

Simulations = Annotated[PositiveCount, Field(le=10_000)]


class SearchSettings(ReplaySettings):
    search: Annotated[Literal["puct", "gumbel"], AnyCase] = "puct"
    """The search rule."""
    simulations: Simulations = 25
    """Simulations for each move."""
    play_simulations: Simulations | None = None
    """Those of a saved policy, in `eval`, `play` and `policy.act`. Unset, they are the same."""
    dirichlet_alpha: Positive = 0.3
    """pUCT: concentration of the root noise."""
    dirichlet_weight: Fraction = 0.25
    """pUCT: share of noise in the root prior."""
    temperatures: Annotated[tuple[NonNegative, ...], Field(min_length=1)] = (1.0, 0.5)
    """pUCT: acting temperatures, each for an equal share of the run."""
    unvisited_value: Annotated[Literal["parent", "zero"], AnyCase] = "parent"
    """pUCT: an unvisited action takes its node's value, or scores 0."""
    min_q_range: Positive = 0.5
    """pUCT: floor on the range by which Q is normalised."""
    considered_actions: PositiveCount = 16
    """Gumbel: root actions that enter sequential halving (m)."""
    c_visit: NonNegative = 50.0
    """Gumbel: visit offset in sigma(q)."""
    c_scale: Positive = 0.1
    """Gumbel: scale of sigma(q)."""
    rescale_q: bool = True
    """Gumbel: rescale completed Q to [0, 1]."""

    stores_policy = True
