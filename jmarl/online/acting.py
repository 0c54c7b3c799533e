"""A trained policy as pure functions of its parameters, for one environment."""

import dataclasses
import types
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jmarl.envs import Observation
from jmarl.envs.history import History, with_history
from jmarl.envs.spec import EnvSpec, MultiDiscrete, size_mask
from jmarl.errors import require
from jmarl.kernels.products import default_products
from jmarl.loops.actors import to_env_action
from jmarl.loops.policy import Policy
from jmarl.updates.learner import Params
from jmarl.updates.shapes import require_shape


class Carry(NamedTuple):
    memory: Any  # the policy's, [1, ...]
    first: Array  # bool []
    added: Array | None = None  # [agent, feature]; see `History`


@dataclasses.dataclass(frozen=True)
class Acting:
    spec: EnvSpec
    policy: Policy
    history: History | None
    precision: str

    @classmethod
    def of(cls, job: Any) -> "Acting":
        played = job.trainer.env
        if played is None:  # it learned from data alone
            described: Any = types.SimpleNamespace(
                spec=job.spec, batch_axis=0, parallel_episodes=1, on_host=False
            )
            played = with_history(described, job.settings)
        history = played if isinstance(played, History) else None
        return cls(job.spec, job.trainer.actor, history, job.settings.precision)

    @property
    def needs_reward(self) -> bool:
        return bool(self.history and self.history.rewards)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How much of a row of `legal` each agent has."""
        space = self.spec.actions
        if isinstance(space, MultiDiscrete):
            return (space.width,) * self.spec.num_agents
        return space.sizes

    def start(self) -> Carry:
        added = self.history.at_start() if self.history else None
        return Carry(self.policy.initial_memory(1), jnp.bool(True), added)

    def act(
        self, params: Params, carry: Carry, obs: Any, legal: Any = None, reward: Any = None
    ) -> tuple[Carry, Array]:
        """obs [agent, feature], legal [agent, action] and the last step's reward [agent]."""
        spec, history, added = self.spec, self.history, carry.added
        require(reward is not None or not self.needs_reward, "This policy needs `reward`.")
        require_shape("agent, feature", (spec.num_agents, spec.obs_size), obs=obs)
        require_shape("agent, action", (spec.num_agents, spec.actions.width), legal=legal)
        require_shape("agent", (spec.num_agents,), reward=reward)
        obs, exists = jnp.asarray(obs, jnp.float32), jnp.asarray(size_mask(self.sizes))
        legal = exists if legal is None else exists & jnp.asarray(legal, bool)
        if history and added is not None:
            if reward is not None:
                added = jnp.where(carry.first, added, history.rewarded(added, jnp.asarray(reward)))
            obs = jnp.concatenate([obs, added], -1)
        seen = Observation(obs[None], legal[None], jnp.ones((1, spec.num_agents), bool))
        with default_products(self.precision):
            memory, choice = self.policy.act(params, carry.memory, seen, carry.first[None])
        action = to_env_action(spec.actions, choice.action)[0]
        if history and added is not None:
            added = history.acted(added, action)
        return Carry(memory, jnp.bool(False), added), action
