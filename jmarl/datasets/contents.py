"""What a run needs to know of a dataset without opening it."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from jmarl.datasets.episodes import Dataset
from jmarl.envs.spec import ActionSpace, Continuous, Discrete, EnvSpec, MultiDiscrete
from jmarl.errors import require

BOUND_SLACK = 1e-4  # for rounding


@dataclasses.dataclass(frozen=True)
class Contents:
    path: str
    checksum: int
    env: str | None
    env_options: dict[str, Any]
    env_version: str | None
    teams: list[str] | None
    agents: int
    obs_size: int
    state_size: int
    actions: str  # their kind
    components: list[int]  # the choices in each; or the one number of continuous dimensions
    rewards: int  # per step
    longest: int
    action_range: list[float]
    high_return: float  # the 90th percentile

    @classmethod
    def of(cls, dataset: Dataset, path: str) -> "Contents":
        rows, info, checksum = dataset.rows, dataset.info, 0
        for x in rows:
            checksum = zlib.crc32(x.data, checksum)
        played = np.delete(rows.action, dataset.finals, 0)
        return cls(
            *(path, checksum, info.env, info.env_options, info.env_version, info.teams),
            agents=rows.obs.shape[1],
            obs_size=rows.obs.shape[2],
            state_size=rows.state.shape[1],
            actions=dataset.action_kind,
            components=info.components or [rows.legal.shape[2]],
            rewards=rows.reward.shape[1],
            longest=int(dataset.lengths.max()),
            action_range=[float(played.min()), float(played.max())],
            high_return=float(np.quantile(dataset.returns, 0.9)),
        )

    def spec(self) -> EnvSpec:
        """For data whose environment is not at hand."""
        sizes = (self.components[0],) * self.agents
        low, high = min(-1.0, self.action_range[0]), max(1.0, self.action_range[1])
        spaces: dict[str, ActionSpace] = {
            "discrete": Discrete(sizes),
            "multi_discrete": MultiDiscrete(tuple(self.components)),
            "continuous": Continuous(sizes, low, high),
        }
        return EnvSpec(
            agents=tuple(f"agent_{i}" for i in range(self.agents)),
            obs_size=self.obs_size,
            actions=spaces[self.actions],
            max_steps=self.longest,
            state_size=self.state_size or None,
            teams=tuple(self.teams) if self.teams else None,
            version=self.env_version or "unknown",
        )

    def require_fit(self, spec: EnvSpec, name: str) -> None:
        """Refuse data that cannot have come from the environment that `spec` describes."""
        own, note = self.spec(), ""
        if self.env_version not in (None, spec.version):
            note = f" The data is from version {self.env_version}, and this is {spec.version}."
        stateless = not (self.state_size or spec.state_size)
        pairs = {
            "the number of agents": (own.num_agents, spec.num_agents),
            "the size of `obs`": (own.obs_size, spec.obs_size),
            "the size of `state`": (self.state_size, 0 if stateless else spec.global_state_size),
            "the form of `actions`": (_form(own.actions), _form(spec.actions)),
        } | ({} if spec.cooperative else {"the size of `reward`": (self.rewards, spec.num_agents)})
        for field, (found, expected) in pairs.items():
            require(
                found == expected,
                f"{self.path}: {field} is {found}, and {name} expects {expected}.{note}",
            )
        if isinstance(spec.actions, Continuous):
            low, high = np.min(spec.actions.low), np.max(spec.actions.high)
            span = self.action_range
            require(
                low - BOUND_SLACK <= span[0] and span[1] <= high + BOUND_SLACK,
                f"{self.path}: `actions` span {span}, and {name} allows [{low}, {high}].",
            )


def _form(space: ActionSpace) -> str:
    sizes = space.components if isinstance(space, MultiDiscrete) else space.width
    return f"{type(space).__name__}({sizes})"
