"""One seed's networks, and what a baseline builds to train them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jmarl.errors import require
from jmarl.llm.answering import answer
from jmarl.llm.model_cache import ModelCache
from jmarl.llm.network import Network
from jmarl.llm.roles import Role
from jmarl.llm.step import Step, stream
from jmarl.llm.tasks.base import Item


class Team:
    def __init__(self, roles: Mapping[str, Role], models: ModelCache, seed: int) -> None:
        self.networks = {
            name: Network(name, role, models, stream(seed, name)) for name, role in roles.items()
        }
        self.agents = self.named("agent")
        self.notes: dict[str, Any] = {}  # whatever else a trainer keeps, as JSON can hold it

    def named(self, kind: str) -> list[Network]:
        """The networks `kind`_0, `kind`_1, …"""
        return [net for name, net in self.networks.items() if name.rpartition("_")[0] == kind]

    def answer(self, prompts: Sequence[str], rng: np.random.Generator | None = None) -> list[str]:
        """Each agent's answer to its prompt: sampled with `rng`, and otherwise greedy."""
        agents = len(self.agents)
        whole = not isinstance(prompts, str) and len(prompts) == agents
        require(whole, f"Give a list with one prompt for each of the {agents} agents.")
        return [own[0][0].text for own in answer(self.agents, [[p] for p in prompts], 1, rng)]


class TextTrainer(NamedTuple):
    roles: dict[str, Role]
    iterate: Callable[[Team, Step], None]  # sample, and update the team in place
    score: Callable[[Team, Step, Sequence[Item]], None]  # greedy play, into the step's tally
    for_scoring: tuple[str, ...] = ()  # frozen roles that `score` needs beside the agents
