"""What an environment declares about itself: agents, sizes and actions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from jax import Array

from jmarl.errors import unknown


@dataclass(frozen=True)
class Discrete:
    """One choice per agent. Actions are int32 [agent]; `legal` is [agent, width]."""

    sizes: tuple[int, ...]  # choices of each agent

    @property
    def width(self) -> int:
        return max(self.sizes)

    @property
    def components(self) -> tuple[int, ...]:
        return (self.width,)


@dataclass(frozen=True)
class MultiDiscrete:
    """Several choices per agent. Actions are int32 [agent, component].

    `legal` is [agent, width], the components side by side.
    """

    components: tuple[int, ...]  # choices in each component

    @property
    def width(self) -> int:
        return sum(self.components)


@dataclass(frozen=True)
class Continuous:
    """Actions are float32 [agent, width]; `legal` marks the dimensions that an agent has."""

    sizes: tuple[int, ...]  # dimensions of each agent
    low: float | tuple[float, ...] = -1.0  # one bound, or one per dimension
    high: float | tuple[float, ...] = 1.0

    @property
    def width(self) -> int:
        return max(self.sizes)


ActionSpace = Discrete | MultiDiscrete | Continuous


def size_mask(sizes: tuple[int, ...]) -> np.ndarray:
    """[agent, max size], true for the entries that are not padding."""
    return np.arange(max(sizes)) < np.array(sizes)[:, None]


def particle_family(name: str) -> str:
    """Of a particle task that another library calls, say, "MPE_simple_spread_v3"."""
    found = re.search(r"simple_(\w+)_v\d+$", name)
    return f"mpe/{found[1]}" if found else "mpe"


class Entities(Protocol):
    """Splits features by what they describe, in sizes that do not depend on the team's.

    Sets are [..., entity, feature]. An entity that is dead or unseen is all zeros.
    """

    @property
    def targets(self) -> int:
        """How many of the last actions aim at the other entities, one at each."""

    def observed(self, obs: Array) -> tuple[Array, Array, Array]:
        """obs [..., feature] -> the agent's own features, its allies, and the other entities."""

    def in_state(self, state: Array) -> tuple[Array, Array]:
        """state [..., feature] -> every agent, and the other entities."""


@dataclass(frozen=True)
class EnvSpec:
    """Static facts about an environment."""

    agents: tuple[str, ...]
    obs_size: int  # features per agent; smaller observations are padded with zeros
    actions: ActionSpace
    max_steps: int  # the longest episode, in real steps
    state_size: int | None = None  # None: the global state is all observations side by side
    state_scale: tuple[float, ...] | None = None  # per state feature; networks divide by it
    fixed_length: bool = False  # every episode lasts exactly `max_steps`
    shared_reward: bool = False  # every agent gets the team's reward, so it counts once
    teams: tuple[str, ...] | None = None  # each agent's team, where teams oppose each other
    has_wins: bool = False
    grid_shape: tuple[int, int, int] | None = None  # the features as (height, width, channel)
    entities: Entities | None = None  # for networks that serve any number of agents
    obs_bounds: tuple[float, float] = (-np.inf, np.inf)
    version: str = "1"  # changes whenever dynamics or features do
    family: str | None = None  # which tuned settings suit it, such as "smax" or "mpe/spread"

    @property
    def num_agents(self) -> int:
        return len(self.agents)

    @property
    def global_state_size(self) -> int:
        return self.state_size or self.num_agents * self.obs_size

    @property
    def cooperative(self) -> bool:
        return self.teams is None or len(set(self.teams)) == 1

    @property
    def num_learners(self) -> int:
        """Rewards to learn from: the team's one, or each opponent's own."""
        return 1 if self.cooperative else self.num_agents

    def team_reward(self, reward: Array) -> Array:
        """[..., agent] -> [...]: the sum over agents, or the shared reward counted once."""
        return reward[..., 0] if self.shared_reward else reward.sum(-1)

    def learners_reward(self, reward: Any) -> Any:
        """[..., agent] -> [..., column]: the team's reward, or each opponent's own."""
        return self.team_reward(reward)[..., None] if self.cooperative else reward

    def learners_shaping(self, shaping: Array) -> Array:
        """As `learners_reward`. Beside a shared reward it may differ by agent, so is averaged."""
        shared = shaping.mean(-1, keepdims=True) if self.shared_reward else shaping
        return self.learners_reward(shared)

    def named(self, names: Sequence[str]) -> np.ndarray:
        """bool [agent]: those whose own name, or whose team's, is among `names`."""
        known = *self.agents, *(self.teams or ())
        for name in names:
            if name not in known:
                raise unknown("agent or team", name, known)
        return np.isin(self.agents, names) | np.isin(self.teams or self.agents, names)

    def of_agents(self, members: Sequence[int]) -> "EnvSpec":
        """The same game as some of the agents see it. Sizes and the global state stay."""
        actions = self.actions
        if not isinstance(actions, MultiDiscrete):  # padded as before; `legal` tells each one's own
            actions = replace(actions, sizes=(actions.width,) * len(members))
        return replace(
            self,
            agents=tuple(self.agents[i] for i in members),
            actions=actions,
            state_size=self.global_state_size,
            teams=self.teams and tuple(self.teams[i] for i in members),
            entities=None,
        )
