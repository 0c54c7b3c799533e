"""A network of its own for each team."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jmarl.envs.spec import EnvSpec
from jmarl.errors import require
from jmarl.networks.agents import AgentNetwork
from jmarl.updates.learner import Params


class TeamNetworks(AgentNetwork):
    """It stands wherever an `AgentNetwork` does. Parameters and memory are dicts by team.

    `make(team, spec)` gives a team's network for the spec of its agents. `teams` names each
    agent's, by default as `spec.teams` does.
    """

    def __init__(
        self,
        spec: EnvSpec,
        make: Callable[[str, EnvSpec], AgentNetwork],
        teams: Sequence[str] | None = None,
    ) -> None:
        teams = teams or spec.teams or ()
        require(len(teams) == spec.num_agents, f"Name a team for each of {spec.agents}.")
        self.members = {name: np.flatnonzero(np.array(teams) == name) for name in teams}
        self.networks = {k: make(k, spec.of_agents(list(own))) for k, own in self.members.items()}
        self.order = np.argsort(np.concatenate(list(self.members.values())))
        self.num_agents, self.width = spec.num_agents, next(iter(self.networks.values())).width

    def init(self, key: Array) -> Params:
        keys = jax.random.split(key, len(self.networks))
        return {
            name: self.networks[name].init(own)
            for name, own in zip(self.networks, keys, strict=True)
        }

    def initial_memory(self, batch: int) -> Any:
        memory = {name: network.initial_memory(batch) for name, network in self.networks.items()}
        return memory if jax.tree.leaves(memory) else None

    def apply(self, params: Params, memory: Any, obs: Array, first: Array) -> tuple[Any, Array]:
        found = {
            name: self.networks[name].apply(
                params[name], memory and memory[name], obs[:, :, own], first
            )
            for name, own in self.members.items()
        }
        outputs = jnp.concatenate([each[1] for each in found.values()], 2)[:, :, self.order]
        return memory and {name: each[0] for name, each in found.items()}, outputs
